"""Models vessels as short tube segments, round or collapsed.

Segments are held in an array indexed by (segment, end, column). A segment's cross-section is every point within
THICKNESS of a line that extends WIDTH to each side of the axis: a circle if the width is 0, and otherwise a slit.
"""

import numpy as np

from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, XYZR, Case, Floats, curves
from PartVesselGen.Logic.vessels.chains import chains_of

THICKNESS = 4
"""The column, after XYZ and RADIUS, with half the cross-section's thickness in mm. In a round tube it is the radius."""
WIDTH = 5
"""The column with the length in mm of a slit's middle line on each side of the axis."""
SIDE = slice(6, 9)
"""The columns with the unit vector along a slit's width."""

MIN_RADIUS_VOXELS = 0.71
"""Half a pixel's diagonal. A thinner tube could pass between voxel centres, which would disconnect its label."""
SLIT_THICKNESS = 0.15
"""Half-thickness of a fully collapsed vessel, as a fraction of its radius."""
COLLAPSE_WAVELENGTH_RADII = 30
"""Typical distance between collapsed stretches of vessel, in median radii."""
PRESSURE_WAVES = 6
"""The number of plane waves that add up to the random pressure which collapses vessels."""


def segments_of(case: Case, step_radii: float) -> Floats:
    """Split a case's centerlines into round tube segments, each about `step_radii` median radii long.

    Bridged gaps get no segments, so they stay open.
    """
    step_mm = step_radii * median_radius_mm(case)
    segments = []
    for tree in case.pieces:
        for chain in chains_of(tree):
            segments.append(_chain_segments(chain.rows, step_mm))
    return np.concatenate(segments)


def _chain_segments(rows: Floats, step_mm: float) -> Floats:
    """Return one chain's round tube segments, indexed by (segment, end, column), without those at bridged gaps."""
    # Smoothing hides the polyline's corners, which would show when the case is scaled up.
    rows = curves.smooth(curves.resample_by_step(rows[:, : BRIDGED + 1], step_mm), 0.7)
    sides = curves.parallel_transport(curves.unit(np.gradient(rows[:, XYZ], axis=0)))
    # The columns are XYZR, THICKNESS, WIDTH and SIDE.
    ends = np.column_stack([rows[:, XYZR], rows[:, RADIUS], np.zeros(len(rows)), sides])
    is_gap = rows[:, BRIDGED] > 0.5
    touches_gap = is_gap[:-1] | is_gap[1:]
    return np.stack([ends[:-1], ends[1:]], axis=1)[~touches_gap]


def median_radius_mm(case: Case) -> float:
    return curves.median(np.concatenate([tree.rows[:, RADIUS] for tree in case.pieces]))


def transformed(segments: Floats, rotation: Floats, scale: float, shift_mm: Floats) -> Floats:
    """Return the segments scaled, then rotated, and then shifted."""
    result = segments * scale
    result[..., XYZ] = result[..., XYZ] @ rotation.T + shift_mm
    result[..., SIDE] = segments[..., SIDE] @ rotation.T
    return result


def collapse(segments: Floats, fraction: float, voxel_mm: float, rng: np.random.Generator) -> Floats:
    """Flatten `fraction` of the larger vessels' length into slits, preserving the perimeter of the wall."""
    radii = segments[..., RADIUS]
    median_radius = float(np.median(radii))
    # A vessel can collapse if it is large both in voxels and beside the other vessels.
    collapsibility = _smoothstep(radii / voxel_mm - 1.5) * _smoothstep((radii / median_radius - 0.6) / 0.3)
    can_collapse = collapsibility > 0.5
    pressure = _random_pressure(segments[..., XYZ], COLLAPSE_WAVELENGTH_RADII * median_radius, rng)
    if not fraction or not can_collapse.any():
        return segments

    threshold = np.quantile(pressure[can_collapse], 1 - fraction) if fraction < 1 else -np.inf
    flatness = collapsibility * _smoothstep(0.5 + (pressure - threshold) / 1.5)
    slit_thickness = np.minimum(np.maximum(SLIT_THICKNESS * radii, MIN_RADIUS_VOXELS * voxel_mm), radii)
    result = segments.copy()
    result[..., THICKNESS] = radii + flatness * (slit_thickness - radii)
    # A slit's perimeter is 2 pi thickness + 4 width, which this keeps at 2 pi radius.
    result[..., WIDTH] = np.pi / 2 * (radii - result[..., THICKNESS])
    return result


def _random_pressure(points_mm: Floats, wavelength_mm: float, rng: np.random.Generator) -> Floats:
    """Sample a smooth random field. It depends only on position, so the vessels at a bifurcation collapse together."""
    wave_vectors = curves.unit(rng.normal(size=(PRESSURE_WAVES, 3))) * 2 * np.pi / wavelength_mm
    phases = rng.uniform(0, 2 * np.pi, PRESSURE_WAVES)
    return np.sin(points_mm @ wave_vectors.T + phases).sum(axis=-1)


def _smoothstep(values: Floats) -> Floats:
    """Return the cubic ramp that rises smoothly from 0 to 1 as the values do, and is constant outside that range."""
    clipped = np.clip(values, 0, 1)
    return clipped * clipped * (3 - 2 * clipped)
