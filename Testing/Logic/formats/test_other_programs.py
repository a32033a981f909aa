import json

import numpy as np
import pytest
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkIOLegacy import vtkPolyDataWriter

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.polydata import add_array, cells_of, points_of
from Testing.shapes import case_of, fork


def test_simvascular_centerlines_need_their_unit_and_become_one_tree(data):
    path = data / "formats" / "simvascular-centerlines.vtp"
    with pytest.raises(api.InputError, match="`units`"):
        api.read_case(path)
    (tree,) = api.read_case(path, units="cm").trees
    assert len(tree.tips_mm) > 1 and tree.rows[0, 3] > np.median(tree.rows[:, 3]) > 1
    assert np.median(tree.rows[:, 4] / (np.pi * tree.rows[:, 3] ** 2)) == pytest.approx(1.1, abs=0.2)


def test_a_slicer_curve_has_its_place_and_radii(data):
    (tree,) = api.read_case(data / "formats" / "slicer-centerline-curve.mrk.json").trees
    assert sorted(tree.rows[:, 3]) == pytest.approx([1.3746, 1.4152], abs=1e-4)
    assert tree.rows[:, :3].mean(axis=0) == pytest.approx([7.98, -10.2, -112.49], abs=0.01)


def test_separately_drawn_curves_join_where_one_starts_inside_another(tmp_path):
    def curve(points, radius):
        measurements = [{"name": "Radius", "controlPointValues": [radius] * len(points)}]
        controls = [{"position": point} for point in points]
        return {"type": "Curve", "coordinateSystem": "RAS", "controlPoints": controls, "measurements": measurements}

    markups = [curve([[0, 0, 0], [10, 0, 0], [20, 0, 0]], 2), curve([[10, 0.5, 0], [10, 9, 0]], 1)]
    (tmp_path / "a.mrk.json").write_text(json.dumps({"markups": markups}))
    (tree,) = api.read_case(tmp_path / "a.mrk.json").trees
    assert tree.forks_mm.tolist() == [[10, 0, 0]] and tree.length_mm == pytest.approx(29)


def test_a_vascusynth_tree_has_its_root_forks_and_scale(data):
    (tree,) = api.read_case(data / "vascusynth" / "cohort" / "group01_bif56.xml").trees
    assert len(tree.forks_mm) == 56 and tree.root_mm == pytest.approx([0, 2, 2])
    assert api.measure(case_of(tree)).trees[0]["fork_exponent"] == pytest.approx(3, abs=0.05)


def test_centerlines_without_radii_need_one_and_follow_their_start_points(tmp_path):
    data = vtkPolyData()
    data.SetPoints(points_of(np.array([[0.0, 0, 0], [5, 0, 0], [9, 3, 0], [9, -3, 0]])))
    data.SetLines(cells_of(np.array([0, 1, 2, 1, 3]), [3, 2]))
    add_array(data.GetPointData(), "start_points", np.array([0, 0, 0, 1]))
    writer = vtkPolyDataWriter(file_name=str(tmp_path / "a.vtk"))
    writer.SetInputData(data)
    writer.Write()
    with pytest.raises(api.InputError, match="`radius_mm`"):
        api.read_case(tmp_path / "a.vtk")
    case = api.read_case(tmp_path / "a.vtk", radius_mm=1.5)
    assert case.trees[0].rows[0, :4].tolist() == [-9, 3, 0, 1.5] and "not measurements" in case.quality.warnings[0]


def test_a_zero_radius_takes_its_neighbours(tmp_path):
    (tmp_path / "a.swc").write_text("1 0 0 0 0 2 -1\n2 0 5 0 0 2 1\n3 0 9 0 0 0 2\n")
    assert api.read_case(tmp_path / "a.swc").trees[0].rows[:, 3].tolist() == [2, 2, 2]


def test_an_stl_marked_ras_is_not_flipped_and_a_cut_off_one_is_refused(tmp_path):
    api.write_case(case_of(fork()), tmp_path / "a.stl")
    whole = (tmp_path / "a.stl").read_bytes()
    (tmp_path / "a.stl").write_bytes(whole.replace(b"SPACE=LPS", b"SPACE=RAS"))
    assert api.read_case(tmp_path / "a.stl", method="voxel").trees[0].tips_mm[:, 0] == pytest.approx(
        [-40, -40], abs=0.5
    )
    (tmp_path / "a.stl").write_bytes(whole[: 84 + 50 * 1000])
    with pytest.raises(api.InputError, match="cut off"):
        api.read_case(tmp_path / "a.stl")
