"""Trains one nnU-Net fold within a time budget, with checkpoints to resume from."""

import copy
import io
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
from PartVesselGen.Logic.runtime import InputError, Progress
from PartVesselGen.Logic.segmentation.cldice import WithClDice
from PartVesselGen.Logic.segmentation.nnunet import CONFIGURATION, nnunet_environment
from PartVesselGen.Logic.segmentation.planning import case_id, nnunet_paths

STEPS = 1000 * 250
"""Length of nnU-Net's default schedule: 1000 epochs of 250 iterations."""
ADAM_LEARNING_RATE, WARM_UP_STEPS = 3e-3, 20
LOG_GAIN_STD, SHIFT_STD = 0.5, 0.3
"""Standard deviations of the intensity augmentation's log gain and offset, in z-score units."""
SAVE_EVERY_S = 120


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """The settings shared by all folds of a training. `start` holds pretrained weights to fine-tune from."""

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
        """Randomly scale and shift the intensities of half of the patches, then take nnU-Net's training step.

        A scan's z-scores depend on its vessel fraction. Instance normalisation hides that, but batch normalisation
        does not, so only batch-normalised networks on z-scored scans get this augmentation.
        """
        plan = self.configuration_manager
        if "BatchNorm" in plan.network_arch_init_kwargs["norm_op"] and "ZScore" in plan.normalization_schemes[0]:
            gains, shifts, chosen = torch.randn(3, len(batch["data"]), 1, 1, 1, 1)
            augmented = batch["data"] * (LOG_GAIN_STD * gains).exp() + SHIFT_STD * shifts
            batch["data"] = torch.where(chosen > 0, augmented, batch["data"])
        return dict(super().train_step(batch))


def save_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    torch.save(checkpoint, data := io.BytesIO())  # Given a path, torch reports a full disk as a fault of its own.
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.getbuffer())


def train_fold(run: TrainingRun, fold: str, cases: list[int], seconds: float, progress: Progress) -> dict[str, Any]:
    """Train or resume one fold for at most `seconds`, and return a checkpoint that nnU-Net itself can load."""
    # Data-loader processes would compete with CPU training for cores, and cannot be started inside Slicer.
    in_process = run.device.type == "cpu" or hasattr(sys.modules.get("slicer"), "app")
    with nnunet_environment(**nnunet_paths(run.work), n_proc_DA=str(0 if in_process else min(12, os.cpu_count() or 1))):
        torch.manual_seed(run.seed)
        np.random.seed(run.seed)
        plans = copy.deepcopy(run.plans) | {"continue_training": False}
        trainer = _Trainer(plans, CONFIGURATION, fold, run.dataset, run.device)
        trainer.keys, trainer.device = [case_id(number) for number in cases], run.device
        trainer.initialize()
        if run.start:
            state = trainer.network.state_dict()
            matching = {key: w for key, w in run.start.items() if key in state and state[key].shape == w.shape}
            trainer.network.load_state_dict(matching, strict=False)
        if run.cldice:
            trainer.loss = WithClDice(trainer.loss)
        if run.small:  # nnU-Net's SGD, with its momentum of 0.99, needs many more steps than a CPU gives.
            trainer.optimizer = torch.optim.AdamW(trainer.network.parameters(), ADAM_LEARNING_RATE)
            trainer.network.to(memory_format=torch.channels_last_3d)
        loaders, resume_file = trainer.get_dataloaders(), run.work / f"fold_{fold}.pth"
        try:
            steps = _optimise(trainer, loaders[0], resume_file, seconds, f"Training fold {fold}", progress)
        finally:
            for loader in () if in_process else loaders:
                loader._finish()
    return {
        "network_weights": {key: value.cpu().contiguous() for key, value in trainer.network.state_dict().items()},
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
        "inference_allowed_mirroring_axes": trainer.inference_allowed_mirroring_axes,
        "steps": steps,
    }


def _optimise(trainer: _Trainer, batches: Any, path: Path, seconds: float, label: str, progress: Progress) -> int:
    """Run the training loop, saving its state to `path`, and return the number of steps taken.

    The learning rate follows nnU-Net's polynomial decay over the steps or the time, whichever runs out first.
    """
    stateful, base_lr = {"network": trainer.network, "optimizer": trainer.optimizer}, trainer.optimizer.defaults["lr"]
    steps, elapsed = 0, 0.0
    if path.exists():
        saved = torch.load(path, trainer.device, weights_only=True)
        steps, elapsed = saved["steps"], saved["seconds"]
        for name, part in stateful.items():
            part.load_state_dict(saved[name])

    def save() -> None:
        state = {name: part.state_dict() for name, part in stateful.items()}
        with atomic(path) as scratch:
            save_checkpoint(state | {"steps": steps, "seconds": elapsed}, scratch)

    began, next_save = time.monotonic() - elapsed, elapsed + SAVE_EVERY_S
    trainer.network.train()
    try:
        while (fraction := max(steps / STEPS, elapsed / seconds)) < 1:
            progress(label, 100 * fraction, 100)
            for group in trainer.optimizer.param_groups:
                group["lr"] = base_lr * (1 - fraction) ** 0.9 * min(1, (steps + 1) / WARM_UP_STEPS)
            if not math.isfinite(trainer.train_step(next(batches))["loss"]) and trainer.grad_scaler is None:
                raise InputError("the training diverged. Check that the scans hold ordinary intensities.")
            steps, elapsed = steps + 1, time.monotonic() - began
            if elapsed > next_save:
                save()
                next_save = elapsed + SAVE_EVERY_S
    except KeyboardInterrupt:
        save()
        raise
    save()
    progress(label, 100, 100)
    return steps
