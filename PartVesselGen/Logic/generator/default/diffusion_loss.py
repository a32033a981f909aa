"""The training objective of stage 3's diffusion model: how a minibatch is drawn and noised, and the denoising loss."""

import numpy as np
import torch
from torch import Tensor

from PartVesselGen.Logic.generator.default.denoiser import Denoiser
from PartVesselGen.Logic.generator.default.diffusion_augmentation import augmented, sample_warp
from PartVesselGen.Logic.generator.default.point_forest import PointForest
from PartVesselGen.Logic.generator.layers import to_tensor
from PartVesselGen.Logic.generator.recipe import Examples
from PartVesselGen.Logic.vessels import Floats, Ints

MIN_NOISE_STD_SPACINGS = 0.04
MAX_NOISE_STD_SPACINGS = 50.0
"""The noise level in training is log-uniform between these two."""
POINTS_PER_EXAMPLE = 1400
"""An example is as many cases of similar size as have about this many points."""
MAX_CASES_PER_EXAMPLE = 8
FIRST_ESTIMATE_WEIGHT = 0.3
"""The weight of the first estimate's loss, relative to the final one's."""

_GOLDEN_RATIO_FRACTION = 0.618034


def denoising_losses(denoiser: Denoiser, cases: Examples, indices: Ints) -> dict[str, Tensor]:
    """Return the losses of the denoiser's two estimates on a random minibatch, which is augmented in training mode.

    `cases` are the tensors of `stack_padded`, sorted by size. `indices` number the examples, and set the noise levels.
    """
    batch, cases_per_example = _sample_minibatch(cases, len(indices))
    level = to_tensor(_noise_levels(indices, cases_per_example)[:, None], denoiser)
    warp = sample_warp(len(level), like=level)
    if denoiser.training:
        batch = augmented(batch, warp, denoiser.descriptor_stds)
    else:
        warp.zero_()
    forest = PointForest(batch)
    noise = forest.by_point(level) * torch.randn_like(forest.positions)
    noisy = torch.where(forest.is_fixed, forest.positions, forest.positions + noise)
    first, final = denoiser(noisy, level, warp, forest)
    expected_errors = denoiser.error_scale(level)[:, 0] ** 2

    def log_error(estimate: Tensor) -> Tensor:
        """The log of the mean squared error, which weighs all noise levels alike."""
        errors = forest.mean((estimate - forest.positions).square()).mean(1)
        return (errors / expected_errors + 0.05).log().mean()

    return {"first": FIRST_ESTIMATE_WEIGHT * log_error(first), "final": log_error(final)}


def _sample_minibatch(cases: Examples, example_count: int) -> tuple[Examples, int]:
    """Draw cases of similar size, which need little padding. Also returns how many of them make one example."""
    sizes = cases["sizes"]
    middle = int(torch.randint(len(sizes), ()))
    wanted = max(round(POINTS_PER_EXAMPLE / int(sizes[middle])), 1)
    cases_per_example = min(wanted, len(sizes), MAX_CASES_PER_EXAMPLE)
    count = example_count * cases_per_example
    chosen = torch.randint(max(middle + 1 - count, 0), min(middle + count, len(sizes)), (count,))
    largest = int(sizes[chosen].max())
    chosen = chosen.to(cases["positions"].device)
    batch = {name: tensor[chosen, :largest] for name, tensor in cases.items() if tensor.dim() > 1}
    return batch, cases_per_example


def _noise_levels(indices: Ints, cases_per_example: int) -> Floats:
    """Return the noise std of each case of each example. Both are spread evenly over the range of log levels."""
    # Multiples of the golden ratio are a low-discrepancy sequence.
    example_offsets = np.repeat(indices, cases_per_example) * _GOLDEN_RATIO_FRACTION
    case_offsets = np.tile(np.arange(cases_per_example), len(indices)) / cases_per_example
    fractions = (example_offsets + case_offsets) % 1
    return np.exp(np.interp(fractions, [0, 1], np.log([MIN_NOISE_STD_SPACINGS, MAX_NOISE_STD_SPACINGS])))
