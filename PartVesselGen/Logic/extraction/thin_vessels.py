"""Finds the thinnest vessels of a surface by casting rays across them, and keeps them whole on a voxel grid."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from vtkmodules.vtkCommonCore import reference
from vtkmodules.vtkCommonDataModel import vtkGenericCell, vtkStaticCellLocator

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, LabelVolume, Mesh, curves

CHORD_COUNT = 6000
"""The number of rays that are cast inwards from the wall."""
IGNORED_CHORDS = 3
"""This many of the shortest chords are ignored as outliers."""
MIN_LENGTH_DIAMETERS = 2
"""The thinnest vessel must be this many of its diameters long."""
FACING_WALLS_COSINE = -0.8
"""A chord crosses a vessel if the cosine between the wall's normals at its two ends is less than this."""
SIDE_RAY_COUNT = 8
"""The number of rays that are cast around the middle of a chord, perpendicular to it."""
SIDE_REACH_RADII = 3
"""In a tube, two opposite side rays hit the wall within this many radii."""
DRAWN_REACH_VOXELS = 12
"""The wall is drawn this far around each point that was found in a thin vessel."""
MIN_THICK_NEIGHBOURS = 25
"""A voxel is beside a thick vessel if this many of the 5 x 5 x 5 around it are lumen."""

_SIDE_ANGLES = 2 * np.pi * np.arange(SIDE_RAY_COUNT) / SIDE_RAY_COUNT
_SIDE_DIRECTIONS = np.column_stack([np.cos(_SIDE_ANGLES), np.sin(_SIDE_ANGLES)])


@dataclass(frozen=True, eq=False)
class ThinVessels:
    """Samples of the thin vessels of a surface."""

    centres_mm: Floats
    """Random points on the vessels' axes."""
    radii_mm: Floats
    """The vessel's radius at each point."""
    least_radius_mm: float
    """The radius of the thinnest vessel that is long enough to count, or infinity if none is."""


class _RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        self._locator = vtkStaticCellLocator()
        self._locator.SetDataSet(to_polydata(mesh))
        self._locator.BuildLocator()

    def cast(self, starts: Floats, spans: Floats) -> tuple[Floats, Ints]:
        """Cast a ray from each start along its vector in `spans`, and return where it first hits the mesh.

        The results are the hit's position as a fraction of the span (infinity for a miss), and the triangle hit.
        """
        fractions = np.full(len(starts), np.inf)
        triangles = np.zeros(len(starts), int)
        # VTK returns its results through these arguments.
        fraction = reference(0.0)
        triangle = reference(0)
        unused = [0.0] * 3
        cell = vtkGenericCell()
        # A ray begins just past its start, so that it does not hit the triangle that it leaves.
        segments = np.stack([starts + 1e-3 * spans, starts + spans], axis=1).tolist()
        for ray, (start, stop) in enumerate(segments):
            if self._locator.IntersectWithLine(
                start, stop, 0.0, fraction, unused, unused, reference(0), triangle, cell
            ):
                fractions[ray] = float(fraction)
                triangles[ray] = int(triangle)
        return fractions, triangles


def find_thin_vessels(wall: Mesh, max_radius_mm: float) -> ThinVessels:
    """Sample the vessels of a surface whose radius is under `max_radius_mm`, by chords from wall to wall.

    Half of the rays start from random triangles and half from random places, as either may be rare on a thin vessel.
    """
    area_vectors = wall.area_vectors
    areas_mm2 = curves.norm(area_vectors)
    normals = curves.unit(area_vectors / areas_mm2.mean())
    probabilities = (areas_mm2 / areas_mm2.sum() + 1 / len(areas_mm2)) / 2
    random = np.random.default_rng(0)
    triangles = random.choice(len(areas_mm2), CHORD_COUNT, p=probabilities)
    barycentric = random.dirichlet([1, 1, 1], CHORD_COUNT)
    starts_mm = np.einsum("nc,nci->ni", barycentric, wall.points_mm[wall.triangles[triangles]])

    caster = _RayCaster(wall)
    fractions, hit_triangles = caster.cast(starts_mm, -2 * max_radius_mm * normals[triangles])
    cosines = (normals[hit_triangles] * normals[triangles]).sum(axis=1)
    chords = np.flatnonzero(np.isfinite(fractions) & (cosines < FACING_WALLS_COSINE))
    chords = chords[np.argsort(fractions[chords])]
    triangles = triangles[chords]
    radii_mm = max_radius_mm * fractions[chords]
    centres_mm = starts_mm[chords] - normals[triangles] * radii_mm[:, None]

    is_tube = _have_side_walls(caster, centres_mm, normals[triangles], radii_mm)
    represented_areas_mm2 = (areas_mm2 / probabilities)[triangles] / CHORD_COUNT
    least_radius_mm = _least_radius(radii_mm[is_tube], represented_areas_mm2[is_tube])
    return ThinVessels(centres_mm[is_tube], radii_mm[is_tube], least_radius_mm)


def _have_side_walls(caster: _RayCaster, centres_mm: Floats, chord_directions: Floats, radii_mm: Floats) -> Bools:
    """Return which chords have a wall on both sides, as in a vessel and unlike in the thin edge of a flat lumen."""
    directions = _SIDE_DIRECTIONS @ curves.frames(chord_directions, np.ones(3))[:, 1:]
    spans_mm = directions * SIDE_REACH_RADII * radii_mm[:, None, None]
    fractions, _ = caster.cast(np.repeat(centres_mm, SIDE_RAY_COUNT, axis=0), spans_mm.reshape(-1, 3))
    # The axes are chord, side and direction: rays i and i + SIDE_RAY_COUNT / 2 are opposite.
    opposite_hits = np.isfinite(fractions).reshape(-1, 2, SIDE_RAY_COUNT // 2)
    return opposite_hits.all(axis=1).any(axis=1)


def _least_radius(radii_mm: Floats, areas_mm2: Floats) -> float:
    """Return the smallest radius at which the sampled wall amounts to a tube of `MIN_LENGTH_DIAMETERS`, or infinity.

    `radii_mm` are the chords' radii in ascending order, and `areas_mm2` the wall area that each chord represents.
    """
    # A tube that is one diameter long has a wall area of 4 pi r^2.
    lengths_diameters = np.cumsum(areas_mm2) / (4 * np.pi * radii_mm**2 + curves.TINY)
    is_vessel = lengths_diameters > MIN_LENGTH_DIAMETERS
    is_vessel[:IGNORED_CHORDS] = False
    return float(radii_mm[is_vessel].min(initial=np.inf))


def draw_thin_vessels(mask: LabelVolume, wall: Mesh, centres_mm: Floats) -> None:
    """Set the voxels that the wall crosses near these points, so that vessels thinner than a voxel stay whole."""
    corners_mm = wall.points_mm[wall.triangles]
    edges_mm = np.roll(corners_mm, 1, axis=1) - corners_mm
    distances_mm, _ = KDTree(centres_mm).query(corners_mm.mean(axis=1))
    is_near = distances_mm < DRAWN_REACH_VOXELS * mask.voxel_mm + curves.norm(edges_mm).max(axis=1)
    voxels = _voxels_on_segments(mask, corners_mm[is_near].reshape(-1, 3), edges_mm[is_near].reshape(-1, 3))

    # A thick vessel's wall has plenty of lumen beside it, and stays as it is.
    neighbourhood = np.argwhere(np.ones((5, 5, 5))) - 2
    lumen_counts = sum(mask.labels[tuple((voxels + offset).T)] for offset in neighbourhood)
    mask.labels[tuple(voxels[lumen_counts < MIN_THICK_NEIGHBOURS].T)] = 1


def _voxels_on_segments(mask: LabelVolume, starts_mm: Floats, spans_mm: Floats) -> Ints:
    """Return the indices of the voxels that line segments pass, found by sampling them every half voxel."""
    counts = (2 * curves.norm(spans_mm) / mask.voxel_mm).astype(int) + 1
    segments = np.repeat(np.arange(len(counts)), counts)
    first_samples = np.cumsum(counts) - counts
    fractions = (np.arange(len(segments)) - first_samples[segments]) / counts[segments]
    points_mm = starts_mm[segments] + fractions[:, None] * spans_mm[segments]
    return np.unique(np.rint(mask.to_indices(points_mm)).astype(int), axis=0)
