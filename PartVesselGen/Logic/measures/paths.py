"""Places in a case as distances along a path from a root to a tip."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.measures.stenosis import (
    MAIN_PATH,
    LumenProfile,
    own_branches,
    path_through,
    vessel_names,
    vessel_profile,
)
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.lesion import Lesion

PICK_REACH_RADII = 4
"""A point picked on the wall or just beside it means that vessel. One farther off is a slip."""
_MARK = "\0"


@dataclass(frozen=True, eq=False)
class VesselPath:
    label: str
    tree: Tree
    path: list[int]
    start_mm: float
    stop_mm: float
    """From the root, of the vessel or branch that was asked for."""
    confined: bool = False
    """A lesion of a named vessel stays in it. Others may run on through a fork."""

    @cached_property
    def rows(self) -> Floats:
        branches = [self.tree.branches[index] for index in self.path]
        return np.concatenate([branches[0].rows[:1], *(branch.rows[1:] for branch in branches)])

    @cached_property
    def profile(self) -> LumenProfile:
        """As `measure` sees it, but of the whole path."""
        return vessel_profile(_marked(self.tree, self.path), _MARK)

    def room_mm(self, length_mm: float) -> tuple[float, float]:
        """The least and greatest distance from the start that the centre of a lesion this long may have."""
        # The inlet and the outlet keep their size.
        low, high = self.rows[0, RADIUS], curves.arc_lengths(self.rows)[-1] - self.rows[-1, RADIUS]
        if self.confined:
            low, high = max(low, self.start_mm), min(high, self.stop_mm)
        low, high = max(low + length_mm / 2, self.start_mm), min(high - length_mm / 2, self.stop_mm)
        return float(low - self.start_mm), float(high - self.start_mm)


def vessel_choices(trees: Sequence[Tree]) -> list[str]:
    """The named vessels, and the trees that have none. The longest is first."""
    lengths = {
        tree.name if name == MAIN_PATH else name: sum(b.length_mm for b in tree.branches if name in (b.name, MAIN_PATH))
        for tree in trees
        for name in vessel_names(tree)
    }
    return sorted(lengths, key=lambda name: -lengths[name])


def vessel_paths(trees: Sequence[Tree], name: str) -> list[VesselPath]:
    """One for each tree that has this vessel. A tree's own name means its main path."""
    routes = []
    for tree in trees:
        names = [branch.name for branch in tree.branches if branch.name.casefold() == name.casefold()]
        if names or name.casefold() in (tree.name.casefold(), MAIN_PATH):
            vessel = MAIN_PATH if not names else name if name in names else names[0]
            path = path_through(tree, vessel)
            own = own_branches(tree, path, vessel)
            routes.append(_route(vessel if names else tree.name, tree, path, own, confined=True))
    return routes


def branch_path(tree: Tree, branch: int) -> VesselPath:
    if not 0 <= branch < len(tree.branches):
        raise InputError(f"{tree.name} has no branch {branch}. Choose from 0 to {len(tree.branches) - 1}.")
    path = path_through(tree, tree.branches[branch].name or MAIN_PATH)
    if branch not in path:
        path = path_through(_marked(tree, [branch]), _MARK)
    return _route(f"branch {branch} of {tree.name}", tree, path, [branch])


def point_path(trees: Sequence[Tree], point_mm: Sequence[float]) -> tuple[VesselPath, float]:
    """The branch nearest to an RAS point, and the distance along it."""
    distance, tree, branch, along = _nearest(trees, point_mm)
    if distance > PICK_REACH_RADII * tree.branches[branch].radii_mm.max():
        place = ", ".join(f"{x:g}" for x in point_mm)
        raise InputError(f"the point at {place} is {distance:.3g} mm from any vessel. Give it in RAS and mm.")
    return branch_path(tree, branch), along


def with_lesions_relocated(case: Case) -> Case:
    """Each record with the tree, vessel and distance that it has now. One whose centre is gone is dropped."""
    return replace(case, lesions=tuple(filter(None, (_found(lesion, case.pieces) for lesion in case.lesions))))


def _found(lesion: Lesion, trees: Sequence[Tree]) -> Lesion | None:
    distance, tree, index, along = _nearest(trees, lesion.centre_mm)
    if distance > lesion.diameter_mm / 20 + 1e-3:
        return None
    vessel = tree.branches[index].name
    while (index := tree.branches[index].parent) >= 0 and tree.branches[index].name == vessel:
        along += tree.branches[index].length_mm
    return replace(lesion, tree=tree.name, vessel=vessel, at_mm=along)


def _nearest(trees: Sequence[Tree], point_mm: Sequence[float]) -> tuple[float, Tree, int, float]:
    """The distance to the centerlines, and the tree, branch and distance along it at which that is least."""
    found = []
    for tree in trees:
        for index, branch in enumerate(tree.branches):
            spans, offsets = np.diff(branch.points_mm, axis=0), np.asarray(point_mm) - branch.points_mm[:-1]
            lengths = curves.norm(spans)
            along = np.clip((offsets * curves.unit(spans)).sum(axis=1), 0, lengths)
            distances = curves.norm(offsets - along[:, None] * curves.unit(spans))
            step = distances.argmin()
            found.append((float(distances[step]), tree, index, float(lengths[:step].sum() + along[step])))
    return min(found, key=lambda each: each[0])


def _route(label: str, tree: Tree, path: list[int], own: list[int], confined: bool = False) -> VesselPath:
    ends = np.cumsum([0, *(tree.branches[index].length_mm for index in path)])
    return VesselPath(
        label, tree, path, float(ends[path.index(own[0])]), float(ends[path.index(own[-1]) + 1]), confined
    )


def _marked(tree: Tree, branches: Sequence[int]) -> Tree:
    return replace(tree, branches=tuple(replace(b, name=_MARK * (i in branches)) for i, b in enumerate(tree.branches)))
