"""The compiled extra trees, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from PartVesselGen.Logic.evaluation import extra_trees


@pytest.mark.parametrize("positives", [20, 60])
def test_the_probabilities_are_those_of_scikit_learn(positives):
    random = np.random.default_rng(positives)
    training, queries = random.normal(size=(120, 26)), random.normal(size=(40, 26))
    is_positive = np.arange(120) < positives
    training[is_positive, :3] += 1
    training[:, -1] = 0
    peer = ExtraTreesClassifier(600, class_weight="balanced", random_state=0).fit(training, is_positive)
    errors = extra_trees.probabilities(training, is_positive, queries, 0, 6000) - peer.predict_proba(queries)[:, 1]
    # 600 votes have a standard error of up to 0.02.
    assert abs(errors.mean()) < 0.01 and errors.std() < 0.025


def test_rows_that_are_all_alike_get_even_odds():
    found = extra_trees.probabilities(np.ones((10, 4)), np.arange(10) < 3, np.zeros((2, 4)), 0)
    assert found == pytest.approx(0.5)
