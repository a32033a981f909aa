"""Cases that are made by seed and number, and their manifest."""

import logging
from collections.abc import Iterable

from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.inputs import MANIFEST
from PartVesselGen.Logic.verbs.writing import Output
from PartVesselGen.Logic.vessels.case import Case

log = logging.getLogger(__name__)

MOST_CASES = 20_000


def check_numbers(count: int, seed: int) -> None:
    if not 1 <= count <= MOST_CASES:
        raise InputError(f"the count is {count}. Give 1 to {MOST_CASES:,}.")
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give 0 or more.")


def collect(made: Iterable[Case], count: int, output: Output | None, progress: Progress) -> list[Case]:
    """Write each case as it comes. The manifest lists those that are written, even after a stop."""
    cases: list[Case] = []
    try:
        for case in made:
            if output:
                output.write(case)
            cases.append(case)
            progress("Making cases", len(cases), count)
    finally:
        if output and cases:
            write_table([manifest_row(case) for case in cases], output.folder / MANIFEST)
    if output and any(output.folder.glob(f"{count:04d}.*")):
        log.warning("%s also holds cases of an earlier run, which the manifest does not list.", output.folder)
    return cases


def manifest_row(case: Case) -> Row:
    return {
        "case": case.name,
        "origin": case.origin,
        **case.provenance,
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
    }
