"""`measure`: tables of branches, trees, named vessels, lesions, coronary segments and aneurysms."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from PartVesselGen.Logic.commands.options import inputs_option, out_option, references_option, scene_option
from PartVesselGen.Logic.commands.tables import TableCommand, Tables
from PartVesselGen.Logic.coronary.arteries import naming_warnings
from PartVesselGen.Logic.coronary.findings import with_references
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load
from PartVesselGen.Logic.pipeline.measure_tables import HEADINGS, TABLES, table_rows
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, scene_for
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.executor import Executor


@dataclass(repr=False)
class Measures(Tables):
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

    names = TABLES

    branches: list[Row] = field(default_factory=list)
    trees: list[Row] = field(default_factory=list)
    vessels: list[Row] = field(default_factory=list)
    lesions: list[Row] = field(default_factory=list)
    segments: list[Row] = field(default_factory=list)
    aneurysms: list[Row] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Measure(ReadOptions, TableCommand[Measures]):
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

    def _execute(self, run: Run) -> Measures:
        sources, result = find_sources(self.inputs), Measures(failed=run.failed)
        scene = scene_for(self.scene, *sources)
        if self.references and len(sources) > 1:
            raise InputError("`references` is for one patient. Measure that one alone.")
        job = partial(_measure, ReadOptions.taken_from(self), self.references, run.executor)
        headings = {table: HEADINGS.get(table, ()) for table in TABLES if table != "segments"}
        return self._tabulate(run, result, sources, job, self.out, scene, headings)


def _measure(
    options: ReadOptions, references: Sequence[str], executor: Executor, source: Source
) -> dict[str, list[Row]]:
    case = load(source, options, executor)
    with about(source.title):
        case = with_references(case, references)
    return table_rows(case) | {
        "cases": [{"case": case.name, "warnings": " ".join((*case.quality.warnings, *naming_warnings(case)))}]
    }
