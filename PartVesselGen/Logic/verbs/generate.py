"""`generate`: a model to new cases."""

import logging
import os
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime.cluster import clustered
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.disease import Disease, Specs
from PartVesselGen.Logic.verbs.inputs import Input, find_sources, paths_of, scene_for
from PartVesselGen.Logic.verbs.loading import ANATOMIES, InputOptions, load
from PartVesselGen.Logic.verbs.numbered import Made, check_folder, check_numbers, collect
from PartVesselGen.Logic.verbs.writing import EDGE, EXTENSION, WALL_MM, Output, Sizes

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

VARIATION = 0.3


@clustered
def generate(
    model: str | os.PathLike[str],
    count: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    formats: str | Sequence[str] = "vtp",
    *,
    trees: str | Sequence[str] = (),
    tips: int | None = None,
    dominance: str | None = None,
    like: Input | None = None,
    variation: float | None = None,
    stenosis: Specs = None,
    aneurysm: Specs = None,
    spacing_mm: float | None = None,
    extension_diameters: float = EXTENSION,
    edge_radii: float = EDGE,
    wall_mm: float = WALL_MM,
    device: str | None = None,
    scene: Any = None,
    jobs: int = 1,
    progress: Progress = silent,
    **input_options: Any,
) -> Made:
    """New cases from a model file or a shipped model's name. With `out`, they are also written there.

    `trees` chooses kinds, and `tips` is for each tree. `like` gives variants of one case, which the input options
    are for: from its reconstruction at a `variation` of 0 to a free sample at 1.
    With a `scene`, or a node for `like`, the cases are added to that scene and their case nodes are returned.
    A case that cannot take its lesions or be written is left out, and the result's `failed` has the cause.
    """
    check_numbers(count, seed, jobs)
    if like is None and (variation is not None or input_options):
        raise InputError("--variation and the input options are for a case. Give it with --like.")
    if variation is not None and not 0 <= variation <= 1:
        raise InputError(f"the variation is {variation}. Give 0 to 1.")
    sources = [] if like is None else find_sources(like)
    if len(sources) > 1:
        raise InputError(f"{like}: it holds {len(sources)} cases. Give one for --like.")
    scene = scene_for(scene, sources)
    sizes, disease = Sizes(spacing_mm, extension_diameters, edge_radii, wall_mm), Disease.of(stenosis, aneurysm, seed)
    output = None if out is None else Output.of(out, formats, sizes)
    if output:
        files = (file for number in range(count) for file in output.paths(f"{number:04d}"))
        protect([locate_model(model), *paths_of(sources)], files)
        check_folder(output, count)

    from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases
    from PartVesselGen.Logic.runtime.devices import choose_device

    opened = open_model(model)
    patient = load(sources[0], options_for(opened, input_options)) if sources else None
    kinds = [kind.strip().lower() for kind in (trees.split(",") if isinstance(trees, str) else trees)]
    wishes = SamplingOptions(kinds, tips, dominance, patient, VARIATION if variation is None else variation)
    made = sample_cases(opened, count, seed, wishes, device)
    first = next(made)  # Any refusal comes here, and should be the only line.
    log.info("Device: %s.", choose_device(device))
    mention_cohort(opened)
    return collect(chain([first], made), count, disease, output, scene, jobs, progress)


def open_model(source: str | os.PathLike[str]) -> "Model":
    from PartVesselGen.Logic.generator.model import load_model

    return load_model(source)


def mention_cohort(model: "Model") -> None:
    if model.cohort_note:
        log.info("The model's cohort is %s.", model.cohort_note)


def options_for(model: "Model", input_options: dict[str, Any]) -> InputOptions:
    """A model implies its anatomy."""
    implied = {"anatomy": model.card["anatomy"]} if model.card["anatomy"] in ANATOMIES else {}
    return InputOptions.of(**implied | input_options)
