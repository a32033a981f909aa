"""From a model to cases."""

import copy
import logging
from collections.abc import Iterator

import numpy as np
import torch

from PartVesselGen.Logic.generator.model import Model
from PartVesselGen.Logic.generator.recipe import Order
from PartVesselGen.Logic.generator.tensors import choose_device
from PartVesselGen.Logic.vessels.case import Case, Origin, named

log = logging.getLogger(__name__)

CASES_PER_BATCH = {"cpu": 16, "cuda": 256}


def sample_cases(model: Model, count: int, seed: int, device: str | None = None) -> Iterator[Case]:
    """Cases 0 to `count` - 1, a batch at a time. Each depends on the model, the seed and its number alone."""
    where = choose_device(device)
    log.info("Device: %s.", where)
    # Rounding differs with the batch, and in single precision it would now and then tip a choice.
    networks = copy.deepcopy(model.networks).to(where, torch.float64)
    size = CASES_PER_BATCH[where.type]
    for first in range(0, count, size):
        numbers = range(first, min(first + size, count))
        randoms = [np.random.default_rng([seed, number]) for number in numbers]
        with torch.no_grad():
            drawn = networks.generate([Order(model.layouts.draw(random), random) for random in randoms])
        for number, trees in zip(numbers, drawn, strict=True):
            provenance = {"model": model.fingerprint, "seed": seed, "number": number}
            yield Case(f"{number:04d}", named(trees), origin=Origin.GENERATED, provenance=provenance)
