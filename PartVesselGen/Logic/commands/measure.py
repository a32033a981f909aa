"""`measure`: tables of branches, trees, named vessels, lesions, coronary segments and aneurysms."""

import logging
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import ParallelCommand, cases_title
from PartVesselGen.Logic.commands.options import inputs_option, out_option, references_option, scene_option
from PartVesselGen.Logic.coronary.arteries import naming_warnings
from PartVesselGen.Logic.coronary.findings import with_references
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load
from PartVesselGen.Logic.pipeline.measure_tables import HEADINGS, TABLES, data_frame, table_rows
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import table_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, cohort_subject, scene_for
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.executor import Executor

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Measures(Report):
    """A `Report` with the rows of the tables. docs/measures.md and docs/findings.md define their columns.

    Args:
        branches: One row for each branch.
        trees: One row for each tree and loose piece.
        vessels: One row for each named vessel, with its state and its worst lesion.
        lesions: One row for each narrowing, and for each stretch that is not assessable.
        segments: One row for each SCCT segment of a heart.
        aneurysms: One row for each aneurysm.
        table_nodes: With a scene, each table that has rows, by its name. `nodes` holds the first three.

    Example:
        >>> api.measure(api.simulate(1)).to_pandas("trees")["tree"].tolist()
        ['left-coronary', 'right-coronary']
    """

    branches: list[Row] = field(default_factory=list)
    trees: list[Row] = field(default_factory=list)
    vessels: list[Row] = field(default_factory=list)
    lesions: list[Row] = field(default_factory=list)
    segments: list[Row] = field(default_factory=list)
    aneurysms: list[Row] = field(default_factory=list)
    table_nodes: dict[str, Any] = field(default_factory=dict)

    def to_pandas(self, table: str = "branches") -> Any:
        """One of the tables, such as `branches` or `lesions`, as a `pandas.DataFrame`."""
        return data_frame(table, lambda: getattr(self, table))


@dataclass(frozen=True, eq=False)
class Measure(ReadOptions, ParallelCommand[Measures]):
    """Measure branches, trees, named vessels, lesions, coronary segments and aneurysms.

    Returns:
        The `Measures`.

    Example:
        >>> api.measure(api.simulate(1)).vessels[0]["vessel"]
        'LM'
    """

    name = "measure"

    inputs: Inputs = inputs_option()
    out: FilePath | None = out_option("The table of branches. The others go beside it.", metavar="TABLE.csv")
    _: KW_ONLY
    references: Sequence[str] = references_option()
    scene: Any = scene_option()

    def to_json(self, result: Measures) -> dict[str, Any]:
        return {key: value for key, value in super().to_json(result).items() if key != "table_nodes"}

    def _execute(self, run: Run) -> Measures:
        sources, result = find_sources(self.inputs), Measures(failed=run.failed)
        scene = scene_for(self.scene, *sources)
        if self.references and len(sources) > 1:
            raise InputError("`references` is for one patient. Measure that one alone.")
        if self.out is not None:
            path = Path(self.out)
            stem = path.stem if path.suffix.lower() == ".csv" else path.name
            names = {table: f"{stem}.{table}.csv" for table in TABLES} | {"branches": path.name}
            folder = run.open_folder(path.parent, sources)
            folder.claim_files(list(names.values()), cohort_subject(sources))
        job = partial(_measure, ReadOptions.taken_from(self), self.references, run.executor)
        for part in run.for_each("Cases", sources, job):
            for table, rows in part.items():
                getattr(result, table).extend(rows)
            if warnings := part["cases"][0]["warnings"]:
                log.warning("%s: %s", part["cases"][0]["case"], warnings)
        if self.out is not None:
            if not result.segments:
                folder.remove(names.pop("segments"))
            for table, name in names.items():
                with folder.staging.file(name) as staged:
                    write_table(getattr(result, table), staged, HEADINGS.get(table, ()))
            result.files = folder.publish(list(names.values()))
        if scene is not None:
            result.table_nodes = add_tables(scene, self.to_json(result), cases_title(result.cases))
            result.nodes = list(result.table_nodes.values())[:3]
        return result


def add_tables(scene: Any, result: dict[str, Any], subject: str) -> dict[str, Any]:
    """Add the tables that have rows to a scene, from the result's JSON."""
    tables = {table: result[table] for table in TABLES if result[table]}
    return dict(
        zip(tables, table_nodes(scene, {f"{subject} {name}": rows for name, rows in tables.items()}), strict=True)
    )


def _measure(
    options: ReadOptions, references: Sequence[str], executor: Executor, source: Source
) -> dict[str, list[Row]]:
    case = load(source, options, executor)
    with about(source.title):
        case = with_references(case, references)
    return table_rows(case) | {
        "cases": [{"case": case.name, "warnings": " ".join((*case.quality.warnings, *naming_warnings(case)))}]
    }
