"""`generate`: a model to new cases."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.inputs import MANIFEST
from PartVesselGen.Logic.verbs.writing import Output
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)

MOST_CASES = 100_000


def generate(
    model: str | os.PathLike[str],
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    spacing_mm: float | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> list[Case]:
    """New cases from a model file or a shipped model's name. With `out`, they are also written there."""
    if not 1 <= count <= MOST_CASES:
        raise InputError(f"the count is {count}. Give 1 to {MOST_CASES:,}.")
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give 0 or more.")
    path = locate_model(model if isinstance(model, str) else Path(model))
    output = None if out is None else Output.of(out, formats, spacing_mm)
    if output:
        protect([path], (file for number in range(count) for file in output.paths(f"{number:04d}")))

    from PartVesselGen.Logic.generator.model import load_model
    from PartVesselGen.Logic.generator.sampling import sample_cases

    cases: list[Case] = []
    try:
        for case in sample_cases(load_model(path), count, seed, device):
            if output:
                output.write(case)
            cases.append(case)
            progress("Generating", len(cases), count)
    finally:
        if output and cases:
            write_table([manifest_row(case) for case in cases], output.folder / MANIFEST)
    if output and any(output.folder.glob(f"{count:04d}.*")):
        log.warning("%s also holds cases of an earlier run, which the manifest does not list.", output.folder)
    return cases


def manifest_row(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "origin": case.origin,
        **case.provenance,
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
    }
