"""The context features that stage 1 is conditioned on. Local frames and log scales make them suit any vessel size.

Model files depend on the order of the columns.
"""

import numpy as np

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.vessels import Floats, Ints, curves

MIN_CHORD_UNITS = 0.05
"""The shortest chord, which keeps logs and ratios of chords finite."""


def to_local(frames: Floats, vectors: Floats) -> Floats:
    """Express one vector for each frame in that frame."""
    return np.einsum("nij,nj->ni", frames, vectors)


def to_world(frames: Floats, vectors: Floats) -> Floats:
    """Invert `to_local`. There may be several vectors for each frame."""
    return np.einsum("nij,n...i->n...j", frames, vectors)


def log_polar(frames: Floats, vectors: Floats) -> Floats:
    """Return each vector as a unit direction in its local frame, followed by log(1 + length)."""
    return np.column_stack([to_local(frames, curves.unit(vectors)), np.log(curves.norm(vectors) + 1)])


def to_angles(frames: Floats, vectors: Floats) -> Floats:
    """Encode directions in 2D by the sphere's log map: the angle from the frame's first axis times the unit azimuth."""
    local = to_local(frames, curves.unit(vectors))
    return np.arccos(np.clip(local[:, :1], -1, 1)) * curves.unit(local[:, 1:])


def from_angles(frames: Floats, angles: Floats) -> Floats:
    """Invert `to_angles` to unit vectors."""
    polar_angles = curves.norm(angles)[..., None]
    local = np.concatenate([np.cos(polar_angles), np.sin(polar_angles) * curves.unit(angles)], axis=-1)
    return to_world(frames, local)


def subtree_frames(batch: KeyGraphBatch, nodes: Ints) -> tuple[Floats, Floats]:
    """Return frames that point from each segment's start to its tip centroid, and a column of those distances.

    The distances have 1 added, so that they are safe to divide by and to take the log of.
    """
    to_centroid = batch.centroids[nodes] - batch.starts(nodes)
    return batch.frames(nodes, to_centroid), curves.norm(to_centroid)[:, None] + 1


def node_context(batch: KeyGraphBatch, nodes: Ints) -> Floats:
    """Return the features known before a node is sampled: its depth, start, name, subtree, relatives and tree size."""
    tips = batch.tips[nodes]
    depths = batch.depths[nodes]
    tree_tips = batch.tips[batch.roots[batch.trees[nodes]]]
    topology = [np.log(tips), tips == 1, tips == 2, np.log(depths.clip(1)), depths == 1]
    geometry = [batch.starts(nodes), batch.centroids[nodes], batch.log_stds[nodes]]
    relatives = [np.log(batch.tips[batch.siblings(nodes)]), batch.log_radii[batch.parents[nodes]]]
    one_hot_names = batch.names[nodes, None] == np.arange(1, len(VESSEL_NAMES))
    return np.column_stack([*topology, *geometry, *relatives, np.log(tree_tips), one_hot_names])


def subtree_context(batch: KeyGraphBatch, nodes: Ints) -> Floats:
    """Return `node_context` plus the subtree's extent, its sibling and its parent's chord, in the subtree's frame."""
    frames, distances = subtree_frames(batch, nodes)
    to_sibling = batch.centroids[batch.siblings(nodes)] - batch.centroids[nodes]
    parent_chords = batch.chords(batch.parents[nodes])
    # The variance of the tips along each axis of the frame, taking x, y and z as uncorrelated.
    variances = np.einsum("nij,nj->ni", frames**2, np.exp(2 * batch.log_stds[nodes]))
    subtree = [_first_two_axes(frames), np.log(distances), np.log(variances)]
    relatives = [log_polar(frames, to_sibling), log_polar(frames, parent_chords)]
    return np.column_stack([node_context(batch, nodes), *subtree, *relatives])


def split_context(batch: KeyGraphBatch, forks: Ints) -> Floats:
    """Return `subtree_context` plus how each fork's tips are split between its two children."""
    left, right = batch.children(forks)
    left_tips = batch.tips[left]
    right_tips = batch.tips[right]
    split = [np.log(left_tips), np.log(right_tips), right_tips == 1, right_tips / (left_tips + right_tips)]
    return np.column_stack([subtree_context(batch, forks), *split])


def children_context(batch: KeyGraphBatch, forks: Ints) -> Floats:
    """Return `split_context` plus whether each child is named, keeps its parent's name, and is the LCx."""
    names = batch.names[np.column_stack(batch.children(forks))]
    flags = [names > 0, names == batch.names[forks, None], names == VESSEL_NAMES.index("LCx")]
    return np.column_stack([split_context(batch, forks), *flags])


def segment_context(batch: KeyGraphBatch, nodes: Ints, frames: Floats) -> Floats:
    """Return `node_context` plus the segment's end point, chord length and frame, known once all forks are placed."""
    log_chords = np.log(batch.chord_lengths(nodes) + MIN_CHORD_UNITS)
    return np.column_stack([node_context(batch, nodes), batch.ends[nodes], log_chords, _first_two_axes(frames)])


def _first_two_axes(frames: Floats) -> Floats:
    return frames[:, :2].reshape(-1, 6)
