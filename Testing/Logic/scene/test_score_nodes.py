"""`score` with nodes in and out."""

import json

import numpy as np
import pytest
import slicer
from vtkmodules.vtkCommonTransforms import vtkTransform
from vtkmodules.vtkFiltersSources import vtkSphereSource

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.scene.inputs import content_of
from PartVesselGen.Logic.scene.scoring import add_score
from PartVesselGen.Logic.scene.volumes import volume_node
from PartVesselGen.Logic.vessels import LabelVolume


def bar(start):
    labels = np.zeros((20, 9, 9), np.uint8)
    labels[start : start + 10, 3:6, 3:6] = 1
    return LabelVolume(labels, np.array([[0, 0, 2.0], [0, 1, 0], [1, 0, 0]]), np.array([5.0, 6, 7]))


def heights(node, segment):
    volume = content_of(node, segment)
    heights_mm = volume.to_mm(np.argwhere(volume.labels))[:, 2]
    return heights_mm.min(), heights_mm.max()


def check(table, overlay):
    rows = {table.GetCellText(row, 0): table.GetCellText(row, 1) for row in range(table.GetNumberOfRows())}
    assert float(rows["dice"]) == pytest.approx(0.7)
    assert [heights(overlay, name) for name in ("missed", "found", "extra")] == [(11, 15), (17, 29), (31, 35)]


@pytest.fixture
def nodes(scene):
    return volume_node(scene, "predicted", bar(5)), volume_node(scene, "truth", bar(2))


def test_two_nodes_give_a_table_and_an_overlay(nodes):
    check(*api.score(*nodes).nodes)


def test_the_commands_json_and_overlay_give_the_same_nodes(scene, cli, tmp_path):
    files = [tmp_path / name for name in ("predicted.nrrd", "truth.nrrd", "errors.nrrd")]
    write_label_volume(bar(5), files[0])
    write_label_volume(bar(2), files[1])
    output = cli("score", *files[:2], "--overlay", files[2], "--json")[1]
    check(*add_score(scene, "predicted", json.loads(output), files[2]))


def test_a_parent_transform_moves_the_mask(scene, nodes):
    parent, shift = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtkTransform()
    shift.Translate(0, 0, -6)
    parent.SetMatrixTransformToParent(shift.GetMatrix())
    nodes[0].SetAndObserveTransformNodeID(parent.GetID())
    assert api.score(*nodes).scores["dice"] == 1


def test_segments_are_chosen_by_name_and_may_be_empty(nodes):
    expected = api.score(*nodes)
    overlay = expected.nodes[1]
    assert api.score(overlay, nodes[1], segments=["found", "extra"]).cases[0] | {"case": 0, "note": 0, "auc": 0} == (
        expected.cases[0] | {"case": 0, "note": 0, "auc": 0}
    )
    with pytest.raises(api.InputError, match="several segments"):
        api.score(overlay, nodes[1])
    perfect = api.score(nodes[1], nodes[1]).nodes[1]
    [case] = api.score(perfect, nodes[1], segments="extra").cases
    assert case["dice"] == 0 and case["note"] == "The predicted mask is empty."


def test_a_segment_that_is_a_surface_is_filled(scene):
    sphere, segment = vtkSphereSource(radius=5, theta_resolution=40, phi_resolution=40), slicer.vtkSegment()
    sphere.Update()
    segment.AddRepresentation("Closed surface", sphere.GetOutput())
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "ball")
    node.GetSegmentation().SetSourceRepresentationName("Closed surface")
    node.GetSegmentation().AddSegment(segment, "ball")
    ball = np.linalg.norm(np.indices((31, 31, 31)) - 15, axis=0) <= 10
    truth = volume_node(scene, "truth", LabelVolume(ball.astype(np.uint8), np.eye(3) / 2, np.full(3, -7.5)))
    assert api.score(node, truth).scores["dice"] > 0.88


def test_a_node_without_voxels_is_refused_and_nothing_is_added(scene, nodes):
    model = scene.AddNewNodeByClass("vtkMRMLModelNode", "wall")
    before = scene.GetNumberOfNodes()
    with pytest.raises(api.InputError, match="wall: this kind of node cannot be scored"):
        api.score(model, nodes[1])
    assert scene.GetNumberOfNodes() == before
