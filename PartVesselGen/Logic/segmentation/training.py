"""One fold of nnU-Net, trained against the clock."""

import copy
import math
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.segmentation.cldice import WithClDice
from PartVesselGen.Logic.segmentation.nnunet import CONFIGURATION, hosted
from PartVesselGen.Logic.segmentation.planning import key_of, paths_in

STEPS = 1000 * 250
"""nnU-Net's own schedule."""
ADAM_RATE, WARM_UP_STEPS = 3e-3, 20
GAIN, SHIFT = 0.5, 0.3
"""The spread of the log gain and of the offset, in z-scores, that half of the patches are given."""
SAVE_EVERY_S = 120


@dataclass(frozen=True, eq=False)
class TrainingRun:
    plans: dict[str, Any]
    dataset: dict[str, Any]
    work: Path
    device: torch.device
    small: bool
    cldice: bool
    seed: int
    start: dict[str, torch.Tensor] | None


class _Trainer(nnUNetTrainer):
    keys: list[str]

    def do_split(self) -> tuple[list[str], list[str]]:
        return self.keys, self.keys

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        """A z-score follows the share of a scan that is vessel, which only instance normalisation hides."""
        plan = self.configuration_manager
        if "BatchNorm" in plan.network_arch_init_kwargs["norm_op"] and "ZScore" in plan.normalization_schemes[0]:
            gains, shifts, used = torch.randn(3, len(batch["data"]), 1, 1, 1, 1)
            batch["data"] = torch.where(used > 0, batch["data"] * (GAIN * gains).exp() + SHIFT * shifts, batch["data"])
        return dict(super().train_step(batch))


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, path)


def train_fold(run: TrainingRun, fold: str, cases: list[int], seconds: float, progress: Progress) -> dict[str, Any]:
    """A checkpoint that nnU-Net itself can predict with. A stopped fold resumes."""
    # Other processes would only take the CPU's cores from the network, and cannot be started inside Slicer.
    alone = run.device.type == "cpu" or hasattr(sys.modules.get("slicer"), "app")
    with hosted(**paths_in(run.work), n_proc_DA=str(0 if alone else min(12, os.cpu_count() or 1))):
        torch.manual_seed(run.seed)
        np.random.seed(run.seed)
        plans = copy.deepcopy(run.plans) | {"continue_training": False}
        trainer = _Trainer(plans, CONFIGURATION, fold, run.dataset, run.device)
        trainer.keys, trainer.device = [key_of(number) for number in cases], run.device
        trainer.initialize()
        if run.start:
            own = trainer.network.state_dict()
            fitting = {key: value for key, value in run.start.items() if key in own and own[key].shape == value.shape}
            trainer.network.load_state_dict(fitting, strict=False)
        if run.cldice:
            trainer.loss = WithClDice(trainer.loss)
        if run.small:  # nnU-Net's SGD, with its momentum of 0.99, needs many more steps than a CPU gives.
            trainer.optimizer = torch.optim.AdamW(trainer.network.parameters(), ADAM_RATE)
            trainer.network.to(memory_format=torch.channels_last_3d)
        loaders = trainer.get_dataloaders()
        try:
            steps = _optimise(
                trainer, loaders[0], run.work / f"fold_{fold}.pth", seconds, f"Training fold {fold}", progress
            )
        finally:
            for loader in () if alone else loaders:
                loader._finish()
    return {
        "network_weights": {key: value.cpu().contiguous() for key, value in trainer.network.state_dict().items()},
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
        "inference_allowed_mirroring_axes": trainer.inference_allowed_mirroring_axes,
        "steps": steps,
    }


def _optimise(trainer: _Trainer, batches: Any, path: Path, seconds: float, label: str, progress: Progress) -> int:
    """The rate falls as in nnU-Net, by the share of the steps or of the time that is used, whichever is larger."""
    parts, rate = {"network": trainer.network, "optimizer": trainer.optimizer}, trainer.optimizer.defaults["lr"]
    steps, used = 0, 0.0
    if path.exists():
        saved = torch.load(path, trainer.device, weights_only=True)
        steps, used = saved["steps"], saved["seconds"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    def save() -> None:
        with atomic(path) as scratch:
            torch.save(
                {name: part.state_dict() for name, part in parts.items()} | {"steps": steps, "seconds": used}, scratch
            )

    began, next_save = time.monotonic() - used, used + SAVE_EVERY_S
    trainer.network.train()
    try:
        while (share := max(steps / STEPS, used / seconds)) < 1:
            progress(label, 100 * share, 100)
            for group in trainer.optimizer.param_groups:
                group["lr"] = rate * (1 - share) ** 0.9 * min(1, (steps + 1) / WARM_UP_STEPS)
            if not math.isfinite(trainer.train_step(next(batches))["loss"]) and trainer.grad_scaler is None:
                raise InputError("the training diverged. Check that the scans hold ordinary intensities.")
            steps, used = steps + 1, time.monotonic() - began
            if used > next_save:
                save()
                next_save = used + SAVE_EVERY_S
    except KeyboardInterrupt:
        save()
        raise
    save()
    progress(label, 100, 100)
    return steps
