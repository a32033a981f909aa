"""Vessels as short pieces of tube, round or collapsed.

A piece's cross-section is every point within `thickness` of a line that reaches `width` to each side of the axis.
With no width that is a circle, and with little thickness a slit.
"""

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.chains import chains_of

THICKNESS, WIDTH, SIDE = 4, 5, slice(6, 9)
"""The columns of a piece's two ends, after x, y, z and the radius. SIDE is the direction of the width."""

THINNEST_VOXELS = 0.71
"""Half a pixel's diagonal. A thinner tube could pass between the voxels' centres, and its label would break."""
SLIT = 0.15
"""What a full collapse leaves of the radius."""
STRETCH_RADII = 30
"""From one collapsed stretch to the next."""


def pieces_of(case: Case, step: float) -> Floats:
    """Round pieces about `step` median radii long, as an array of piece, end and column."""
    length, pieces = step * median_radius_mm(case), []
    for chain in (chain for tree in case.pieces for chain in chains_of(tree)):
        # Scaled up, the corners between a case's points would show.
        rows = curves.smooth(curves.resample_by_step(chain.rows[:, :4], length), 0.7)
        sides = _sides(curves.unit(np.gradient(rows[:, :3], axis=0)))
        rows = np.column_stack([rows, rows[:, RADIUS], np.zeros(len(rows)), sides])
        pieces.append(np.stack([rows[:-1], rows[1:]], axis=1))
    return np.concatenate(pieces)


def median_radius_mm(case: Case) -> float:
    return curves.median(np.concatenate([tree.rows[:, RADIUS] for tree in case.pieces]))


def moved(pieces: Floats, turn: Floats, scale: float, shift_mm: Floats) -> Floats:
    result = pieces * scale
    result[..., :3] = result[..., :3] @ turn.T + shift_mm
    result[..., SIDE] = pieces[..., SIDE] @ turn.T
    return result


def collapse(pieces: Floats, share: float, voxel_mm: float, random: np.random.Generator) -> Floats:
    """Flatten `share` of the larger vessels' length, and keep their perimeter, as a wall does not shrink."""
    radii = pieces[..., RADIUS]
    typical = float(np.median(radii))
    able = _ramp((radii / voxel_mm - 1.5) / 1.0) * _ramp((radii / typical - 0.6) / 0.3)
    # The pressure depends on the place alone, so a fork's vessels give way together.
    waves = curves.unit(random.normal(size=(6, 3))) * 2 * np.pi / (STRETCH_RADII * typical)
    pressure = np.sin(pieces[..., :3] @ waves.T + random.uniform(0, 2 * np.pi, 6)).sum(axis=-1)
    if not share or not (able > 0.5).any():
        return pieces
    limit = np.quantile(pressure[able > 0.5], 1 - share) if share < 1 else -np.inf
    flatness = able * _ramp(0.5 + (pressure - limit) / 1.5)
    slit = np.minimum(np.maximum(SLIT * radii, THINNEST_VOXELS * voxel_mm), radii)
    result = pieces.copy()
    result[..., THICKNESS] = radii + flatness * (slit - radii)
    result[..., WIDTH] = np.pi / 2 * (radii - result[..., THICKNESS])
    return result


def _ramp(values: Floats) -> Floats:
    held = np.clip(values, 0, 1)
    return held * held * (3 - 2 * held)


def _sides(tangents: Floats) -> Floats:
    """Each follows from the last, so that a slit does not twist."""
    side, sides = curves.frames(tangents[0], np.array([0.0, 0.0, 1.0]))[1], []
    for tangent in tangents:
        sides.append(side := curves.unit(side - (side @ tangent) * tangent))
    return np.array(sides)
