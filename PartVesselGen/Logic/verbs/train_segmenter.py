"""`train-segmenter`: scans and their labels to an nnU-Net model folder."""

import json
import logging
import math
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.segmentation.nnunet import require_nnunet
from PartVesselGen.Logic.segmentation.splits import SPLITS, folds_of
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.inputs import Inputs
from PartVesselGen.Logic.verbs.labelled_scans import LabelledScans
from PartVesselGen.Logic.vessels.subjects import subject_named

log = logging.getLogger(__name__)

LOSSES, NETWORKS = ("plain", "cldice"), ("small", "full")
CPU_MINUTES = 30.0
_STATE = "prepared.json"


def train_segmenter(
    images: Inputs,
    labels: Inputs,
    out: str | os.PathLike[str],
    *,
    minutes: float | None = None,
    split: str = "all",
    subject: str | None = None,
    loss: str = "plain",
    network: str | None = None,
    start: str | os.PathLike[str] | None = None,
    classes: bool = False,
    segments: Sequence[str] = (),
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> Report:
    """`minutes` is shared by the folds. The report has the Dice of each case that a fold did not train on.

    A stopped run resumes from `<out>.training` when it is called again.
    """
    for name, value, choices in (
        ("split", split, SPLITS),
        ("loss", loss, LOSSES),
        ("network", network or "full", NETWORKS),
    ):
        if value not in choices:
            raise InputError(f"--{name} is {value!r}. Choose from {', '.join(choices)}.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes is {minutes}. Give a number above 0.")
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed is {seed}. Give 0 or more.")
    data = LabelledScans(
        images, labels, [segments] if isinstance(segments, str) else segments, classes, split == "half"
    )
    folds, folder = folds_of(split, [_subject(name, subject) for name in data.files], seed), Path(out).resolve()
    with about(out):
        if any(path.is_file() for path in (folder, *folder.parents)) or (folder.is_dir() and any(folder.iterdir())):
            raise InputError("it is already there, and is not an empty folder. Choose another --out.")
    require_nnunet()

    from PartVesselGen.Logic.runtime.devices import choose_device
    from PartVesselGen.Logic.segmentation.model_folder import CARD, CARD_VERSION, CHECKPOINTS, open_folder
    from PartVesselGen.Logic.segmentation.planning import prepare
    from PartVesselGen.Logic.segmentation.predict import predict_on_grid
    from PartVesselGen.Logic.segmentation.training import TrainingRun, save_checkpoint, train_fold

    where, base = choose_device(device), None if start is None else open_folder(Path(start))
    if base and (base.channels > 1 or len(base.configuration.patch_size) < 3):
        raise InputError(f"{start}: it is not a 3D model of one channel. Start from another.")
    small = (network or ("small" if where.type == "cpu" else "full")) == "small"
    minutes = minutes or (CPU_MINUTES if where.type == "cpu" else math.inf)
    work = folder.with_name(f"{folder.name}.training")
    state = _claim(work, data.digest(folds, small, loss, seed, start and Path(start).resolve()))
    if "plans" not in state:
        try:
            state["plans"], state["dataset"] = prepare(data, len(data), work, data.said_to_be_ct, small, base, progress)
        except BaseException:
            shutil.rmtree(work)
            raise
        with atomic(work / _STATE) as scratch:
            scratch.write_text(json.dumps(state := state | {"simulated": data.simulated}))
    log.info("Device: %s. Network: %s. Folds: %d.", where, "small" if small else "full", len(folds))
    run = TrainingRun(
        state["plans"], state["dataset"], work, where, small, loss == "cldice", seed, base.folds[0] if base else None
    )
    report, model, card = Report([folder]), work / "model", {}
    for fold, (trained, held) in folds.items():
        checkpoint = train_fold(run, fold, trained, 60 * minutes / len(folds), progress)
        save_checkpoint(checkpoint, model / f"fold_{fold}" / CHECKPOINTS[0])
        for name in ("plans", "dataset"):
            (model / f"{name}.json").write_text(json.dumps(state[name], indent=1))
        dices = []
        for number in held:
            image, truth = data[number]
            found = (
                sitk.GetArrayFromImage(predict_on_grid(open_folder(model, [fold]), [image], where, False, progress)[0])
                > 0
            )
            both, total = found & (wanted := sitk.GetArrayViewFromImage(truth) > 0), found.sum() + wanted.sum()
            dices.append(float(2 * both.sum() / total) if total else 1.0)
            report.cases.append({"case": data.name(number), "fold": fold, "dice": dices[-1]})
        card[fold] = {"steps": checkpoint["steps"], "cases": len(trained), "held_out_dice": sorted(dices)}
    facts = {"format_version": CARD_VERSION, "simulated": state["simulated"], "split": split, "loss": loss}
    (model / CARD).write_text(json.dumps(facts | {"folds": card}, indent=1))
    with about(out):
        if folder.is_dir():
            folder.rmdir()
        model.rename(folder)
    shutil.rmtree(work)
    return report


def _subject(name: str, pattern: str | None) -> str:
    try:
        match = pattern and re.search(pattern, name)
    except re.error as error:
        raise InputError(
            f"--subject is not a regular expression ({error}). Give one such as '^[a-z]+[0-9]+'."
        ) from None
    if pattern and not match:
        raise InputError(f"{name}: --subject does not match this name. Change the pattern.")
    return match[0] if match else subject_named(name)


def _claim(work: Path, digest: str) -> dict[str, Any]:
    """The state of the same run, if it was stopped here."""
    with about(work):
        if not work.exists():
            work.mkdir(parents=True)
            (work / _STATE).write_text(json.dumps({"digest": digest}))
        if not (work / _STATE).is_file() or (state := json.loads((work / _STATE).read_bytes()))["digest"] != digest:
            raise InputError("it holds another, unfinished training. Finish that, delete it, or choose another --out.")
    return dict(state)
