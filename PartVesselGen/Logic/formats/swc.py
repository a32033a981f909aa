"""Reads and writes SWC centerlines in RAS mm.

The type column holds the tree's anatomical kind, or that a point is bridged or grown. Unlike a comment, a type stays
with its point when another program renumbers the points or drops the header.
"""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csgraph

from PartVesselGen.Logic.formats.foreign_centerlines import check_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    AREA,
    BRIDGED,
    GROWN,
    RADIUS,
    XYZ,
    Bools,
    Case,
    Floats,
    Ints,
    Kind,
    Origin,
    Tree,
    is_invented,
    make_rows,
    with_tree_names,
)
from PartVesselGen.Logic.vessels.connections import connection_of, with_connections_attached
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees
from PartVesselGen.Logic.vessels.kinds import NATIVE_KINDS

_ORIGIN_COMMENT = "# PartVesselGen origin: "
_LOOSE_COMMENT = "# PartVesselGen loose roots: "
_CONNECTIONS_COMMENT = "# PartVesselGen connection roots: "
_VOXEL_COMMENT = "# PartVesselGen voxel size of the mask: "
_INVENTED_COMMENT = "# PartVesselGen invented points: "
_AREA_COMMENT = "# PartVesselGen x, y, z and lumen area: "
BRIDGED_TYPE = 18
GROWN_TYPE = 19
MIN_BRAVA_TREES = 5
"""A file with this many trees, each of another cerebral type, is taken to use BraVa's types."""

_COLUMNS = "id, type, x, y, z, radius and parent"
_ID = 0
_TYPE = 1
_POSITION = slice(2, 5)
_RADIUS = 5
_PARENT = 6


def write_swc(case: Case, path: Path) -> None:
    """Write a case as SWC.

    The header records its origin, its mask's voxel size, and which roots start loose pieces and connections. A footer
    lists the measured lumen areas, without which an oval lumen would read as a stenosis.
    """
    lines: list[str] = []
    footer = []
    root_ids = []
    invented_count = 0
    for tree in case.pieces:
        network = network_of(tree)
        first_id = len(lines) + 1
        root_ids.append(str(first_id))
        parent_ids = [-1, *(network.edges[:, 0] + first_id)]
        invented_count += int(is_invented(network.rows).sum())
        for point_id, (row, parent_id) in enumerate(zip(network.rows, parent_ids, strict=True), first_id):
            position = " ".join(f"{x:.6f}" for x in row[XYZ])
            lines.append(f"{point_id} {_point_type(row, tree.kind)} {position} {row[RADIUS]:.6f} {parent_id}")
            if row[AREA] > 0:
                footer.append(f"{_AREA_COMMENT}{position} {row[AREA]:.6g}")

    header = [f"# RAS, mm; {_COLUMNS}", _ORIGIN_COMMENT + case.origin, f"{_INVENTED_COMMENT}{invented_count}"]
    if invented_count:
        header.append(f"# Not observed: type {BRIDGED_TYPE} bridges a gap, and type {GROWN_TYPE} was grown by a model")
    if case.voxel_mm:
        header.append(f"{_VOXEL_COMMENT}{case.voxel_mm:.6g}")
    first_loose = len(case.trees)
    first_connection = first_loose + len(case.loose)
    if case.loose:
        header.append(_LOOSE_COMMENT + " ".join(root_ids[first_loose:first_connection]))
    if case.connections:
        header.append(_CONNECTIONS_COMMENT + " ".join(root_ids[first_connection:]))
    path.write_text("\n".join([*header, *lines, *footer, ""]), encoding="utf-8")


def _point_type(row: Floats, kind: Kind) -> int:
    if row[GROWN] > 0:
        return GROWN_TYPE
    if row[BRIDGED] > 0:
        return BRIDGED_TYPE
    return kind.value


def read_swc(path: Path) -> Case:
    """Read an SWC file as a case. Types 2 to 7 are read as cerebral arteries only in BraVa's files and our own."""
    case, types_are_kinds = _read_with_kinds(path)
    if types_are_kinds:
        return case
    trees = [tree if tree.kind.anatomy == "coronary" else replace(tree, kind=Kind.UNKNOWN) for tree in case.trees]
    return replace(case, trees=with_tree_names(trees))


def _read_with_kinds(path: Path) -> tuple[Case, bool]:
    """Return the case with the type column read as each tree's `Kind`, and whether types 2 to 7 mean arteries."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    comments = [line for line in lines if line.startswith("#")]
    table = _table(lines)
    check_numbers(table)
    network, is_root = _network(table)
    count, components = csgraph.connected_components(network.matrix(), directed=False)
    if count != is_root.sum():
        raise InputError("its parent links form a loop. Each tree needs one root, with parent -1.")

    network.rows[:, AREA] = _stated_areas(comments, table[:, _POSITION])
    _flag_invented(network.rows, table[:, _TYPE], components, comments)
    is_observed = ~is_invented(network.rows)

    roots = np.flatnonzero(is_root & (network.degrees > 0))
    roots = roots[np.argsort(components[roots])]  # The order in which `rooted_trees` returns their trees.
    loose_ids = set(_comment_value(comments, _LOOSE_COMMENT).split())
    connection_ids = set(_comment_value(comments, _CONNECTIONS_COMMENT).split())
    trees = []
    loose = []
    connections = []
    for root, tree in zip(roots, rooted_trees(network, is_root.astype(float)), strict=True):
        root_id = f"{table[root, _ID]:.0f}"
        kind = _kind(table[(components == components[root]) & is_observed, _TYPE])
        if root_id in connection_ids and len(tree.branches) == 1:
            connections.append(connection_of(tree.rows))
        elif root_id in loose_ids:
            loose.append(replace(tree, kind=kind) if kind is Kind.CARDIAC_VEIN else tree)
        elif tree.span_mm > 0:
            trees.append(replace(tree, kind=kind))

    trees, loose = _with_grafts_and_veins_in_place(trees, loose)
    stated_origin = _comment_value(comments, _ORIGIN_COMMENT)
    origin = Origin(stated_origin) if stated_origin in list(Origin) else Origin.IMPORTED
    case = Case("", with_tree_names(trees), with_tree_names(loose, "loose"), origin)
    case = replace(case, dropped_mask_voxel_mm=_stated_voxel_mm(comments))
    if origin is Origin.DERIVED and not _comment_value(comments, _INVENTED_COMMENT):
        case = case.warned("This SWC file does not flag vessel that a model grew. If it was completed, use its vtp.")
    if trees:
        case = with_connections_attached(replace(case, connections=tuple(connections)))
    return case, _types_are_kinds(trees, comments)


def _with_grafts_and_veins_in_place(trees: list[Tree], loose: list[Tree]) -> tuple[list[Tree], list[Tree]]:
    """Return the trees and the loose pieces, with any vein among the loose ones even if the header is lost.

    Without a coronary artery beside them, the types of a graft and a vein are another program's, and mean nothing.
    """
    if not any(tree.kind in NATIVE_KINDS for tree in trees):
        return [replace(tree, kind=Kind.UNKNOWN) if tree.kind.anatomy == "coronary" else tree for tree in trees], loose
    veins = [tree for tree in trees if tree.kind is Kind.CARDIAC_VEIN]
    return [tree for tree in trees if tree not in veins], loose + veins


def _network(table: Floats) -> tuple[Network, Bools]:
    """Return the graph with an edge from each point's parent to the point, and which points are roots."""
    row_of = {point_id: row for row, point_id in enumerate(table[:, _ID])}
    if len(row_of) < len(table):
        raise InputError("two points have the same id. Give each point its own.")
    parents = table[:, _PARENT]
    is_root = parents < 0
    if 0 not in row_of:  # If no point has the id 0, a parent of 0 also marks a root.
        is_root |= parents == 0
    missing = set(parents[~is_root]) - row_of.keys()
    if missing:
        raise InputError(f"parent {min(missing):g} is not in the file, which may be cut off. Copy it again.")
    edges = np.array([(row_of[parents[row]], row) for row in np.flatnonzero(~is_root)], dtype=int)
    return Network(make_rows(table[:, _POSITION], table[:, _RADIUS]), edges.reshape(-1, 2)), is_root


def _flag_invented(rows: Floats, types: Floats, components: Ints, comments: list[str]) -> None:
    """Flag the bridged and grown points by their types, in place, unless the types are another program's."""
    states_invented = _comment_value(comments, _INVENTED_COMMENT) not in ("", "0")
    if states_invented or _types_are_ours(types, components):
        rows[:, BRIDGED] = types == BRIDGED_TYPE
        rows[:, GROWN] = types == GROWN_TYPE
    if states_invented and not is_invented(rows).any():
        raise InputError(
            f"its header says that it has invented points, but none has type {BRIDGED_TYPE} or {GROWN_TYPE} any more. "
            "Use the file as it was written."
        )


def _stated_areas(comments: list[str], points: Floats) -> Floats:
    """Return each point's lumen area from the footer, or NaN. Points are matched by position, as ids may change."""
    entries = [line.removeprefix(_AREA_COMMENT).split() for line in comments if line.startswith(_AREA_COMMENT)]
    try:
        table = np.array(entries, float).reshape(len(entries), 4)
    except ValueError:
        raise InputError("its list of lumen areas is cut off or damaged. Copy it again.") from None
    check_numbers(table)
    area_at = {(x, y, z): area for x, y, z, area in table.tolist() if area > 0}
    return np.array([area_at.get((x, y, z), np.nan) for x, y, z in points.tolist()])


def _types_are_ours(types: Floats, components: Ints) -> bool:
    """Return whether each tree has the type of one `Kind`, apart from any bridged and grown points."""
    is_other = ~np.isin(types, [BRIDGED_TYPE, GROWN_TYPE])
    tree_types = np.unique(np.column_stack([components, types])[is_other], axis=0)
    has_one_type_each = np.array_equal(tree_types[:, 0], np.unique(components))
    return has_one_type_each and bool(np.isin(tree_types[:, 1], list(Kind)).all())


def _stated_voxel_mm(comments: list[str]) -> float | None:
    """Return the voxel size of the mask that the case was extracted from, or None if no comment gives one."""
    try:
        voxel_mm = float(_comment_value(comments, _VOXEL_COMMENT))
    except ValueError:
        return None
    return voxel_mm if 0 < voxel_mm < math.inf else None


def _comment_value(comments: list[str], prefix: str) -> str:
    """Return the rest of the last comment that starts with `prefix`, or "" if none does."""
    for line in reversed(comments):
        if line.startswith(prefix):
            return line.removeprefix(prefix)
    return ""


def _table(lines: list[str]) -> Floats:
    """Return the seven standard columns of all points as an array."""
    rows = []
    for number, line in enumerate(lines, 1):
        fields = line.partition("#")[0].replace(",", " ").split()
        if not fields:
            continue
        try:
            row = [float(field) for field in fields]
        except ValueError:
            row = []
        # Extra columns are allowed, but not with commas: decimal commas would look like extra columns.
        if len(row) < 7 or (len(row) > 7 and "," in line) or not all(map(math.isfinite, row[:7])):
            raise InputError(
                f"line {number} is not seven numbers ({_COLUMNS}). "
                "Save it as UTF-8 text with decimal points, and start other lines with #."
            )
        rows.append(row[:7])
    if not rows:
        raise InputError("it holds no points. Check the file.")
    return np.array(rows)


def _types_are_kinds(trees: list[Tree], comments: list[str]) -> bool:
    """Return whether types 2 to 7 are cerebral arteries, as in the BraVa data set, and not SWC's parts of neurons."""
    kinds = [tree.kind for tree in trees]
    are_distinct = len(set(kinds)) == len(kinds)
    are_cerebral = all(kind.anatomy == "cerebral" for kind in kinds)
    if len(kinds) >= MIN_BRAVA_TREES and are_distinct and are_cerebral:
        return True
    return any(re.search("PartVesselGen|BraVa", line, re.IGNORECASE) for line in comments)


def _kind(types: Floats) -> Kind:
    """Return the kind that all of a tree's points share, or UNKNOWN: other programs use the column differently."""
    return next((kind for kind in Kind if (types == kind).all()), Kind.UNKNOWN)
