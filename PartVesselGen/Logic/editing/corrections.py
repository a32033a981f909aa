"""A user's corrections. Each gives a new case, in which branches may have new numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Case, Kind, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends, pruned, rerooted
from PartVesselGen.Logic.vessels.volume import RunLengthMask

ROOT_REACH_RADII = 8
"""A root more than this many radii from every vessel is refused as a mistake, such as a point in LPS."""
LUMEN_REACH_RADII = 4
"""Voxels farther from a centerline than this, such as dropped specks, shape no surface."""
END_SNAP_RADII = 2
"""A root within this many radii of a free end snaps to that end."""


def prune(case: Case, tree: str, branch: int | None = None) -> Case:
    """Remove a branch with all that it feeds or, with no branch, a whole tree or loose piece. Its voxels go too."""
    old = _find(case, tree, () if branch is None else [branch])
    result = _swapped(case, old, None if branch is None else pruned(old, branch))
    if not result.trees:
        raise InputError(f"pruning that would leave {case.name} with no tree. Prune less.")
    return _logged(replace(result, mask=case.mask and _voxels_of(result, case, case.mask)), "prune")


def join(case: Case, piece: str, tree: str) -> Case:
    """Bridge from the piece's nearest free end to the tree. The new points are flagged as bridged."""
    part, whole = _find(case, piece), _find(case, tree)
    if part is whole or (part in case.trees and whole in case.loose):
        raise InputError(f"{piece!r} cannot be joined to {tree!r}. Join a loose piece or another tree to a tree.")
    ends = np.array([rows[0, XYZ] for rows in free_ends(part)])
    distances, nearest = KDTree(whole.rows[:, XYZ]).query(ends)
    end = distances.argmin()
    joined = bridged([whole, part], [((0, whole.rows[nearest[end], XYZ]), (1, ends[end]))])
    quality = replace(case.quality, pieces_bridged=case.quality.pieces_bridged + 1)
    return _logged(replace(_swapped(_swapped(case, part, None), whole, joined), quality=quality), "join")


def rename(case: Case, tree: str, name: str, branches: Sequence[int] | None = None) -> Case:
    """Name these branches as one vessel or, with no branches, the tree. A kind's name makes it that tree."""
    old = _find(case, tree, () if branches is None else branches)
    if branches is not None:
        renamed = tuple(replace(b, name=name) if i in branches else b for i, b in enumerate(old.branches))
        case = replace(case, provenance=case.provenance | {"names": "user"})
        return _logged(_swapped(case, old, replace(old, branches=renamed)), "rename")
    if not name or any(other.name == name for other in case.pieces if other is not old):
        raise InputError(f"the name {name!r} is empty or taken. Choose another.")
    kind = next((kind for kind in Kind if kind.label == name), old.kind)
    new = replace(old, name=name, kind=kind)
    if old in case.loose and kind is not Kind.UNKNOWN:
        return _logged(replace(_swapped(case, old, None), trees=(*case.trees, new)), "rename")
    return _logged(_swapped(case, old, new), "rename")


def reroot(case: Case, point_mm: Sequence[float]) -> Case:
    """Root the nearest piece at this RAS point. A loose piece becomes a tree."""
    point = np.asarray(point_mm, dtype=float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError("the root is not three numbers. Give it as R, A and S in mm.")
    old = min(case.pieces, key=lambda tree: curves.norm(tree.rows[:, XYZ] - point).min())
    distances = curves.norm(old.rows[:, XYZ] - point)
    if distances.min() > ROOT_REACH_RADII * old.rows[:, RADIUS].max():
        place = ", ".join(f"{x:g}" for x in point)
        raise InputError(f"the root at {place} is {distances.min():.3g} mm from any vessel. Give it in RAS and mm.")
    row = old.rows[distances.argmin()]
    end = min((rows[0, XYZ] for rows in free_ends(old)), key=lambda end: curves.norm(end - row[XYZ]).item())
    new = rerooted(old, end if curves.norm(end - row[XYZ]) < END_SNAP_RADII * row[RADIUS] else row[XYZ])
    if old in case.loose:
        taken = {tree.name for tree in case.pieces}
        name = next(name for number in range(1, len(taken) + 2) if (name := f"tree-{number}") not in taken)
        return _logged(replace(_swapped(case, old, None), trees=(*case.trees, replace(new, name=name))), "reroot")
    return _logged(_swapped(case, old, new), "reroot")


def _voxels_of(kept: Case, whole: Case, mask: RunLengthMask) -> RunLengthMask | None:
    """The part of a case's mask that is inside the kept vessels, or nearer to their wall than to a pruned one's."""
    rows, before = (np.concatenate([tree.rows for tree in case.pieces]) for case in (kept, whole))
    gone = before[KDTree(rows[:, XYZ]).query(before[:, XYZ])[0] > curves.TINY]
    if not len(gone):
        return mask
    points, voxel = mask.indices() @ mask.axes_mm + mask.origin_mm, curves.norm(mask.axes_mm).min()
    (distances, nearest), (others, nearest_gone) = (KDTree(each[:, XYZ]).query(points) for each in (rows, gone))
    radii = rows[nearest, RADIUS]
    is_ours = distances - radii <= np.maximum(others - gone[nearest_gone, RADIUS], voxel / 2)
    return mask.part(is_ours & (distances < LUMEN_REACH_RADII * radii + 2 * voxel))


def _find(case: Case, name: str, branches: Sequence[int] = ()) -> Tree:
    tree = next((tree for tree in case.pieces if tree.name == name), None)
    if tree is None:
        raise InputError(f"there is no tree {name!r}. Choose from {', '.join(t.name for t in case.pieces)}.")
    if wrong := [index for index in branches if not 0 <= index < len(tree.branches)]:
        raise InputError(f"{name} has no branch {wrong[0]}. Choose from 0 to {len(tree.branches) - 1}.")
    return tree


def _swapped(case: Case, old: Tree, new: Tree | None) -> Case:
    trees, loose = (
        tuple(filter(None, (new if tree is old else tree for tree in group))) for group in (case.trees, case.loose)
    )
    return replace(case, trees=trees, loose=loose)


def _logged(case: Case, edit: str) -> Case:
    """Note the edit in the provenance. Vessel names that came from geometry are found again; others stay."""
    case = replace(case, provenance=case.provenance | {"edits": [*case.provenance.get("edits", []), edit]})
    return with_lesions_relocated(with_vessel_names(case) if case.provenance.get("names") == "geometry" else case)
