"""Maps cases, meshes and volumes from a node's local coordinates to world coordinates, through its transforms."""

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
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, LabelVolume, Lesion, Mesh, Tree
from PartVesselGen.Logic.vessels.tree import scale_factors


def matrix_to_array(matrix: vtkMatrix4x4) -> Floats:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def case_in_world(case: Case, node: Any) -> Case:
    if node.GetParentTransformNode() is None:
        return case
    if (matrix := _to_world_matrix(node)) is not None:
        return case.transformed(matrix[:3, :3], matrix[:3, 3])
    warped = case.with_pieces([_warped_tree(tree, node) for tree in case.pieces])
    warped = replace(warped, lesions=tuple(_warped_lesion(lesion, case, warped) for lesion in case.lesions), mask=None)
    if case.mask:
        warped = warped.warned("Its mask cannot follow a non-linear transform, so its surfaces are round tubes.")
    return with_lesions_relocated(warped)


def mesh_in_world(mesh: Mesh, node: Any) -> Mesh:
    if node.GetParentTransformNode() is None:
        return mesh
    matrix = _to_world_matrix(node)
    points = _warped(mesh.points_mm, node) if matrix is None else mesh.points_mm @ matrix[:3, :3].T + matrix[:3, 3]
    moved = replace(mesh, points_mm=points)
    # A reflection reverses the triangles' winding.
    return moved if moved.volume_mm3 * mesh.volume_mm3 >= 0 else replace(moved, triangles=mesh.triangles[:, ::-1])


def volume_in_world(volume: LabelVolume, node: Any) -> LabelVolume:
    if node.GetParentTransformNode() is None:
        return volume
    if (matrix := _to_world_matrix(node)) is None:
        raise InputError("its voxels are under a non-linear transform. Harden the transform in the Data module first.")
    linear = matrix[:3, :3]
    return replace(volume, axes_mm=volume.axes_mm @ linear.T, origin_mm=linear @ volume.origin_mm + matrix[:3, 3])


def _to_world_matrix(node: Any) -> Floats | None:
    """Return the node's 4 x 4 local-to-world matrix, or None if any of its parent transforms is non-linear."""
    parent, matrix = node.GetParentTransformNode(), vtkMatrix4x4()
    if not parent.IsTransformToWorldLinear():
        return None
    parent.GetMatrixTransformToWorld(matrix)
    array = matrix_to_array(matrix)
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
    """Move and scale a lesion as the warp moved and scaled the centerline point nearest to its centre."""
    before, after = (np.concatenate([tree.rows for tree in each.pieces]) for each in (case, warped))
    row = np.linalg.norm(before[:, XYZ] - lesion.centre_mm, axis=1).argmin()
    return lesion.moved(after[row, XYZ], float(after[row, RADIUS] / before[row, RADIUS]))


def _warped_tree(tree: Tree, node: Any) -> Tree:
    """Warp a tree's points, and scale each radius by the cube root of the local volume change."""
    rows, points = tree.rows.copy(), tree.rows[:, XYZ]
    steps = (axis * rows[:, RADIUS, None] for axis in np.eye(3))
    spans = np.stack([_warped(points + step, node) - _warped(points - step, node) for step in steps], axis=1)
    radii = np.abs(np.linalg.det(spans)) ** (1 / 3) / 2
    rows *= scale_factors((radii / rows[:, RADIUS])[:, None])
    rows[:, XYZ] = _warped(points, node)
    parts = np.split(rows, np.cumsum([len(branch.rows) for branch in tree.branches])[:-1])
    return replace(tree, branches=tuple(replace(b, rows=part) for b, part in zip(tree.branches, parts, strict=True)))
