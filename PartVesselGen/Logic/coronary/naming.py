"""Labels the left main, LAD, LCx and RCA of rooted coronary trees from their geometry."""

from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Floats, Kind, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import rerooted

MAX_LEFT_MAIN_MM = 30.0
MAX_LCX_ANTERIOR = 0.1
"""A branch whose direction has a larger anterior component than this is a diagonal or a septal, not the LCx."""
LOOK_AHEAD_MM = 20.0
GROOVE_DIRECTIONS = {"LAD": np.array([0.6, 0.8, 0.0]), "LCx": np.array([0.6, -0.8, 0.0]), "RCA": np.zeros(3)}
"""For each artery, the RAS direction that favours it over its side branches, which tend to leave towards the left."""


def with_vessel_names(case: Case) -> Case:
    """Return the case with the main arteries of its coronary trees named, replacing any earlier names."""
    rotation = heart_rotation(case.pieces)
    trees = tuple(_with_names(tree, rotation) if tree.kind.anatomy == "coronary" else tree for tree in case.trees)
    return replace(case, trees=trees, provenance=case.provenance | {"names": "geometry"})


def _with_names(tree: Tree, rotation: Floats) -> Tree:
    tree = rerooted(replace(tree, branches=tuple(replace(b, name="") for b in tree.branches)), tree.root_mm)
    tracer = _ArteryTracer(tree.transformed(rotation))
    names = dict.fromkeys(tracer.follow(-1, "RCA"), "RCA") if tree.kind is Kind.RIGHT_CORONARY else _left_names(tracer)
    return replace(tree, branches=tuple(replace(b, name=names.get(i, "")) for i, b in enumerate(tree.branches)))


class _ArteryTracer:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.volumes = tree.subtree_sums(np.array([branch.volume_mm3 for branch in tree.branches]))

    def ahead(self, index: int) -> Floats:
        """Sample the next `LOOK_AHEAD_MM` of centerline from this branch, taking the largest subtree at forks."""
        rows = self.tree.branches[index].rows
        while curves.arc_lengths(rows)[-1] < LOOK_AHEAD_MM and self.tree.children[index]:
            index = max(self.tree.children[index], key=lambda child: self.volumes[child])
            rows = np.concatenate([rows, self.tree.branches[index].rows[1:]])
        return curves.at(rows, np.linspace(0, min(LOOK_AHEAD_MM, curves.arc_lengths(rows)[-1]), 10))

    def heading(self, index: int) -> Floats:
        rows = self.ahead(index)
        return curves.unit(rows[-1, XYZ] - rows[0, XYZ])

    def follow(self, index: int, name: str) -> list[int]:
        """Trace an artery downstream of a branch, choosing children by subtree volume, radius and direction."""

        def score(child: int) -> float:
            radius, alignment = np.median(self.ahead(child)[2:, RADIUS]), self.heading(child) @ GROOVE_DIRECTIONS[name]
            return float(0.5 * np.log(self.volumes[child]) + np.log(radius) + alignment)

        path = []
        while self.tree.children[index]:
            path.append(index := max(self.tree.children[index], key=score))
        return path


def _left_names(tracer: _ArteryTracer) -> dict[int, str]:
    """Name the left tree's branches. The left main ends at the fork that best splits anterior from posterior."""
    tree, trunk, travelled = tracer.tree, [-1], 0.0
    best: tuple[float, list[int], int, int] | None = None
    while travelled < MAX_LEFT_MAIN_MM and (children := tree.children[trunk[-1]]):
        for front in children:
            for back in children:
                divergence = tracer.heading(front)[1] - tracer.heading(back)[1]
                if divergence > 0.3 and tracer.heading(back)[1] < MAX_LCX_ANTERIOR:
                    score = divergence**2 * min(tracer.volumes[front], tracer.volumes[back])
                    if best is None or score > best[0]:
                        best = score, trunk[1:], front, back
        trunk.append(max(children, key=lambda child: tracer.volumes[child]))
        travelled += tree.branches[trunk[-1]].length_mm
    if best is None:
        # With one of the two arteries missing, nothing marks the left main's end.
        name = "LAD" if np.average(tree.rows[:, 1]) > tree.root_mm[1] - 10 else "LCx"
        return dict.fromkeys(tracer.follow(-1, name), name)
    _, main, front, back = best
    names = dict.fromkeys(main, "LM")
    for first, name in ((front, "LAD"), (back, "LCx")):
        names |= dict.fromkeys([first, *tracer.follow(first, name)], name)
    return names
