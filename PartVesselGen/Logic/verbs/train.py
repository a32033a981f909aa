"""`train`: inputs to a model file."""

import math
import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.comparison.percentiles import summarise_cohort
from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.generator.dataset import with_consistent_roots, without_fragments
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, load_cohort
from PartVesselGen.Logic.verbs.generate import mention_cohort, open_model, options_for
from PartVesselGen.Logic.verbs.inputs import Inputs, find_sources, paths_of
from PartVesselGen.Logic.verbs.loading import InputOptions


def train(
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    start: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    device: str | None = None,
    credit: str = "",
    jobs: int = 1,
    progress: Progress = silent,
    **options: Any,
) -> Report:
    """Train a model, and plot its losses beside it. `options` are input options and the fields of `Settings`.

    `start` is a model to adapt. A stopped run resumes from `<out>.checkpoint` when it is called again.
    """
    from PartVesselGen.Logic.generator.model import check_replaceable, save_model
    from PartVesselGen.Logic.generator.training import train_model
    from PartVesselGen.Logic.plotting.losses import plot_losses
    from PartVesselGen.Logic.runtime.devices import choose_device

    chosen = {field.name: options.pop(field.name) for field in fields(Settings) if field.name in options}
    base, path = None if start is None else open_model(start), Path(out)
    settings = base.settings.for_adapting(**chosen) if base else Settings.of(**chosen)
    reading = options_for(base, options) if base else InputOptions.of(**options)
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes is {minutes}. Give a number above 0.")
    if path.is_dir():
        raise InputError(f"{path}: it is a folder. Give a file name for --out, such as model.safetensors.")
    check_replaceable(path)
    choose_device(device)
    plot, checkpoint = path.with_suffix(".losses.png"), path.with_name(path.name + ".checkpoint")
    sources, report = find_sources(inputs), Report([path, plot])
    protect([*paths_of(sources), *([locate_model(start)] if start else [])], [path, plot, checkpoint])
    cases = with_consistent_roots(without_fragments(load_cohort(sources, reading, report, jobs, progress)))
    if base:
        mention_cohort(base)
    model, histories = train_model(
        cases,
        settings,
        start=base,
        minutes=minutes,
        device=device,
        credit=credit,
        checkpoint_path=checkpoint,
        progress=progress,
    )
    model.card["reference"] = summarise_cohort(cases)
    save_model(model, path)
    plot_losses(histories, plot)
    checkpoint.unlink(missing_ok=True)
    return report
