from dataclasses import replace

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.meshes import read_meshes
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.scene import case_nodes
from PartVesselGen.Logic.scene.builders import table_node
from PartVesselGen.Logic.scene.inputs import content_of
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import Origin, Quality
from Testing.Logic.scene.mrml import ROTATION, SHIFT, added, assert_same_vessels, inventory, put_under
from Testing.shapes import case_of, cohort, fork, line


def positions(node):
    return np.array([node.GetNthControlPointPositionWorld(i) for i in range(node.GetNumberOfControlPoints())])


def test_a_large_network_is_one_model_node_that_gives_the_whole_case_back(tmp_path):
    steps = [
        line((n // 2, 0, 0), (n // 2 + 1, n % 2, 0), parent=n // 2 * 2 - 2 if n > 1 else -1, step=1)
        for n in range(2400)
    ]
    api.export(case_of(api.Tree(tuple(steps)), name="organ"), tmp_path, "mrb,meshes")
    standalone = StandaloneScene()
    standalone.load(tmp_path / "organ.mrb")
    (node,) = standalone.scene.GetNodesByClass("vtkMRMLModelNode")
    assert (
        node.GetDisplayVisibility()
        and node.GetDisplayNode().GetColorNode()
        and read_meshes(tmp_path / "organ.meshes") == []
    )
    assert not standalone.scene.GetNumberOfNodesByClass("vtkMRMLMarkupsNode")
    assert len(api.read_case(api.prune(node, "tree-1", 1)).trees[0].branches) == 2399


def test_a_saved_scene_loads_with_the_same_geometry_in_one_folder(tmp_path, capfd):
    case = cohort(1)[0]
    api.write_case(case, tmp_path / "é b.mrb")
    standalone = StandaloneScene()
    standalone.load(tmp_path / "é b.mrb")
    scene, hierarchy = standalone.scene, standalone.scene.GetSubjectHierarchyNode()
    folder = hierarchy.GetItemChildWithName(hierarchy.GetSceneItemID(), f"{case.name} (imported)")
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


def pair():
    return case_of(fork(), line((0, 30, 0), (20, 30, 0)))


def test_the_whole_case_comes_back_from_a_saved_scene_and_can_be_removed(standalone, scene, tmp_path):
    first, second = pair().trees
    quality = Quality(0.987654321, 1, 2, 3, ('A "gap" & <more>.',))
    case = api.Case("Zoë; 50%: <a/b>", (first,), (second,), Origin.SIMULATED, quality, {"seed": 3})
    case_nodes.show_branch(added(scene, case), "tree-1", 1)
    standalone.save(tmp_path / "a.mrb")
    standalone.load(tmp_path / "a.mrb")
    (node,) = filter(case_nodes.is_case_node, scene.GetNodes())
    back = case_nodes.case_of(node)
    assert_same_vessels(back, case, 0)
    assert (back.name, back.origin, back.quality, back.provenance) == (case.name, "simulated", quality, {"seed": 3})
    assert len(back.loose) == 1 and not node.GetDisplayVisibility()
    assert set(case_nodes.surfaces_of(node)) == {"tree-1", "tree-2"}


def test_a_failure_midway_leaves_the_scene_as_it_was(scene):
    node = added(scene, pair())
    before, broken = inventory(scene), [api.tree_surface(fork()), None]
    for change in (
        lambda: case_nodes.add_case(scene, pair(), meshes=broken),
        lambda: case_nodes.replace_case(node, pair(), broken),
    ):
        with pytest.raises(AttributeError):
            change()
        assert inventory(scene) == before and not scene.IsBatchProcessing()


def test_replacing_keeps_the_node_the_names_and_what_the_user_put_in_the_folder(scene):
    node, hierarchy = added(scene, pair()), scene.GetSubjectHierarchyNode()
    note = scene.AddNewNodeByClass("vtkMRMLTextNode", "note")
    hierarchy.CreateItem(hierarchy.GetItemParent(hierarchy.GetItemByDataNode(node)), note)
    assert (
        case_nodes.replace_case(node, api.prune(pair(), "tree-2")) is node and len(case_nodes.case_of(node).trees) == 1
    )
    names = [hierarchy.GetItemName(item) for item in inventory(scene)[1]]
    assert {"note", "case tree-1", "case roots"} <= set(names) and not any("tree-2" in name for name in names)
    assert names.count("tree-1 centerlines") == 1


def test_one_branch_at_a_time_is_highlighted_where_it_is_in_the_world(scene):
    node = added(scene, pair())
    put_under(node)
    case_nodes.show_branch(node, "tree-1", 0)
    middle = case_nodes.show_branch(node, "tree-2", 0)
    assert middle == pytest.approx(ROTATION @ (10, 30, 0) + SHIFT)
    (sleeve,) = (each for each in scene.GetNodes() if each.GetAttribute(case_nodes.HIGHLIGHT))
    assert sleeve.GetPolyData().GetCenter() == pytest.approx(middle, abs=0.2)
    with pytest.raises(api.InputError, match="no branch 5"):
        case_nodes.show_branch(node, "tree-2", 5)


def test_meshes_go_from_an_output_folder_to_the_scene(scene, tmp_path):
    api.export(pair(), tmp_path, "vtp,meshes")
    assert [source.content.name for source in find_sources(tmp_path)] == ["case.vtp"]
    meshes = read_meshes(tmp_path / "case.meshes")
    shown = case_nodes.surfaces_of(case_nodes.case_node(scene, case_nodes.add_case(scene, pair(), meshes=meshes)))
    np.testing.assert_allclose(shown["tree-1"].points_mm, api.tree_surface(fork()).points_mm, atol=1e-4)
    with pytest.raises(api.InputError, match="2 pieces and 1 surfaces"):
        case_nodes.add_case(scene, pair(), meshes=meshes[:1])
    for cut in (0, 2000):
        (tmp_path / "cut.meshes").write_bytes((tmp_path / "case.meshes").read_bytes()[:cut])
        with pytest.raises(api.InputError, match="cut off"):
            read_meshes(tmp_path / "cut.meshes")


def test_a_table_keeps_its_types_and_gaps_through_saving(standalone, scene, tmp_path):
    rows = [{"case": "007", "tips": 3, "mm": 1.5, "note": 'é\t"a",\nb'}, {"case": "", "tips": 4, "loose": False}]
    table_node(scene, "results", rows)
    standalone.save(tmp_path / "a.mrb")
    standalone.load(tmp_path / "a.mrb")
    table = scene.GetFirstNodeByName("results").GetTable()
    cells = {key: [table.GetColumnByName(key).GetValue(row) for row in range(2)] for key in rows[0] | rows[1]}
    assert cells.pop("mm") == pytest.approx([1.5, np.nan], nan_ok=True)
    assert cells == {"case": ["007", ""], "tips": [3, 4], "note": ["é 'a', b", ""], "loose": ["", "no"]}


def test_a_case_becomes_a_segmentation_that_is_saved_and_can_be_edited(standalone, scene, tmp_path):
    case = replace(cohort(1)[0], origin=Origin.SIMULATED)
    api.add_segmentation(added(scene, case))
    standalone.save(tmp_path / "a.mrb")
    standalone.load(tmp_path / "a.mrb")
    node = scene.GetFirstNodeByName(f"{case.name} segmentation (simulated)")
    assert node.CreateBinaryLabelmapRepresentation() and node.SetSourceRepresentationToBinaryLabelmap()  # For editing.
    for number, tree in enumerate(case.trees):
        segment = node.GetSegmentation().GetNthSegment(number)
        assert segment.GetName() == tree.name and segment.GetColor() == pytest.approx(tree.kind.colour)
        assert content_of(node, tree.name).labels_at(tree.rows[:, :3]).all()
