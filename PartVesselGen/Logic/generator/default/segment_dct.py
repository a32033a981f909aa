"""Represents a segment by the discrete cosine transform (DCT) of its tangent and radius along its length.

A spectrum is shaped (segment, mode, x y z r). It leaves out the constant mode, which stage 1 has already set. Tangents
are in the frame of the segment's chord.
"""

import numpy as np
from scipy.fft import dct, idct

from PartVesselGen.Logic.generator.default.key_graph_batch import SEGMENT_STEPS, KeyGraphBatch, tangent_weights
from PartVesselGen.Logic.generator.default.node_attributes import EXCESS_EPSILON
from PartVesselGen.Logic.generator.key_graph import place_points
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, curves

MIN_BEND_WAVELENGTH_UNITS = 2.5
"""The shortest wavelength of bending that is kept. Anything finer is tracing or voxel noise."""
MIN_RADIUS_WAVELENGTH_UNITS = 14.0
"""The shortest wavelength of a change in radius that is kept."""
MAX_RADIUS_MODES = 8
MIN_RELATIVE_RADIUS = 0.5
"""A decoded radius is at least this share of its segment's mean."""
CORRECTION_ITERATIONS = 5
"""How often a decoded segment is corrected towards its end tangents and chord, and then towards its length."""

_MODES = np.arange(1, SEGMENT_STEPS)


def present_modes(lengths: Floats) -> Bools:
    """Return a mask of the DCT coefficients that segments of these lengths use."""
    direction = np.maximum(2 * lengths / MIN_BEND_WAVELENGTH_UNITS, 2)[:, None] >= _MODES
    radius = np.clip(2 * lengths / MIN_RADIUS_WAVELENGTH_UNITS, 1, MAX_RADIUS_MODES)[:, None] >= _MODES
    return np.stack([direction, direction, direction, radius], axis=2)


def _straightness_and_amplitude(batch: KeyGraphBatch, nodes: Ints) -> tuple[Floats, Floats]:
    """Return each segment's chord / length, and the amplitude of tangent deviation that this implies."""
    ratios = np.minimum(batch.chord_lengths(nodes) / np.maximum(batch.lengths[nodes], curves.TINY), 1)
    return ratios[:, None, None], np.sqrt(1 - ratios**2 + EXCESS_EPSILON)[:, None, None]


def to_dct(batch: KeyGraphBatch, nodes: Ints, lines: Floats) -> Floats:
    """Return the DCT coefficients of each segment's tangent and of its radius relative to the mean."""
    lengths = batch.lengths[nodes]
    _, amplitude = _straightness_and_amplitude(batch, nodes)
    steps = np.diff(lines[..., XYZ], axis=1) @ batch.chord_frames(nodes).transpose(0, 2, 1)
    tangents = steps * SEGMENT_STEPS / np.maximum(lengths, curves.TINY)[:, None, None]
    step_radii = (lines[:, 1:, RADIUS:] + lines[:, :-1, RADIUS:]) / 2
    relative_radii = step_radii / np.exp(batch.log_radii[nodes])[:, None, None]
    spectra = dct(np.concatenate([tangents / amplitude, relative_radii], axis=2), axis=1, norm="forward")
    return spectra[:, 1:] * present_modes(lengths)


def from_dct(batch: KeyGraphBatch, nodes: Ints, spectra: Floats) -> Floats:
    """Invert `to_dct` to rows of x, y, z and radius, constrained to stage 1's end points, end tangents and length."""
    lengths = batch.lengths[nodes]
    frames = batch.chord_frames(nodes)
    straightness, amplitude = _straightness_and_amplitude(batch, nodes)
    with_constant_mode = np.pad(spectra * present_modes(lengths), [(0, 0), (1, 0), (0, 0)])
    deviations = idct(with_constant_mode, axis=1, norm="forward")

    mean_tangent = straightness * [1, 0, 0]
    end_tangents = np.stack([batch.start_tangents[nodes], batch.end_tangents[nodes]], axis=1)
    tangents = mean_tangent + amplitude * deviations[..., XYZ]
    tangents = _match_ends_and_chord(tangents, end_tangents @ frames.transpose(0, 2, 1), mean_tangent, lengths)
    tangents = _match_arc_length(tangents, mean_tangent, straightness)
    local_points = np.pad(np.cumsum(tangents, axis=1) / SEGMENT_STEPS, [(0, 0), (1, 0), (0, 0)])
    points = place_points(local_points, batch.starts(nodes), frames, lengths)

    relative_radii = np.maximum(1 + deviations[..., RADIUS], MIN_RELATIVE_RADIUS)
    step_radii = np.pad(relative_radii * np.exp(batch.log_radii[nodes])[:, None], [(0, 0), (1, 1)], mode="edge")
    return np.dstack([points, (step_radii[:, 1:] + step_radii[:, :-1]) / 2])


def _match_ends_and_chord(tangents: Floats, end_tangents: Floats, mean_tangent: Floats, lengths: Floats) -> Floats:
    """Return the tangents, adjusted so that each segment has stage 1's end tangents and chord.

    Two corrections alternate. One fixes the end tangents, and fades away from the ends. The other fixes the mean
    tangent, which is the chord over the length, and acts mostly on the middle of the segment.
    """
    start_weights = tangent_weights(lengths)
    averaging = np.stack([start_weights, start_weights[:, ::-1]], axis=1)  # (segment, start or end, step)
    # A Gaussian fade. The first weight is 1 / the number of averaged steps, so it sets the fade's width.
    near_start = np.exp(-(((np.arange(SEGMENT_STEPS) + 0.5) * averaging[:, :1, :1] / 1.5) ** 2))
    near_ends = np.concatenate([near_start, near_start[..., ::-1]], axis=1).transpose(0, 2, 1)
    in_middle = np.maximum(1 - near_ends.sum(axis=2, keepdims=True), 0) + 0.02
    in_middle /= in_middle.mean(axis=1, keepdims=True)
    for _ in range(CORRECTION_ITERATIONS):
        end_errors = end_tangents - curves.unit(averaging @ tangents)
        tangents = curves.unit(tangents + near_ends @ end_errors)
        tangents += in_middle * (mean_tangent - tangents.mean(axis=1, keepdims=True))
    return tangents


def _match_arc_length(tangents: Floats, mean_tangent: Floats, straightness: Floats) -> Floats:
    """Scale the tangents' deviations from their mean until the arc length is right. The chord stays as it is."""
    deviations = tangents - mean_tangent
    for _ in range(CORRECTION_ITERATIONS):
        excess = curves.norm(mean_tangent + deviations).mean(axis=1)[:, None, None] - straightness
        # The excess length grows about as the square of the deviations, so a power near 0.5 corrects it.
        deviations *= np.clip((1 - straightness) / np.maximum(excess, curves.TINY), 0, 2) ** 0.6
    return mean_tangent + deviations


def coarse_points(batch: KeyGraphBatch, nodes: Ints, low_modes: Floats) -> Floats:
    """Return six approximate centerline points for each segment and each candidate set of low-frequency modes."""
    straightness, amplitude = _straightness_and_amplitude(batch, nodes)
    fractions = np.linspace(0, 1, 8)[1:-1, None]
    frequencies = np.pi * _MODES[: low_modes.shape[2]]
    # The modes are cosines of the tangent, so their integrals give positions. The chord lies along x.
    integrated_cosines = 2 * np.sin(fractions * frequencies) / frequencies
    along_chord = straightness[:, None] * fractions * [1, 0, 0]
    off_chord = amplitude[:, None] * (integrated_cosines @ low_modes)
    points = along_chord + off_chord
    frames = batch.chord_frames(nodes)
    return place_points(points, batch.starts(nodes)[:, None], frames[:, None], batch.lengths[nodes, None])
