"""What the commands that write tables share: a main table, others beside it, and their nodes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from PartVesselGen.Logic.commands.command import ParallelCommand, cases_title
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.measure_tables import data_frame
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.scene_output import table_nodes
from PartVesselGen.Logic.pipeline.sources import Source, cohort_subject
from PartVesselGen.Logic.runtime import FilePath

log = logging.getLogger(__name__)


@dataclass(repr=False)
class Tables(Report):
    """A `Report` with a list of rows for each of its `names`."""

    names: ClassVar[tuple[str, ...]]
    """The main table comes first."""
    table_nodes: dict[str, Any] = field(default_factory=dict)

    def to_pandas(self, table: str | None = None) -> Any:
        """One of the tables, by default the main one, as a `pandas.DataFrame`."""
        name = self.names[0] if table is None else table
        return data_frame(name, lambda: getattr(self, name), self.names)


Result = TypeVar("Result", bound=Tables)


class TableCommand(ParallelCommand[Result]):
    def to_json(self, result: Result) -> dict[str, Any]:
        return {key: value for key, value in super().to_json(result).items() if key != "table_nodes"}

    def _tabulate(
        self,
        run: Run,
        result: Result,
        sources: list[Source],
        job: Callable[[Source], dict[str, list[Row]]],
        out: FilePath | None,
        scene: Any,
        headings: Mapping[str, Sequence[str]],
    ) -> Result:
        """`job` gives a case's rows in each table and in `cases`. An empty table needs `headings` to be written."""
        if out is not None:
            path = Path(out)
            stem = path.stem if path.suffix.lower() == ".csv" else path.name
            names = {table: f"{stem}.{table}.csv" for table in result.names} | {result.names[0]: path.name}
            folder = run.open_folder(path.parent, sources)
            folder.claim_files(list(names.values()), cohort_subject(sources))
        for part in run.for_each("Cases", sources, job):
            for table, rows in part.items():
                getattr(result, table).extend(rows)
            if warnings := part["cases"][0]["warnings"]:
                log.warning("%s: %s", part["cases"][0]["case"], warnings)
        if out is not None:
            for table in [table for table in names if not getattr(result, table) and table not in headings]:
                folder.remove(names.pop(table))
            for table, name in names.items():
                with folder.staging.file(name) as staged:
                    write_table(getattr(result, table), staged, headings.get(table, ()))
            result.files = folder.publish(list(names.values()))
        if scene is not None:
            result.table_nodes = add_tables(scene, vars(result), result.names, cases_title(result.cases))
            result.nodes = list(result.table_nodes.values())[:3]
        return result


def add_tables(scene: Any, result: dict[str, Any], names: Sequence[str], subject: str) -> dict[str, Any]:
    """Add the tables that have rows to a scene, from the result's JSON."""
    tables = {f"{subject} {name}": result[name] for name in names if result[name]}
    return dict(zip((name for name in names if result[name]), table_nodes(scene, tables), strict=True))
