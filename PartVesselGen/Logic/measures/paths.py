"""Resolves a vessel name, a branch number or an RAS point to a root-to-tip path and an arc length along it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.measures import stenosis
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, LumenProfile, own_branches, path_through, vessel_names
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Lesion, Tree, curves

PICK_REACH_RADII = 4
"""A point more than this many radii from the nearest centerline is rejected as a mistake."""


@dataclass(frozen=True, eq=False)
class VesselPath:
    """The branch indices from a root to a tip, and the arc-length interval of one selected vessel or branch on them."""

    label: str
    tree: Tree
    branch_ids: list[int]
    start_mm: float
    stop_mm: float
    confined: bool = False
    """Whether a lesion must lie wholly within the interval (a named vessel), or only its centre (a branch)."""

    @cached_property
    def rows(self) -> Floats:
        return stenosis.path_rows(self.tree, self.branch_ids)

    @cached_property
    def profile(self) -> LumenProfile:
        """The measured and reference diameters along the whole path, with distances from the root."""
        return stenosis.path_profile(self.tree, self.branch_ids, self.branch_ids)

    def branch_at(self, distance_mm: float) -> int:
        """Return the index of the branch at this distance from the root."""
        ends = np.cumsum([self.tree.branches[index].length_mm for index in self.branch_ids])
        return self.branch_ids[min(int(np.searchsorted(ends, distance_mm)), len(ends) - 1)]

    def centre_range_mm(self, length_mm: float) -> tuple[float, float]:
        """Return the range of distances from `start_mm` at which a lesion of this length can be centred."""
        # Stay one radius away from each end, so that the inlet and the outlet keep their size.
        low, high = self.rows[0, RADIUS], curves.arc_lengths(self.rows)[-1] - self.rows[-1, RADIUS]
        if self.confined:
            low, high = max(low, self.start_mm), min(high, self.stop_mm)
        low, high = max(low + length_mm / 2, self.start_mm), min(high - length_mm / 2, self.stop_mm)
        return float(low - self.start_mm), float(high - self.start_mm)


def vessel_choices(trees: Sequence[Tree]) -> list[str]:
    """List the vessel names, longest vessel first. A tree with no named vessel is listed by its own name."""
    lengths = {
        tree.name if name == MAIN_PATH else name: sum(b.length_mm for b in tree.branches if name in (b.name, MAIN_PATH))
        for tree in trees
        for name in vessel_names(tree)
    }
    return sorted(lengths, key=lambda name: -lengths[name])


def vessel_paths(trees: Sequence[Tree], name: str) -> list[VesselPath]:
    """Return the path through the named vessel in each tree that has it. A tree's name selects its main path."""
    paths = []
    for tree in trees:
        names = [branch.name for branch in tree.branches if branch.name.casefold() == name.casefold()]
        if names or name.casefold() in (tree.name.casefold(), MAIN_PATH):
            vessel = MAIN_PATH if not names else name if name in names else names[0]
            paths.append(replace(named_path(tree, vessel), label=vessel if names else tree.name))
    return paths


def named_path(tree: Tree, name: str) -> VesselPath:
    """Return the path through the vessel with exactly this name, or the `MAIN_PATH`."""
    path = path_through(tree, name)
    return _vessel_path(name, tree, path, own_branches(tree, path, name), confined=True)


def offshoot_paths(main: VesselPath, min_length_mm: float) -> Iterator[VesselPath]:
    """Yield the paths through the rest of a vessel, where labels give both branches of a fork its name."""
    tree, number = main.tree, 0
    rest = {index for index, branch in enumerate(tree.branches) if branch.name == main.label} - set(main.branch_ids)
    while rest:
        path, number = stenosis.best_path(tree, rest), number + 1
        found = _vessel_path(f"{main.label} branch {number}", tree, path, [i for i in path if i in rest], confined=True)
        if found.stop_mm - found.start_mm > min_length_mm:
            yield found
        rest -= set(path)


def branch_path(tree: Tree, branch: int) -> VesselPath:
    """Return a root-to-tip path through the given branch, which follows the branch's named vessel if possible."""
    if not 0 <= branch < len(tree.branches):
        raise InputError(f"{tree.name} has no branch {branch}. Choose from 0 to {len(tree.branches) - 1}.")
    path = path_through(tree, tree.branches[branch].name or MAIN_PATH)
    if branch not in path:
        path = stenosis.best_path(tree, {branch})
    return _vessel_path(f"branch {branch} of {tree.name}", tree, path, [branch])


def point_path(trees: Sequence[Tree], point_mm: Sequence[float]) -> tuple[VesselPath, float]:
    """Return the path through the branch nearest to an RAS point, and the point's distance along that branch."""
    distance, tree, branch, along = _project(trees, point_mm)
    if distance > PICK_REACH_RADII * tree.branches[branch].radii_mm.max():
        place = ", ".join(f"{x:g}" for x in point_mm)
        raise InputError(f"the point at {place} is {distance:.3g} mm from any vessel. Give it in RAS and mm.")
    return branch_path(tree, branch), along


def nearest_path(trees: Sequence[Tree], point_mm: Floats) -> tuple[VesselPath, float]:
    """The same as `point_path`, however far away the point is."""
    _, tree, branch, along = _project(trees, point_mm.tolist())
    return branch_path(tree, branch), along


def with_lesions_relocated(case: Case) -> Case:
    """Update each lesion's tree, vessel and distance after an edit, and drop lesions that were pruned away."""
    return replace(case, lesions=tuple(filter(None, (_relocated(lesion, case.pieces) for lesion in case.lesions))))


def _relocated(lesion: Lesion, trees: Sequence[Tree]) -> Lesion | None:
    distance, tree, index, along = _project(trees, lesion.centre_mm)
    if distance > lesion.diameter_mm / 20 + 1e-3:
        return None
    vessel = tree.branches[index].name
    while (index := tree.branches[index].parent) >= 0 and tree.branches[index].name == vessel:
        along += tree.branches[index].length_mm
    return replace(lesion, tree=tree.name, vessel=vessel, at_mm=along)


def _project(trees: Sequence[Tree], point_mm: Sequence[float]) -> tuple[float, Tree, int, float]:
    """Project a point onto the nearest centerline, and return (distance, tree, branch index, arc length)."""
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


def _vessel_path(label: str, tree: Tree, path: list[int], selected: list[int], confined: bool = False) -> VesselPath:
    ends = np.cumsum([0, *(tree.branches[index].length_mm for index in path)])
    start, stop = ends[path.index(selected[0])], ends[path.index(selected[-1]) + 1]
    return VesselPath(label, tree, path, float(start), float(stop), confined)
