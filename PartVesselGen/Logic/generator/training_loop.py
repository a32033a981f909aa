"""The resumable training loop for one stage, which keeps the weights with the lowest validation loss."""

import logging
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.model import read_tensors, write_tensors
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.runtime import InputError, Progress

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 10.0
WARM_UP_FRACTION = 0.02


@dataclass
class History:
    """One stage's training and validation loss for each epoch so far, and the time spent."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    seconds: float = 0.0
    finished: bool = False


@dataclass
class Checkpoint:
    """The state needed to resume training. It is saved as safetensors, so loading it never executes code."""

    path: Path | None
    fingerprint: str
    """A hash of the cases and settings. A checkpoint with a different hash is not resumed."""
    histories: dict[str, History] = field(default_factory=dict)
    groups: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """The current stage's optimiser state and best weights."""

    def save(self, networks: nn.Module) -> None:
        if self.path is None:
            return
        groups = self.groups | {"weights": networks.state_dict()}
        tensors = {f"{group}/{name}": value for group, named in groups.items() for name, value in named.items()}
        histories = {stage: asdict(history) for stage, history in self.histories.items()}
        write_tensors(self.path, tensors, {"fingerprint": self.fingerprint, "histories": histories})

    def resume(self, networks: nn.Module) -> None:
        if self.path is None or not self.path.is_file():
            return
        try:
            tensors, header = read_tensors(self.path)
        except InputError:
            tensors, header = {}, {}
        if header.get("fingerprint") != self.fingerprint:
            log.warning("%s is damaged or from other cases or settings; starting afresh.", self.path)
            return
        for key, value in tensors.items():
            group, _, name = key.partition("/")
            self.groups.setdefault(group, {})[name] = value
        networks.load_state_dict(self.groups.pop("weights"))
        self.histories = {stage: History(**history) for stage, history in header["histories"].items()}
        log.info("Resuming from %s.", self.path)


@dataclass(frozen=True)
class StageSchedule:
    name: str
    epochs: int
    batch: int
    learning_rate: float
    seconds: float
    seed: int


def train_stage(
    stage: Stage,
    data: tuple[Examples, Examples],
    schedule: StageSchedule,
    checkpoint: Checkpoint,
    networks: nn.Module,
    progress: Progress,
) -> None:
    """Train until the epochs or the time run out, with warm-up and cosine decay towards whichever comes first."""
    training, validation = data
    history = checkpoint.histories.setdefault(schedule.name, History())
    optimiser = stage.optimiser()
    _restore_optimiser(optimiser, checkpoint.groups.get("optimiser", {}))
    started_at, saved_at, count = time.monotonic() - history.seconds, -math.inf, len(training["slots"])
    while not history.finished:
        epoch = len(history.training)
        random = np.random.default_rng([schedule.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)))
        batches = np.array_split(random.permutation(count), math.ceil(count / schedule.batch))
        stage.train()
        losses = []
        for step, indices in enumerate(batches, 1):
            elapsed_s = time.monotonic() - started_at
            done = max((epoch + step / len(batches)) / schedule.epochs, elapsed_s / schedule.seconds)
            progress(f"Training {schedule.name}", min(done, 1), 1)
            rate = min(done / WARM_UP_FRACTION, 1) * (0.51 + 0.49 * math.cos(math.pi * min(done, 1)))
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * rate
            loss = torch.stack(list(stage.losses(training, indices).values())).sum()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(stage.parameters(), 1.0, foreach=True)
            optimiser.step()
            losses.append(loss.detach())
            if done >= 1:
                break
        score = _validate(stage, validation, schedule)
        if not math.isfinite(score):
            raise InputError(f"the loss for {schedule.name} is no longer finite. Lower that learning rate.")
        if score < min(history.validation, default=math.inf):
            checkpoint.groups["best"] = {name: value.clone() for name, value in stage.state_dict().items()}
        history.training.append(float(torch.stack(losses).mean()))
        history.validation.append(score)
        history.seconds, history.finished = time.monotonic() - started_at, done >= 1
        if history.finished:
            stage.load_state_dict(checkpoint.groups["best"])
            checkpoint.groups.clear()
            checkpoint.save(networks)
        elif time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
            states = optimiser.state_dict()["state"].items()
            checkpoint.groups["optimiser"] = {f"{i}.{key}": v for i, state in states for key, v in state.items()}
            checkpoint.save(networks)
            saved_at = time.monotonic()


def _restore_optimiser(optimiser: torch.optim.Optimizer, flat: dict[str, torch.Tensor]) -> None:
    states: dict[int, dict[str, torch.Tensor]] = {}
    for name, value in flat.items():
        index, _, key = name.partition(".")
        states.setdefault(int(index), {})[key] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})


@torch.no_grad()
def _validate(stage: Stage, examples: Examples, schedule: StageSchedule) -> float:
    """Return the mean validation loss. The noise is seeded identically each time, so that epochs are comparable."""
    stage.eval()
    torch.manual_seed(schedule.seed)
    count = len(examples["slots"])
    batches = np.array_split(np.arange(count), math.ceil(count / (4 * schedule.batch)))
    return float(np.mean([float(sum(stage.losses(examples, indices).values())) for indices in batches]))
