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
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, InsertedLesion, LabelVolume, Mesh, Tree
from PartVesselGen.Logic.vessels.tree import scale_factors


def matrix_to_array(matrix: vtkMatrix4x4) -> Floats:
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def case_in_world(case: Case, node: Any) -> Case:
    """Apply the node's parent transforms to a case. A non-linear transform drops the case's mask."""
    if node.GetParentTransformNode() is None:
        return case
    matrix = _to_world_matrix(node)
    if matrix is not None:
        return case.transformed(matrix[:3, :3], matrix[:3, 3])
    warped = case.with_pieces([_warped_tree(tree, node) for tree in case.pieces])
    lesions = tuple(_warped_lesion(lesion, case, warped) for lesion in case.lesions)
    warped = replace(warped, lesions=lesions).without_mask()
    if case.mask:
        warped = warped.warned("Its mask cannot follow a non-linear transform, so its surfaces are round tubes.")
    return with_lesions_relocated(warped)


def mesh_in_world(mesh: Mesh, node: Any) -> Mesh:
    """Apply the node's parent transforms to a mesh. Normals that point outwards still do so after a reflection."""
    if node.GetParentTransformNode() is None:
        return mesh
    matrix = _to_world_matrix(node)
    if matrix is None:
        moved = replace(mesh, points_mm=_warped(mesh.points_mm, node))
    else:
        moved = replace(mesh, points_mm=mesh.points_mm @ matrix[:3, :3].T + matrix[:3, 3])
    if moved.volume_mm3 * mesh.volume_mm3 >= 0:
        return moved
    return replace(moved, triangles=mesh.triangles[:, ::-1])  # A reflection reverses the triangles' winding.


def volume_in_world(volume: LabelVolume, node: Any) -> LabelVolume:
    """Apply the node's parent transforms to a volume's geometry, refusing a non-linear one."""
    if node.GetParentTransformNode() is None:
        return volume
    matrix = _to_world_matrix(node)
    if matrix is None:
        raise InputError("its voxels are under a non-linear transform. Harden the transform in the Data module first.")
    linear = matrix[:3, :3]
    return replace(volume, axes_mm=volume.axes_mm @ linear.T, origin_mm=linear @ volume.origin_mm + matrix[:3, 3])


def _to_world_matrix(node: Any) -> Floats | None:
    """Return the node's 4 x 4 local-to-world matrix, or None if any of its parent transforms is non-linear."""
    parent = node.GetParentTransformNode()
    if not parent.IsTransformToWorldLinear():
        return None
    matrix = vtkMatrix4x4()
    parent.GetMatrixTransformToWorld(matrix)
    array = matrix_to_array(matrix)
    if not np.isfinite(array).all() or np.linalg.matrix_rank(array[:3, :3]) < 3:
        raise InputError("its parent transform flattens it. Correct the transform, or take the node out of it.")
    return array


def _warped(points_mm: Floats, node: Any) -> Floats:
    """Return points in world coordinates, through parent transforms that may be non-linear."""
    transform = vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    moved = vtkPoints()
    moved.SetDataTypeToDouble()
    transform.TransformPoints(points_of(points_mm), moved)
    return np.array(vtk_to_numpy(moved.GetData()))


def _warped_lesion(lesion: InsertedLesion, case: Case, warped: Case) -> InsertedLesion:
    """Move and scale a lesion as the warp moved and scaled the centerline point nearest to its centre."""
    before = np.concatenate([tree.rows for tree in case.pieces])
    after = np.concatenate([tree.rows for tree in warped.pieces])
    row = np.linalg.norm(before[:, XYZ] - lesion.centre_mm, axis=1).argmin()
    return lesion.moved(after[row, XYZ], float(after[row, RADIUS] / before[row, RADIUS]))


def _warped_tree(tree: Tree, node: Any) -> Tree:
    """Warp a tree's points, and scale each radius by the cube root of the local volume change."""
    points = tree.rows[:, XYZ]
    rows = tree.rows.copy()
    # At each point, warp the diameters along x, y and z. They span the warped volume of a cube around the lumen.
    diameters = []
    for axis in np.eye(3):
        step = axis * rows[:, RADIUS, None]
        diameters.append(_warped(points + step, node) - _warped(points - step, node))
    cube_volumes = np.abs(np.linalg.det(np.stack(diameters, axis=1)))
    radii = cube_volumes ** (1 / 3) / 2
    rows *= scale_factors((radii / rows[:, RADIUS])[:, None])
    rows[:, XYZ] = _warped(points, node)
    branch_starts = np.cumsum([len(branch.rows) for branch in tree.branches])[:-1]
    rows_by_branch = np.split(rows, branch_starts)
    branches = [replace(branch, rows=each) for branch, each in zip(tree.branches, rows_by_branch, strict=True)]
    return replace(tree, branches=tuple(branches))
