"""`extract` and `export`: inputs of any kind to one file for each case and format."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, for_each
from PartVesselGen.Logic.verbs.inputs import Inputs, Source, find_sources, paths_of
from PartVesselGen.Logic.verbs.ledger import Ledger
from PartVesselGen.Logic.verbs.loading import InputOptions, load
from PartVesselGen.Logic.verbs.writing import Output
from PartVesselGen.Logic.vessels.measures import measure_tree

log = logging.getLogger(__name__)

SUMMARY = "summary.csv"


def extract(
    inputs: Inputs,
    out: str | os.PathLike[str],
    formats: str | Sequence[str] = "vtp",
    *,
    spacing_mm: float | None = None,
    jobs: int = 1,
    progress: Progress = silent,
    **input_options: Any,
) -> Report:
    """Write `out/<case>.<format>` for every input, and `out/summary.csv`. Finished cases are skipped."""
    output, options = Output.of(out, formats, spacing_mm), InputOptions.of(**input_options)
    ledger, report = Ledger(output, options), Report()
    sources = find_sources(inputs, ledger.earlier_outputs())
    protect(paths_of(sources), (path for source in sources for path in output.paths(source.name)))
    sources = ledger.placed(sources)
    protect(paths_of(sources), (path for source in sources for path in output.paths(source.name)))
    rows = ledger.rows()
    finished = {source.name for source in sources if ledger.is_finished(source)}
    report.cases += [rows[name] | {"status": "skipped"} for name in finished]
    waiting = [source for source in sources if source.name not in finished]
    try:
        for source, row in for_each(_convert, waiting, (options, ledger), report, jobs, progress, "Cases"):
            report.cases.append(row)
            if row["warnings"]:
                log.warning("%s: %s", source.name, row["warnings"])
    finally:
        if rows := ledger.rows():
            failed = {name: {"case": name, "status": "failed", "error": why} for name, why in report.failed.items()}
            table = [row for _, row in sorted((rows | failed).items())]
            write_table(table, output.folder / SUMMARY, [*next(iter(rows.values())), "error"])
    report.cases.sort(key=lambda row: row["case"])
    report.files = [output.folder / SUMMARY, *(path for row in report.cases for path in output.paths(row["case"]))]
    return report


export = extract


def _convert(source: Source, options: InputOptions, ledger: Ledger) -> Row:
    stamp, case = ledger.stamp(source), load(source, options)
    row = {
        "case": case.name,
        "status": "done",
        "origin": str(case.origin),
        "method": case.provenance.get("method"),
        "trees": len(case.trees),
        "loose_pieces": len(case.loose),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(measure_tree(tree)["length_mm"] for tree in case.pieces),
        **asdict(case.quality),
        "warnings": " ".join(case.quality.warnings),
    }
    ledger.check_replaceable(case.name)
    ledger.output.write(case)
    ledger.record(case.name, stamp, row)
    return row
