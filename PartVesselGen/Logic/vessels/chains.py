"""A tree as whole vessels: at each fork the main child carries on, and the others start new chains."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Tree


@dataclass(frozen=True, eq=False)
class Chain:
    rows: Floats
    parent: int
    """The chain that this one leaves, always an earlier one; -1 for the first."""


def chains_of(tree: Tree) -> list[Chain]:
    """The main child is the one that is thick and runs straight on."""
    chains: list[Chain] = []
    waiting = [(first, -1 if order == 0 else 0) for order, first in enumerate(tree.children[-1])][::-1]
    while waiting:
        index, parent = waiting.pop()
        parts = [tree.branches[index].rows]
        while children := tree.children[index]:
            before, index = tree.branches[index], children[0]
            if len(children) > 1:
                reach = 3 * before.radii_mm[-1]
                heading = curves.end_direction(np.concatenate(parts[-3:]), reach)
                index = max(children, key=lambda child: _claim(tree.branches[child].rows, heading, reach))
            waiting += [(child, len(chains)) for child in children if child != index]
            parts.append(tree.branches[index].rows[1:])
        chains.append(Chain(np.concatenate(parts), parent))
    return chains


def _claim(rows: Floats, heading: Floats, reach: float) -> float:
    ahead = curves.at(rows, np.array([0.5, 1, 1.5, 2]) * reach)
    return float(ahead[:, 3].sum() * (2 + heading @ curves.unit(ahead[1, :3] - rows[0, :3])))
