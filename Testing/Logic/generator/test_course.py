"""The atlas, the limit on paths and the fine course, which make stage 3's samples pass for real."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic import api
from PartVesselGen.Logic.generator.default.atlas import Atlas, inverse, transformed
from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.course_steps import Steps
from PartVesselGen.Logic.generator.default.course_subdivision import Nodes
from PartVesselGen.Logic.generator.default.key_graph_batch import batch_from_trees
from PartVesselGen.Logic.generator.default.mixture_density import MixtureDensity, draw_noise
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.generator.recipe import SampleRequest
from PartVesselGen.Logic.generator.training_loop import train_step
from PartVesselGen.Logic.vessels import curves
from Testing.shapes import random_tree


@pytest.fixture(scope="module")
def model():
    return load_model("cerebral")


@pytest.fixture(scope="module")
def networks(model):
    return model.networks.for_sampling(torch.device("cpu"))


def coarse_samples(networks, count):
    with torch.no_grad():
        return networks.coarse_samples([SampleRequest(list(range(6)), np.random.default_rng(n)) for n in range(count)])


def random_case(seed):
    return CaseSegments.of(*batch_from_trees([(0, random_tree(np.random.default_rng(seed)))], np.array([[1.0, 0, 0]])))


def test_a_mixture_learns_two_modes_and_not_their_mean():
    torch.manual_seed(0)
    mixture = MixtureDensity(features=1, width=8)
    optimiser = torch.optim.Adam(mixture.parameters(), 0.02)
    for _ in range(150):
        values = torch.where(torch.rand(256, 1) < 0.25, 1.0, -0.5) + 0.05 * torch.randn(256, 3)
        optimiser.zero_grad()
        mixture.loss(torch.zeros(256, 1), values).backward()
        optimiser.step()
    noise = torch.tensor(draw_noise(2000, np.random.default_rng(0)), dtype=torch.float32)
    samples = mixture.eval().sample(torch.zeros(2000, 1), noise)[:, 0].detach().numpy()
    assert np.mean(np.abs(samples - 1) < 0.25) == pytest.approx(0.25, abs=0.08)
    assert np.mean(np.abs(samples + 0.5) < 0.25) == pytest.approx(0.75, abs=0.08)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_a_step_depends_only_on_points_that_were_grown_before_it(seed):
    steps = Steps.of(random_case(seed), np.array([0]))
    guides = steps.guides_ahead(steps.positions)
    for turn in np.unique(steps.turns[~steps.is_fixed]):
        points = np.flatnonzero((steps.turns == turn) & ~steps.is_fixed)
        so_far = np.where((steps.turns < turn)[:, None], steps.positions, np.nan)
        np.testing.assert_array_equal(
            steps.inputs(points, so_far, guides)["states"], steps.inputs(points, steps.positions, guides)["states"]
        )


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_the_spline_through_a_cases_own_nodes_is_its_centerline(seed):
    case = random_case(seed)
    splines = DIFFUSION_SPACING_UNITS * Nodes.on_lines(case).splines(64)
    assert splines == pytest.approx(case.lines[..., :3], abs=0.15)


def test_a_course_follows_its_guide_keeps_its_lengths_and_leaves_what_is_fixed(networks):
    (case,) = coarse_samples(networks, 1)
    case = replace(case, is_fixed=case.is_fixed | (case.slots == 0))
    guide = case.point_rows[:, :3] / DIFFUSION_SPACING_UNITS
    random = np.random.default_rng(0)
    (points,) = networks.course.points_along([case], [guide], [random])
    grown = replace(case, lines=networks.course.lines_through([case], [points], [random])[0])
    assert 0.1 < np.median(curves.norm(points - guide)) < 1
    assert grown.lengths.sum() == pytest.approx(case.lengths.sum(), rel=0.05)
    assert grown.lines[:, 0, :3] == pytest.approx(grown.lines[case.parents, -1, :3], abs=1e-6)
    assert grown.lines[case.is_fixed, ::4] == pytest.approx(case.lines[case.is_fixed])


def test_no_sample_has_a_path_far_beyond_the_cohorts_longest(networks):
    def excess(samples):
        ratios = []
        for case in samples:
            distances = case.lengths.copy()
            for node, parent in enumerate(case.parents):
                distances[node] += distances[parent]
            ratios.append((distances / networks.path_limits.longest.numpy()[case.slots]).max())
        return np.mean(np.array(ratios) > 1)

    unlimited = deepcopy(networks)
    unlimited.path_limits.longest.fill_(np.inf)
    assert excess(coarse_samples(networks, 16)) < excess(coarse_samples(unlimited, 16)) / 2


def test_the_atlas_undoes_the_tilts_of_a_cohort_and_draws_tilts_like_them(networks):
    families = networks.space.families
    (case,) = coarse_samples(networks, 1)
    tilts_rad = np.random.default_rng(0).normal(0, 0.08, 12)
    affines = [np.column_stack([Rotation.from_rotvec([tilt, 0, 0]).as_matrix(), np.zeros(3)]) for tilt in tilts_rad]
    cohort = [transformed(case, affine, families) for affine in affines]
    assert transformed(cohort[0], inverse(affines[0]), families).lines == pytest.approx(case.lines)

    def scatter(cases):
        return np.std([each.lines[:, -1, :3] for each in cases], axis=0).mean()

    atlas = Atlas(families)
    atlas.fit(cohort)
    assert scatter(map(atlas.aligned, cohort)) < scatter(cohort) / 3
    drawn = [atlas.sample(np.random.default_rng(seed))[2, 1] for seed in range(200)]
    assert np.std(drawn) == pytest.approx(tilts_rad.std(), rel=0.35)

    atlas = Atlas(families)
    atlas.fit(cohort[:3])
    assert atlas.aligned(cohort[0]) is cohort[0]
    assert np.array_equal(atlas.sample(np.random.default_rng(0)), np.eye(3, 4))


def test_the_course_trains_without_leaving_its_device(model):
    examples = model.networks.course.examples([model.layouts.assign_slots(api.generate("cerebral", 1)[0])], False)
    stage = deepcopy(model.networks.course).to("meta").train()
    on_device = {name: tensor.to("meta") for name, tensor in examples.items()}
    assert train_step(stage, stage.optimiser(), on_device, np.arange(8)).device.type == "meta"
