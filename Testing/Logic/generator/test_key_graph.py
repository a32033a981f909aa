import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.generator.key_graph import decompose
from PartVesselGen.Logic.generator.paper.stage3_assembly import assemble
from PartVesselGen.Logic.vessels import Tree
from Testing.shapes import farthest, fork, line, random_tree


def assert_survives(tree):
    graph, segments = decompose(tree)
    back = assemble(graph, segments)
    assert set((graph.children[1:] >= 0).sum(axis=1)) <= {0, 2}
    assert farthest(back.rows[:, :4], tree.rows[:, :4]) < 1e-6
    assert back.length_mm == pytest.approx(tree.length_mm)
    assert (len(back.tips_mm), len(back.forks_mm)) == (len(tree.tips_mm), len(tree.forks_mm))


@given(st.integers(0, 10**6))
def test_any_tree_survives_being_taken_apart_and_assembled(seed):
    assert_survives(random_tree(np.random.default_rng(seed), widest_fork=4))


def test_a_fork_at_the_root_and_a_branch_that_returns_to_its_start_survive():
    ring = line((0, 0, 0), (5, 0, 0), (5, 5, 0), (0, 0, 0))
    assert_survives(Tree((ring, line((0, 0, 0), (0, 0, 9)), line((0, 0, 0), (0, -9, 0)))))


def test_real_cases_survive(data):
    for path in (data / "brava" / "BG0002.swc", data / "coronary-masks" / "Normal_11.nii.gz"):
        for tree in api.read_case(path, method="voxel").trees:
            assert_survives(tree)


def test_a_trifurcation_becomes_two_forks_and_a_connector():
    graph, _ = decompose(fork(3))
    assert sorted(graph.lengths_mm[1:].round(6)) == [0, 20, 25, 25, 25]


def test_a_node_has_the_papers_attributes():
    graph, segments = decompose(Tree((line((1, 1, 1), (4, 1, 5), (7, 1, 1)),)))
    assert graph.descriptors[1] == pytest.approx([10, 6, 0.4, 1])
    assert graph.directions[1] == pytest.approx([0.6, 0, 0.8])
    assert segments[1][[0, 20, -1], :3] == pytest.approx(np.array([[0, 0, 0], [0.5, 4 / 6, 0], [1, 0, 0]]))
