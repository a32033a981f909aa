import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from vtkmodules.vtkIOGeometry import vtkSTLReader

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.voxelize import voxelize
from PartVesselGen.Logic.formats.polydata import to_mesh
from PartVesselGen.Logic.plotting.render import VIEWS, render
from PartVesselGen.Logic.vessels import BRIDGED
from Testing.shapes import case_of, fork, line, mask_of, random_tree


def assert_closed_and_outward(mesh):
    sides = mesh.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    forward, backward = (np.sort(pairs @ [len(mesh.points_mm), 1]) for pairs in (sides, sides[:, ::-1]))
    assert (np.diff(forward) > 0).all()
    np.testing.assert_array_equal(forward, backward)
    assert mesh.volume_mm3 > 0


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_any_tree_has_a_closed_outward_surface_that_reaches_its_tips(seed):
    tree = random_tree(np.random.default_rng(seed), widest_fork=3)
    mesh = api.tree_surface(tree)
    assert_closed_and_outward(mesh)
    assert KDTree(mesh.points_mm).query(tree.tips_mm)[0].max() < 1.3


def test_a_tube_has_its_radius():
    tube = line((0, 0, 0), (30, 20, 10), radius=1.5)
    capsule = np.pi * 1.5**2 * (tube.length_mm + 4 / 3 * 1.5)
    assert api.tree_surface(api.Tree((tube,))).volume_mm3 == pytest.approx(capsule, rel=0.02)


def test_a_fork_is_filleted_and_has_no_handle():
    tree = api.Tree(
        (
            line((0, 0, 0), (10, 0, 0), radius=2),
            line((10, 0, 0), (20, 0, 0), radius=2, parent=0),
            line((10, 0, 0), (10, 12, 0), radius=2, parent=0),
            line((10, 12, 0), (10, 30, 0), radius=0.4, parent=2),
        )
    )
    mesh = api.tree_surface(tree)
    assert len(mesh.points_mm) - len(mesh.triangles) / 2 == 2
    assert KDTree(mesh.points_mm).query([[8, 2, 0], [12, 2, 0]])[0].min() > 0.3


def test_stl_is_closed_outward_and_marked_lps(tmp_path):
    api.write_case(case_of(fork()), tmp_path / "a.stl")
    reader = vtkSTLReader(file_name=str(tmp_path / "a.stl"))
    reader.Update()
    mesh = to_mesh(reader.GetOutput())
    assert_closed_and_outward(mesh)
    assert mesh.points_mm[:, 0].min() == pytest.approx(-41.4, abs=0.2)
    assert b"SPACE=LPS" in (tmp_path / "a.stl").read_bytes()[:80]


def test_a_label_volume_holds_the_vessel():
    volume, truth = api.rasterise(case_of(fork()), (0.3, 0.4, 0.5)), mask_of(fork())
    assert volume.labels.sum() * 0.06 == pytest.approx(truth.labels.sum() * 0.125, rel=0.03)
    assert volume.labels_at(fork().rows[:, :3]).all()


def stenosed(throat_mm, offset_mm=0.0):
    """An oblique tube, 3 mm wide, with one stenosis."""

    def radius(along_mm):
        return np.interp(along_mm, [17, 20, 20.5, 23.5], [1.5, throat_mm / 2, throat_mm / 2, 1.5])

    return line((0, 0, 0), (40, 5 + offset_mm, 3 - offset_mm), radius=radius)


@pytest.mark.parametrize("offset_mm", [0.0, 0.3, 0.7])
def test_the_default_spacing_holds_the_throat_of_a_tight_stenosis(tmp_path, caplog, offset_mm):
    api.write_case(case_of(stenosed(0.45, offset_mm)), tmp_path / "a.nii.gz")
    case = api.read_case(tmp_path / "a.nii.gz", method="voxel")
    assert not case.trees[0].has_gaps and not caplog.records
    assert case.to_pandas("vessels")["stenosis_percent"][0] == pytest.approx(85, abs=8)


def test_a_tapering_tip_does_not_refine_the_default_spacing():
    tube = line((0, 0, 0), (40, 0, 0), radius=lambda along_mm: np.interp(along_mm, [39, 40], [1, 0.1]))
    assert api.rasterise(case_of(tube)).voxel_mm == pytest.approx(1)


@pytest.mark.parametrize("spacing_mm", [None, 0.5])
def test_a_spacing_that_cannot_hold_a_throat_warns(tmp_path, caplog, monkeypatch, spacing_mm):
    monkeypatch.setattr("PartVesselGen.Logic.surfaces.raster.MAX_DEFAULT_VOXELS", 10_000)
    api.write_case(case_of(stenosed(0.45)), tmp_path / "a.nii.gz", spacing_mm)
    assert "A throat of 0.45 mm is too narrow" in caplog.text


@pytest.mark.parametrize("gap_mm", [0.5, 5])
def test_a_picture_shows_a_gap_as_a_dark_thread(gap_mm):
    tube = line((0, 0, 0), (40, 0, 0), radius=2.0)
    tube.rows[np.abs(tube.points_mm[:, 0] - 20) < gap_mm / 2, BRIDGED] = 1
    picture = render(case_of(tube), VIEWS["front"], 0.2, 240)
    widths = (picture < 1).any(axis=2).sum(axis=0)[30:-30]
    assert 0 < widths.min() < 0.4 * widths.max()
    assert picture[120, 30 + widths.argmin()].max() < 0.2


def test_a_surface_that_fills_little_of_its_box_is_voxelised_within_the_target(monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.extraction.voxelize.TARGET_GRID_VOXELS", 1_000_000)
    mask = voxelize(api.tree_surface(api.Tree((line((0, 0, 0), (25, 25, 25), radius=1.2),)))).mask
    assert mask.labels.size < 1_200_000
    assert mask.labels.sum() * mask.voxel_mm**3 == pytest.approx(np.pi * 1.2**2 * (25 * 3**0.5 + 1.6), rel=0.05)


def test_from_the_front_the_patients_right_is_on_the_left_of_the_picture():
    picture = render(case_of(line((0, 0, 0), (40, 0, 0), radius=lambda s: 0.5 + s / 10)), VIEWS["front"], 0.5, 100)
    drawn = (picture < 1).any(axis=2)
    assert drawn[:, :50].sum() > 2 * drawn[:, 50:].sum() > 0
