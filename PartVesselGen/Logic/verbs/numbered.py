"""Cases that are made by seed and number, and their manifest."""

from collections.abc import Iterable

from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.verbs.inputs import MANIFEST
from PartVesselGen.Logic.verbs.ledger import Ledger
from PartVesselGen.Logic.verbs.writing import FORMATS, Output
from PartVesselGen.Logic.vessels.case import Case

MOST_CASES = 20_000


def check_numbers(count: int, seed: int) -> None:
    if not 1 <= count <= MOST_CASES:
        raise InputError(f"the count is {count}. Give 1 to {MOST_CASES:,}.")
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give 0 or more.")


def check_folder(output: Output, count: int) -> None:
    """An earlier run's cases may be replaced, but neither left beside the new ones nor confused with other files."""
    ledger, names = Ledger(output, None), {f"{number:04d}" for number in range(count)}
    replaced = set()
    for path in sorted(output.folder.glob("[0-9][0-9][0-9][0-9]*")):
        name, _, suffix = path.name.partition(".")
        if name in names and suffix in output.formats:
            replaced.add(name)
        elif name.isdigit() and suffix in FORMATS:
            raise InputError(f"{path}: it would be left among the new cases. Move it away, or choose another --out.")
    for name in sorted(replaced):
        ledger.check_replaceable(name)
    manifest = output.folder / MANIFEST
    if manifest.is_file() and not manifest.read_bytes().startswith(b"case,origin,"):
        raise InputError(f"{manifest}: it was not made by this command. Move it away, or choose another --out.")


def collect(made: Iterable[Case], count: int, output: Output | None, progress: Progress) -> list[Case]:
    """Write each case as it comes. The manifest lists those that are written, even after a stop."""
    cases: list[Case] = []
    try:
        for case in made:
            if output:
                output.write(case)
                Ledger(output, None).record(case.name, {}, {"case": case.name, "status": "generated"})
            cases.append(case)
            progress("Making cases", len(cases), count)
    finally:
        if output and cases:
            write_table([manifest_row(case) for case in cases], output.folder / MANIFEST)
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
