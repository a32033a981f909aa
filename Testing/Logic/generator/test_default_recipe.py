import csv
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation.realism import chamfer_mm
from PartVesselGen.Logic.generator.default.key_graph_batch import batch_from_trees
from PartVesselGen.Logic.generator.default.node_attributes import NODE_ATTRIBUTES
from PartVesselGen.Logic.generator.default.segment_dct import from_dct, to_dct
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.collisions import touching_branches
from Testing.shapes import case_of, fork, random_tree


@pytest.fixture(scope="module")
def cases():
    return api.generate("cerebral", 4, seed=11)


def distance(one, other):
    """The mean Chamfer distance between the corresponding trees of two cases, in mm."""
    pairs = zip(one.trees, other.trees, strict=True)
    return np.mean([chamfer_mm(KDTree(first.rows[:, :3]), KDTree(second.rows[:, :3])) for first, second in pairs])


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_node_attributes_and_dct_coefficients_restore_the_tree_that_they_were_read_from(seed):
    tree = random_tree(np.random.default_rng(seed), widest_fork=3)
    batch, lines = batch_from_trees([(0, tree)], np.array([[1.0, 0, 0]]))
    assert batch.centroids[0] == pytest.approx(tree.tips_mm.mean(axis=0))
    for name, attribute in NODE_ATTRIBUTES.items():
        original = deepcopy(batch)
        nodes = np.flatnonzero(attribute.applies(batch))
        values = attribute.read(batch, nodes)
        for node, row in zip(nodes[:, None], values[:, None], strict=True):
            attribute.write(batch, node, row + 0.01)
            np.testing.assert_allclose(attribute.read(batch, node), row + 0.01, atol=1e-6, err_msg=name)
            attribute.write(batch, node, row)
        for field, value in vars(original).items():
            np.testing.assert_allclose(getattr(batch, field), value, atol=1e-6, err_msg=f"{name}: {field}")
    nodes = batch.segments
    restored = from_dct(batch, nodes, to_dct(batch, nodes, lines[nodes]))
    assert np.abs(restored - lines[nodes]).max() < 0.15


def test_nothing_touches(cases):
    for case in cases:
        assert len(touching_branches(case.trees)) == 0
        assert not case.provenance["touching"]


def test_position_radius_and_direction_are_continuous_through_forks(cases):
    pairs = [(tree.branches[child.parent], child) for tree in cases[0].trees for child in tree.branches[1:]]
    turns_deg = []
    for parent, child in pairs:
        np.testing.assert_array_equal(parent.rows[-1, :4], child.rows[0, :4])
        assert child.radii_mm[1] == pytest.approx(child.radii_mm[0], rel=0.02)
        last_step = parent.points_mm[-1] - parent.points_mm[-2]
        first_step = child.points_mm[1] - child.points_mm[0]
        turns_deg.append(curves.angle_deg(last_step, first_step))
    assert np.median(turns_deg) < 7
    assert np.percentile(turns_deg, 95) < 25


def test_the_kinds_and_the_number_of_tips_can_be_chosen(cli, tmp_path):
    status, *_ = cli("generate", "--model", "cerebral", "--trees", "Left-MCA,right-pca", "--tips", 9, "--out", tmp_path)
    assert status == 0
    trees = api.read_case(tmp_path / "0000.vtp").trees
    assert [(tree.name, len(tree.tips_mm)) for tree in trees] == [("left-mca", 9), ("right-pca", 9)]


def test_variants_stay_at_the_patient_and_stray_steadily(cases):
    patient = cases[0].transformed(np.eye(3), np.array([100.0, -50, 20]))
    variants = [api.generate("cerebral", like=patient, variation=variation)[0] for variation in (0, 0.25, 1)]
    reconstructed, varied, free = (distance(variant, patient) for variant in variants)
    assert 0.05 < reconstructed < 2
    assert reconstructed + 0.5 < varied < free - 1


def test_a_variant_is_marked_as_derived_from_its_patient(cases, cli, tmp_path):
    api.write_case(replace(cases[0], origin=api.Origin.IMPORTED), tmp_path / "p.swc")
    assert cli("generate", "--model", "cerebral", "--like", tmp_path / "p.swc", "--out", tmp_path / "v")[0] == 0
    (row,) = csv.DictReader((tmp_path / "v" / "manifest.csv").read_text().splitlines())
    assert (row["origin"], row["like"]) == ("derived from a patient", "p")
    assert int(row["latent_size"]) > 0
    assert api.read_case(tmp_path / "v" / "0000.vtp").origin is api.Origin.DERIVED


def test_a_reconstruction_comes_from_the_decoders_and_not_from_the_input(cases):
    model = load_model("cerebral")
    with torch.no_grad():
        model.networks.key_graphs.vaes["parting"].decoder.linear.weight.neg_()
    (reconstruction,) = sample_cases(model, 1, 0, SamplingOptions(like=cases[0], variation=0))
    assert distance(reconstruction, cases[0]) > 4


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (lambda case: {"like": case_of(fork())}, "kind unknown"),
        (lambda case: {"like": case.transformed(np.eye(3) / 10)}, "`units`"),
        (lambda case: {"like": case, "variation": 1.5}, "0 to 1"),
        (lambda case: {"like": replace(case, trees=case.trees[:1]), "trees": "left-pca"}, "`trees`"),
        (lambda case: {"variation": 0.5}, "`like`"),
        (lambda case: {"trees": "aorta"}, "left-aca"),
        (lambda case: {"tips": 10**6}, "far from"),
    ],
)
def test_an_impossible_request_is_refused(options, cause, cases, tmp_path):
    with pytest.raises(api.InputError, match=cause):
        api.generate("cerebral", out=tmp_path / "out", **options(cases[0]))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_cohort_of_unbranched_tubes_can_be_learned(recipe, tmp_path):
    tubes = [case_of(random_tree(np.random.default_rng(n), depth=0), name=str(n)) for n in range(4)]
    api.train(tubes, tmp_path / "m", recipe=recipe, key_graph_epochs=8, segment_epochs=3, refinement_epochs=1)
    for case in api.generate(tmp_path / "m", 3) + api.generate(tmp_path / "m", like=tubes[0]):
        assert len(case.trees[0].branches) == 1
        assert 1 < case.trees[0].length_mm < 40
