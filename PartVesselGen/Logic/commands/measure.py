"""`measure`: tables of branches, trees, named vessels and aneurysms."""

import logging
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import ParallelCommand, cases_title
from PartVesselGen.Logic.commands.options import inputs_option, out_option, scene_option
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.measures.tables import ANEURYSM_COLUMNS, TABLES, data_frame, table_rows
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import table_nodes
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, cohort_subject, scene_for
from PartVesselGen.Logic.runtime import FilePath
from PartVesselGen.Logic.runtime.executor import Executor

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Measures(Report):
    """A `Report` with the rows of the four tables. docs/measures.md defines their columns.

    Args:
        branches: One row for each branch.
        trees: One row for each tree and loose piece.
        vessels: One row for each named vessel, with its worst stenosis.
        aneurysms: One row for each aneurysm.

    Example:
        >>> api.measure(api.simulate(1)).to_pandas("trees")["tree"].tolist()
        ['left-coronary', 'right-coronary']
    """

    branches: list[Row] = field(default_factory=list)
    trees: list[Row] = field(default_factory=list)
    vessels: list[Row] = field(default_factory=list)
    aneurysms: list[Row] = field(default_factory=list)

    def to_pandas(self, table: str = "branches") -> Any:
        """One of the tables, `branches`, `trees`, `vessels` or `aneurysms`, as a `pandas.DataFrame`."""
        return data_frame(table, lambda: getattr(self, table))


@dataclass(frozen=True, eq=False)
class Measure(ReadOptions, ParallelCommand[Measures]):
    """Measure branches, trees, named vessels and aneurysms.

    Returns:
        The `Measures`.

    Example:
        >>> api.measure(api.simulate(1)).vessels[0]["vessel"]
        'LM'
    """

    name = "measure"

    inputs: Inputs = inputs_option()
    out: FilePath | None = out_option("The table of branches. Three more go beside it.", metavar="TABLE.csv")
    _: KW_ONLY
    scene: Any = scene_option()

    def _execute(self, run: Run) -> Measures:
        sources, result = find_sources(self.inputs), Measures(failed=run.failed)
        scene = scene_for(self.scene, *sources)
        if self.out is not None:
            path = Path(self.out)
            stem = path.stem if path.suffix.lower() == ".csv" else path.name
            names = {table: f"{stem}.{table}.csv" for table in TABLES} | {"branches": path.name}
            folder = run.open_folder(path.parent, sources)
            folder.claim_files(list(names.values()), cohort_subject(sources))
        for part in run.for_each("Cases", sources, partial(_measure, ReadOptions.taken_from(self), run.executor)):
            for table, rows in part.items():
                getattr(result, table).extend(rows)
            if warnings := part["cases"][0]["warnings"]:
                log.warning("%s: %s", part["cases"][0]["case"], warnings)
        if self.out is not None:
            for table, name in names.items():
                with folder.staging.file(name) as staged:
                    write_table(getattr(result, table), staged, ANEURYSM_COLUMNS if table == "aneurysms" else ())
            result.files = folder.publish(list(names.values()))
        if scene is not None:
            result.nodes = add_tables(scene, self.to_json(result), cases_title(result.cases))
        return result


def add_tables(scene: Any, result: dict[str, Any], subject: str) -> list[Any]:
    """Add the tables that have rows to a scene, from the result's JSON."""
    return table_nodes(scene, {f"{subject} {table}": result[table] for table in TABLES if result[table]})


def _measure(options: ReadOptions, executor: Executor, source: Source) -> dict[str, list[Row]]:
    case = load(source, options, executor)
    return table_rows(case) | {"cases": [{"case": case.name, "warnings": " ".join(case.quality.warnings)}]}
