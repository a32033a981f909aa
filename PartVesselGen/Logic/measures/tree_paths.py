"""Paths through a tree. A path is a list of branch indices, from the root to a tip."""

from collections.abc import Container, Sequence

import numpy as np

from PartVesselGen.Logic.vessels import JUNCTION, MARK, OPENING, RADIUS, Floats, Tree, curves
from PartVesselGen.Logic.vessels.caching import once_for_each
from PartVesselGen.Logic.vessels.communicating import side_branches_to_junctions
from PartVesselGen.Logic.vessels.sacs import side_sacs

MAIN_PATH = "main path"
"""The vessel name used in a tree with no named vessels. It means the root-to-tip path with the most lumen volume."""
UNSEEN_RADII = 40
"""In choosing the main path, a vessel is taken to run on this far past an opening."""


def vessel_names(tree: Tree) -> list[str]:
    """Return the names of a tree's vessels in the order of its branches, or `MAIN_PATH` alone if it has none."""
    names = dict.fromkeys(branch.name for branch in tree.branches if branch.name)
    return list(names) or [MAIN_PATH]


def path_rows(tree: Tree, path: Sequence[int]) -> Floats:
    """Concatenate the centerlines of a path's branches, keeping one copy of each point where two meet."""
    return np.concatenate([tree.branches[path[0]].rows[:1], *(tree.branches[index].rows[1:] for index in path)])


def branch_ends_mm(tree: Tree, path: Sequence[int]) -> Floats:
    """Return the arc length from the root to the end of each branch of a path."""
    return np.cumsum([tree.branches[index].length_mm for index in path])


def fork_distances(tree: Tree, path: Sequence[int]) -> Floats:
    """Return the arc length from the root to each fork on a path."""
    return branch_ends_mm(tree, path)[[ends_in_fork(tree, index) for index in path]]


def ends_in_fork(tree: Tree, index: int) -> bool:
    """Whether another vessel shares the lumen at a branch's end: a side branch or, in a heart, an anastomosis."""
    is_anastomosis = tree.kind.anatomy == "coronary" and tree.branches[index].rows[-1, MARK] == JUNCTION
    return len(tree.children[index]) > 1 or bool(is_anastomosis)


def path_through(tree: Tree, name: str) -> list[int]:
    """Return the path that contains the most of the named vessel."""
    return best_path(tree, {index for index, branch in enumerate(tree.branches) if branch.name == name})


def best_path(tree: Tree, preferred: Container[int]) -> list[int]:
    """Return the path with the greatest length of `preferred` branches. Lumen volume breaks ties."""
    return path_via(tree, -1, best_children(tree, preferred))


def best_children(tree: Tree, preferred: Container[int]) -> dict[int, int]:
    """For the root and each fork, choose the child with the most `preferred` length beyond it, or else lumen volume.

    The result maps a branch's index (-1 for the root) to its chosen child. No volume is counted for an aneurysm sac,
    or through a side branch that ends where a connection attaches, as a communicating artery does.
    """
    volumes_mm3 = _volumes_mm3(tree)
    scores = [(0.0, 0.0)] * len(tree.branches)  # The preferred length and the volume, of the best path from each on.
    for index in reversed(range(len(scores))):
        children = tree.children[index]
        preferred_mm, beyond_mm3 = max(map(scores.__getitem__, children)) if children else (0.0, 0.0)
        if index in preferred:
            preferred_mm += tree.branches[index].length_mm + curves.TINY
        own_mm3 = volumes_mm3[index]
        scores[index] = preferred_mm, 0.0 if own_mm3 is None else beyond_mm3 + own_mm3
    return {index: max(children, key=scores.__getitem__) for index, children in tree.children.items() if children}


@once_for_each
def _volumes_mm3(tree: Tree) -> list[float | None]:
    """Return the volume that each branch adds to a path, or None for a detour."""
    detours = {*side_sacs(tree), *side_branches_to_junctions(tree)}
    volumes_mm3: list[float | None] = []
    for index, branch in enumerate(tree.branches):
        unseen_mm3 = np.pi * UNSEEN_RADII * branch.rows[-1, RADIUS] ** 3 if branch.rows[-1, MARK] == OPENING else 0.0
        volumes_mm3.append(None if index in detours else branch.volume_mm3 + unseen_mm3)
    return volumes_mm3


def path_via(tree: Tree, branch: int, next_branches: dict[int, int]) -> list[int]:
    """Return the path from the root to a branch, and from there to a tip by way of `next_branches`."""
    path = [branch]
    while path[-1] >= 0:
        path.append(tree.branches[path[-1]].parent)
    path.reverse()
    while path[-1] in next_branches:
        path.append(next_branches[path[-1]])
    return path[1:]  # It starts with -1, which stands for the root.


def own_branches(tree: Tree, path: Sequence[int], name: str) -> list[int]:
    """Return the branches of `path` that belong to the named vessel, or all of them for `MAIN_PATH`."""
    return [index for index in path if name in (tree.branches[index].name, MAIN_PATH)]
