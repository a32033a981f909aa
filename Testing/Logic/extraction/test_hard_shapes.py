from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction import vmtk
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.measures.morphometry import unbridged_length_mm
from PartVesselGen.Logic.vessels import LabelVolume, Tree, curves
from Testing.shapes import case_of, farthest, fork, line, mask_of, points_of


@pytest.fixture(params=METHODS)
def extract(request):
    def run(volume, **options):
        case = extract_case(volume.cropped_and_reoriented(), request.param, **options)
        assert case.provenance["method"] == request.param
        return case

    return run


def on_grid(labels, voxel=0.5):
    return LabelVolume(labels.astype(np.uint8), voxel * np.eye(3), np.zeros(3))


def test_one_tube_is_one_branch_with_its_length_and_radius(extract):
    case = extract(mask_of(line((0, 0, 0), (30, 20, 10), radius=1.5)))
    ((branch,),) = (tree.branches for tree in case.pieces)
    assert branch.length_mm == pytest.approx(37.4, abs=0.8)
    assert branch.radii_mm.mean() == pytest.approx(1.5, abs=0.05)
    assert branch.areas_mm2.mean() == pytest.approx(np.pi * 1.5**2, rel=0.04)
    assert case.quality.mask_covered == 1


def test_a_trifurcation_loses_nothing(extract):
    (tree,) = extract(mask_of(fork(3))).pieces
    assert len(tree.tips_mm) == 3 and farthest(points_of(tree), points_of(fork(3))) < 1
    assert curves.norm(tree.forks_mm - [20, 0, 0]).max() < 2


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([0.001, 1.0, 10.0]))
def test_the_result_is_the_same_on_any_oblique_grid_and_at_any_scale(seed, scale):
    volume = mask_of(fork(), spacing=(0.4, 0.5, 0.6), axes=Rotation.random(rng=seed).as_matrix())
    volume = replace(volume, axes_mm=volume.axes_mm * scale, origin_mm=volume.origin_mm * scale)
    for method in METHODS:
        (tree,) = extract_case(volume.cropped_and_reoriented(), method).transformed(np.eye(3) / scale).pieces
        assert len(tree.branches) == 3 and curves.norm(tree.root_mm) < 1
        assert tree.length_mm == pytest.approx(70, rel=0.03)


def test_thick_slices_give_true_millimetres(extract):
    (tree,) = extract(mask_of(line((0, 0, 0), (20, 10, 40), radius=2.5), spacing=(0.4, 0.4, 2.0))).pieces
    assert len(tree.branches) == 1 and tree.length_mm == pytest.approx(45.8, rel=0.04)
    assert np.median(tree.rows[:, 3]) == pytest.approx(2.5, rel=0.07)


@pytest.mark.parametrize("width", [1, 2])
def test_a_hair_thin_helix_is_followed_inside_the_mask(extract, width):
    turn = np.linspace(0, 3 * np.pi, 2000)
    path = np.column_stack([15 + 10 * np.cos(turn), 15 + 10 * np.sin(turn), 3 + 3 * turn])
    labels = np.zeros((32, 32, 40))
    for offset in np.ndindex(width, width, width):
        labels[tuple((np.rint(path).astype(int) + offset).T)] = 1
    (tree,) = extract(on_grid(labels)).pieces
    assert len(tree.branches) == 1 and on_grid(labels).labels_at(tree.rows[:, :3]).all()
    assert tree.length_mm == pytest.approx(0.5 * curves.arc_lengths(path)[-1], rel=0.06)


@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_bar_of_even_width_that_fills_its_volume_keeps_its_centerline(extract, width):
    ((branch,),) = (tree.branches for tree in extract(on_grid(np.ones((width, width, 60)))).pieces)
    assert branch.length_mm == pytest.approx(30 - width / 2, abs=1.2)
    assert np.median(branch.points_mm[:, :2], axis=0) == pytest.approx([(width - 1) / 4] * 2, abs=0.1)


def test_a_ring_is_cut_at_its_thinnest_place(extract):
    corners = [(15 * np.cos(turn), 15 * np.sin(turn), 0) for turn in np.linspace(0, 2 * np.pi, 60)]
    ring = line(*corners, radius=lambda s: 1.4 - 0.7 * np.exp(-(((s - 23.6) / 4) ** 2)))
    case = extract(mask_of(ring, line((35, 0, 0), (15, 0, 0), radius=2)))
    (tree,) = case.pieces
    assert case.quality.loops_cut == 1 and len(tree.tips_mm) == 2
    assert curves.norm(tree.tips_mm - [0, 15, 0]).max() < 3


def test_branches_that_touch_are_parted_where_they_touch(extract):
    other = line((20, 0, 0), (30, -10, 0), (40, -5, 2.5), (30, 15, 2.5), (28, 20, 2.5), radius=1.4, parent=0)
    truth = Tree((*fork().branches[:2], other))
    case = extract(mask_of(truth, spacing=(0.4,) * 3))
    assert case.quality.loops_cut == 1 and len(case.trees[0].forks_mm) == 1
    assert case.trees[0].length_mm == pytest.approx(truth.length_mm, rel=0.03)


def test_holes_in_the_lumen_make_no_branches(extract):
    volume = mask_of(line((0, 0, 0), (40, 0, 0), radius=2.5))
    middle = volume.labels.shape[1] // 2
    volume.labels[25:27, middle : middle + 2, middle : middle + 2] = 0
    volume.labels[60, middle, :] = 0
    ((branch,),) = (tree.branches for tree in extract(volume).pieces)
    assert branch.length_mm == pytest.approx(40, rel=0.06)
    assert np.percentile(branch.radii_mm, 2) > 2.2


def test_gaps_are_bridged_and_flagged_far_pieces_kept_and_specks_dropped(extract):
    parts = [line((0, 0, 0), (30, 0, 0), radius=1.2), line((35, 0, 0), (70, 0, 0)), line((0, 15, 0), (7, 15, 0))]
    volume = mask_of(*parts)
    volume.labels[100, 20, 4] = 1
    case = extract(volume)
    (tree,), (piece,) = case.trees, case.loose
    assert (case.quality.pieces_bridged, case.quality.pieces_dropped) == (1, 1)
    gap = tree.branches[0].points_mm[tree.branches[0].bridged, 0]
    assert 29.5 < gap.min() < 31.5 and 33.5 < gap.max() < 35.5 and piece.length_mm == pytest.approx(7, abs=1)
    assert unbridged_length_mm(tree) == pytest.approx(65, abs=1.5)
    assert len(extract(volume, max_gap_mm=0).pieces) == 3


def test_vessels_that_run_side_by_side_are_not_bridged(extract):
    assert len(extract(mask_of(line((0, 0, 0), (40, 0, 0)), line((5, 4, 0), (35, 4, 0)))).trees) == 2


def test_a_stubby_inlet_is_the_root_and_the_user_can_choose_another(extract):
    inlet = line((15.5, 0, 0), (20, 0, 0), radius=2.0)
    case = extract(mask_of(inlet, *fork().branches[1:]))
    assert curves.norm(case.trees[0].root_mm - [15.5, 0, 0]) < 1.5
    moved = api.reroot(case, (39, 15, 1)).trees[0]
    assert curves.norm(moved.root_mm - [40, 15, 0]) < 1 and len(moved.branches) == 3


def test_the_methods_share_their_topology():
    truth = fork(3)
    trees = [extract_case(mask_of(truth).cropped_and_reoriented(), method).trees[0] for method in METHODS]
    assert len(trees[0].branches) == len(trees[1].branches)
    assert 0 < KDTree(points_of(trees[0])).query(trees[1].rows[:, :3])[0].mean() < 0.1


def test_when_vmtk_hangs_the_case_says_so_and_the_next_one_works(monkeypatch):
    volume = mask_of(fork()).cropped_and_reoriented()
    with monkeypatch.context() as patch:
        patch.setattr(vmtk, "TIME_LIMIT_S", 0.001)
        patch.setattr(vmtk, "TIME_LIMIT_S_PER_POINT", 0)
        case = extract_case(volume, "vmtk")
    assert case.provenance["method"] == "voxel" and "VMTK gave no answer" in case.quality.warnings[0]
    assert extract_case(volume).provenance["method"] == "vmtk"


def test_without_vmtk_the_default_is_voxel(monkeypatch):
    monkeypatch.setattr(vmtk, "_MODULES", ("not_installed",))
    assert extract_case(mask_of(fork()).cropped_and_reoriented()).provenance["method"] == "voxel"
    with pytest.raises(api.InputError, match="not installed"):
        extract_case(mask_of(fork()).cropped_and_reoriented(), "vmtk")


def test_a_surface_gives_its_centerlines(tmp_path):
    api.write_case(case_of(fork()), tmp_path / "a.stl")
    (tree,) = api.read_case(tmp_path / "a.stl", method="voxel").pieces
    assert len(tree.branches) == 3 and farthest(points_of(tree), points_of(fork())) < 0.8


def test_a_real_aorta_closed_or_open_ended_matches_vmtks_centerline(data):
    published = KDTree(points_of(*api.read_case(data / "formats" / "vmtk-aorta-centerline.vtp").trees))
    for name in ("vmtk-aorta-surface.vtp", "vmtk-aorta-surface-open-ends.stl"):
        (tree,) = api.read_case(data / "formats" / name).pieces
        assert len(tree.branches) == 3 and tree.rows[0, 3] > 5
        assert np.median(published.query(tree.rows[:, :3])[0]) < 0.4


@pytest.mark.parametrize("ratio", [1.7, 2.2])
def test_an_oval_lumen_is_one_branch_without_a_stenosis(extract, ratio):
    volume = mask_of(line((0, 0, 0), (50, 3, 4), radius=1.5), spacing=(0.35, 0.35 / ratio**0.5, 0.35 * ratio**0.5))
    result = api.measure(extract(replace(volume, axes_mm=0.35 * np.eye(3))))
    assert len(result.branches) == 1 and result.vessels[0]["stenosis_percent"] < 20


def test_a_pointed_inlet_is_not_a_stenosis(extract):
    inlet = line((0, 0, 0), (50, 10, 5), radius=lambda s: (2 - s / 75) * np.clip(s / 5, 0.05, 1) ** 0.5)
    result = api.measure(extract(mask_of(inlet, spacing=(0.35, 0.35, 0.5))))
    assert result.vessels[0]["stenosis_percent"] < 15 and result.branches[0]["least_diameter_mm"] > 2.4
