"""`generate`: a model to new cases."""

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.inputs import MANIFEST, Input, find_sources, paths_of
from PartVesselGen.Logic.verbs.loading import ANATOMIES, InputOptions, load
from PartVesselGen.Logic.verbs.writing import Output
from PartVesselGen.Logic.vessels.case import Case

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

MOST_CASES = 100_000
VARIATION = 0.3


def generate(
    model: str | os.PathLike[str],
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    trees: str | Sequence[str] = (),
    tips: int | None = None,
    like: Input | None = None,
    variation: float | None = None,
    spacing_mm: float | None = None,
    device: str | None = None,
    progress: Progress = silent,
    **input_options: Any,
) -> list[Case]:
    """New cases from a model file or a shipped model's name. With `out`, they are also written there.

    `trees` chooses kinds, and `tips` is for each tree. `like` gives variants of one case, which the input options
    are for: from its reconstruction at a `variation` of 0 to a free sample at 1.
    """
    if not 1 <= count <= MOST_CASES:
        raise InputError(f"the count is {count}. Give 1 to {MOST_CASES:,}.")
    if seed < 0:
        raise InputError(f"the seed is {seed}. Give 0 or more.")
    if like is None and (variation is not None or input_options):
        raise InputError("--variation and the input options are for a case. Give it with --like.")
    if variation is not None and not 0 <= variation <= 1:
        raise InputError(f"the variation is {variation}. Give 0 to 1.")
    sources = [] if like is None else find_sources(like)
    if len(sources) > 1:
        raise InputError(f"{like}: it holds {len(sources)} cases. Give one for --like.")
    output = None if out is None else Output.of(out, formats, spacing_mm)
    if output:
        files = (file for number in range(count) for file in output.paths(f"{number:04d}"))
        protect([locate_model(model), *paths_of(sources)], files)

    from PartVesselGen.Logic.generator.sampling import Wishes, sample_cases
    from PartVesselGen.Logic.generator.tensors import choose_device

    opened = open_model(model)
    patient = load(sources[0], options_for(opened, input_options)) if sources else None
    kinds = [kind.strip().lower() for kind in (trees.split(",") if isinstance(trees, str) else trees)]
    wishes = Wishes(kinds, tips, patient, VARIATION if variation is None else variation)
    cases: list[Case] = []
    try:
        for case in sample_cases(opened, count, seed, wishes, device):
            if not cases:
                log.info("Device: %s.", choose_device(device))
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


def open_model(source: str | os.PathLike[str]) -> "Model":
    from PartVesselGen.Logic.generator.model import load_model

    return load_model(source)


def options_for(model: "Model", input_options: dict[str, Any]) -> InputOptions:
    """A model implies its anatomy."""
    implied = {"anatomy": model.card["anatomy"]} if model.card["anatomy"] in ANATOMIES else {}
    return InputOptions.of(**implied | input_options)


def manifest_row(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "origin": case.origin,
        **case.provenance,
        "trees": len(case.trees),
        "tips": sum(len(tree.tips_mm) for tree in case.trees),
        "length_mm": sum(tree.length_mm for tree in case.trees),
    }
