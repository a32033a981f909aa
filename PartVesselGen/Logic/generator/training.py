"""Trains a generator on a cohort, and records the cohort's statistics in the model card."""

import hashlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from PartVesselGen.Logic.generator.dataset import Layouts
from PartVesselGen.Logic.generator.model import Model, build_networks, check_compatible
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.training_loop import Checkpoint, History, StageSchedule, train_stage
from PartVesselGen.Logic.measures.cohort_quantiles import private_quantiles
from PartVesselGen.Logic.runtime import InputError, Progress, about, silent
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats
from PartVesselGen.Logic.vessels.subjects import split_by_subject, subject_of

log = logging.getLogger(__name__)

STAGES = {"key_graph": ("key graphs", 1), "segment": ("segments", 1), "refinement": ("refinement", 3)}
"""For each stage, its name in the progress and the model card, and its share of a time limit."""
MAX_SPAN_RATIO = 7.0
"""A case this many times larger or smaller than the median is assumed to be in the wrong units."""


def train_model(
    cases: Sequence[Case],
    settings: Settings,
    *,
    start: Model | None = None,
    minutes: float | None = None,
    device: str | None = None,
    credit: str = "",
    checkpoint_path: Path | None = None,
    progress: Progress = silent,
) -> tuple[Model, dict[str, History]]:
    """Train the stages in turn, from scratch or from `start`. Each may use its share of the `minutes` that are left."""
    torch_device = choose_device(device)
    split = split_by_subject(cases, settings.validation_share, settings.seed)
    _check_consistent(cases)
    if start:
        for case in cases:
            with about(case.name):
                check_compatible(start, case)
    log.info("Device: %s. Training on %d cases and validating on %d.", torch_device, *map(len, split))
    layouts = Layouts.of(cases)
    training, validation = ([layouts.assign_slots(case) for case in part] for part in split)
    checkpoint = Checkpoint(checkpoint_path, _fingerprint(cases, settings) + (start.fingerprint if start else ""))
    budget_s = math.inf if minutes is None else 60 * minutes
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(settings.seed)
        networks = build_networks(settings, layouts).to(torch_device)
        if start:
            networks.inherit(start.networks, np.array([start.layouts.nearest(slot) for slot in layouts.slots]))
        progress("Preparing", 0, 1)
        networks.prepare(training + validation, adapting=start is not None)
        checkpoint.resume(networks)
        stages, left_s = networks.stages, budget_s
        for number, (prefix, stage) in enumerate(stages.items()):
            name, share = STAGES[prefix]
            examples = stage.examples(training, training=True)
            if name not in checkpoint.histories:
                (stage.adapt if start else stage.calibrate)(examples)
            seconds = max(left_s * share / sum(STAGES[each][1] for each in list(stages)[number:]), 1e-3)
            epochs, batch, rate = (getattr(settings, f"{prefix}_{x}") for x in ("epochs", "batch", "learning_rate"))
            schedule = StageSchedule(name, epochs, batch, rate, seconds, settings.seed)
            data = examples, stage.examples(validation, training=False)
            train_stage(stage, data, schedule, checkpoint, networks, progress)
            left_s -= checkpoint.histories[name].seconds
        progress("Finishing", 0, 1)
        networks.finish(training + validation)
    card = _model_card(cases, len(split[1]), credit, checkpoint.histories)
    if start:
        card["trained_on"]["started_from"] = start.card["trained_on"]
    return Model(networks.cpu().eval(), settings, layouts, card), checkpoint.histories


def _check_consistent(cases: Sequence[Case]) -> None:
    if outlier := next((case for case in cases if case.anatomy != cases[0].anatomy), None):
        cause = f"its anatomy is {outlier.anatomy}, and that of {cases[0].name} {cases[0].anatomy}"
        raise InputError(f"{outlier.name}: {cause}. Train on one anatomy; coronary masks need `anatomy=coronary`.")
    spans = np.array([max(tree.span_mm for tree in case.trees) for case in cases])
    odd = int(np.abs(np.log(spans / np.median(spans))).argmax())
    if not 1 / MAX_SPAN_RATIO < spans[odd] / np.median(spans) < MAX_SPAN_RATIO:
        sizes = f"it spans {spans[odd]:.3g} mm, and the other cases about {np.median(spans):.3g}"
        raise InputError(f"{cases[odd].name}: {sizes}. Check its units, or leave it out.")


def _fingerprint(cases: Sequence[Case], settings: Settings) -> str:
    digest = hashlib.sha256(repr(settings).encode())
    for case in cases:
        digest.update(ascii(subject_of(case)).encode())
        for tree in case.trees:
            digest.update(bytes([tree.kind]) + tree.rows[:, :4].tobytes())
    return digest.hexdigest()


def _model_card(cases: Sequence[Case], held_out: int, credit: str, histories: dict[str, History]) -> dict[str, Any]:
    trees = [tree for case in cases for tree in case.trees]
    measures = {
        "tips": [len(tree.tips_mm) for tree in trees],
        "length_mm": [tree.length_mm for tree in trees],
        "span_mm": [tree.span_mm for tree in trees],
        "mean_radius_mm": [tree.rows[:, RADIUS].mean() for tree in trees],
    }
    kinds = np.array([tree.kind.label for tree in trees])
    return {
        "anatomy": cases[0].anatomy,
        "trained_on": {
            "cases": len(cases),
            "validation_cases": held_out,
            "origins": sorted({case.origin for case in cases}),
            "credit": credit,
        },
        "validation": {
            name: {"loss": min(history.validation), "epochs": len(history.validation), "seconds": history.seconds}
            for name, history in histories.items()
        },
        "cohort": {
            kind: {name: _coarse_quantiles(np.array(values)[kinds == kind]) for name, values in measures.items()}
            for kind in sorted(set(kinds))
        },
    }


def _coarse_quantiles(values: Floats) -> list[float]:
    """The 5th, 25th, 50th, 75th and 95th percentiles of a positive measure, to two digits."""
    logs = private_quantiles(np.log(values), ndtri([0.05, 0.25, 0.5, 0.75, 0.95]), least_spread=0.25)
    return [float(f"{value:.2g}") for value in np.exp(logs)]
