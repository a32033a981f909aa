"""From a node's own coordinates to the world's, through all of its parent transforms."""

from dataclasses import replace
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonMath import vtkMatrix4x4
from vtkmodules.vtkCommonTransforms import vtkGeneralTransform

from PartVesselGen.Logic.formats.polydata import points_of
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import AREA, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.lesion import Lesion
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.volume import LabelVolume


def array_of(matrix: vtkMatrix4x4) -> Floats:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def case_in_world(case: Case, node: Any) -> Case:
    if node.GetParentTransformNode() is None:
        return case
    if (matrix := _matrix(node)) is not None:
        return case.transformed(matrix[:3, :3], matrix[:3, 3])
    warped = case.with_pieces([_warped_tree(tree, node) for tree in case.pieces])
    warped = replace(warped, lesions=tuple(_warped_lesion(lesion, case, warped) for lesion in case.lesions), mask=None)
    if case.mask:
        warped = warped.warned("Its mask cannot follow a non-linear transform, so its surfaces are round tubes.")
    return with_lesions_relocated(warped)


def mesh_in_world(mesh: Mesh, node: Any) -> Mesh:
    if node.GetParentTransformNode() is None:
        return mesh
    matrix = _matrix(node)
    points = _warped(mesh.points_mm, node) if matrix is None else mesh.points_mm @ matrix[:3, :3].T + matrix[:3, 3]
    moved = Mesh(points, mesh.triangles)
    # A mirror turns a surface inside out.
    return moved if moved.volume_mm3 * mesh.volume_mm3 >= 0 else Mesh(points, mesh.triangles[:, ::-1])


def volume_in_world(volume: LabelVolume, node: Any) -> LabelVolume:
    if node.GetParentTransformNode() is None:
        return volume
    if (matrix := _matrix(node)) is None:
        raise InputError("its voxels are under a non-linear transform. Harden the transform in the Data module first.")
    linear = matrix[:3, :3]
    return replace(volume, axes_mm=volume.axes_mm @ linear.T, origin_mm=linear @ volume.origin_mm + matrix[:3, 3])


def _matrix(node: Any) -> Floats | None:
    """None if any transform on the way is not linear."""
    parent, matrix = node.GetParentTransformNode(), vtkMatrix4x4()
    if not parent.IsTransformToWorldLinear():
        return None
    parent.GetMatrixTransformToWorld(matrix)
    array = array_of(matrix)
    if not np.isfinite(array).all() or np.linalg.matrix_rank(array[:3, :3]) < 3:
        raise InputError("its parent transform flattens it. Correct the transform, or take the node out of it.")
    return array


def _warped(points_mm: Floats, node: Any) -> Floats:
    transform, moved = vtkGeneralTransform(), vtkPoints()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    moved.SetDataTypeToDouble()
    transform.TransformPoints(points_of(points_mm), moved)
    return np.array(vtk_to_numpy(moved.GetData()))


def _warped_lesion(lesion: Lesion, case: Case, warped: Case) -> Lesion:
    """It follows the point at its centre."""
    before, after = (np.concatenate([tree.rows for tree in each.pieces]) for each in (case, warped))
    row = np.linalg.norm(before[:, :3] - lesion.centre_mm, axis=1).argmin()
    return lesion.moved(after[row, :3], float(after[row, RADIUS] / before[row, RADIUS]))


def _warped_tree(tree: Tree, node: Any) -> Tree:
    """Each radius follows the mean scale across its own sphere."""
    rows = tree.rows.copy()
    steps = (axis * rows[:, RADIUS, None] for axis in np.eye(3))
    spans = np.stack([_warped(rows[:, :3] + step, node) - _warped(rows[:, :3] - step, node) for step in steps], axis=1)
    radii = np.abs(np.linalg.det(spans)) ** (1 / 3) / 2
    rows[:, AREA] *= (radii / rows[:, RADIUS]) ** 2
    rows[:, :3], rows[:, RADIUS] = _warped(rows[:, :3], node), radii
    parts = np.split(rows, np.cumsum([len(branch.rows) for branch in tree.branches])[:-1])
    return replace(tree, branches=tuple(replace(b, rows=part) for b, part in zip(tree.branches, parts, strict=True)))
