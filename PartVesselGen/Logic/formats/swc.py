"""Reads and writes SWC centerlines in RAS mm. The type column holds the tree's anatomical kind."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.sparse import csgraph

from PartVesselGen.Logic.formats.foreign_centerlines import check_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Floats, Kind, Origin, Tree, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.connections import attached, connection_of
from PartVesselGen.Logic.vessels.graph import Network, network_of, rooted_trees

_ORIGIN = "# PartVesselGen origin: "
_LOOSE = "# PartVesselGen loose roots: "
_CONNECTIONS = "# PartVesselGen connection roots: "
MIN_BRAVA_TREES = 5
_COLUMNS = "id, type, x, y, z, radius and parent"


def write_swc(case: Case, path: Path) -> None:
    lines: list[str] = []
    roots = []
    for tree in case.pieces:
        network, first = network_of(tree), len(lines) + 1
        roots.append(str(first))
        parents = [-1, *(network.edges[:, 0] + first)]
        for number, (row, parent) in enumerate(zip(network.rows, parents, strict=True), first):
            lines.append(f"{number} {tree.kind.value} {' '.join(f'{x:.6f}' for x in row[:4])} {parent}")
    header = [f"# RAS, mm; {_COLUMNS}", _ORIGIN + case.origin]
    loose, links = len(case.trees), len(case.trees + case.loose)
    header += [
        key + " ".join(each) for key, each in ((_LOOSE, roots[loose:links]), (_CONNECTIONS, roots[links:])) if each
    ]
    path.write_text("\n".join([*header, *lines, ""]), encoding="utf-8")


def read_swc(path: Path) -> Case:
    case, are_kinds = _read_typed(path)
    if are_kinds:
        return case
    trees = [replace(tree, kind=Kind.UNKNOWN) if tree.kind.anatomy == "cerebral" else tree for tree in case.trees]
    return replace(case, trees=with_tree_names(trees))


def has_foreign_types(path: Path) -> bool:
    case, are_kinds = _read_typed(path)
    return not are_kinds and any(tree.kind.anatomy == "cerebral" for tree in case.trees)


def _read_typed(path: Path) -> tuple[Case, bool]:
    """The case with every type taken for a kind, and whether the file means them so."""
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    table = _table(lines)
    check_numbers(table)
    row_of = {number: row for row, number in enumerate(table[:, 0])}
    if len(row_of) < len(table):
        raise InputError("two points have the same id. Give each point its own.")
    is_root = (table[:, 6] < 0) | ((table[:, 6] == 0) & (0 not in row_of))
    if missing := set(table[~is_root, 6]) - row_of.keys():
        raise InputError(f"parent {min(missing):g} is not in the file, which may be cut off. Copy it again.")
    edges = np.array([(row_of[table[row, 6]], row) for row in np.flatnonzero(~is_root)], dtype=int)
    network = Network(make_rows(table[:, 2:5], table[:, 5]), edges.reshape(-1, 2))
    count, components = csgraph.connected_components(network.matrix(), directed=False)
    if count != is_root.sum():
        raise InputError("its parent links form a loop. Each tree needs one root, with parent -1.")
    notes = {key: line[len(key) :] for line in lines for key in (_ORIGIN, _LOOSE, _CONNECTIONS) if line.startswith(key)}
    roots = np.flatnonzero(is_root & (network.degrees > 0))
    trees, loose, connections = [], [], []
    loose_roots, connection_roots = (set(notes.get(key, "").split()) for key in (_LOOSE, _CONNECTIONS))
    for root, tree in zip(roots[np.argsort(components[roots])], rooted_trees(network, is_root * 1.0), strict=True):
        if (name := f"{table[root, 0]:.0f}") in connection_roots and len(tree.branches) == 1:
            connections.append(connection_of(tree.rows))
        elif name in loose_roots:
            loose.append(tree)
        elif tree.span_mm > 0:
            trees.append(replace(tree, kind=_kind(table[components == components[root], 1])))
    origin = next((origin for origin in Origin if origin == notes.get(_ORIGIN)), Origin.IMPORTED)
    case = Case("", with_tree_names(trees), with_tree_names(loose, "loose"), origin)
    return attached(replace(case, connections=tuple(connections))) if trees else case, _types_are_kinds(
        trees, [line for line in lines if line.startswith("#")]
    )


def _table(lines: list[str]) -> Floats:
    rows = []
    for number, line in enumerate(lines, 1):
        fields = [field for field in re.split(r"[\s,]+", line.partition("#")[0]) if field]
        if not fields:
            continue
        try:
            row = [float(field) for field in fields]
        except ValueError:
            row = []
        # Extra columns are allowed, but not with commas: decimal commas would look like extra columns.
        if len(row) < 7 or (len(row) > 7 and "," in line) or not np.isfinite(row[:7]).all():
            raise InputError(
                f"line {number} is not seven numbers ({_COLUMNS}). "
                "Save it as UTF-8 text with decimal points, and start other lines with #."
            )
        rows.append(row[:7])
    if not rows:
        raise InputError("it holds no points. Check the file.")
    return np.array(rows)


def _types_are_kinds(trees: list[Tree], comments: list[str]) -> bool:
    """Whether types 2 to 7 are BraVa's arteries. In SWC's specification they are axons, dendrites and the like."""
    kinds = [tree.kind for tree in trees]
    is_a_brain = len(set(kinds)) == len(kinds) >= MIN_BRAVA_TREES and {kind.anatomy for kind in kinds} == {"cerebral"}
    return is_a_brain or any(re.search("PartVesselGen|BraVa", line, re.IGNORECASE) for line in comments)


def _kind(types: Floats) -> Kind:
    """Return the kind that all of a tree's points share, or UNKNOWN: other programs use the column differently."""
    return next((kind for kind in Kind if (types == kind).all()), Kind.UNKNOWN)
