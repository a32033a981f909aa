"""Helpers that build MRML nodes and transforms like those in a user's scene."""

import numpy as np
import slicer
from scipy.spatial.transform import Rotation
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform

from PartVesselGen.Logic.scene.builders import items_under
from PartVesselGen.Logic.scene.case_nodes import add_case, case_node
from PartVesselGen.Logic.scene.volumes import volume_node

ROTATION = Rotation.from_euler("xyz", (20, -35, 50), degrees=True).as_matrix()
SHIFT = np.array([30.0, -12.0, 7.0])


def added(scene, case):
    return case_node(scene, add_case(scene, case))


def loaded(scene, kind, path):
    node = scene.AddNewNodeByClass(kind, path.name.split(".")[0])
    node.AddDefaultStorageNode(str(path))
    assert node.GetStorageNode().ReadData(node)
    return node


def segmentation(scene, *segments):
    """Add a segmentation node from (name, volume) pairs, each on its own layer and grid."""
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "patient")
    for name, volume in segments:
        labels = volume_node(scene, name, volume)
        segment = slicer.vtkSegment()
        segment.SetName(name)
        image = slicer.vtkSlicerSegmentationsModuleLogic.CreateOrientedImageDataFromVolumeNode(labels)
        segment.AddRepresentation("Binary labelmap", image)
        node.GetSegmentation().AddSegment(segment)
    return node


def put_under(node, linear=ROTATION, shift=SHIFT):
    """Put the node under a linear transform, which is itself under a translation."""
    for matrix in (np.c_[linear, np.zeros(3)], np.c_[np.eye(3), shift]):
        transform, values = node.GetScene().AddNewNodeByClass("vtkMRMLLinearTransformNode"), vtkMatrix4x4()
        values.DeepCopy([*matrix.ravel(), 0, 0, 0, 1])
        transform.SetMatrixTransformToParent(values)
        node.SetAndObserveTransformNodeID(transform.GetID())
        node = transform


def put_under_warp(node):
    """Put the node under a thin-plate spline transform that doubles every length."""
    warp, sources, targets = vtkThinPlateSplineTransform(), vtkPoints(), vtkPoints()
    for corner in 100.0 * np.indices((2, 2, 2)).reshape(3, -1).T - 50:
        sources.InsertNextPoint(corner)
        targets.InsertNextPoint(2 * corner)
    warp.SetBasisToR()
    warp.SetSourceLandmarks(sources)
    warp.SetTargetLandmarks(targets)
    transform = node.GetScene().AddNewNodeByClass("vtkMRMLTransformNode")
    transform.SetAndObserveTransformToParent(warp)
    node.SetAndObserveTransformNodeID(transform.GetID())


def inventory(scene):
    hierarchy = scene.GetSubjectHierarchyNode()
    return [node.GetID() for node in scene.GetNodes()], items_under(hierarchy, hierarchy.GetSceneItemID())


def assert_same_vessels(first, second, tolerance=1e-6):
    assert [tree.name for tree in first.pieces] == [tree.name for tree in second.pieces]
    for one, other in zip(first.pieces, second.pieces, strict=True):
        np.testing.assert_allclose(one.rows, other.rows, atol=tolerance)
