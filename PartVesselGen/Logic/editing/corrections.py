"""A user's corrections. Each gives a new case, in which branches may have new numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import MARK, RADIUS, XYZ, Case, Floats, Kind, NameSource, Tree, curves
from PartVesselGen.Logic.vessels.connections import attached, linked_groups, with_inlets
from PartVesselGen.Logic.vessels.graph import Network, network_of
from PartVesselGen.Logic.vessels.rewiring import bridged, free_ends, point_names, pruned, rerooted, tree_from_network
from PartVesselGen.Logic.vessels.volume import RunLengthMask

ROOT_REACH_RADII = 8
"""A root more than this many radii from every vessel is refused as a mistake, such as a point in LPS."""
LUMEN_REACH_RADII = 4
"""Voxels farther from a centerline than this, such as dropped specks, shape no surface."""
END_SNAP_RADII = 2
"""A root within this many radii of a free end snaps to that end."""


def prune(case: Case, tree: str, branch: int | None = None) -> Case:
    """Remove a branch with all that it feeds or, with no branch, a whole piece or connection. Its voxels go too."""
    old = _find(case, tree, () if branch is None else [branch])
    result = _swapped(case, old, None if branch is None else pruned(old, branch))
    if not result.trees:
        raise InputError(f"pruning that would leave {case.name} with no tree. Prune less.")
    result = _with_connections_mended(result)
    return _logged(replace(result, mask=case.mask and _voxels_of(result, case, case.mask)), "prune")


def join(case: Case, piece: str, tree: str) -> Case:
    """Bridge from the piece's nearest free end to the tree, or feed it through the connections that link the two.

    The points of a bridge are flagged.
    """
    part, whole = _find(case, piece), _find(case, tree)
    if part is whole or {part, whole} & set(case.connections) or (part in case.trees and whole in case.loose):
        raise InputError(f"{piece!r} cannot be joined to {tree!r}. Join a loose piece or another tree to a tree.")
    pieces, _ = group = next(group for group in linked_groups(case) if whole in group[0])
    if part in pieces:
        return _logged(
            with_inlets(case, group, np.array([each.root_mm for each in pieces if each is not part])), "join"
        )
    ends = np.array([rows[0, XYZ] for rows in free_ends(part) or [part.rows]])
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
        case = replace(case, name_source=NameSource.USER)
        return _logged(_swapped(case, old, replace(old, branches=renamed)), "rename")
    if not name or any(other.name == name for other in case.pieces if other is not old):
        raise InputError(f"the name {name!r} is empty or taken. Choose another.")
    kind = next((kind for kind in Kind if kind.label == name), old.kind)
    new = replace(old, name=name, kind=kind)
    if old in case.loose and kind is not Kind.UNKNOWN:
        return _logged(replace(_swapped(case, old, None), trees=(*case.trees, new)), "rename")
    return _logged(_swapped(case, old, new), "rename")


def reroot(case: Case, point_mm: Sequence[float] | Floats) -> Case:
    """Root the nearest piece at this RAS point. A loose piece becomes a tree."""
    old, root = _root_near(case, point_mm)
    new = rerooted(old, root)
    if old in case.loose:
        taken = {tree.name for tree in case.pieces}
        name = next(name for number in range(1, len(taken) + 2) if (name := f"tree-{number}") not in taken)
        return _logged(replace(_swapped(case, old, None), trees=(*case.trees, replace(new, name=name))), "reroot")
    return _logged(_swapped(case, old, new), "reroot")


def with_roots(case: Case, points_mm: Sequence[Sequence[float]]) -> Case:
    """Root the nearest piece at each point. Several points on one network are its inlets, and it has no others."""
    found = [_root_near(case, point) for point in points_mm]
    for group in linked_groups(case) if found else ():
        roots = np.unique([root for tree, root in found if tree in group[0]], axis=0)
        if len(roots) == 1:
            case = reroot(case, roots[0])
        elif len(roots):
            case = _logged(with_inlets(case, group, roots), "reroot")
    return case


def without_connections(case: Case) -> Case:
    """Make each connection a branch, of the piece at its start."""
    for connection in case.connections:
        case = _grafted(case, connection, 0)
    return attached(case)


def _root_near(case: Case, point_mm: Sequence[float] | Floats) -> tuple[Tree, Floats]:
    """Return the nearest tree or loose piece, and its nearest point, or else a free end close to that."""
    point = np.asarray(point_mm, dtype=float)
    if point.shape != (3,) or not np.isfinite(point).all():
        raise InputError("the root is not three numbers. Give it as R, A and S in mm.")
    old = min(case.trees + case.loose, key=lambda tree: curves.norm(tree.rows[:, XYZ] - point).min())
    distances = curves.norm(old.rows[:, XYZ] - point)
    if distances.min() > ROOT_REACH_RADII * old.rows[:, RADIUS].max():
        place = ", ".join(f"{x:g}" for x in point)
        raise InputError(f"the root at {place} is {distances.min():.3g} mm from any vessel. Give it in RAS and mm.")
    row = old.rows[distances.argmin()]
    end = min(
        (rows[0, XYZ] for rows in free_ends(old)), key=lambda end: curves.norm(end - row[XYZ]).item(), default=row[XYZ]
    )
    return old, end if curves.norm(end - row[XYZ]) < END_SNAP_RADII * row[RADIUS] else row[XYZ]


def _grafted(case: Case, connection: Tree, end: int) -> Case:
    """Turn a connection into a terminal branch of the piece on which its `end`, 0 or -1, lies."""
    rows, rest = connection.rows[:: -1 if end else 1].copy(), _swapped(case, connection, None)
    rows[:, MARK] = 0
    host = min(rest.trees + rest.loose, key=lambda tree: curves.norm(tree.rows[:, XYZ] - rows[0, XYZ]).min())
    network, names = network_of(host), point_names(host) + [connection.branches[0].name] * (len(rows) - 1)
    path = [network.nearest(rows[0, XYZ]), *range(len(network.rows), len(names))]
    network = Network(np.vstack([network.rows, rows[1:]]), np.vstack([network.edges, list(pairwise(path))]))
    return _swapped(rest, host, tree_from_network(host, network, names))


def _with_connections_mended(case: Case) -> Case:
    """After pruning, make a branch of each connection that has lost one end, and a loose piece of one that has none."""
    search = KDTree(np.concatenate([tree.rows[:, XYZ] for tree in case.trees + case.loose]))
    for connection in case.connections:
        holds = search.query(connection.rows[[0, -1], XYZ])[0] < connection.rows[[0, -1], RADIUS]
        if not holds.any():
            case = replace(_swapped(case, connection, None), loose=(*case.loose, connection))
        elif not holds.all():
            case = _grafted(case, connection, -int(holds[1]))
    return attached(case)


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
    groups = case.trees, case.loose, case.connections
    trees, loose, links = (tuple(filter(None, (new if tree is old else tree for tree in group))) for group in groups)
    return replace(case, trees=trees, loose=loose, connections=links)


def _logged(case: Case, edit: str) -> Case:
    """Record the edit. Vessel names that came from the geometry are found again, and others stay."""
    case = case.with_edit_logged(edit)
    if case.name_source is NameSource.GEOMETRY:
        case = with_vessel_names(case)
    return with_lesions_relocated(case)
