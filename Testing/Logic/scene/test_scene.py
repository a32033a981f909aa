import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from PartVesselGen.Logic import api
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from Testing.shapes import cohort


def positions(node):
    return np.array([node.GetNthControlPointPositionWorld(i) for i in range(node.GetNumberOfControlPoints())])


def test_a_saved_scene_loads_with_the_same_geometry_in_one_folder(tmp_path, capfd):
    case = cohort(1)[0]
    api.write_case(case, tmp_path / "é b.mrb")
    standalone = StandaloneScene()
    standalone.load(tmp_path / "é b.mrb")
    scene, hierarchy = standalone.scene, standalone.scene.GetSubjectHierarchyNode()
    folder = hierarchy.GetItemByName(f"{case.name} (imported)")
    for tree in case.trees:
        model = scene.GetFirstNodeByName(f"{case.name} {tree.name}")
        assert hierarchy.GetItemParent(hierarchy.GetItemByDataNode(model)) == folder != 0
        points = vtk_to_numpy(model.GetPolyData().GetPoints().GetData())
        np.testing.assert_allclose(points, api.tree_surface(tree).points_mm, atol=1e-4)
        for number, branch in enumerate(tree.branches):
            curve = scene.GetFirstNodeByName(f"{case.name} {tree.name} {number}")
            assert positions(curve) == pytest.approx(branch.points_mm)
            radii = vtk_to_numpy(curve.GetMeasurement("Radius").GetControlPointValues())
            assert radii == pytest.approx(branch.radii_mm)
    for name, wanted in {
        "roots": [tree.root_mm for tree in case.trees],
        "forks": np.concatenate([tree.forks_mm for tree in case.trees]),
        "tips": np.concatenate([tree.tips_mm for tree in case.trees]),
    }.items():
        assert positions(scene.GetFirstNodeByName(f"{case.name} {name}")) == pytest.approx(np.array(wanted))
    assert capfd.readouterr().err == ""
