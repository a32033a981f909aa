"""Stage 3's diffusion model: its geometry, its batching, its devices, and what it learns."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic import api
from PartVesselGen.Logic.generator.default.key_graph_batch import batch_from_trees
from PartVesselGen.Logic.generator.default.outline_prior import OutlinePrior
from PartVesselGen.Logic.generator.default.point_forest import PointForest, Segments
from PartVesselGen.Logic.generator.default.stage3_refinement import LEVELS
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.generator.recipe import SampleRequest
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.collisions import touching_branches
from Testing.shapes import case_of, line, random_tree

BRIEF = {"key_graph_epochs": 2, "segment_epochs": 1, "refinement_epochs": 1}


@pytest.fixture(scope="module")
def networks():
    return load_model("cerebral").networks


@pytest.fixture(scope="module")
def drafts(networks):
    with torch.no_grad():
        return networks.drafts([SampleRequest(list(range(6)), np.random.default_rng(n)) for n in range(3)])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_lines_follow_their_points_and_stay_joined(seed):
    random = np.random.default_rng(seed)
    case = Segments.of(*batch_from_trees([(0, random_tree(random))], np.array([[1.0, 0, 0]])))
    case = replace(case, given=np.zeros_like(case.given))
    assert case.through(case.rows[:, :3], 1.0) == pytest.approx(case.lines, abs=0.05)
    turn = Rotation.from_rotvec([0, 0, 0.3]).as_matrix()
    moved = case.through(case.rows[:, :3] @ turn + 5, 1.0)[..., :3]
    assert moved == pytest.approx(case.lines[..., :3] @ turn + 5, abs=0.15)
    assert moved[1:, 0] == pytest.approx(moved[case.parents[1:], -1], abs=1e-6)


def test_a_batch_of_cases_gives_each_what_it_gets_alone(networks, drafts):
    stage, together = networks.refinement, PointForest(networks.refinement.tensors(drafts))
    noise = torch.randn(together.positions.shape, generator=torch.Generator().manual_seed(0))
    batched = together.by_case(stage.denoise(together, noise, LEVELS[:3], True))
    assert len({len(case.nodes) for case in drafts}) == 3 and batched.dtype is torch.float32
    for case, own, points in zip(drafts, together.by_case(noise), batched, strict=True):
        alone = stage.denoise(PointForest(stage.tensors([case])), own[: len(case.nodes)], LEVELS[:3], True)
        torch.testing.assert_close(points[: len(alone)], alone, atol=0.02, rtol=0)


def test_sampling_and_training_never_leave_their_device(networks, drafts):
    """A `meta` tensor has no values, so a trip to NumPy, a branch on a value or a stray CPU tensor would raise."""
    stage = deepcopy(networks.refinement).to("meta")
    forest = PointForest(examples := stage.tensors(drafts))
    assert stage.denoise(forest, torch.randn_like(forest.positions), LEVELS[:2], True).device.type == "meta"
    sum(stage.train().losses(examples, np.arange(2)).values()).backward()
    assert {each.grad.device.type for each in stage.parameters()} == {"meta"}


def test_the_refinement_gives_the_hemispheres_a_midline_and_spreads_their_vessels(networks, drafts):
    def faults(cases):
        across, crowded = [], []
        for draft, lines in zip(drafts, cases, strict=True):
            points, is_left = lines[:, 32:, :3], networks.space.families[draft.slots] == draft.slots
            sides = np.sign(np.median(points[is_left, :, 0])) * np.where(is_left, 1, -1)
            across.append(np.mean(points[..., 0] * sides[:, None] < -6))
            tips = points[np.setdiff1d(np.arange(len(lines)), draft.parents), -1]
            crowded.append(np.ptp(tips, axis=0).prod() / np.median(KDTree(tips).query(tips, 2)[0][:, 1]) ** 3)
        return np.mean(across), np.mean(crowded)

    before = faults([networks.space.to_mm(draft.lines, draft.slots) for draft in drafts])
    after = faults(networks.refined(drafts, [np.random.default_rng(0)] * 3, 1.0, True))
    assert after[0] < before[0] / 2 and after[1] < before[1]


def test_straight_branches_stay_straight_and_apart(tmp_path):
    def straightened(tree):
        lines = (replace(line(*b.points_mm[[0, -1]], radius=0.3), parent=b.parent) for b in tree.branches)
        return replace(tree, branches=tuple(lines))

    cases = [case_of(straightened(random_tree(np.random.default_rng(n))), name=str(n)) for n in range(4)]
    api.train(cases, tmp_path / "m", **BRIEF)
    for case in api.generate(tmp_path / "m", 6):
        chords = [curves.norm(b.points_mm[-1] - b.points_mm[0]) for b in case.trees[0].branches]
        assert chords == pytest.approx([b.length_mm for b in case.trees[0].branches], rel=1e-6)
        assert not len(touching_branches(case.trees))


def test_a_model_without_a_refinement_gains_one_when_it_is_adapted(tmp_path):
    hearts = api.simulate(3)
    api.train(hearts, tmp_path / "plain", **BRIEF | {"refinement_width": 0})
    api.train(hearts, tmp_path / "adapted", start=tmp_path / "plain", **BRIEF)
    stages = [list(api.Model(tmp_path / name).card["validation"]) for name in ("plain", "adapted")]
    assert stages == [["key graphs", "segments"], ["key graphs", "segments", "refinement"]]


def test_samples_are_stretched_to_the_mean_and_spread_of_the_cohorts_extents():
    random, prior = np.random.default_rng(0), OutlinePrior()
    real, made = (
        [random.uniform(-1, 1, (500, 3)) * random.normal(*size, 3) for _ in range(40)] for size in ((44, 1.5), (41, 3))
    )
    prior.fit(real, made)
    reaches = np.array([prior.stretched(points).max(axis=0) for points in made])
    assert reaches.mean() == pytest.approx(44, abs=0.6) and reaches.std() == pytest.approx(1.5, abs=0.5)
