"""Stage 3's learned part: a diffusion model that lays out all trees of a case together.

It keeps stage 1's topology and lengths and stage 2's radii and fine bends, and moves the points between them.
This file joins the parts: the network (`denoiser.py`), its training (`diffusion_loss.py` and
`diffusion_augmentation.py`) and its sampler (`diffusion_sampler.py`).
"""

import math
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.denoiser import Denoiser
from PartVesselGen.Logic.generator.default.diffusion_loss import denoising_losses
from PartVesselGen.Logic.generator.default.diffusion_sampler import DiffusionSampler, noise_schedule
from PartVesselGen.Logic.generator.default.extent_prior import ExtentPrior
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.default.point_arrays import point_arrays, stack_padded
from PartVesselGen.Logic.generator.default.point_forest import PointForest
from PartVesselGen.Logic.generator.layers import fill_buffer, to_array, to_tensor
from PartVesselGen.Logic.generator.muon import Muon
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.measures.cohort_quantiles import MIN_CASES, private_quantiles
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints, curves

EXAMPLES_PER_CASE = 10
"""An epoch has this many examples for each case, up to the two limits below."""
MAX_TRAINING_EXAMPLES = 600
MAX_VALIDATION_EXAMPLES = 24
VALIDATION_POINTS = 60_000
"""Large cases get fewer validation examples, so that these have about this many points in all."""
CPU_BATCH_POINTS = 2200
"""The most points, padding included, in a batch of cases that a CPU samples at once. A larger case goes alone."""
GPU_BATCH_POINTS = 100_000
DEFAULT_SAMPLER_WEIGHTS = 1.6, 0.07, 1.2
"""The values of `Refinement.sampler` before `calibrate_sampler` adjusts them to the cohort."""
BOUND_SCORE = 2.5
"""The standard normal score of the quantile of the cohort's extents at which the bounding box ends."""
MIN_STRAIGHT_SHARE = 0.95
"""If more than this share of the cohort's branches are straight lines, the model generates only straight branches."""

_UNBOUNDED = [[-1e6] * 3, [1e6] * 3]


class Refinement(Stage):
    """Stage 3's denoiser, with the sampler weights, bounding box and extent prior that are fitted to the cohort."""

    sampler: Tensor  # The sampler's `guidance` and `retained_noise`, and the gain of stage 2's fine bends.
    bounds: Tensor  # The corners of a box that holds nearly every training case, in point spacings.
    straight: Tensor  # Whether the cohort's branches are straight lines.

    def __init__(self, settings: Settings, space: Normalisation) -> None:
        super().__init__()
        # The tuple keeps `space` from becoming a submodule, because stages 1 and 2 sample in another precision.
        self._unregistered = (space,)
        self.denoiser = Denoiser(settings.refinement_width, len(space.families))
        self.add_module("outline", ExtentPrior())
        self.register_buffer("sampler", torch.tensor(DEFAULT_SAMPLER_WEIGHTS))
        self.register_buffer("bounds", torch.tensor(_UNBOUNDED))
        self.register_buffer("straight", torch.tensor(False))

    @property
    def extent_prior(self) -> ExtentPrior:
        """The prior of a case's extents along each axis, which model files store as `outline`."""
        return cast(ExtentPrior, self.outline)

    @property
    def _space(self) -> Normalisation:
        return self._unregistered[0]

    def tensors(self, cases: Sequence[CaseSegments]) -> Examples:
        """Return the cases' padded point arrays on the model's device. Their `sizes` stay on the CPU."""
        arrays = stack_padded([point_arrays(case, self._space.families) for case in cases])
        sizes = torch.tensor(arrays.pop("sizes"))
        return {name: to_tensor(array, self) for name, array in arrays.items()} | {"sizes": sizes}

    def _segments_of(self, cases: Sequence[SlottedCase]) -> list[CaseSegments]:
        return [CaseSegments.of(*self._space.to_batch([case])) for case in cases]

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        """Return the cases' point arrays, sorted by size.

        `slots` is a placeholder whose length is the number of examples in an epoch. Each step draws its own cases.
        """
        by_size = sorted(self._segments_of(cases), key=lambda case: case.point_count)
        limit = MAX_TRAINING_EXAMPLES
        if not training:
            median_points = by_size[len(by_size) // 2].point_count
            limit = min(MAX_VALIDATION_EXAMPLES, math.ceil(VALIDATION_POINTS / median_points))
        count = min(EXAMPLES_PER_CASE * len(cases), limit)
        return self.tensors(by_size) | {"slots": torch.arange(count)}

    def calibrate(self, examples: Examples) -> None:
        self.denoiser.calibrate(PointForest(examples))

    def adapt(self, examples: Examples) -> None:
        if not self.denoiser.is_calibrated:  # The model to start from has no refinement.
            self.calibrate(examples)

    def optimiser(self) -> torch.optim.Optimizer:
        hidden_matrices = [
            weights
            for name, weights in self.named_parameters()
            if weights.dim() == 2 and (".mix" in name or "embed" in name)
        ]
        return Muon(self.parameters(), hidden_matrices)

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        return denoising_losses(self.denoiser, examples, indices)

    def reset_calibration(self) -> None:
        """Restore the default sampler weights and extent prior. An adapted model's are those of another cohort."""
        fill_buffer(self.sampler, DEFAULT_SAMPLER_WEIGHTS)
        self.extent_prior.reset()

    def fit_limits(self, cases: Sequence[SlottedCase]) -> None:
        """Record whether the cohort's branches are straight and, if it has enough cases, its bounding box."""
        self.straight.fill_(_has_straight_branches(cases))
        bounds = _bounding_box(cases, self._space) if len(cases) >= MIN_CASES else _UNBOUNDED
        fill_buffer(self.bounds, bounds)

    def fit_extent_prior(self, real: Sequence[SlottedCase], coarse_samples: Sequence[CaseSegments]) -> None:
        """Fit the map from the extents of the refined `coarse_samples` to those of the `real` cases, given enough."""
        if min(len(real), len(coarse_samples)) < MIN_CASES:
            return
        real_points = [case.point_rows[:, XYZ] * self._mirror_signs(case) for case in self._segments_of(real)]
        refined = zip(coarse_samples, self.refine_with_fixed_seeds(coarse_samples), strict=True)
        self.extent_prior.fit(real_points, [points * self._mirror_signs(case) for case, points in refined])

    def diffusion_sampler(self, bounded: bool) -> DiffusionSampler:
        guidance, retained_noise, _ = self.sampler
        return DiffusionSampler(guidance, retained_noise, self.bounds if bounded else None)

    def refine(
        self, cases: Sequence[CaseSegments], randoms: Sequence[np.random.Generator], strength: float, bounded: bool
    ) -> Iterator[Floats]:
        """Yield the new positions of each case's points, in normalised units.

        `strength`, from 0 to 1, sets the first noise level. If `bounded`, the points stay in the cohort's box.
        """
        sampler = self.diffusion_sampler(bounded)
        levels = noise_schedule(strength)
        batch_points = CPU_BATCH_POINTS if self.bounds.is_cpu else GPU_BATCH_POINTS
        batch_size = max(batch_points // max(case.point_count for case in cases), 1)
        for start in range(0, len(cases), batch_size):
            batch = cases[start : start + batch_size]
            forest = PointForest(self.tensors(batch))
            noise = np.zeros((forest.case_count, forest.points_per_case, 3))
            for row, case in enumerate(batch):
                noise[row, : case.point_count] = randoms[start + row].standard_normal((case.point_count, 3))
            points = sampler.sample(self.denoiser, forest, to_tensor(noise.reshape(-1, 3), self), levels)
            for case, padded in zip(batch, to_array(forest.by_case(points)), strict=True):
                yield DIFFUSION_SPACING_UNITS * padded[: case.point_count]

    def refine_with_fixed_seeds(self, cases: Sequence[CaseSegments]) -> Iterator[Floats]:
        """Refine the cases at full strength within the cohort's box, with the same noise at every call."""
        randoms = [np.random.default_rng(number) for number in range(len(cases))]
        return self.refine(cases, randoms, strength=1.0, bounded=True)

    def with_cohort_extents(self, case: CaseSegments, points: Floats) -> Floats:
        """Return a complete case's points, stretched towards the cohort's extents and clipped to its bounding box."""
        signs = self._mirror_signs(case)
        stretched = (self.extent_prior.stretched(points * signs) * signs).astype(float)
        lower, upper = DIFFUSION_SPACING_UNITS * to_array(self.bounds)
        return np.where(case.is_fixed[case.point_nodes, None], points, stretched.clip(lower, upper))

    def centerlines(self, case: CaseSegments, points: Floats) -> Floats:
        """Return the case's centerlines through its refined points."""
        lines = case.lines_through(points.astype(float), bend_gain=float(self.sampler[2]))
        if self.straight:
            starts = lines[:, :1, XYZ]
            ends = lines[:, -1:, XYZ]
            lines[..., XYZ] = starts + np.linspace(0, 1, lines.shape[1])[:, None] * (ends - starts)
        return lines

    def _mirror_signs(self, case: CaseSegments) -> Floats:
        """Return the factors that convert each point between its tree's frame and the case's."""
        by_slot = np.sign([self._space.scales(slot) for slot in range(case.slots.max() + 1)])
        return by_slot[case.slots[case.point_nodes]]


def _has_straight_branches(cases: Sequence[SlottedCase]) -> bool:
    branches = [branch for case in cases for _, tree in case for branch in tree.branches]
    chords_mm = curves.norm(np.array([branch.points_mm[-1] - branch.points_mm[0] for branch in branches]))
    lengths_mm = np.array([branch.length_mm for branch in branches])
    is_straight = chords_mm > (1 - 1e-6) * lengths_mm
    return bool(is_straight.mean() > MIN_STRAIGHT_SHARE)


def _bounding_box(cases: Sequence[SlottedCase], space: Normalisation) -> list[list[float]]:
    """Return the lower and the upper corner of a box that holds nearly every case, in point spacings."""
    minima = []
    maxima = []
    for case in cases:
        points = np.vstack([tree.rows[:, XYZ] * space.scales(slot) for slot, tree in case]) / DIFFUSION_SPACING_UNITS
        minima.append(points.min(axis=0))
        maxima.append(points.max(axis=0))

    def high_quantile(values: Floats) -> float:
        return private_quantiles(values, np.array([BOUND_SCORE]))[0]

    lower = [-high_quantile(-values) for values in np.transpose(minima)]
    upper = [high_quantile(values) for values in np.transpose(maxima)]
    return [lower, upper]
