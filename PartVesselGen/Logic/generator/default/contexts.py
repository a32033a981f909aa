"""What a node's choices can see, in frames and on log scales where the same numbers suit any size of vessel."""

import numpy as np

from PartVesselGen.Logic.generator.default.key_graph_batch import NAMES, Forest
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

SHORT = 0.05
"""The shortest chord, in units."""


def surroundings(forest: Forest, nodes: Ints) -> Floats:
    """What is known of a node before any of its own choices: its subtree, its start and its tree's size."""
    roots, tips = forest.roots[forest.trees[nodes]], forest.tips[nodes]
    return np.column_stack(
        [
            *(np.log(tips), tips == 1, tips == 2, np.log(forest.depths[nodes].clip(1)), forest.depths[nodes] == 1),
            *(forest.starts(nodes), forest.centres[nodes], forest.spreads[nodes]),
            *(np.log(forest.tips[forest.siblings(nodes)]), forest.calibres[forest.parents[nodes]]),
            *(np.log(forest.tips[roots]), forest.names[nodes, None] == np.arange(1, len(NAMES))),
        ]
    )


def seen_in(frames: Floats, vectors: Floats) -> Floats:
    """Directions in these frames, and log lengths."""
    return np.column_stack([into_frames(frames, curves.unit(vectors)), np.log(curves.norm(vectors) + 1)])


def into_frames(frames: Floats, vectors: Floats) -> Floats:
    return np.einsum("nij,nj->ni", frames, vectors)


def out_of_frames(frames: Floats, vectors: Floats) -> Floats:
    return np.einsum("nij,n...i->n...j", frames, vectors)


def to_angles(frames: Floats, vectors: Floats) -> Floats:
    """A direction as two numbers: its angle from the frame's first axis, times the way in which it leans."""
    local = into_frames(frames, curves.unit(vectors))
    return np.arccos(np.clip(local[:, :1], -1, 1)) * curves.unit(local[:, 1:])


def from_angles(frames: Floats, angles: Floats) -> Floats:
    angle = curves.norm(angles)[..., None]
    return out_of_frames(frames, np.concatenate([np.cos(angle), np.sin(angle) * curves.unit(angles)], axis=-1))


def aim(forest: Forest, nodes: Ints) -> tuple[Floats, Floats]:
    """The frame that points from a segment's start to its tips, and the distance to them."""
    ahead = forest.centres[nodes] - forest.starts(nodes)
    return forest.frames(nodes, ahead), curves.norm(ahead)[:, None] + 1


def approach(forest: Forest, nodes: Ints) -> Floats:
    """The surroundings, and how the vessel comes to them."""
    frames, distances = aim(forest, nodes)
    aside = forest.centres[forest.siblings(nodes)] - forest.centres[nodes]
    behind = forest.chords(forest.parents[nodes])
    variances = np.einsum("nij,nj->ni", frames**2, np.exp(2 * forest.spreads[nodes]))
    return np.column_stack(
        [
            *(surroundings(forest, nodes), frames[:, :2].reshape(-1, 6), np.log(distances), np.log(variances)),
            *(seen_in(frames, aside), seen_in(frames, behind)),
        ]
    )


def sharing(forest: Forest, forks: Ints) -> Floats:
    left, right = (forest.tips[child] for child in forest.children(forks))
    return np.column_stack([np.log(left), np.log(right), right == 1, right / (left + right)])


def course(forest: Forest, nodes: Ints, frames: Floats) -> Floats:
    """The surroundings and the segment's own chord, once every fork has its place."""
    chords = np.log(curves.norm(forest.chords(nodes)) + SHORT)
    return np.column_stack([surroundings(forest, nodes), forest.ends[nodes], chords, frames[:, :2].reshape(-1, 6)])
