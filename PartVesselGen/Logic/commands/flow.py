"""`flow`: pressures, flows and the fractional flow reserve, before and after any stents."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from PartVesselGen.Logic.commands.options import (
    inputs_option,
    out_option,
    references_option,
    scene_option,
    stents_option,
)
from PartVesselGen.Logic.commands.tables import TableCommand, Tables
from PartVesselGen.Logic.comparison.wording import flow_lines
from PartVesselGen.Logic.coronary.arteries import naming_warnings
from PartVesselGen.Logic.coronary.findings import Findings, title_of, with_references
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions
from PartVesselGen.Logic.flow.flow_rows import FlowRows
from PartVesselGen.Logic.flow.haemodynamics import NOTICE
from PartVesselGen.Logic.flow.stents import stent_spec
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.loading import load
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.sources import Inputs, Source, scene_for
from PartVesselGen.Logic.runtime import FilePath, InputError, about
from PartVesselGen.Logic.runtime.executor import Executor

_LESION_HEADING = "case", "origin", "tree", "vessel", "at_mm", "stenosis_percent", "ffr", "ffr_low", "ffr_high"


@dataclass(repr=False)
class Flows(Tables):
    """A `Report` with the rows of the tables of `flow`. docs/flow.md defines their columns.

    Args:
        vessels: One row for each named vessel, with its FFR.
        lesions: One row for each lesion, with the pressure that is lost across it.
        pullback: The pressure every 2 mm along each vessel.
        branches: The flow and the pressures of each branch.
        stents: Where each stent lies.
        table_nodes: With a scene, each table that has rows, by its name.

    Example:
        >>> api.flow(api.simulate(1)).to_pandas()["vessel"][0]
        'LM'
    """

    names = "vessels", "lesions", "pullback", "branches", "stents"

    vessels: list[Row] = field(default_factory=list)
    lesions: list[Row] = field(default_factory=list)
    pullback: list[Row] = field(default_factory=list)
    branches: list[Row] = field(default_factory=list)
    stents: list[Row] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Flow(FlowOptions, ReadOptions, TableCommand[Flows]):
    """Estimate pressures, flows and a heart's FFR. A research estimate, not checked against patients.

    Returns:
        The `Flows`.

    Example:
        >>> heart = api.simulate(1, stenosis="vessel=LAD,severity=70,at=12")
        >>> lad = api.flow(heart, stents="LAD").vessels[1]
        >>> lad["ffr"] < 0.8 < lad["stented_ffr"]
        True
    """

    name = "flow"

    inputs: Inputs = inputs_option()
    out: FilePath | None = out_option("The table of vessels. The others go beside it.", metavar="TABLE.csv")
    _: KW_ONLY
    stents: Any = stents_option()
    references: Sequence[str] = references_option()
    scene: Any = scene_option()

    def summary(self, result: Flows) -> str:
        rows = [row | {"vessel": title_of(row)} for row in result.vessels]
        lines = flow_lines({"flow": {"vessels": rows, "stents": result.stents, "notice": NOTICE}})
        return "\n".join([*(lines if len(result.cases) == 1 else [NOTICE]), super().summary(result)])

    def _execute(self, run: Run) -> Flows:
        sources = find_sources(self.inputs)
        if self.references and len(sources) > 1:
            raise InputError("`references` is for one patient. Give that one alone.")
        groups = ReadOptions.taken_from(self), FlowOptions.taken_from(self)
        job, scene = (
            partial(_flow, *groups, self.stents, self.references, run.executor),
            scene_for(self.scene, *sources),
        )
        return self._tabulate(
            run, Flows(failed=run.failed), sources, job, self.out, scene, {"lesions": _LESION_HEADING}
        )


def _flow(
    reading: ReadOptions,
    options: FlowOptions,
    stents: Sequence[Any],
    references: Sequence[str],
    executor: Executor,
    source: Source,
) -> dict[str, list[Row]]:
    case = load(source, reading, executor).without_grown()
    with about(source.title):
        rows = FlowRows(Findings(with_references(case, references)), options, list(map(stent_spec, stents)))
        key = {"case": case.name, "origin": str(case.origin)}
        tables = {name: [key | row | {"notice": NOTICE} for row in getattr(rows, name)] for name in Flows.names}
    warnings = [*case.quality.warnings, *naming_warnings(case), *rows.warnings]
    return tables | {"cases": [{"case": case.name, "warnings": " ".join(warnings)}]}
