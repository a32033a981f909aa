"""Blends the latents of two cases whose key graphs differ."""

from typing import NamedTuple

import numpy as np

from PartVesselGen.Logic.vessels import Floats, Ints

_MIN_WEIGHT = 1e-9
"""Added to each case's weight, so that the mean is defined at a node that only a case of weight 0 has."""


class _BlendedNode(NamedTuple):
    """A node of the blend: its tip count, and the corresponding node of each case, or -1."""

    tips: int
    in_first: int
    in_second: int


def blended_nodes(first: dict[str, Floats], second: dict[str, Floats], tips: Ints, share: float) -> dict[str, Floats]:
    """Interpolate node latents from `first` (`share` 0) to `second` (`share` 1), for trees with these tip counts.

    Nodes correspond if they lie on the same path of larger and smaller children. Vessel names come from the nearer
    case, and are -1 where it has no such node. A latent that neither case has is NaN.
    """
    weights = np.array([1 - share, share])
    counts, in_first, in_second = np.array(_blended_topology(first["tips"], second["tips"], tips, weights)).T
    nearer, in_nearer = (second, in_second) if share > 0.5 else (first, in_first)
    blended = {"tips": counts, "names": np.where(in_nearer >= 0, nearer["names"][in_nearer], -1)}
    for name in first:
        if name not in blended:
            latents = np.array([_rows_or_nan(first[name], in_first), _rows_or_nan(second[name], in_second)])
            blended[name] = _weighted_mean(latents, weights)
    return blended


def roots_of(tips: Ints) -> Ints:
    """Return the index of each tree's root, given every node's tip count in preorder."""
    roots = []
    root = 0
    while root < len(tips):
        roots.append(root)
        root += 2 * int(tips[root])  # A tree of n tips has 2n nodes.
    return np.array(roots)


def _blended_topology(first_tips: Ints, second_tips: Ints, tree_tips: Ints, weights: Floats) -> list[_BlendedNode]:
    """List the blend's nodes in preorder, given the tip counts of the two cases' nodes and of the blend's trees."""
    nodes = []
    trees = zip(tree_tips.tolist(), roots_of(first_tips), roots_of(second_tips), strict=True)
    for tips, first_root, second_root in trees:
        nodes.append(_BlendedNode(tips, first_root, second_root))
        stack = [_BlendedNode(tips, first_root + 1, second_root + 1)]
        while stack:
            node = stack.pop()
            nodes.append(node)
            if node.tips > 1:
                larger, smaller = _blended_children(node, first_tips, second_tips, weights)
                stack += [smaller, larger]
    return nodes


def _blended_children(
    fork: _BlendedNode, first_tips: Ints, second_tips: Ints, weights: Floats
) -> tuple[_BlendedNode, _BlendedNode]:
    """Return a fork's larger and smaller child. Its tips are split as those of the corresponding forks are."""
    first_left, first_right, first_share = _split_at(fork.in_first, first_tips)
    second_left, second_right, second_share = _split_at(fork.in_second, second_tips)
    fork_weights = np.where([first_right >= 0, second_right >= 0], weights, 0) + _MIN_WEIGHT
    right_share = np.average([first_share, second_share], weights=fork_weights)
    right_tips = int(np.clip(round(fork.tips * right_share), 1, fork.tips // 2))
    larger = _BlendedNode(fork.tips - right_tips, first_left, second_left)
    return larger, _BlendedNode(right_tips, first_right, second_right)


def _split_at(node: int, tips: Ints) -> tuple[int, int, float]:
    """Return a node's left and right child, and the right one's share of the tips. A tip or -1 gives -1, -1, 0.5."""
    if node < 0 or tips[node] <= 1:
        return -1, -1, 0.5
    right = node + 2 * tips[node + 1]  # In preorder it follows the left subtree, whose n tips make 2n - 1 nodes.
    return node + 1, right, tips[right] / tips[node]


def _rows_or_nan(table: Floats, rows: Ints) -> Floats:
    return np.where(rows[:, None] >= 0, table[rows], np.nan)


def _weighted_mean(latents: Floats, weights: Floats) -> Floats:
    """Average the two cases' latents, leaving out NaN. The result is NaN where both are."""
    is_known = np.isfinite(latents)
    known_weights = np.where(is_known, weights[:, None, None] + _MIN_WEIGHT, 0)
    totals = np.where(is_known.any(axis=0), known_weights.sum(axis=0), np.nan)
    return np.nansum(known_weights * latents, axis=0) / totals
