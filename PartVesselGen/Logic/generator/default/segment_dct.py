"""Represents a segment by the discrete cosine transform (DCT) of its tangent and radius along its length."""

import numpy as np
from scipy.fft import dct, idct

from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, KeyGraphBatch, tangent_weights
from PartVesselGen.Logic.generator.default.node_attributes import EXCESS_EPSILON
from PartVesselGen.Logic.generator.key_graph import place_points
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, curves

MIN_WAVELENGTH = 2.5
"""Shortest wavelength of bending that is kept, in normalised units. Anything finer is tracing or voxel noise."""
MIN_RADIUS_WAVELENGTH, RADIUS_MODES = 14.0, 8
ITERATIONS = 5

_MODES = np.arange(1, STEPS)


def present_modes(lengths: Floats) -> Bools:
    """Return a mask of the DCT coefficients that segments of these lengths use, shaped (segment, mode, x y z r)."""
    direction = np.maximum(2 * lengths / MIN_WAVELENGTH, 2)[:, None] >= _MODES
    radius = np.clip(2 * lengths / MIN_RADIUS_WAVELENGTH, 1, RADIUS_MODES)[:, None] >= _MODES
    return np.stack([direction, direction, direction, radius], axis=2)


def _straightness(batch: KeyGraphBatch, nodes: Ints) -> tuple[Floats, Floats]:
    """Return each segment's chord / length, and the amplitude of tangent deviation that this implies."""
    ratios = np.minimum(batch.chord_lengths(nodes) / np.maximum(batch.lengths[nodes], curves.TINY), 1)
    return ratios[:, None, None], np.sqrt(1 - ratios**2 + EXCESS_EPSILON)[:, None, None]


def to_dct(batch: KeyGraphBatch, nodes: Ints, lines: Floats) -> Floats:
    """Return the DCT coefficients of each segment's tangent, in its chord's frame, and of its relative radius."""
    frames, amplitude = batch.chord_frames(nodes), _straightness(batch, nodes)[1]
    steps = np.diff(lines[..., XYZ], axis=1) @ frames.transpose(0, 2, 1)
    directions = steps * STEPS / np.maximum(batch.lengths[nodes], curves.TINY)[:, None, None]
    radii = (lines[:, 1:, RADIUS:] + lines[:, :-1, RADIUS:]) / 2 / np.exp(batch.log_radii[nodes])[:, None, None]
    spectra = dct(np.concatenate([directions / amplitude, radii], axis=2), axis=1, norm="forward")[:, 1:]
    return spectra * present_modes(batch.lengths[nodes])


def coarse_points(batch: KeyGraphBatch, nodes: Ints, low_modes: Floats) -> Floats:
    """Return six approximate centerline points for each segment and each candidate set of low-frequency modes."""
    straightness, amplitude = _straightness(batch, nodes)
    fractions, phases = np.linspace(0, 1, 8)[1:-1, None], np.pi * _MODES[: low_modes.shape[2]]
    offsets = 2 * np.sin(fractions * phases) / phases @ low_modes
    points = straightness[:, None] * fractions * [1, 0, 0] + amplitude[:, None] * offsets
    frames = batch.chord_frames(nodes)
    return place_points(points, batch.starts(nodes)[:, None], frames[:, None], batch.lengths[nodes, None])


def from_dct(batch: KeyGraphBatch, nodes: Ints, spectra: Floats) -> Floats:
    """Invert `to_dct` to rows of x, y, z and radius, constrained to stage 1's end points, end tangents and length."""
    lengths, (straightness, amplitude) = batch.lengths[nodes], _straightness(batch, nodes)
    frames = batch.chord_frames(nodes)
    waves = idct(np.pad(spectra * present_modes(lengths), [(0, 0), (1, 0), (0, 0)]), axis=1, norm="forward")
    mean = straightness * [1, 0, 0]
    directions = mean + amplitude * waves[..., :3]
    weights = tangent_weights(lengths)
    weights = np.stack([weights, weights[:, ::-1]], axis=1)
    targets = np.stack([batch.start_tangents[nodes], batch.end_tangents[nodes]], axis=1) @ frames.transpose(0, 2, 1)
    # Alternately correct the end tangents and the chord. Tangent corrections fade away from the ends, and chord
    # corrections apply to the rest.
    fading = np.exp(-(((np.arange(STEPS) + 0.5) * weights[:, :1, :1] / 1.5) ** 2))
    fading = np.concatenate([fading, fading[..., ::-1]], axis=1).transpose(0, 2, 1)
    rest = np.maximum(1 - fading.sum(axis=2, keepdims=True), 0) + 0.02
    rest /= rest.mean(axis=1, keepdims=True)
    for _ in range(ITERATIONS):
        directions = curves.unit(directions + fading @ (targets - curves.unit(weights @ directions)))
        directions += rest * (mean - directions.mean(axis=1, keepdims=True))
    # Then scale the deviations from the chord until the arc length is right. This leaves the chord unchanged.
    deviations = directions - mean
    for _ in range(ITERATIONS):
        excess = curves.norm(mean + deviations).mean(axis=1)[:, None, None] - straightness
        deviations *= np.clip((1 - straightness) / np.maximum(excess, curves.TINY), 0, 2) ** 0.6
    points = np.pad(np.cumsum(mean + deviations, axis=1) / STEPS, [(0, 0), (1, 0), (0, 0)])
    profile = np.maximum(1 + waves[..., 3], 0.5) * np.exp(batch.log_radii[nodes])[:, None]
    radii = np.pad(profile, [(0, 0), (1, 1)], mode="edge")
    return np.dstack([place_points(points, batch.starts(nodes), frames, lengths), (radii[:, 1:] + radii[:, :-1]) / 2])
