"""`extract` and `export`: inputs of any kind to one file for each case and format, or to nodes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.chunked_volume import voxel_size
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.measures.morphometry import measure_tree
from PartVesselGen.Logic.runtime.cluster import clustered
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, for_each
from PartVesselGen.Logic.verbs.disease import Disease, Specs, lesion_columns
from PartVesselGen.Logic.verbs.inputs import Inputs, Source, find_sources, paths_of, scene_for
from PartVesselGen.Logic.verbs.ledger import Ledger
from PartVesselGen.Logic.verbs.loading import InputOptions, load
from PartVesselGen.Logic.verbs.showing import case_nodes
from PartVesselGen.Logic.verbs.stores import to_zarr
from PartVesselGen.Logic.verbs.writing import EDGE, EXTENSION, WALL_MM, Output, Sizes, format_names
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)

SUMMARY = "summary.csv"


@dataclass(frozen=True)
class _Making:
    """All that decides which case an input gives."""

    reading: InputOptions
    disease: Disease


@clustered
def extract(
    inputs: Inputs,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    stenosis: Specs = None,
    aneurysm: Specs = None,
    seed: int = 0,
    spacing_mm: float | None = None,
    extension_diameters: float = EXTENSION,
    edge_radii: float = EDGE,
    wall_mm: float = WALL_MM,
    scene: Any = None,
    jobs: int = 1,
    progress: Progress = silent,
    **input_options: Any,
) -> Report:
    """Write `out/<case>.<format>` for every input, and `out/summary.csv`. Finished cases are skipped.

    With a `scene` or a node among the inputs, every case is also added to that scene, and `out` may be left out.
    """
    if "zarr" in (names := format_names(formats)):
        if len(names) > 1 or out is None or stenosis or aneurysm or input_options.keys() - {"voxel_mm", "units"}:
            raise InputError(
                "zarr copies a volume as it is. Give it alone, with --out, and no option but --voxel-size or --units."
            )
        units = InputOptions.of(**input_options).reading.units
        return to_zarr(inputs, out, voxel_size(input_options.get("voxel_mm")), units, progress)
    sizes, disease = Sizes(spacing_mm, extension_diameters, edge_radii, wall_mm), Disease.of(stenosis, aneurysm, seed)
    output = None if out is None else Output.of(out, formats, sizes)
    options, report = _Making(InputOptions.of(**input_options), disease), Report()
    ledger = output and Ledger(output, options)
    sources = find_sources(inputs, ledger.earlier_outputs() if ledger else ())
    scene = scene_for(scene, sources)
    if ledger:
        made = _into_folder(sources, options, ledger, scene is not None, report, jobs, progress)
    elif scene is not None:
        made = _converted(sources, options, None, True, report, jobs, progress)
    else:
        raise InputError("the cases have nowhere to go. Give a folder for `out`, or a `scene`.")
    report.cases.sort(key=lambda row: row["case"])
    if scene is not None:
        # A case node that was read with no options is its own result.
        held = {} if input_options or disease.orders else {source.name: source.content for source in made}
        report.nodes = case_nodes(scene, sorted(made.values(), key=lambda case: case.name), held)
    return report


export = extract


def _into_folder(
    sources: list[Source], options: _Making, ledger: Ledger, keep: bool, report: Report, jobs: int, progress: Progress
) -> dict[Source, Case]:
    output = ledger.output
    protect(paths_of(sources), (path for source in sources for path in output.paths(source.name)))
    sources = ledger.placed(sources)
    protect(paths_of(sources), (path for source in sources for path in output.paths(source.name)))
    rows = ledger.rows()
    finished = {source.name for source in sources if not keep and ledger.is_finished(source)}
    report.cases += [rows[name] | {"status": "skipped"} for name in finished]
    waiting = [source for source in sources if source.name not in finished]
    try:
        made = _converted(waiting, options, ledger, keep, report, jobs, progress)
    finally:
        if rows := ledger.rows():
            failed = {name: {"case": name, "status": "failed", "error": why} for name, why in report.failed.items()}
            table = [row for _, row in sorted((rows | failed).items())]
            write_table(table, output.folder / SUMMARY, [*next(iter(rows.values())), "error"])
    names = sorted(row["case"] for row in report.cases)
    report.files = [output.folder / SUMMARY, *(path for name in names for path in output.paths(name))]
    return made


def _converted(
    sources: list[Source],
    options: _Making,
    ledger: Ledger | None,
    keep: bool,
    report: Report,
    jobs: int,
    progress: Progress,
) -> dict[Source, Case]:
    """The cases if they are to be kept. Otherwise a cohort of any size takes the memory of one."""
    made = {}
    for source, (row, case) in for_each(_convert, sources, (options, ledger, keep), report, jobs, progress, "Cases"):
        report.cases.append(row)
        if row["warnings"]:
            log.warning("%s: %s", source.name, row["warnings"])
        if case:
            made[source] = case
    return made


def _convert(source: Source, options: _Making, ledger: Ledger | None, keep: bool) -> tuple[Row, Case | None]:
    stamp, case = ledger.stamp(source) if ledger else {}, options.disease.applied(load(source, options.reading))
    row: Row = {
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
        **lesion_columns(case),
    }
    if ledger:
        warnings = ledger.output.write(case, partial(ledger.check_replaceable, case.name))
        warnings += [
            f"{file} is from an earlier run with other settings." for file in ledger.outdated(case.name, stamp)
        ]
        row["warnings"] = " ".join([*case.quality.warnings, *warnings])
        ledger.record(case.name, stamp, row)
    return row, case if keep else None
