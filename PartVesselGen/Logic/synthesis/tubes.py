"""Models vessels as short tube segments, round or collapsed.

Segments are held in an array indexed by (segment, end, column). A segment's cross-section is every point within
THICKNESS of a line that extends WIDTH to each side of the axis: a circle if the width is 0, and otherwise a slit.
"""

import numpy as np

from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Case, Floats, curves
from PartVesselGen.Logic.vessels.chains import chains_of

THICKNESS, WIDTH, SIDE = 4, 5, slice(6, 9)
"""Columns after XYZ and RADIUS at each end of a segment. SIDE is the unit vector along the slit's width."""

MIN_RADIUS_VOXELS = 0.71
"""Half a pixel's diagonal. A thinner tube could pass between voxel centres, which would disconnect its label."""
SLIT_THICKNESS = 0.15
"""Half-thickness of a fully collapsed vessel, as a fraction of its radius."""
COLLAPSE_WAVELENGTH_RADII = 30
"""Typical distance between collapsed stretches of vessel, in median radii."""


def segments_of(case: Case, step: float) -> Floats:
    """Split a case's centerlines into round tube segments, each about `step` median radii long. Gaps stay open."""
    length, segments = step * median_radius_mm(case), []
    for chain in (chain for tree in case.pieces for chain in chains_of(tree)):
        # Smoothing hides the polyline's corners, which would show when the case is scaled up.
        rows = curves.smooth(curves.resample_by_step(chain.rows[:, : BRIDGED + 1], length), 0.7)
        rows, is_gap = rows[:, :4], rows[:, BRIDGED] > 0.5
        sides = curves.parallel_transport(curves.unit(np.gradient(rows[:, XYZ], axis=0)))
        rows = np.column_stack([rows, rows[:, RADIUS], np.zeros(len(rows)), sides])
        segments.append(np.stack([rows[:-1], rows[1:]], axis=1)[~(is_gap[:-1] | is_gap[1:])])
    return np.concatenate(segments)


def median_radius_mm(case: Case) -> float:
    return curves.median(np.concatenate([tree.rows[:, RADIUS] for tree in case.pieces]))


def transformed(segments: Floats, rotation: Floats, scale: float, shift_mm: Floats) -> Floats:
    result = segments * scale
    result[..., XYZ] = result[..., XYZ] @ rotation.T + shift_mm
    result[..., SIDE] = segments[..., SIDE] @ rotation.T
    return result


def collapse(segments: Floats, fraction: float, voxel_mm: float, rng: np.random.Generator) -> Floats:
    """Flatten `fraction` of the larger vessels' length into slits, preserving the perimeter of the wall."""
    radii = segments[..., RADIUS]
    median_radius = float(np.median(radii))
    collapsible = _smoothstep((radii / voxel_mm - 1.5) / 1.0) * _smoothstep((radii / median_radius - 0.6) / 0.3)
    # The random pressure field depends only on position, so the vessels at a bifurcation collapse together.
    waves = curves.unit(rng.normal(size=(6, 3))) * 2 * np.pi / (COLLAPSE_WAVELENGTH_RADII * median_radius)
    pressure = np.sin(segments[..., XYZ] @ waves.T + rng.uniform(0, 2 * np.pi, 6)).sum(axis=-1)
    if not fraction or not (collapsible > 0.5).any():
        return segments
    limit = np.quantile(pressure[collapsible > 0.5], 1 - fraction) if fraction < 1 else -np.inf
    flatness = collapsible * _smoothstep(0.5 + (pressure - limit) / 1.5)
    slit = np.minimum(np.maximum(SLIT_THICKNESS * radii, MIN_RADIUS_VOXELS * voxel_mm), radii)
    result = segments.copy()
    result[..., THICKNESS] = radii + flatness * (slit - radii)
    result[..., WIDTH] = np.pi / 2 * (radii - result[..., THICKNESS])
    return result


def _smoothstep(values: Floats) -> Floats:
    clipped = np.clip(values, 0, 1)
    return clipped * clipped * (3 - 2 * clipped)
