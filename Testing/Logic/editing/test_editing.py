from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import Tree, with_tree_names
from Testing.shapes import case_of, farthest, fork, line, random_tree


@pytest.fixture
def case():
    return replace(case_of(fork()), loose=with_tree_names([Tree((line((52, 24, 0), (44, 18, 0)),))], "loose"))


def test_pruning_a_branch_merges_the_two_that_remain(case):
    (tree,) = api.prune(api.prune(case, "tree-1", 2), "loose-1").pieces
    assert [branch.length_mm for branch in tree.branches] == pytest.approx([45])


def test_joining_bridges_from_the_nearest_end(case):
    joined = api.join(case, "loose-1", "tree-1")
    (row,) = api.measure(joined).trees
    assert (row["length_mm"], row["bridged_mm"], row["tips"]) == pytest.approx((80, 5, 2))
    assert joined.quality.pieces_bridged == 1


def test_names_stay_on_their_stretch_when_the_root_moves(case):
    named = api.rename(api.rename(case, "tree-1", "A", [0, 1]), "tree-1", "right-coronary")
    (tree,) = api.reroot(named, (30, -7.5, 0)).trees
    assert tree.kind is api.Kind.RIGHT_CORONARY and len(tree.children[-1]) == 2
    assert sum(branch.length_mm for branch in tree.branches if branch.name == "A") == pytest.approx(45)


def test_a_root_on_a_loose_piece_makes_it_a_tree(case):
    rooted = api.reroot(case, (44, 18, 0))
    assert [tree.name for tree in rooted.trees] == ["tree-1", "tree-2"] and not rooted.loose


@given(st.integers(0, 10**6))
def test_rerooting_at_any_tip_keeps_all_the_vessel(seed):
    tree = random_tree(np.random.default_rng(seed), widest_fork=3)
    (moved,) = api.reroot(case_of(tree), tree.tips_mm[-1]).trees
    assert moved.length_mm == pytest.approx(tree.length_mm) and farthest(moved.rows[:, :3], tree.rows[:, :3]) == 0
    assert moved.root_mm.tolist() == tree.tips_mm[-1].tolist()


@pytest.mark.parametrize(
    "edit",
    [
        lambda case: api.prune(case, "tree-1", 0),
        lambda case: api.prune(case, "tree-1", 7),
        lambda case: api.join(case, "tree-1", "tree-1"),
        lambda case: api.rename(case, "tree-9", "a"),
        lambda case: api.rename(case, "tree-1", "loose-1"),
    ],
)
def test_an_impossible_edit_is_refused(edit, case):
    with pytest.raises(api.InputError):
        edit(case)
