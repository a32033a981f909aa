"""The loop that trains one stage, and keeps the weights that did best on the validation subjects."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from PartVesselGen.Logic.generator.checkpoint import Checkpoint, History
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress

CHECKPOINT_INTERVAL_S = 10.0
WARM_UP_SHARE = 0.02
WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Plan:
    name: str
    epochs: int
    batch: int
    learning_rate: float
    seconds: float
    seed: int


def optimise(
    stage: Stage,
    data: tuple[Examples, Examples],
    plan: Plan,
    checkpoint: Checkpoint,
    save: Callable[[], None],
    progress: Progress,
) -> None:
    """Run until the epochs or the seconds are used up. The learning rate falls towards whichever is nearer."""
    training, validation = data
    history = checkpoint.histories.setdefault(plan.name, History())
    optimiser = torch.optim.AdamW(stage.parameters(), weight_decay=WEIGHT_DECAY, foreach=True)
    _restore(optimiser, checkpoint.groups.get("optimiser", {}))
    began, saved, count = time.monotonic() - history.seconds, -math.inf, len(training["slots"])
    while not history.finished:
        epoch = len(history.training)
        random = np.random.default_rng([plan.seed, epoch])
        torch.manual_seed(int(random.integers(2**31)))
        batches = np.array_split(random.permutation(count), math.ceil(count / plan.batch))
        stage.train()
        losses = []
        for step, chosen in enumerate(batches, 1):
            done = max((epoch + step / len(batches)) / plan.epochs, (time.monotonic() - began) / plan.seconds)
            progress(f"Training {plan.name}", min(done, 1), 1)
            rate = min(done / WARM_UP_SHARE, 1) * (0.51 + 0.49 * math.cos(math.pi * min(done, 1)))
            optimiser.param_groups[0]["lr"] = plan.learning_rate * rate
            loss = torch.stack(list(stage.losses(training, chosen).values())).sum()
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(stage.parameters(), 1.0, foreach=True)
            optimiser.step()
            losses.append(loss.detach())
            if done >= 1:
                break
        score = _validate(stage, validation, plan)
        if not math.isfinite(score):
            raise InputError(f"the loss for {plan.name} is no longer finite. Lower that learning rate.")
        if score < min(history.validation, default=math.inf):
            checkpoint.groups["best"] = {name: value.clone() for name, value in stage.state_dict().items()}
        history.training.append(float(torch.stack(losses).mean()))
        history.validation.append(score)
        history.seconds, history.finished = time.monotonic() - began, done >= 1
        if history.finished:
            stage.load_state_dict(checkpoint.groups["best"])
            checkpoint.groups.clear()
            save()
        elif time.monotonic() - saved > CHECKPOINT_INTERVAL_S:
            states = optimiser.state_dict()["state"].items()
            checkpoint.groups["optimiser"] = {f"{i}.{key}": v for i, state in states for key, v in state.items()}
            save()
            saved = time.monotonic()


def _restore(optimiser: torch.optim.Optimizer, flat: dict[str, torch.Tensor]) -> None:
    states: dict[int, dict[str, torch.Tensor]] = {}
    for name, value in flat.items():
        index, _, key = name.partition(".")
        states.setdefault(int(index), {})[key] = value
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})


@torch.no_grad()
def _validate(stage: Stage, examples: Examples, plan: Plan) -> float:
    """The same noise every time, so that epochs differ only by their weights."""
    stage.eval()
    torch.manual_seed(plan.seed)
    count = len(examples["slots"])
    batches = np.array_split(np.arange(count), math.ceil(count / (4 * plan.batch)))
    return float(np.mean([float(sum(stage.losses(examples, chosen).values())) for chosen in batches]))
