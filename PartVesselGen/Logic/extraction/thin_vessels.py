"""Finds the thinnest vessels of a surface by casting rays across them, and keeps them whole on a voxel grid."""

import numpy as np
from scipy.spatial import KDTree
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonDataModel import vtkGenericCell, vtkStaticCellLocator

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.vessels import Floats, Ints, LabelVolume, Mesh, curves

CHORDS, MIN_CHORDS, MIN_LENGTH_DIAMETERS = 6000, 3, 2
"""The rays that are cast, and how many must cross a vessel, of what length, for it to count."""
OPPOSITE_COSINE, TUBE_REACH_RADII = -0.8, 3
_ANGLES = np.pi * np.arange(8) / 4


class _RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        self._locator = vtkStaticCellLocator()
        self._locator.SetDataSet(to_polydata(mesh))
        self._locator.BuildLocator()

    def cast(self, starts: Floats, spans: Floats) -> tuple[Floats, Ints]:
        """Return the fraction of each span before the mesh, or infinity, and the triangle that it meets there."""
        shares, triangles = np.full(len(starts), np.inf), np.zeros(len(starts), int)
        share, hit, unused, cell = reference(0.0), reference(0), [0.0] * 3, vtkGenericCell()
        for ray, ends in enumerate(np.stack([starts + 1e-3 * spans, starts + spans], axis=1).tolist()):
            if self._locator.IntersectWithLine(*ends, 0.0, share, unused, unused, reference(0), hit, cell):
                shares[ray], triangles[ray] = float(share), int(hit)
        return shares, triangles


def thin_vessels(wall: Mesh, limit_mm: float) -> tuple[Floats, Floats, float]:
    """Return points on the axes of the vessels whose radius is under the limit, their radii, and the thinnest one's.

    Half of the rays start from random triangles and half from random places, as either may be rare on a thin vessel.
    """
    areas, random, caster = curves.norm(vectors := wall.area_vectors), np.random.default_rng(0), _RayCaster(wall)
    probabilities = (areas / areas.sum() + 1 / len(areas)) / 2
    chosen, normals = random.choice(len(areas), CHORDS, p=probabilities), curves.unit(vectors / areas.mean())
    starts = np.einsum("nc,nci->ni", random.dirichlet([1, 1, 1], CHORDS), wall.points_mm[wall.triangles[chosen]])
    shares, hits = caster.cast(starts, -2 * limit_mm * normals[chosen])
    found = np.flatnonzero(np.isfinite(shares) & ((normals[hits] * normals[chosen]).sum(axis=1) < OPPOSITE_COSINE))
    found = found[np.argsort(shares[found])]
    chosen, radii = chosen[found], limit_mm * shares[found]
    middles = starts[found] - normals[chosen] * radii[:, None]
    # Unlike the thin edge of a flat lumen, a vessel also has walls on both sides of the chord.
    ways = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) @ curves.frames(normals[chosen], np.ones(3))[:, 1:]
    sides = caster.cast(np.repeat(middles, 8, axis=0), (ways * TUBE_REACH_RADII * radii[:, None, None]).reshape(-1, 3))[
        0
    ]
    is_tube = np.isfinite(sides).reshape(-1, 2, 4).all(axis=1).any(axis=1)
    chosen, radii = chosen[is_tube], radii[is_tube]
    lengths = np.cumsum((areas / probabilities)[chosen] / CHORDS) / (4 * np.pi * radii**2 + curves.TINY)
    thinnest = radii[MIN_CHORDS:][lengths[MIN_CHORDS:] > MIN_LENGTH_DIAMETERS].min(initial=np.inf)
    return middles[is_tube], radii, float(thinnest)


def draw_thin_vessels(mask: LabelVolume, mesh: Mesh, middles_mm: Floats) -> None:
    """Set the voxels that the wall crosses near these points, so that vessels thinner than a voxel stay whole."""
    corners, search = mesh.points_mm[mesh.triangles], KDTree(middles_mm)
    sides = np.roll(corners, 1, axis=1) - corners
    near = search.query(corners.mean(axis=1))[0] < 12 * mask.voxel_mm + curves.norm(sides).max(axis=1)
    corners, sides = corners[near].reshape(-1, 3), sides[near].reshape(-1, 3)
    counts = (2 * curves.norm(sides) / mask.voxel_mm).astype(int) + 1
    edges = np.repeat(np.arange(len(counts)), counts)
    shares = (np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges]) / counts[edges]
    voxels = np.unique(np.rint(mask.to_indices(corners[edges] + shares[:, None] * sides[edges])).astype(int), axis=0)
    # A thick vessel's wall has plenty of lumen beside it, and stays as it is.
    around = sum(mask.labels[tuple((voxels + step).T)] for step in np.argwhere(np.ones((5, 5, 5))) - 2)
    mask.labels[tuple(voxels[around < 25].T)] = 1
