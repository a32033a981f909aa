"""Names the left main, LAD, LCx and RCA of rooted coronary trees from their geometry."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.pose import heart_turn
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.rewiring import rerooted

LONGEST_LEFT_MAIN_MM = 30.0
FORWARDS = 0.1
"""A branch that heads more to the front than this is a diagonal or a septal, and not the LCx."""
LOOK_AHEAD_MM = 20.0
GROOVES = {"LAD": np.array([0.6, 0.8, 0.0]), "LCx": np.array([0.6, -0.8, 0.0]), "RCA": np.zeros(3)}
"""How each vessel differs from its side branches, in RAS: diagonals and marginals leave towards the left."""


def with_vessel_names(case: Case) -> Case:
    turn = heart_turn(case.pieces)
    trees = tuple(_named(tree, turn) if tree.kind.anatomy == "coronary" else tree for tree in case.trees)
    return replace(case, trees=trees, provenance=case.provenance | {"names": "geometry"})


def _named(tree: Tree, turn: Floats) -> Tree:
    tree = rerooted(replace(tree, branches=tuple(replace(b, name="") for b in tree.branches)), tree.root_mm)
    guide = _Guide(tree.transformed(turn))
    names = dict.fromkeys(guide.follow(-1, "RCA"), "RCA") if tree.kind is Kind.RIGHT_CORONARY else _left_names(guide)
    return replace(tree, branches=tuple(replace(b, name=names.get(i, "")) for i, b in enumerate(tree.branches)))


class _Guide:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.volumes = tree.subtree_sums(np.array([b.length_mm * np.mean(b.radii_mm**2) for b in tree.branches]))

    def ahead(self, index: int) -> Floats:
        """The first stretch of the largest vessel that starts with this branch."""
        rows = self.tree.branches[index].rows
        while curves.arc_lengths(rows)[-1] < LOOK_AHEAD_MM and self.tree.children[index]:
            index = max(self.tree.children[index], key=lambda child: self.volumes[child])
            rows = np.concatenate([rows, self.tree.branches[index].rows[1:]])
        return curves.at(rows, np.linspace(0, min(LOOK_AHEAD_MM, curves.arc_lengths(rows)[-1]), 10))

    def heading(self, index: int) -> Floats:
        rows = self.ahead(index)
        return curves.unit(rows[-1, :3] - rows[0, :3])

    def follow(self, index: int, name: str) -> list[int]:
        """The branches after this one: at each fork the child that is large, thick and keeps to the groove."""

        def claim(child: int) -> float:
            calibre = np.median(self.ahead(child)[2:, RADIUS])
            return float(0.5 * np.log(self.volumes[child]) + np.log(calibre) + self.heading(child) @ GROOVES[name])

        path = []
        while self.tree.children[index]:
            path.append(index := max(self.tree.children[index], key=claim))
        return path


def _left_names(guide: _Guide) -> dict[int, str]:
    """The left main ends at the early fork that sends the most vessel both forwards and backwards."""
    tree, trunk, travelled = guide.tree, [-1], 0.0
    best: tuple[float, list[int], int, int] | None = None
    while travelled < LONGEST_LEFT_MAIN_MM and (children := tree.children[trunk[-1]]):
        for front in children:
            for back in children:
                parting = guide.heading(front)[1] - guide.heading(back)[1]
                if parting > 0.3 and guide.heading(back)[1] < FORWARDS:
                    score = parting**2 * min(guide.volumes[front], guide.volumes[back])
                    if best is None or score > best[0]:
                        best = score, trunk[1:], front, back
        trunk.append(max(children, key=lambda child: guide.volumes[child]))
        travelled += tree.branches[trunk[-1]].length_mm
    if best is None:
        # With one of the two arteries missing, nothing marks the left main's end.
        name = "LAD" if np.average(tree.rows[:, 1]) > tree.root_mm[1] - 10 else "LCx"
        return dict.fromkeys(guide.follow(-1, name), name)
    _, main, front, back = best
    names = dict.fromkeys(main, "LM")
    for first, name in ((front, "LAD"), (back, "LCx")):
        names |= dict.fromkeys([first, *guide.follow(first, name)], name)
    return names
