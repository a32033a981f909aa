"""A case's measures as the rows of the tables that `measure` writes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

from PartVesselGen.Logic.coronary import segments
from PartVesselGen.Logic.coronary.findings import Findings
from PartVesselGen.Logic.measures import aneurysms
from PartVesselGen.Logic.measures.morphometry import measure_branches, measure_tree
from PartVesselGen.Logic.measures.vessel_rows import LESION_COLUMNS
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case

TABLES = "branches", "trees", "vessels", "lesions", "segments", "aneurysms"
HEADINGS = {
    table: ("case", "origin", "tree", "loose", *columns)
    for table, columns in (
        ("lesions", LESION_COLUMNS),
        ("segments", segments.COLUMNS),
        ("aneurysms", aneurysms.COLUMNS),
    )
}
"""These tables can be empty, and then still have their heading."""


def table_rows(case: Case, tables: Collection[str] = TABLES) -> dict[str, list[dict[str, Any]]]:
    """The case's rows in each of these tables. A loose piece has vessels and aneurysms only if it has a name."""
    case = case.without_grown()
    findings, bulges, loose = Findings(case), cache(aneurysms.measure_aneurysms), {tree.name for tree in case.loose}
    connections = set(case.connections)

    def vessels() -> Iterable[dict[str, Any]]:
        for row, each in zip(findings.vessels, findings.graded, strict=False):
            yield row | aneurysms.widest_aneurysm(each.path.tree, each.name, bulges(each.path.tree))
        yield from findings.vessels[len(findings.graded) :]

    makers: dict[str, Callable[[], Iterable[dict[str, Any]]]] = {
        "branches": lambda: (
            {"tree": tree.name} | row | {"connection": tree in connections}
            for tree in case.pieces
            for row in measure_branches(tree)
        ),
        "trees": lambda: ({"tree": tree.name} | measure_tree(tree) for tree in case.trees + case.loose),
        "vessels": vessels,
        "lesions": lambda: findings.lesions,
        "segments": lambda: findings.segments,
        "aneurysms": lambda: (
            {"tree": tree.name} | row
            for tree in dict.fromkeys(each.path.tree for each in findings.graded)
            for row in bulges(tree)
        ),
    }
    key = {"case": case.name, "origin": str(case.origin)}
    return {
        table: [key | {"tree": row["tree"], "loose": row["tree"] in loose} | row for row in makers[table]()]
        for table in tables
    }


def data_frame(table: str, rows: Callable[[], Iterable[dict[str, Any]]], names: Sequence[str] = TABLES) -> Any:
    """The rows as a `pandas.DataFrame`, once the table's name is known to be right."""
    import pandas

    if table not in names:
        raise InputError(f"there is no table {table!r}. Choose from {', '.join(names)}.")
    return pandas.DataFrame(list(rows()), columns=HEADINGS.get(table) if names is TABLES else None)
