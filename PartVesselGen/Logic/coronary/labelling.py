"""What the labeller makes of a case: the territory of each point, where blood enters, and which piece feeds which."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, softmax

from PartVesselGen.Logic.coronary.heart_size import heart_size
from PartVesselGen.Logic.coronary.labeller import run_with_numpy
from PartVesselGen.Logic.coronary.labeller_network import Logits
from PartVesselGen.Logic.coronary.pose import at_adult_size, heart_pose
from PartVesselGen.Logic.coronary.sampled_vessels import NOT_SAMPLED, Features, features_of, sample_vessels
from PartVesselGen.Logic.coronary.territories import ARTERY_TERRITORIES, Territory, territory_of
from PartVesselGen.Logic.vessels import BRIDGED, XYZ, Case, Floats, Ints, Tree, curves
from PartVesselGen.Logic.vessels.connections import whole_network

SPECK_MM = 6.0
"""In an adult, a shorter piece is a speck. It has no direction, and says nothing about where an artery goes."""
MAX_PIECES = 30
"""Any further pieces, which are shorter, stay loose."""
MIN_ARTERY_MM = 8.0
"""A tree holds an artery if this much of it, in an adult, lies in that artery's territory."""


@dataclass(frozen=True, eq=False)
class Labelling:
    """The labeller's probabilities, looked up by position. They stay valid when trees are rerooted, cut or joined."""

    size: float
    """The `heart_size`."""
    points_mm: Floats
    """The centerline points that were labelled."""
    nodes: Ints
    """For each of those points, the node that stands for it. The arrays below have a row for each node."""
    nodes_mm: Floats
    territories: Floats
    inlets: Floats
    """The probability that blood enters the node's piece there."""
    feeder_logits: Floats
    """For a node that is an inlet, the log odds that it continues each other node, against continuing none."""

    @cached_property
    def _search(self) -> KDTree:
        return KDTree(self.points_mm)

    def nodes_at(self, points_mm: Floats) -> Ints:
        return self.nodes[self._search.query(points_mm)[1]]

    def territories_at(self, points_mm: Floats) -> Floats:
        """Return a row for each point, with the probability of each `Territory`."""
        return self.territories[self.nodes_at(points_mm)]

    def branch_lengths_mm(self, tree: Tree) -> Floats:
        """Return a row for each branch, with the expected length of its lumen that lies in each `Territory`.

        A branch whose name tells its territory lies wholly in that.
        """
        steps_mm = np.concatenate([np.diff(branch.arcs_mm, prepend=0) for branch in tree.branches])
        starts = np.cumsum([0, *(len(branch.rows) for branch in tree.branches[:-1])])
        lumen_mm = np.where(tree.rows[:, BRIDGED] > 0, curves.TINY, steps_mm)
        lengths_mm = np.add.reduceat(lumen_mm[:, None] * self.territories_at(tree.rows[:, XYZ]), starts)
        for row, branch in zip(lengths_mm, tree.branches, strict=True):
            territory = territory_of(branch.name)
            if territory is not None:
                row[:] = row.sum() * np.eye(len(Territory))[territory]
        return lengths_mm

    def arteries_in(self, tree: Tree) -> set[str]:
        """Return which of the LAD, the LCx and the RCA a tree holds."""
        lengths_mm = self.branch_lengths_mm(tree)
        likeliest = lengths_mm[:, list(ARTERY_TERRITORIES.values())].argmax(axis=1)
        held = set()
        for number, (artery, territory) in enumerate(ARTERY_TERRITORIES.items()):
            if lengths_mm[likeliest == number, territory].sum() > MIN_ARTERY_MM * self.size:
                held.add(artery)
        return held


def labelled_pieces(pieces: Sequence[Tree], size: float) -> list[Tree]:
    """Return the pieces that the labeller judges, in their order: the longest, without the specks, but at least one."""
    lumens_mm = {piece: piece.length_mm * (1 - np.mean(piece.rows[:, BRIDGED] > 0)) for piece in pieces}
    longest, *others = sorted(pieces, key=lambda piece: -lumens_mm[piece])[:MAX_PIECES]
    kept = {longest, *(piece for piece in others if lumens_mm[piece] >= SPECK_MM * size)}
    return [piece for piece in pieces if piece in kept]


Labeller = Callable[[Sequence[Features]], Logits]
"""Runs the network on a batch of hearts, and returns NumPy arrays."""


def label_heart(case: Case) -> Labelling:
    """Run the labeller on a case's centerlines, whatever their pose, roots and names."""
    return label_hearts([case], heart_pose(case.trees + case.loose).rotation, run_with_numpy)[0]


def label_hearts(cases: Sequence[Case], rotation: Floats, labeller: Labeller) -> list[Labelling]:
    """Label several hearts in one batch. `rotation` turns them to the usual pose."""
    sizes = [heart_size(case.pieces) for case in cases]
    networks = []
    samples = []
    for case, size in zip(cases, sizes, strict=True):
        network, _ = whole_network(labelled_pieces(case.trees + case.loose, size), case.connections)
        networks.append(network)
        samples.append(sample_vessels(at_adult_size(network, size)))
    logits = labeller([features_of(vessels.transformed(rotation)) for vessels, _ in samples])
    labellings = []
    for row, (network, (vessels, nodes)) in enumerate(zip(networks, samples, strict=True)):
        is_sampled = nodes != NOT_SAMPLED
        own = slice(len(vessels.point_indices))
        labelling = Labelling(
            size=sizes[row],
            points_mm=network.rows[is_sampled, XYZ],
            nodes=nodes[is_sampled],
            nodes_mm=network.rows[vessels.point_indices, XYZ],
            territories=softmax(logits.territories[row, own].astype(float), axis=1),
            inlets=expit(logits.inlets[row, own].astype(float)),
            feeder_logits=logits.feeders[row, own, own] - logits.no_feeder[row, own, None],
        )
        labellings.append(labelling)
    return labellings
