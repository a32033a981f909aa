"""`extract` and `export`: inputs of any kind to one file for each case and format."""

import os
from collections.abc import Sequence
from typing import Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, for_each
from PartVesselGen.Logic.verbs.inputs import Inputs, Source, find_sources, paths_of
from PartVesselGen.Logic.verbs.loading import InputOptions, load
from PartVesselGen.Logic.verbs.writing import Output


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
    """Write `out/<case>.<format>` for every input."""
    output, options = Output.of(out, formats, spacing_mm), InputOptions(**input_options)
    sources, report = find_sources(inputs), Report()
    protect(paths_of(sources), (path for source in sources for path in output.paths(source.name)))
    for source, row in for_each(_convert, sources, (options, output), report, jobs, progress, "Cases"):
        report.cases.append(row)
        report.files += output.paths(source.name)
    return report


export = extract


def _convert(source: Source, options: InputOptions, output: Output) -> dict[str, Any]:
    case = load(source, options)
    output.write(case)
    return {"case": case.name}
