from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.polydata import points_of
from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from PartVesselGen.Logic.scene.builders import markups_node, model_node
from PartVesselGen.Logic.scene.inputs import content_of, save_input
from PartVesselGen.Logic.scene.volumes import volume_node
from PartVesselGen.Logic.vessels import LabelVolume
from Testing.Logic.scene.mrml import (
    ROTATION,
    SHIFT,
    added,
    assert_same_vessels,
    loaded,
    put_under,
    put_under_warp,
    segmentation,
)
from Testing.shapes import case_of, farthest, fork, line, mask_of


@pytest.fixture(scope="module")
def mask():
    return mask_of(fork(), spacing=(0.5, 0.6, 0.7))


def centres(volume):
    return volume.to_mm(np.argwhere(volume.labels))


@pytest.mark.parametrize("kind", ["LabelMapVolume", "ScalarVolume", "Segmentation"])
def test_a_mask_under_nested_transforms_equals_the_transformed_file(scene, mask, tmp_path, kind):
    write_label_volume(mask, tmp_path / "still.nrrd")
    moved = LabelVolume(mask.labels, mask.axes_mm @ ROTATION.T, ROTATION @ mask.origin_mm + SHIFT)
    write_label_volume(moved, tmp_path / "moved.nrrd")
    node = loaded(scene, f"vtkMRML{kind}Node", tmp_path / "still.nrrd")
    put_under(node)
    wanted = read_file(tmp_path / "moved.nrrd", FileOptions())
    for got in (content_of(node), read_file(save_input(node, tmp_path / "job"), FileOptions())):
        assert np.array_equal(got.labels, wanted.labels) and farthest(centres(got), centres(wanted)) < 1e-4
    if kind == "Segmentation":
        assert_same_vessels(*(api.read_case(each, method="voxel") for each in (node, tmp_path / "moved.nrrd")), 1e-3)
    with pytest.raises(api.InputError, match="already there"):
        save_input(node, tmp_path)


def test_centerlines_and_surfaces_follow_linear_transforms_and_mirrors(scene, tmp_path):
    case, linear = case_of(fork()), -1.5 * ROTATION
    api.write_case(case, tmp_path / "own.vtp")
    mesh = api.tree_surface(fork())
    surface = model_node(scene, "wall", mesh)
    lines = [added(scene, case), loaded(scene, "vtkMRMLModelNode", tmp_path / "own.vtp")]
    for node in (surface, *lines):
        put_under(node, linear)
    for node in lines:
        assert_same_vessels(api.read_case(save_input(node, tmp_path / "job")), case.transformed(linear, SHIFT))
    got = read_file(save_input(surface, tmp_path), FileOptions())
    assert farthest(got.points_mm, mesh.points_mm @ linear.T + SHIFT) < 1e-4
    assert got.volume_mm3 == pytest.approx(1.5**3 * mesh.volume_mm3, rel=1e-4)
    assert surface.GetPolyData().GetPointData().GetNormals() is not None


def test_a_non_linear_transform_warps_geometry_and_is_refused_for_voxels(scene, mask):
    case, mesh = case_of(fork()), api.tree_surface(fork())
    lines, surface, labels = added(scene, case), model_node(scene, "wall", mesh), volume_node(scene, "mask", mask)
    for node in (lines, surface, labels):
        put_under_warp(node)
    assert_same_vessels(content_of(lines), case.transformed(2 * np.eye(3)), 1e-3)
    assert content_of(surface).volume_mm3 == pytest.approx(8 * mesh.volume_mm3, rel=1e-3)
    with pytest.raises(api.InputError, match=r"mask: .*non-linear transform. Harden"):
        content_of(labels)


def test_segments_are_chosen_by_name_or_id_across_layers_and_grids(scene, mask, tmp_path):
    bar = mask_of(line((10, -12, 0), (10, 12, 0), radius=1.5), spacing=(0.4, 0.4, 0.4))
    node = segmentation(scene, ("../Vessel", mask), ("../Vessel", bar), ("Other", bar))
    node.SetName("../a/b: c")
    ids, stamp = node.GetSegmentation().GetSegmentIDs(), node.GetSegmentation().GetMTime()
    assert farthest(centres(content_of(node, [ids[0]])), centres(mask)) < 1e-6
    assert farthest(centres(content_of(node, " other")), centres(bar)) < 1e-6
    path = save_input(node, tmp_path, ["../vessel"])
    assert farthest(centres(read_file(path, FileOptions())), np.vstack([centres(mask), centres(bar)])) < 0.6
    assert path.parent == tmp_path and node.GetSegmentation().GetMTime() == stamp
    for wanted, cause in (((), "several segments"), ("Aorta", "no segment 'Aorta'")):
        with pytest.raises(api.InputError, match=cause):
            content_of(node, wanted)


def test_overlapping_closed_surfaces_are_united_and_get_no_label_map(scene):
    case = case_of(line((0, 0, 0), (20, 0, 0), radius=2.0), line((10, -10, 0), (10, 10, 0), radius=2.0))
    node = api.add_segmentation(added(scene, case))
    assert content_of(node, "tree-1").volume_mm3 == pytest.approx(api.tree_surface(case.trees[0]).volume_mm3, rel=1e-4)
    volume = api.read_case(node, segments=["tree-1", "tree-2"]).mask.around(np.array([[0, -10, 0], [20, 10, 0]]), 3)
    assert all(volume.labels_at(tree.rows[:, :3]).all() for tree in case.trees)
    assert not node.GetSegmentation().ContainsRepresentation("Binary labelmap")


def test_curves_are_read_as_drawn(scene):
    added(scene, case_of(fork()))
    measured = scene.GetFirstNodeByName("case tree-1 0")
    put_under(measured)
    (tree,) = api.read_case(measured).trees
    assert farthest(tree.rows[:, :3], fork().branches[0].points_mm @ ROTATION.T + SHIFT) < 1e-4
    assert tree.rows[:, 3] == pytest.approx(2)
    spline = scene.AddNewNodeByClass("vtkMRMLMarkupsCurveNode", "drawn")
    spline.SetControlPointPositionsWorld(points_of(np.array([[0.0, 0, 0], [10, 10, 0], [20, 0, 0]])))
    assert api.read_case(spline, radius_mm=1).trees[0].length_mm == pytest.approx(spline.GetCurveLengthWorld(), 1e-3)
    with pytest.raises(api.InputError, match="drawn: its centerlines have no radii"):
        api.read_case(spline)


def test_nodes_without_vessels_are_refused_by_name(scene, mask):
    unpainted = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    unpainted.GetSegmentation().AddEmptySegment()
    noise = replace(mask, labels=np.random.default_rng(0).integers(0, 900, mask.labels.shape))
    flattened = volume_node(scene, "flat", mask)
    put_under(flattened, np.diag([1.0, 1.0, 0.0]))
    for node, cause in (
        (unpainted, "empty"),
        (scene.AddNewNodeByClass("vtkMRMLSegmentationNode"), "no segments"),
        (scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"), "empty"),
        (scene.AddNewNodeByClass("vtkMRMLModelNode"), "neither lines nor triangles"),
        (scene.AddNewNodeByClass("vtkMRMLMarkupsCurveNode"), "no curve"),
        (markups_node(scene, "vtkMRMLMarkupsFiducialNode", "points", np.eye(3)), "holds no vessels"),
        (volume_node(scene, "scan", noise), "grey values"),
        (flattened, "flattens"),
    ):
        with pytest.raises(api.InputError, match=f"^{node.GetName()}: .*{cause}"):
            api.measure(node)


@pytest.mark.parametrize(("suffix", "kind"), [("stl", "vtkMRMLModelNode"), ("nrrd", "vtkMRMLLabelMapVolumeNode")])
def test_a_generated_cases_file_or_segmentation_keeps_its_origin_in_a_scene(suffix, kind, scene, tmp_path):
    case = replace(case_of(fork()), origin=api.Origin.GENERATED)
    case.save(tmp_path / f"a.{suffix}")
    for node in loaded(scene, kind, tmp_path / f"a.{suffix}"), api.add_segmentation(added(scene, case)):
        saved = save_input(node, tmp_path / node.GetID())
        assert {api.read_case(each, method="voxel").origin for each in (node, saved)} == {"generated"}
