"""Refines centerlines with the maximal inscribed spheres of VMTK's Voronoi diagram, computed in a child process."""

import atexit
import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import Delaunay, KDTree
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import VTK_TETRA, vtkImageData, vtkUnstructuredGrid
from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkPolyDataNormals, vtkWindowedSincPolyDataFilter

from PartVesselGen.Logic.extraction.cross_sections import FLAT_RATIO
from PartVesselGen.Logic.formats.polydata import add_array, cells_of, get_array, points_of
from PartVesselGen.Logic.runtime.subprocess_worker import Worker
from PartVesselGen.Logic.vessels import GREATEST_WIDTH, RADIUS, XYZ, XYZR, Floats, Ints, LabelVolume, Tree, curves
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of
from PartVesselGen.Logic.vessels.rewiring import point_names, tree_from_network

PASS_BAND = 0.3
"""The pass band of the windowed-sinc surface smoothing. A lower value would shrink thin vessels."""
WALL_SPACING_RADII = 0.55
"""Surface points are subsampled to this spacing. More would slow the Delaunay step without improving accuracy."""
BUMP_VOXELS = 0.15
"""Inscribed spheres stop at the innermost bumps of a voxelised wall, so this much is added to their radii."""
MAX_WALL_POINTS = 250_000
"""A wall with more points than this is split into two overlapping halves, to bound Qhull's memory."""
OVERLAP_RADII = 3
"""Each half of a split wall also gets the points within this many of their vessel's radii beyond the cut."""
MAX_HALF_FRACTION = 0.9
"""A wall is not halved if a half, with its halo, would keep more than this fraction of the points."""
CANDIDATE_SPHERES = 24
"""The number of nearest spheres that are considered for each centerline point."""
SOFTMAX_TEMPERATURE = 0.03
"""The candidates are averaged with softmax weights of their scores, which are in units of the vessel's radius."""
SMOOTHING_ITERATIONS = 4
"""The number of rounds of Laplacian smoothing of the changes along the centerlines."""
TIME_LIMIT_S = 60.0
"""The child process is taken to hang after this time, plus `TIME_LIMIT_S_PER_POINT` for each point of the wall."""
TIME_LIMIT_S_PER_POINT = 0.002

_MODULES = ("vtkvmtkComputationalGeometryPython", "vmtk.vtkvmtkComputationalGeometryPython")
"""The import names of VMTK's module in the SlicerVMTK extension and in the PyPI wheel."""

worker = Worker()
atexit.register(worker.close)


def vmtk_installed() -> bool:
    return any(importlib.util.find_spec(name.partition(".")[0]) for name in _MODULES)


def centred_with_vmtk(trees: Sequence[Tree], mask: LabelVolume) -> list[Tree]:
    """Move the points and radii to VMTK's inscribed spheres, where the lumen is a tube. May raise `WorkerLost`."""
    networks = [network_of(tree) for tree in trees]
    whole, offsets = disjoint_union(networks)
    rows = whole.rows
    tangents = np.zeros((len(rows), 3))
    # A point's tangent is the sum of the vectors of its edges.
    np.add.at(tangents, whole.edges, np.diff(rows[whole.edges, XYZ], axis=1))
    centres_mm, radii_mm = _largest_spheres(mask, rows[:, XYZ], curves.unit(tangents), rows[:, RADIUS])

    changes = np.column_stack([centres_mm, radii_mm]) - rows[:, XYZR]
    adjacency = whole.matrix() + whole.matrix().T
    for _ in range(SMOOTHING_ITERATIONS):
        changes = (changes + adjacency @ changes / whole.degrees[:, None]) / 2
    # Between flat walls, the spheres would bulge through the gaps between the wall's points.
    is_tube = rows[:, GREATEST_WIDTH] < 2 * FLAT_RATIO * rows[:, RADIUS]
    would_leave_mask = mask.labels_at(rows[:, XYZ] + changes[:, XYZ]) == 0
    changes[~is_tube | would_leave_mask] = 0
    rows[:, XYZR] += changes
    rows[:, RADIUS] = np.maximum(rows[:, RADIUS], mask.spacing_mm.min() / 2)

    centred = []
    for tree, network, tree_rows in zip(trees, networks, np.split(rows, offsets[1:-1]), strict=True):
        centred.append(tree_from_network(tree, Network(tree_rows, network.edges), point_names(tree)))
    return centred


def _largest_spheres(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Return the points moved within their cross-sections to the largest nearby inscribed spheres, and their radii."""
    sphere_centres, sphere_radii = _spheres_of_mask(mask, points, radii)
    if len(sphere_centres) < CANDIDATE_SPHERES:
        return points, radii
    distances, candidates = KDTree(sphere_centres).query(points, CANDIDATE_SPHERES)
    is_usable = distances < 0.5 * radii[:, None] + 0.25 * mask.voxel_mm
    is_moved = is_usable.any(axis=1)
    candidates = candidates[is_moved]

    # A sphere scores by its size, less a penalty for lying outside the point's cross-section.
    offsets = sphere_centres[candidates] - points[is_moved, None]
    axial_offsets = np.einsum("nki,ni->nk", offsets, tangents[is_moved])
    own_radii = radii[is_moved, None]
    scores = sphere_radii[candidates] / own_radii - 2 * (axial_offsets / own_radii) ** 2
    scores[~is_usable[is_moved]] = -np.inf
    weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / SOFTMAX_TEMPERATURE)
    weights /= weights.sum(axis=1, keepdims=True)

    in_plane_offsets = offsets - axial_offsets[..., None] * tangents[is_moved, None]
    new_points = points.copy()
    new_points[is_moved] += np.einsum("nk,nki->ni", weights, in_plane_offsets)
    new_radii = radii.copy()
    new_radii[is_moved] = (weights * sphere_radii[candidates]).sum(axis=1) + BUMP_VOXELS * mask.voxel_mm
    return new_points, new_radii


def _spheres_of_mask(mask: LabelVolume, points: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Return the centres and radii of a mask's inscribed spheres.

    The centerline `points` and `radii` set how densely the wall is sampled: more densely on thin vessels.
    """
    wall, normals = _wall_points(mask)
    _, nearest = KDTree(points).query(wall)
    local_radii = radii[nearest]
    kept = _subsample(wall, local_radii)
    halos = OVERLAP_RADII * local_radii[kept] + 2 * mask.diagonal_mm
    return _spheres_by_parts(wall[kept], normals[kept], halos)


def _spheres_by_parts(wall: Floats, normals: Floats, halos: Floats) -> tuple[Floats, Floats]:
    """Compute `inscribed_spheres` in the child process, splitting a large wall to bound Qhull's memory."""
    axis = int(np.ptp(wall, axis=0).argmax())
    middle = np.median(wall[:, axis])
    halves = {side: side * (wall[:, axis] - middle) > -halos for side in (-1, 1)}
    if len(wall) <= MAX_WALL_POINTS or max(half.mean() for half in halves.values()) > MAX_HALF_FRACTION:
        return worker.call(inscribed_spheres, wall, normals, limit_s=TIME_LIMIT_S + TIME_LIMIT_S_PER_POINT * len(wall))
    kept_centres = []
    kept_radii = []
    for side, half in halves.items():
        centres, radii = _spheres_by_parts(wall[half], normals[half], halos[half])
        is_on_own_side = side * (centres[:, axis] - middle) >= 0
        kept_centres.append(centres[is_on_own_side])
        kept_radii.append(radii[is_on_own_side])
    return np.concatenate(kept_centres), np.concatenate(kept_radii)


def _wall_points(mask: LabelVolume) -> tuple[Floats, Floats]:
    """Return the vertices of the mask's smoothed isosurface, and their outward normals."""
    image = vtkImageData()
    image.SetDimensions(mask.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(mask.labels.ravel()))
    contour = vtkFlyingEdges3D(compute_normals=False, compute_scalars=False)
    contour.SetInputData(image)
    contour.SetValue(0, 0.5)
    smoothing = vtkWindowedSincPolyDataFilter(pass_band=PASS_BAND, number_of_iterations=20)
    smoothing.NormalizeCoordinatesOn()
    smoothing.SetInputConnection(contour.GetOutputPort())
    normals = vtkPolyDataNormals(splitting=False, consistency=False)
    normals.SetInputConnection(smoothing.GetOutputPort())
    normals.Update()
    surface = normals.GetOutput()

    # VTK's x, y and z are the array's axes in reverse.
    indices = vtk_to_numpy(surface.GetPoints().GetData())[:, ::-1]
    index_normals = vtk_to_numpy(surface.GetPointData().GetNormals())[:, ::-1]
    return mask.to_mm(indices), curves.unit(index_normals @ np.linalg.inv(mask.axes_mm).T)


def _subsample(wall: Floats, radii: Floats) -> Ints:
    """Subsample surface points on a grid that is coarser where the vessel is wider, and return the indices kept."""
    # Each point's spacing is rounded to a power of the square root of 2, and each such level has its own grid.
    levels = np.floor(2 * np.log2(WALL_SPACING_RADII * radii) + 0.5)
    cells = np.floor((wall - wall.min(axis=0)) / 2 ** (levels[:, None] / 2))
    keys = np.column_stack([levels - levels.min(), cells]).astype(int)
    _, first_in_cell = np.unique(np.ravel_multi_index(tuple(keys.T), keys.max(axis=0) + 1), return_index=True)
    return first_in_cell


def _import_vmtk() -> Any:
    is_in_slicer = importlib.util.find_spec(_MODULES[0]) is not None
    return importlib.import_module(_MODULES[0] if is_in_slicer else _MODULES[1])


def inscribed_spheres(wall: Floats, normals: Floats) -> tuple[Floats, Floats]:
    """Return the centres and radii of the maximal inscribed spheres: the Voronoi vertices inside the surface.

    Qhull does the Delaunay tetrahedralisation, as it is several times faster than VMTK's usual vtkDelaunay3D.
    """
    vmtk = _import_vmtk()
    middle = wall.mean(axis=0)
    # Jitter the points: grid points are often cospherical, which makes Delaunay degenerate and Qhull slow.
    jitter = np.random.default_rng(0).normal(0, 1e-5 * np.ptp(wall), wall.shape) / len(wall) ** 0.25
    points = wall - middle + jitter
    tetrahedra = Delaunay(points).simplices
    grid = vtkUnstructuredGrid()
    grid.SetPoints(points_of(points))
    grid.SetCells(VTK_TETRA, cells_of(tetrahedra, np.full(len(tetrahedra), 4)))
    add_array(grid.GetPointData(), "Normals", normals)

    inner = vmtk.vtkvmtkInternalTetrahedraExtractor()
    inner.SetInputData(grid)
    inner.SetOutwardNormalsArrayName("Normals")
    diagram = vmtk.vtkvmtkVoronoiDiagram3D()
    diagram.SetInputConnection(inner.GetOutputPort())
    diagram.SetRadiusArrayName("Radius")
    diagram.Update()
    radii = get_array(diagram.GetOutput().GetPointData(), "Radius")
    if radii is None or not len(radii):
        return np.zeros((0, 3)), np.zeros(0)
    return vtk_to_numpy(diagram.GetOutput().GetPoints().GetData()) + middle, np.array(radii)
