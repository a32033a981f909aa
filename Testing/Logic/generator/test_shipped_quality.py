"""Holds samples of the shipped models against the cohorts that they learned from.

Another processor may round differently and so give other samples. Each limit therefore leaves room for the variation
between seeds, and is still exceeded when the weights or the sampler are damaged.
"""

from dataclasses import dataclass

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import FEATURES
from PartVesselGen.Logic.evaluation.learned_classifier import learned_auc
from PartVesselGen.Logic.evaluation.realism import CaseFeatures

SEED = 0


@dataclass(frozen=True)
class Limits:
    """How far a model's samples may be from its cohort. Shifts of means are in the cohort's standard deviations."""

    ks_distance: float
    largest_shift: float
    rms_shift: float
    classifier_auc: float


LIMITS = {
    "coronary": Limits(ks_distance=0.12, largest_shift=0.8, rms_shift=0.27, classifier_auc=0.7),
    "cerebral": Limits(ks_distance=0.1, largest_shift=0.95, rms_shift=0.48, classifier_auc=0.82),
}


@dataclass(frozen=True)
class Cohorts:
    generated: list[CaseFeatures]
    real: list[CaseFeatures]
    limits: Limits


@pytest.fixture(scope="module", params=LIMITS)
def cohorts(request):
    if request.param == "coronary":
        real = api.simulate(96)
        generated = api.generate("coronary", 96, SEED, device="cpu")
    else:
        paths = sorted((request.getfixturevalue("data") / "brava").glob("*.swc"))
        real = [api.read_case(path) for path in paths]
        generated = api.generate("cerebral", 20, SEED, device="cpu")
    return Cohorts(described(generated), described(real), LIMITS[request.param])


def described(cases):
    random = np.random.default_rng(0)
    return [CaseFeatures.of(case, 1, random) for case in cases]


def features_by_kind(cases):
    """Return the trees' features as an array of kind, case and feature."""
    rows = []
    for case in cases:
        rows.append([tree.features for tree in sorted(case.trees, key=lambda tree: tree.kind)])
    return np.array(rows).swapaxes(0, 1)


def test_branches_have_the_cohorts_lengths_radii_tortuosities_and_angles(cohorts):
    distances = realism.ks_distances(cohorts.generated, cohorts.real)
    assert max(distances.values()) < cohorts.limits.ks_distance, distances


def test_each_kind_of_tree_has_the_cohorts_mean_size_shape_and_position(cohorts):
    generated = features_by_kind(cohorts.generated)
    real = features_by_kind(cohorts.real)
    shifts_by_kind = (generated.mean(axis=1) - real.mean(axis=1)) / real.std(axis=1)
    shifts = np.sqrt(np.mean(shifts_by_kind**2, axis=0))
    assert shifts.max() < cohorts.limits.largest_shift, FEATURES[shifts.argmax()]
    assert np.sqrt(np.mean(shifts**2)) < cohorts.limits.rms_shift


def test_trees_vary_as_much_as_the_cohorts_do(cohorts):
    ratios_by_kind = features_by_kind(cohorts.generated).std(axis=1) / features_by_kind(cohorts.real).std(axis=1)
    ratios = ratios_by_kind.mean(axis=0)
    assert 0.85 < np.median(ratios) < 1.15
    assert ratios.min() > 0.5, FEATURES[ratios.argmin()]


def test_vessels_do_not_pass_through_each_other(cohorts):
    assert realism.touching_fraction(cohorts.generated) < 0.03


def test_a_classifier_of_raw_geometry_tells_samples_from_the_cohort_poorly(cohorts, monkeypatch):
    """Unlike the features of single trees, it sees how the vessels share space, which is the work of stage 3."""
    monkeypatch.setattr(realism, "FOLDS", 3)
    monkeypatch.setattr(realism, "BOOTSTRAP_SAMPLES", 1)
    auc, _, _ = learned_auc(cohorts.generated, cohorts.real, np.random.default_rng(0))
    assert auc < cohorts.limits.classifier_auc
