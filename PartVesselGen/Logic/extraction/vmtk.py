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
from PartVesselGen.Logic.vessels import GREATEST_WIDTH, RADIUS, XYZ, XYZR, Floats, LabelVolume, Tree, curves
from PartVesselGen.Logic.vessels.graph import Network, disjoint_union, network_of
from PartVesselGen.Logic.vessels.rewiring import point_names, tree_from_network

PASS_BAND = 0.3
"""The pass band of the windowed-sinc surface smoothing. A lower value would shrink thin vessels."""
WALL_SPACING_RADII = 0.55
"""Surface points are subsampled to this spacing. More would slow the Delaunay step without improving accuracy."""
BUMP_VOXELS = 0.15
"""Inscribed spheres stop at the innermost bumps of a voxelised wall, so this much is added to their radii."""
MAX_WALL_POINTS, HALO_RADII = 250_000, 3
CANDIDATES, SMOOTHING_ITERATIONS = 24, 4
TIME_LIMIT_S, TIME_LIMIT_S_PER_POINT = 60.0, 0.002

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
    rows, edges, neighbours = whole.rows, whole.edges, whole.matrix() + whole.matrix().T
    tangents = np.zeros((len(rows), 3))
    np.add.at(tangents, edges, np.diff(rows[edges, XYZ], axis=1))
    spheres = _largest_spheres(mask, rows[:, XYZ], curves.unit(tangents), rows[:, RADIUS])
    changes = np.column_stack(spheres) - rows[:, XYZR]
    for _ in range(SMOOTHING_ITERATIONS):
        changes = (changes + neighbours @ changes / whole.degrees[:, None]) / 2
    # Between flat walls, the spheres would bulge through the gaps between the wall's points.
    is_tube = rows[:, GREATEST_WIDTH] < 2 * FLAT_RATIO * rows[:, RADIUS]
    changes[~is_tube | (mask.labels_at(rows[:, XYZ] + changes[:, XYZ]) == 0)] = 0
    rows[:, XYZR] += changes
    rows[:, RADIUS] = np.maximum(rows[:, RADIUS], mask.spacing_mm.min() / 2)
    parts = zip(trees, networks, np.split(rows, offsets[1:-1]), strict=True)
    return [tree_from_network(tree, Network(moved, network.edges), point_names(tree)) for tree, network, moved in parts]


def _largest_spheres(mask: LabelVolume, points: Floats, tangents: Floats, radii: Floats) -> tuple[Floats, Floats]:
    """Return the points moved within their cross-sections to the largest nearby inscribed spheres, and their radii."""
    wall, normals = _wall_points(mask)
    kept = _subsample(wall, local_radii := radii[KDTree(points).query(wall)[1]])
    centres, sizes = _spheres_by_parts(wall[kept], normals[kept], HALO_RADII * local_radii[kept] + 2 * mask.diagonal_mm)
    if len(centres) < CANDIDATES:
        return points, radii
    distances, near = KDTree(centres).query(points, CANDIDATES)
    usable = distances < 0.5 * radii[:, None] + 0.25 * mask.voxel_mm
    found = usable.any(axis=1)
    near, usable = near[found], usable[found]
    offsets = centres[near] - points[found, None]
    along = np.einsum("nki,ni->nk", offsets, tangents[found])
    scores = np.where(usable, sizes[near] / radii[found, None] - 2 * (along / radii[found, None]) ** 2, -np.inf)
    weights = np.exp((scores - scores.max(axis=1, keepdims=True)) / 0.03)
    weights /= weights.sum(axis=1, keepdims=True)
    points, radii = points.copy(), radii.copy()
    points[found] += np.einsum("nk,nki->ni", weights, offsets - along[..., None] * tangents[found, None])
    radii[found] = (weights * sizes[near]).sum(axis=1) + BUMP_VOXELS * mask.voxel_mm
    return points, radii


def _spheres_by_parts(wall: Floats, normals: Floats, halos: Floats) -> tuple[Floats, Floats]:
    """Compute `inscribed_spheres` in the child, halving a large wall with an overlap to bound Qhull's memory."""
    axis = int(np.ptp(wall, axis=0).argmax())
    heights = wall[:, axis] - (middle := np.median(wall[:, axis]))
    halves = {side: side * heights > -halos for side in (-1, 1)}
    if len(wall) <= MAX_WALL_POINTS or max(half.mean() for half in halves.values()) > 0.9:
        return worker.call(inscribed_spheres, wall, normals, limit_s=TIME_LIMIT_S + TIME_LIMIT_S_PER_POINT * len(wall))
    parts = []
    for side, half in halves.items():
        spheres = np.column_stack(_spheres_by_parts(wall[half], normals[half], halos[half]))
        parts.append(spheres[side * (spheres[:, axis] - middle) >= 0])
    spheres = np.concatenate(parts)
    return spheres[:, XYZ], spheres[:, RADIUS]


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
    outward = vtk_to_numpy(surface.GetPointData().GetNormals())[:, ::-1] @ np.linalg.inv(mask.axes_mm).T
    return mask.to_mm(vtk_to_numpy(surface.GetPoints().GetData())[:, ::-1]), curves.unit(outward)


def _subsample(wall: Floats, radii: Floats) -> Floats:
    """Subsample surface points on a grid that is coarser where the vessel is wider, and return the indices kept."""
    levels = np.floor(2 * np.log2(WALL_SPACING_RADII * radii) + 0.5)
    cells = np.floor((wall - wall.min(axis=0)) / 2 ** (levels[:, None] / 2))
    keys = np.column_stack([levels - levels.min(), cells]).astype(int)
    return np.unique(np.ravel_multi_index(tuple(keys.T), keys.max(axis=0) + 1), return_index=True)[1]


def inscribed_spheres(wall: Floats, normals: Floats) -> tuple[Floats, Floats]:
    """Return the centres and radii of the maximal inscribed spheres: the Voronoi vertices inside the surface.

    Qhull does the Delaunay tetrahedralisation, as it is several times faster than VMTK's usual vtkDelaunay3D.
    """
    vmtk: Any = importlib.import_module(_MODULES[importlib.util.find_spec(_MODULES[0]) is None])
    middle = wall.mean(axis=0)
    # Jitter the points: grid points are often cospherical, which makes Delaunay degenerate and Qhull slow.
    wall = wall - middle + np.random.default_rng(0).normal(0, 1e-5 * np.ptp(wall), wall.shape) / len(wall) ** 0.25
    tetrahedra = Delaunay(wall).simplices
    grid = vtkUnstructuredGrid()
    grid.SetPoints(points_of(wall))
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
