"""A case as a hydraulic network: nodes, and elements that each have a viscous and an expansion loss."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.anastomoses import grafted_loose_pieces
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.records import VesselId
from PartVesselGen.Logic.flow.losses import viscous_resistances
from PartVesselGen.Logic.flow.lumens import BranchLumen, LumenBound, branch_lumens
from PartVesselGen.Logic.flow.supply import BranchSupply, branch_supplies
from PartVesselGen.Logic.vessels import Floats, Ints, Kind, Tree
from PartVesselGen.Logic.vessels.connections import connected_groups
from PartVesselGen.Logic.vessels.sacs import side_sacs

MIN_RESISTANCE = 1e-9
"""A floor on an element's resistance, because the solver divides by it."""


@dataclass(frozen=True, eq=False)
class NetworkBranch:
    """One branch of a tree in the network: its lumen, and its range in the element arrays."""

    lumen: BranchLumen
    elements: slice
    nodes_mm: Floats
    """The distances of its nodes from its start, with both ends."""

    @cached_property
    def within_elements(self) -> tuple[Ints, Floats, Floats]:
        """For each point of the lumen: its element, and the resistance and the expansion since that one's start."""
        lumen = self.lumen
        offsets = np.searchsorted(self.nodes_mm[1:-1], lumen.distances_mm)
        resistances = lumen.resistances - np.interp(self.nodes_mm, lumen.distances_mm, lumen.resistances)[offsets]
        expansions = lumen.expansions - np.interp(self.nodes_mm, lumen.distances_mm, lumen.expansions)[offsets]
        return self.elements.start + offsets, resistances, expansions


@dataclass(frozen=True, eq=False)
class FlowNetwork:
    """The nodes and elements of a case. `ends`, `resistances`, `expansions` and `healthy_mm` are per element.

    In a tree, each element comes after the one that feeds it.
    """

    branches: dict[Tree, list[NetworkBranch]]
    supplies: dict[Tree, list[BranchSupply]]
    """For each of the `branches`, how the blood gets to it."""
    points_mm: Floats
    """The position of each node."""
    inlets: dict[Tree, int]
    stumps: list[tuple[int, Tree]]
    """Each node at which an artery breaks off, with the loose piece that is the rest of it and that a graft feeds."""
    sacs: list[int]
    """The nodes at the domes of aneurysms, where no blood leaves."""
    ends: Ints
    """Each element's start node and end node."""
    resistances: Floats
    expansions: Floats
    healthy_mm: Floats
    """The healthy diameter at each element's middle, or 0 in a connection or a graft, which feed no bed."""

    @cached_property
    def outlets(self) -> Ints:
        """The free ends, other than the inlets and the domes of aneurysms."""
        free_ends = np.flatnonzero(np.bincount(self.ends.ravel()) == 1)
        return np.setdiff1d(free_ends, [*self.inlets.values(), *self.sacs])

    def elements_of(self, pieces: list[Tree]) -> Ints:
        """Return the indices of all elements of these pieces."""
        return np.concatenate([np.r_[branch.elements] for tree in pieces for branch in self.branches[tree]])

    def resistances_with(self, diameters_mm: Callable[[BranchLumen], Floats]) -> Floats:
        """Return the viscous resistance that each element would have if each lumen had these diameters."""
        resistances = np.zeros(len(self.ends))
        for branch in chain(*self.branches.values()):
            lumen = branch.lumen
            cumulative = viscous_resistances(lumen.distances_mm, diameters_mm(lumen))
            resistances[branch.elements] = np.diff(np.interp(branch.nodes_mm, lumen.distances_mm, cumulative))
        return resistances


def flow_network(
    findings: Findings, bound: LumenBound | None = None, occluded: Collection[VesselId] = ()
) -> FlowNetwork:
    """Build the network of a case. A loose piece is left out, unless a connection joins it to a tree.

    Each of the `occluded` vessels is shut in the middle of its first branch.
    """
    case = findings.case
    trees: list[Tree] = []
    connections: list[Tree] = []
    for group_trees, group_connections in connected_groups(case):
        if group_trees[0] in case.trees:
            trees += group_trees
            connections += group_connections
    lumens = branch_lumens(findings, trees + connections, bound)
    supplies = branch_supplies(findings, lumens)
    for piece, piece_lumens in lumens.items():
        for index, supply in enumerate(supplies[piece]):
            piece_lumens[index] = replace(piece_lumens[index], closed_step=supply.closed_step)
    for vessel in occluded:
        path = findings.graded[vessel].path
        lumen = lumens[path.tree][path.own_branch_ids[0]]
        lumens[path.tree][path.own_branch_ids[0]] = replace(lumen, closed_step=(len(lumen.distances_mm) - 1) // 2)
    perfusion = findings.anatomy.perfusion
    builder = _NetworkBuilder(findings.anatomy.size * perfusion.bed_spacing_mm if perfusion else math.inf)

    roots = {}
    sacs = []
    for tree in trees:
        end_nodes = builder.add_tree(tree, lumens[tree])
        roots[tree] = end_nodes[-1]
        if perfusion is None:  # In a perfused organ, what looks like a sac is usually the stub of a side branch.
            sacs += [end_nodes[index] for index in side_sacs(tree)]
    if connections:
        ends_mm = [connection.branches[0].points_mm[[0, -1]] for connection in connections]
        end_pairs = KDTree(builder.points_mm).query(ends_mm)[1].tolist()
        for connection, (start, stop) in zip(connections, end_pairs, strict=True):
            builder.add_connection(connection, lumens[connection][0], start, stop)
    return FlowNetwork(
        branches=builder.branches,
        supplies=supplies,
        points_mm=np.array(builder.points_mm),
        inlets={tree: roots[tree] for tree in case.trees},
        stumps=_stumps(findings, builder),
        sacs=sacs,
        ends=np.array(builder.ends),
        resistances=np.concatenate(builder.resistances).clip(MIN_RESISTANCE),
        expansions=np.concatenate(builder.expansions),
        healthy_mm=np.concatenate(builder.healthy_mm),
    )


def _stumps(findings: Findings, builder: "_NetworkBuilder") -> list[tuple[int, Tree]]:
    """For each loose piece that a graft feeds, find the node at which the artery of the same name breaks off."""
    stumps = []
    for piece in grafted_loose_pieces(findings.case):
        for vessel in findings.graded.values():
            if not vessel.id.is_loose and vessel.id.name == piece.branches[0].name:
                last_branch = builder.branches[vessel.path.tree][vessel.path.own_branch_ids[-1]]
                stumps.append((builder.ends[last_branch.elements.stop - 1][1], piece))
    return stumps


class _NetworkBuilder:
    """Collects nodes and elements, and cuts each branch into elements of at most `element_mm`."""

    def __init__(self, element_mm: float) -> None:
        self._element_mm = element_mm
        self.branches: dict[Tree, list[NetworkBranch]] = {}
        self.points_mm: list[Floats] = []
        self.ends: list[tuple[int, int]] = []
        self.resistances: list[Floats] = []
        self.expansions: list[Floats] = []
        self.healthy_mm: list[Floats] = []

    def add_tree(self, tree: Tree, lumens: list[BranchLumen]) -> dict[int, int]:
        """Add a tree, and return the node at the end of each branch, with the root's under -1."""
        end_nodes = {-1: len(self.points_mm)}
        self.points_mm.append(tree.root_mm)
        for index, (branch, lumen) in enumerate(zip(tree.branches, lumens, strict=True)):
            nodes_mm = self._node_distances(lumen, branch.length_mm, least_elements=1)
            nodes = [end_nodes[branch.parent], *self._add_nodes(lumen, nodes_mm[1:])]
            self._add_elements(tree, lumen, nodes, nodes_mm)
            middles_mm = (nodes_mm[1:] + nodes_mm[:-1]) / 2
            healthy_mm = np.interp(middles_mm, lumen.distances_mm, lumen.healthy_mm)
            self.healthy_mm.append(np.zeros_like(healthy_mm) if tree.kind is Kind.GRAFT else healthy_mm)
            end_nodes[index] = nodes[-1]
        return end_nodes

    def add_connection(self, connection: Tree, lumen: BranchLumen, start: int, stop: int) -> None:
        """Add a connection between two existing nodes. It has two elements at least, as those nodes may be one."""
        nodes_mm = self._node_distances(lumen, connection.length_mm, least_elements=2)
        self._add_elements(connection, lumen, [start, *self._add_nodes(lumen, nodes_mm[1:-1]), stop], nodes_mm)
        self.healthy_mm.append(np.zeros(len(nodes_mm) - 1))

    def _node_distances(self, lumen: BranchLumen, length_mm: float, least_elements: int) -> Floats:
        """Return the distances of the nodes that cut a branch into equal elements, with both ends."""
        # The margin keeps rounding from adding an element when the length is an exact multiple.
        elements = max(math.ceil(length_mm / self._element_mm - 1e-6), least_elements)
        return np.linspace(0, lumen.distances_mm[-1], elements + 1)

    def _add_nodes(self, lumen: BranchLumen, distances_mm: Floats) -> range:
        first = len(self.points_mm)
        self.points_mm.extend(lumen.points_mm[np.searchsorted(lumen.distances_mm, distances_mm - 1e-9)])
        return range(first, len(self.points_mm))

    def _add_elements(self, piece: Tree, lumen: BranchLumen, nodes: list[int], nodes_mm: Floats) -> None:
        first = len(self.ends)
        self.ends.extend(pairwise(nodes))
        self.resistances.append(np.diff(np.interp(nodes_mm, lumen.distances_mm, lumen.resistances)))
        self.expansions.append(np.diff(np.interp(nodes_mm, lumen.distances_mm, lumen.expansions)))
        self.branches.setdefault(piece, []).append(NetworkBranch(lumen, slice(first, len(self.ends)), nodes_mm))
