"""A segment as the cosine spectrum of its direction and its radius, from the broadest bend to the finest."""

import numpy as np
from scipy.fft import dct, idct

from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, Forest, reach_weights
from PartVesselGen.Logic.generator.default.shaping import STRAIGHT
from PartVesselGen.Logic.generator.paper.stage3_assembly import placed
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

SHORTEST_WAVE = 2.5
"""In units. Anything finer is the noise of a tracing or a voxel grid."""
SHORTEST_RADIUS_WAVE, RADIUS_MODES = 14.0, 8
ROUNDS = 5

_MODES = np.arange(1, STEPS)


def present_modes(lengths: Floats) -> Bools:
    """Which numbers of each segment's spectrum mean something: modes by x, y, z and radius."""
    bends = np.maximum(2 * lengths / SHORTEST_WAVE, 2)[:, None] >= _MODES
    swellings = np.clip(2 * lengths / SHORTEST_RADIUS_WAVE, 1, RADIUS_MODES)[:, None] >= _MODES
    return np.stack([bends, bends, bends, swellings], axis=2)


def _straightness(forest: Forest, nodes: Ints) -> tuple[Floats, Floats]:
    """Chord over length, and the size of the swings in direction that this implies."""
    ratios = np.minimum(curves.norm(forest.chords(nodes)) / np.maximum(forest.lengths[nodes], curves.TINY), 1)
    return ratios[:, None, None], np.sqrt(1 - ratios**2 + STRAIGHT)[:, None, None]


def to_spectra(forest: Forest, nodes: Ints, lines: Floats) -> Floats:
    frames, swing = forest.frames(nodes, forest.chords(nodes)), _straightness(forest, nodes)[1]
    steps = np.diff(lines[..., :3], axis=1) @ frames.transpose(0, 2, 1)
    directions = steps * STEPS / np.maximum(forest.lengths[nodes], curves.TINY)[:, None, None]
    radii = (lines[:, 1:, 3:] + lines[:, :-1, 3:]) / 2 / np.exp(forest.calibres[nodes])[:, None, None]
    spectra = dct(np.concatenate([directions / swing, radii], axis=2), axis=1, norm="forward")[:, 1:]
    return spectra * present_modes(forest.lengths[nodes])


def sketch(forest: Forest, nodes: Ints, broad: Floats) -> Floats:
    """A few points, roughly in place, for each of several sets of a segment's broadest modes."""
    straightness, swing = _straightness(forest, nodes)
    shares, phases = np.linspace(0, 1, 8)[1:-1, None], np.pi * _MODES[: broad.shape[2]]
    points = straightness[:, None] * shares * [1, 0, 0] + swing[:, None] * (
        2 * np.sin(shares * phases) / phases @ broad
    )
    frames = forest.frames(nodes, forest.chords(nodes))
    return placed(points, forest.starts(nodes)[:, None], frames[:, None], forest.lengths[nodes, None])


def from_spectra(forest: Forest, nodes: Ints, spectra: Floats) -> Floats:
    """Rows of x, y, z and radius, in place, with the ends, end directions and length that stage 1 chose."""
    lengths, (straightness, swing) = forest.lengths[nodes], _straightness(forest, nodes)
    frames = forest.frames(nodes, forest.chords(nodes))
    waves = idct(np.pad(spectra * present_modes(lengths), [(0, 0), (1, 0), (0, 0)]), axis=1, norm="forward")
    mean = straightness * [1, 0, 0]
    directions = mean + swing * waves[..., :3]
    weights = reach_weights(lengths)
    weights = np.stack([weights, weights[:, ::-1]], axis=1)
    wanted = np.stack([forest.leaving[nodes], forest.arriving[nodes]], axis=1) @ frames.transpose(0, 2, 1)
    # A correction to an end's direction fades out over twice its reach; one to the chord goes to the rest.
    fading = np.exp(-(((np.arange(STEPS) + 0.5) * weights[:, :1, :1] / 1.5) ** 2))
    fading = np.concatenate([fading, fading[..., ::-1]], axis=1).transpose(0, 2, 1)
    rest = np.maximum(1 - fading.sum(axis=2, keepdims=True), 0) + 0.02
    rest /= rest.mean(axis=1, keepdims=True)
    for _ in range(ROUNDS):
        directions = curves.unit(directions + fading @ (wanted - curves.unit(weights @ directions)))
        directions += rest * (mean - directions.mean(axis=1, keepdims=True))
    # The swings are then scaled until the length is right, which leaves the chord as it is.
    swings = directions - mean
    for _ in range(ROUNDS):
        excess = curves.norm(mean + swings).mean(axis=1)[:, None, None] - straightness
        swings *= np.clip((1 - straightness) / np.maximum(excess, curves.TINY), 0, 2) ** 0.6
    points = np.pad(np.cumsum(mean + swings, axis=1) / STEPS, [(0, 0), (1, 0), (0, 0)])
    profile = np.maximum(1 + waves[..., 3], 0.5) * np.exp(forest.calibres[nodes])[:, None]
    radii = np.pad(profile, [(0, 0), (1, 1)], mode="edge")
    return np.dstack([placed(points, forest.starts(nodes), frames, lengths), (radii[:, 1:] + radii[:, :-1]) / 2])
