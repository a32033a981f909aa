"""A case's measures as the rows of the tables that `measure` writes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from PartVesselGen.Logic.findings.reading import Findings, read_findings
from PartVesselGen.Logic.findings.records import AneurysmFinding, LesionFinding, SegmentFinding, VesselFinding
from PartVesselGen.Logic.findings.rows import Finding, columns_of, row_of
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.measures.morphometry import measure_branches, measure_tree
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case

_BRANCH_COLUMNS = [
    "branch",
    "parent",
    "vessel",
    "length_mm",
    "bridged_mm",
    "mean_diameter_mm",
    "least_diameter_mm",
    "least_width_mm",
    "greatest_width_mm",
    "taper_mm_per_mm",
    "tortuosity",
    "curvature_per_mm",
    "fork_angle_deg",
    "strahler_order",
    "connection",
]
_TREE_COLUMNS = [
    "branches",
    "forks",
    "tips",
    "length_mm",
    "bridged_mm",
    "volume_mm3",
    "mean_diameter_mm",
    "strahler_order",
    "fork_exponent",
]
_PIECE_COLUMNS = ["case", "origin", "tree", "loose"]
MEASURE_COLUMNS = {
    "branches": _PIECE_COLUMNS + _BRANCH_COLUMNS,
    "trees": _PIECE_COLUMNS + _TREE_COLUMNS,
    "vessels": _PIECE_COLUMNS + columns_of(VesselFinding),
    "lesions": _PIECE_COLUMNS + columns_of(LesionFinding),
    "segments": _PIECE_COLUMNS + columns_of(SegmentFinding),
    "aneurysms": _PIECE_COLUMNS + columns_of(AneurysmFinding),
}
"""The columns of each table, the main table first."""
TABLES = tuple(MEASURE_COLUMNS)


def measure_tables(findings: Findings, tables: Collection[str] = TABLES) -> dict[str, list[Row]]:
    """Return a case's rows in each of these tables."""
    case = findings.case
    loose = {tree.name for tree in case.loose}
    result: dict[str, list[Row]] = {}
    for table in tables:
        result[table] = []
        for own_cells in _rows_of(findings, table):
            cells = {"case": case.name, "origin": str(case.origin), "loose": own_cells["tree"] in loose} | own_cells
            result[table].append({column: cells[column] for column in MEASURE_COLUMNS[table]})
    return result


def _rows_of(findings: Findings, table: str) -> Iterator[Row]:
    case = findings.case
    if table == "branches":
        connections = set(case.connections)
        for tree in case.pieces:
            for row in measure_branches(tree):
                yield {"tree": tree.name, "connection": tree in connections} | row
    elif table == "trees":
        for tree in case.trees + case.loose:
            yield {"tree": tree.name} | measure_tree(tree)
    else:
        yield from map(row_of, _records_of(findings, table))


def _records_of(findings: Findings, table: str) -> Iterable[Finding]:
    if table == "vessels":
        return findings.vessels.values()
    if table == "lesions":
        return findings.lesions
    return findings.segments if table == "segments" else findings.aneurysms


def measures_frame(cases: Iterable[Case], table: str) -> Any:
    """Read these cases, and return one of their tables as a `pandas.DataFrame`."""
    check_table_name(table, MEASURE_COLUMNS)
    rows = [row for case in cases for row in measure_tables(read_findings(case), [table])[table]]
    return data_frame(rows, MEASURE_COLUMNS[table])


def check_table_name(table: str, tables: Mapping[str, object]) -> None:
    if table not in tables:
        raise InputError(f"there is no table {table!r}. Choose from {', '.join(tables)}.")


def data_frame(rows: Sequence[Row], columns: Sequence[str]) -> Any:
    import pandas

    return pandas.DataFrame(rows, columns=columns)
