from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation.realism import chamfer_mm
from PartVesselGen.Logic.generator.default.case_prior import LOG_TIPS


@pytest.fixture(scope="module")
def model():
    return api.Model("cerebral", "cpu")


@pytest.fixture(scope="module")
def pair(model):
    return [model.sample(1, seed, trees="left-mca", tips=tips)[0] for seed, tips in ((1, 12), (2, 28))]


def distance(one, other):
    return chamfer_mm(KDTree(one.trees[0].rows[:, :3]), KDTree(other.trees[0].rows[:, :3]))


def test_a_sample_is_what_generate_gives(model):
    np.testing.assert_array_equal(model.sample(1, 3)[0].trees[0].rows, api.generate("cerebral", 1, 3)[0].trees[0].rows)


def test_a_latent_decodes_to_its_case_and_an_edit_of_it_takes_effect(model, pair):
    moved = pair[0].transformed(np.eye(3), 50.0)
    latent = model.encode(moved)
    decoded = model.decode(latent)
    assert distance(decoded, moved) < 2
    assert decoded.origin is api.Origin.GENERATED
    assert model.decode(model.encode(replace(moved, origin=api.Origin.EXTRACTED))).origin is api.Origin.DERIVED
    with_more_tips = latent.trees.copy()
    with_more_tips[:, LOG_TIPS] += 2
    assert len(model.decode(replace(latent, trees=with_more_tips)).trees[0].tips) > 14


def test_an_interpolation_moves_from_one_case_to_the_other(model, pair):
    steps = model.interpolate(*pair, steps=5)
    tips = [len(case.trees[0].tips) for case in steps]
    assert (tips[0], tips[-1]) == (12, 28)
    assert tips == sorted(set(tips))
    nearness = [distance(case, pair[0]) - distance(case, pair[1]) for case in steps]
    assert nearness[0] < nearness[2] - 1 < nearness[4] - 2
    assert distance(steps[-1], pair[1]) < 2


def test_a_latent_that_does_not_fit_is_refused(model, pair):
    latent = model.encode(pair[0])
    for call, cause in (
        (lambda: api.Model("coronary").decode(latent), "not from this model"),
        (lambda: model.decode(replace(latent, trees=latent.trees[:, :3])), "rows of 14"),
        (lambda: model.decode(replace(latent, trees=latent.trees + 500)), "tips"),
        (lambda: model.interpolate(latent, model.sample(trees="right-aca")[0]), "different trees"),
        (lambda: model.sample(out="folder"), "`out`"),
    ):
        with pytest.raises(api.InputError, match=cause):
            call()
