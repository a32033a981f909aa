"""Splits a tree into chains: long vessels that continue through each fork along its main child branch."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, XYZ, Floats
from PartVesselGen.Logic.vessels.tree import Tree


@dataclass(frozen=True, eq=False)
class Chain:
    """The centerline of consecutive branches, from the root or a fork to a tip."""

    rows: Floats
    parent: int
    """The index of the chain that this one branches from, always a smaller one; -1 for the first chain."""


def chains_of(tree: Tree) -> list[Chain]:
    """Split a tree into chains, parents first. At each fork the thickest, straightest child continues the chain."""
    chains: list[Chain] = []
    stack = [(first, -1 if order == 0 else 0) for order, first in enumerate(tree.children[-1])][::-1]
    while stack:
        index, parent = stack.pop()
        parts = [tree.branches[index].rows]
        while children := tree.children[index]:
            upstream, index = tree.branches[index], children[0]
            if len(children) > 1:
                reach = 3 * upstream.radii_mm[-1]
                heading = curves.end_direction(np.concatenate(parts[-3:]), reach)
                index = max(children, key=lambda child: _continuation_score(tree.branches[child].rows, heading, reach))
            stack += [(child, len(chains)) for child in children if child != index]
            parts.append(tree.branches[index].rows[1:])
        chains.append(Chain(np.concatenate(parts), parent))
    return chains


def _continuation_score(rows: Floats, heading: Floats, reach: float) -> float:
    ahead = curves.at(rows, np.array([0.5, 1, 1.5, 2]) * reach)
    return float(ahead[:, RADIUS].sum() * (2 + heading @ curves.unit(ahead[1, XYZ] - rows[0, XYZ])))
