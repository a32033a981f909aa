"""A case's measures as the rows of three tables."""

from collections.abc import Callable, Iterable
from typing import Any

from PartVesselGen.Logic.measures.morphometry import measure_branches, measure_tree
from PartVesselGen.Logic.measures.stenosis import measure_vessel, vessel_names
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case

TABLES = "branches", "trees", "vessels"


def table_rows(case: Case, table: str) -> list[dict[str, Any]]:
    """The case's rows in one table. A loose piece is listed among the vessels only if it has a name."""
    rows = []
    for number, tree in enumerate(case.pieces):
        key = {"case": case.name, "origin": str(case.origin), "tree": tree.name, "loose": number >= len(case.trees)}
        if table != "vessels":
            rows += [key | row for row in (measure_branches(tree) if table == "branches" else [measure_tree(tree)])]
        elif not key["loose"] or any(branch.name for branch in tree.branches):
            rows += [key | measure_vessel(tree, name) for name in vessel_names(tree)]
    return rows


def data_frame(table: str, rows: Callable[[], Iterable[dict[str, Any]]]) -> Any:
    """The rows as a `pandas.DataFrame`, once the table's name is known to be right."""
    import pandas

    if table not in TABLES:
        raise InputError(f"there is no table {table!r}. Choose from {', '.join(TABLES)}.")
    return pandas.DataFrame(list(rows()))
