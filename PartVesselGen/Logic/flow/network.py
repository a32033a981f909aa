"""A case as a hydraulic network: nodes, and elements that each have a viscous and an expansion loss."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.findings import Findings
from PartVesselGen.Logic.flow.lumens import BranchLumen, branch_lumens
from PartVesselGen.Logic.vessels import Floats, Ints, Tree
from PartVesselGen.Logic.vessels.connections import linked_groups
from PartVesselGen.Logic.vessels.sacs import side_sacs

CORONARY_ELEMENT_MM = 10.0
"""A coronary branch is cut into elements of at most this length, as blood leaves all along it."""
MIN_RESISTANCE = 1e-9


@dataclass(frozen=True, eq=False)
class NetworkBranch:
    lumen: BranchLumen
    elements: slice
    cuts_mm: Floats
    """The distances of its nodes from its start."""


@dataclass(frozen=True, eq=False)
class FlowNetwork:
    """Element arrays have a row for each element. In a tree, each element comes after the one that feeds it."""

    branches: dict[Tree, list[NetworkBranch]]
    points_mm: Floats
    """The position of each node."""
    inlets: dict[Tree, int]
    sacs: list[int]
    ends: Ints
    """Each element's start node and end node."""
    resistances: Floats
    expansions: Floats
    healthy_mm: Floats
    """The healthy diameter at each element's middle, or 0 in a connection."""

    @cached_property
    def outlets(self) -> Ints:
        """The free ends, other than the inlets and the domes of aneurysms."""
        free = np.flatnonzero(np.bincount(self.ends.ravel()) == 1)
        return np.setdiff1d(free, [*self.inlets.values(), *self.sacs])

    def elements_of(self, pieces: list[Tree]) -> Ints:
        return np.concatenate([np.r_[branch.elements] for tree in pieces for branch in self.branches[tree]])


def flow_network(findings: Findings) -> FlowNetwork:
    """Loose pieces are left out, unless a connection links them to a tree."""
    case = findings.case
    groups = [group for group in linked_groups(case) if group[0][0] in case.trees]
    trees, connections = ([tree for group in groups for tree in group[part]] for part in (0, 1))
    lumens, element_mm = (
        branch_lumens(findings, trees + connections),
        CORONARY_ELEMENT_MM if case.anatomy == "coronary" else math.inf,
    )
    points, ends, values = list[Floats](), list[tuple[int, int]](), list[Floats]()
    branches, roots, sacs = dict[Tree, list[NetworkBranch]](), dict[Tree, int](), list[int]()

    def add(tree: Tree, lumen: BranchLumen, start: int, stop: int | None = None) -> int:
        """Add a branch's elements, and return its last node. A connection is given that."""
        distances, length = lumen.distances_mm, tree.branches[len(branches[tree])].length_mm
        cuts = np.linspace(0, distances[-1], max(math.ceil(length / element_mm - 1e-6), 1 if stop is None else 2) + 1)
        added = cuts[1:] if stop is None else cuts[1:-1]
        nodes = [start, *range(len(points), len(points) + len(added)), *([] if stop is None else [stop])]
        points.extend(lumen.points_mm[np.searchsorted(distances, added - 1e-9)])
        branches[tree].append(NetworkBranch(lumen, slice(len(ends), len(ends) + len(cuts) - 1), cuts))
        ends.extend(pairwise(nodes))
        losses = (np.diff(np.interp(cuts, distances, each)) for each in (lumen.resistances, lumen.expansions))
        values.append(
            np.array([*losses, np.interp((cuts[1:] + cuts[:-1]) / 2, distances, lumen.healthy_mm) * (stop is None)])
        )
        return nodes[-1]

    for tree in trees:
        branches[tree], roots[tree], last = [], len(points), {-1: len(points)}
        points.append(tree.root_mm)
        for index, (branch, lumen) in enumerate(zip(tree.branches, lumens[tree], strict=True)):
            last[index] = add(tree, lumen, last[branch.parent])
        sacs += [last[index] for index in side_sacs(tree)] if case.anatomy != "coronary" else []
    if connections:
        junctions = KDTree(points).query([each.branches[0].points_mm[[0, -1]] for each in connections])[1]
        for connection, (start, stop) in zip(connections, junctions.tolist(), strict=True):
            branches[connection] = []
            add(connection, lumens[connection][0], start, stop)
    resistances, expansions, healthy = np.hstack(values)
    inlets = {tree: roots[tree] for tree in case.trees}
    return FlowNetwork(
        branches, np.array(points), inlets, sacs, np.array(ends), resistances.clip(MIN_RESISTANCE), expansions, healthy
    )
