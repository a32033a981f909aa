"""A case's measures as the rows of four tables."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from PartVesselGen.Logic.measures.aneurysms import COLUMNS, measure_aneurysms, widest_aneurysm
from PartVesselGen.Logic.measures.morphometry import measure_branches, measure_tree
from PartVesselGen.Logic.measures.stenosis import measure_vessel, vessel_names
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case

TABLES = "branches", "trees", "vessels", "aneurysms"
ANEURYSM_COLUMNS = "case", "origin", "tree", "loose", *COLUMNS
"""This table is often empty, and then still has its heading."""


def table_rows(case: Case, tables: Collection[str] = TABLES) -> dict[str, list[dict[str, Any]]]:
    """The case's rows in each of these tables. A loose piece has vessels and aneurysms only if it has a name."""
    rows: dict[str, list[dict[str, Any]]] = {table: [] for table in TABLES}
    loose, connections = set(case.loose), set(case.connections)
    for tree in case.pieces:
        key = {"case": case.name, "origin": str(case.origin), "tree": tree.name, "loose": tree in loose}
        is_connection, is_named = tree in connections, any(branch.name for branch in tree.branches)
        if "branches" in tables:
            rows["branches"] += [key | row | {"connection": is_connection} for row in measure_branches(tree)]
        if "trees" in tables and not is_connection:
            rows["trees"].append(key | measure_tree(tree))
        is_minor = (key["loose"] and not is_named) or (is_connection and case.is_large)
        if {"vessels", "aneurysms"} & set(tables) and not is_minor:
            aneurysms = measure_aneurysms(tree)
            rows["aneurysms"] += [key | row for row in aneurysms]
            for name in vessel_names(tree):
                rows["vessels"].append(key | measure_vessel(tree, name) | widest_aneurysm(tree, name, aneurysms))
    return rows


def data_frame(table: str, rows: Callable[[], Iterable[dict[str, Any]]]) -> Any:
    """The rows as a `pandas.DataFrame`, once the table's name is known to be right."""
    import pandas

    if table not in TABLES:
        raise InputError(f"there is no table {table!r}. Choose from {', '.join(TABLES)}.")
    return pandas.DataFrame(list(rows()), columns=ANEURYSM_COLUMNS if table == "aneurysms" else None)
