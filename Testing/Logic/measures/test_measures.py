import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic import api
from PartVesselGen.Logic.measures.morphometry import strahler_orders
from PartVesselGen.Logic.vessels import Tree
from PartVesselGen.Logic.vessels.collisions import touching_branches
from Testing.shapes import case_of, fork, line, numbers_in, random_tree


def narrowed(radius, at, share=0.5):
    return lambda s: radius * (1 - share * np.cos(np.pi * np.clip((s - at) / 8, -0.5, 0.5)) ** 2)


def branch_rows(tree):
    return api.measure(case_of(tree)).branches


def tree_row(tree):
    return api.measure(case_of(tree)).trees[0]


def vessel_row(tree, name="main path"):
    return next(row for row in api.measure(case_of(tree)).vessels if row["vessel"] == name)


def left_tree(main=2.25, lad=1.75):
    return Tree(
        (
            line((0, 0, 0), (14, 0, 0), radius=main, name="LM"),
            line((14, 0, 0), (74, 0, 0), radius=lad, parent=0, name="LAD"),
            line((14, 0, 0), (14, 40, 0), radius=1.6, parent=0, name="LCx"),
        )
    )


def test_a_cone_has_its_diameters_taper_and_volume():
    tree = Tree((line((0, 0, 0), (0, 0, 40), radius=lambda s: 2 - s / 40),))
    wanted = {"length_mm": 40, "mean_diameter_mm": 3, "least_diameter_mm": 2, "taper_mm_per_mm": 0.05, "tortuosity": 1}
    (row,) = branch_rows(tree)
    assert {name: row[name] for name in wanted} == pytest.approx(wanted)
    assert row["curvature_per_mm"] == pytest.approx(0, abs=1e-6)
    assert tree_row(tree)["volume_mm3"] == pytest.approx(np.pi * 40 * 7 / 3)


def test_a_semicircle_has_its_tortuosity_and_curvature():
    arc = line(*[(20 * np.cos(t), 20 * np.sin(t), 0) for t in np.linspace(0, np.pi, 400)])
    (row,) = branch_rows(Tree((arc,)))
    assert (row["tortuosity"], row["curvature_per_mm"]) == pytest.approx((np.pi / 2, 1 / 20), rel=0.03)


def test_a_fork_has_its_angle_and_exponent():
    assert branch_rows(fork())[0]["fork_angle_deg"] == pytest.approx(np.degrees(2 * np.arctan(0.75)))
    assert tree_row(fork())["fork_exponent"] == pytest.approx(np.log(2) / np.log(2 / 1.4), abs=0.01)


def test_strahler_order_rises_only_where_equals_meet():
    parents = [-1, 0, 0, 1, 1, 3, 3, 4, 4]
    tree = Tree(tuple(line((0, 0, 0), (1, 0, 0), parent=parent) for parent in parents))
    assert strahler_orders(tree) == [3, 3, 1, 2, 2, 1, 1, 1, 1]


def test_bridged_points_count_in_no_measure():
    branch = line((0, 0, 0), (40, 0, 0), radius=1.5)
    branch.rows[61:80, 3], branch.rows[61:80, 5] = 0.1, 1
    (row,), vessel = branch_rows(Tree((branch,))), vessel_row(Tree((branch,)))
    assert (row["length_mm"], row["bridged_mm"], row["least_diameter_mm"], row["tortuosity"]) == pytest.approx(
        (35, 5, 3, 1)
    )
    assert (vessel["stenosis_percent"], vessel["bridged_mm"]) == pytest.approx((0, 5), abs=0.5)


@pytest.mark.parametrize(
    ("tree", "name", "at"),
    [
        (left_tree(lad=narrowed(1.75, 30)), "LAD", 30),
        (left_tree(lad=narrowed(1.75, 1)), "LAD", 1),
        (left_tree(main=narrowed(2.25, 0)), "LM", 0),
        (left_tree(main=narrowed(2.25, 12)), "LM", 12),
    ],
)
def test_a_lesion_counts_in_the_middle_at_a_fork_and_at_the_ostium(tree, name, at):
    row = vessel_row(tree, name)
    assert row["stenosis_percent"] == pytest.approx(50, abs=4)
    assert row["stenosis_at_mm"] == pytest.approx(at, abs=0.6)
    assert row["least_area_mm2"] == pytest.approx(np.pi * (0.875 if name == "LAD" else 1.125) ** 2)
    assert vessel_row(tree, "LCx")["stenosis_percent"] < 20


@pytest.mark.parametrize(
    "lad",
    [1.75, lambda s: 1.75 - s / 60, lambda s: 1.75 * np.minimum(1, 0.2 + (60 - s) / 8), narrowed(1.75, 30, share=-0.8)],
)
def test_a_step_at_a_fork_a_taper_a_fading_end_and_an_aneurysm_are_not_stenoses(lad):
    assert max(vessel_row(left_tree(lad=lad), name)["stenosis_percent"] for name in ("LM", "LAD", "LCx")) < 15


def test_stenosis_uses_the_lumen_area_where_it_is_known():
    branch = line((0, 0, 0), (40, 0, 0), radius=narrowed(1.5, 20))
    branch.rows[:, 4] = np.pi * 1.5 * branch.radii_mm
    assert vessel_row(Tree((branch,)))["stenosis_percent"] == pytest.approx(29.3, abs=1)


@given(st.integers(0, 10**6))
def test_no_measure_changes_when_a_tree_is_moved(seed):
    tree = random_tree(np.random.default_rng(seed), widest_fork=3)
    moved = tree.transformed(Rotation.random(rng=seed).as_matrix(), 50.0)
    for before, after in zip(*([tree_row(t), *branch_rows(t)] for t in (tree, moved)), strict=True):
        assert numbers_in(after) == pytest.approx(numbers_in(before), rel=1e-3, abs=1e-6, nan_ok=True)


def test_branches_touch_where_they_cross_and_not_where_they_fork():
    assert len(touching_branches([fork(3)])) == 0
    for height, wanted in ((2.0, [[1, 3]]), (3.0, [])):
        assert touching_branches([fork(), Tree((line((36, 5, height), (36, 30, height)),))]).tolist() == wanted


def test_a_long_bulge_makes_no_stenosis_elsewhere():
    bulging = line((0, 0, 0), (60, 0, 0), radius=lambda s: narrowed(1.5, 20, -1)(s * 2 / 3))
    assert vessel_row(Tree((bulging,)))["stenosis_percent"] < 5


def test_a_lesion_counts_though_the_vessel_stays_thin_after_it():
    branch = line((0, 0, 0), (60, 0, 0), radius=lambda s: narrowed(1.5, 45, 0.7)(s) * np.where(s > 46, 0.75, 1))
    assert vessel_row(Tree((branch,)))["stenosis_percent"] == pytest.approx(70, abs=5)
