"""The time to generate a case on each device, and the share of it that goes case by case, outside the batches."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.common import show, timed
from PartVesselGen.Logic.generator import sampling
from PartVesselGen.Logic.generator.default import recipe
from PartVesselGen.Logic.pipeline.models import open_model

BATCHES = {"coronary": 8, "cerebral": 3}
CASE_BY_CASE: list[tuple[Any, str]] = [
    (sampling.Sampler, "_request"),
    (recipe.DefaultRecipe, "_sample_summaries"),
    (recipe.DefaultRecipe, "_is_usual"),
    (recipe, "assemble_refined"),
    (sampling.Sampler, "_case_of"),
    (sampling.Sampler, "_named"),
    (sampling, "with_aneurysms"),
]
BATCHED_WITHIN = (sampling, "run_on_device")
"""The labeller runs in a batch, within the naming."""


def run() -> None:
    rows = []
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for model, batches in BATCHES.items():
            sampler = sampling.Sampler(open_model(model), 32, sampling.SamplingOptions(), device)
            list(sampler.in_order(2))
            count = batches * sampler.batch_size
            with _clocked([*CASE_BY_CASE, BATCHED_WITHIN]) as seconds:
                _, total = timed(list, sampler.in_order(count, first=2))
            outside = sum(seconds[name] for _, name in CASE_BY_CASE) - seconds[BATCHED_WITHIN[1]]
            rows.append(
                {
                    "model": model,
                    "device": device,
                    "ms a case": 1000 * total / count,
                    "case by case, %": 100 * outside / total,
                    "assembly, %": 100 * seconds["assemble_refined"] / total,
                    "naming, %": 100 * (seconds["_named"] - seconds[BATCHED_WITHIN[1]]) / total,
                }
            )
    show("Generating cases in memory", rows)


@contextmanager
def _clocked(functions: list[tuple[Any, str]]) -> Iterator[dict[str, float]]:
    """Add up the seconds that each of these attributes runs for."""
    seconds: Any = Counter()

    def clocked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds[name] += time.perf_counter() - began
            return result

        return call

    with ExitStack() as patches:
        for owner, name in functions:
            patches.enter_context(patch.object(owner, name, clocked(name, getattr(owner, name))))
        yield seconds
