"""Stage 3's learned part: a diffusion model that lays out all trees of a case together.

It keeps stage 1's topology and lengths and stage 2's radii and fine bends, and moves the points between them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.default.denoiser import Denoiser
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.default.outline_prior import OutlinePrior
from PartVesselGen.Logic.generator.default.point_forest import (
    SPACING,
    TRAIT_NOISE,
    TRAITS,
    PointForest,
    Segments,
    padded,
    point_arrays,
)
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.generator.muon import Muon
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.measures.cohort_quantiles import MIN_CASES, private_quantiles
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints, curves

TRAINING_LEVELS, LEVELS = (0.04, 50.0), np.geomspace(14, 0.09, 7).tolist()
"""The range of the noise's std in training, and its value at each step of sampling, in point spacings."""
GUIDED_BELOW = 8.0
"""Above this level the guidance fades, as it would exaggerate the size of the whole case."""
POINTS_PER_EXAMPLE, EXAMPLES_PER_CASE, MAX_EXAMPLES, VALIDATION_EXAMPLES = 1400, 10, 600, 24
MAX_COPIES, CPU_BATCH_POINTS, GPU_BATCH_POINTS = 8, 2200, 100_000
CUT_SHARE, CUT_REACHES, SUBSET_SHARE = 0.2, (3.0, 25.0), 0.1
"""The share of examples that are given up to a reach from their roots, and the share that lack some of their trees."""
LEAST_AFFINE_STD, AFFINE_STD, WARP_STD, WARP_WAVES, WARP_WAVENUMBER = 0.015, 0.04, 1.5, 12, 0.22
"""Examples are turned, stretched and warped. The network is told how much, so that its samples are not."""
NO_BOUND = 1e6


class Refinement(Stage):
    sampler: (
        Tensor  # The weight of the guidance, the share of noise that a step leaves, and the gain of the fine bends.
    )
    bounds: Tensor  # A box that holds nearly every training case.
    straight: Tensor  # Whether the cohort's branches are straight lines.

    def __init__(self, settings: Settings, space: Normalisation) -> None:
        super().__init__()
        self._spaces = (space,)  # Not as a submodule, because stages 1 and 2 sample in another precision.
        self.denoiser = Denoiser(settings.refinement_width, len(space.families))
        self.outline = OutlinePrior()
        self.register_buffer("sampler", torch.tensor([1.6, 0.07, 1.2]))
        self.register_buffer("bounds", torch.tensor([[-NO_BOUND] * 3, [NO_BOUND] * 3]))
        self.register_buffer("straight", torch.tensor(False))

    def segments_of(self, cases: Sequence[SlottedCase]) -> list[Segments]:
        return [Segments.of(*self._spaces[0].to_batch([case])) for case in cases]

    def tensors(self, cases: Sequence[Segments]) -> Examples:
        arrays = padded([point_arrays(case, self._spaces[0].families) for case in cases])
        return {name: torch.tensor(each) if name == "sizes" else to_tensor(each, self) for name, each in arrays.items()}

    def optimiser(self) -> torch.optim.Optimizer:
        hidden = (
            each for name, each in self.named_parameters() if each.dim() == 2 and (".mix" in name or "embed" in name)
        )
        return Muon(self.parameters(), hidden)

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        """An example is a noise level, and as many cases of like size as have about `POINTS_PER_EXAMPLE` points."""
        count = min(EXAMPLES_PER_CASE * len(cases), MAX_EXAMPLES if training else VALIDATION_EXAMPLES)
        return self.tensors(sorted(self.segments_of(cases), key=lambda case: len(case.nodes))) | {
            "slots": torch.arange(count)
        }

    def calibrate(self, examples: Examples) -> None:
        self.denoiser.calibrate(PointForest(examples))

    def adapt(self, examples: Examples) -> None:
        if (self.denoiser.signal == 1).all():  # The model to start from has no refinement.
            self.calibrate(examples)

    def learn_limits(self, cases: Sequence[SlottedCase]) -> None:
        branches = [branch for case in cases for _, tree in case for branch in tree.branches]
        chords = curves.norm(np.array([each.points_mm[-1] - each.points_mm[0] for each in branches]))
        self.straight.fill_(bool(np.mean(chords > (1 - 1e-6) * np.array([b.length_mm for b in branches])) > 0.95))
        self.bounds.copy_(torch.tensor([[-NO_BOUND], [NO_BOUND]]))
        if len(cases) >= MIN_CASES:
            scales = self._spaces[0].scales
            points = [np.vstack([t.rows[:, XYZ] * scales(slot) for slot, t in case]) / SPACING for case in cases]
            for row, sign in zip(self.bounds, (-1, 1), strict=True):
                reaches = np.array([(sign * each).max(axis=0) for each in points]).T
                row.copy_(sign * torch.tensor([private_quantiles(each, np.array([2.5]))[0] for each in reaches]))

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the log of each estimate's squared error, which weighs all noise levels alike."""
        sizes = examples["sizes"]
        middle = int(torch.randint(len(sizes), ()))
        copies = min(max(round(POINTS_PER_EXAMPLE / int(sizes[middle])), 1), len(sizes), MAX_COPIES)
        count = len(indices) * copies
        chosen = torch.randint(max(middle + 1 - count, 0), min(middle + count, len(sizes)), (count,))
        size, device = int(sizes[chosen].max()), self.bounds.device
        batch = {name: each[chosen.to(device), :size] for name, each in examples.items() if each.dim() > 1}
        # The golden ratio spreads consecutive examples evenly over the levels.
        places = (np.repeat(indices, copies) * 0.618034 + np.tile(np.arange(copies), len(indices)) / copies) % 1
        level = to_tensor(np.exp(np.interp(places, [0, 1], np.log(TRAINING_LEVELS)))[:, None], self)
        warp = (1.4 * torch.rand_like(level) - 0.4).clamp(min=0) * self.training
        forest = PointForest(self._augmented(batch, warp) if self.training else batch)
        noisy = forest.positions + forest.by_point(level) * torch.randn_like(forest.positions) * ~forest.given
        errors = (
            forest.mean((each - forest.positions).square()).mean(1) / self.denoiser.error_scale(level)[:, 0] ** 2
            for each in self.denoiser(noisy, level, warp, forest)
        )
        first, final = ((each + 0.05).log().mean() for each in errors)
        return {"first": 0.3 * first, "final": final}

    def _augmented(self, batch: Examples, warp: Tensor) -> Examples:
        cases, size = batch["parents"].shape
        flips, amount = torch.nn.functional.pad(batch["sides"][..., None], (0, 2), value=1.0), warp[..., None]

        def normal(*shape: int) -> Tensor:
            return torch.randn(cases, *shape, device=warp.device)

        def uniform(*shape: int) -> Tensor:
            return torch.rand(cases, *shape, device=warp.device)

        points, twist = batch["positions"] * flips, normal(3, 3)
        linear = (LEAST_AFFINE_STD + AFFINE_STD * amount) * (0.7 * (twist - twist.mT) + torch.diag_embed(normal(3)))
        waves = (WARP_WAVENUMBER * points @ normal(3, WARP_WAVES) + 2 * math.pi * uniform(1, WARP_WAVES)).sin()
        points = points + points @ linear + WARP_STD * amount * waves @ normal(WARP_WAVES, 3) * (2 / WARP_WAVES) ** 0.5
        noise = sum(normal(size, TRAITS).gather(1, batch[key][..., None].expand(-1, -1, TRAITS)) for key in _GROUPS)
        reach = CUT_REACHES[0] * (CUT_REACHES[1] / CUT_REACHES[0]) ** uniform(1) * (uniform(1) < CUT_SHARE)
        draws = uniform(size).gather(1, batch["roots"])
        is_kept = (draws >= draws.gather(1, (uniform(1) * (batch["weights"] > 0).sum(1, True)).long())) | (
            uniform(1) > SUBSET_SHARE
        )
        return batch | {
            "positions": points * flips,
            "traits": batch["traits"] + noise * self.denoiser.traits.spread * warp.new_tensor(TRAIT_NOISE),
            "given": batch["given"] | (batch["reaches"] < reach),
            "weights": batch["weights"] * is_kept,
        }

    def refine(
        self,
        cases: Sequence[Segments],
        randoms: Sequence[np.random.Generator],
        strength: float = 1.0,
        free: bool = True,
    ) -> Iterator[Floats]:
        """Yield each case's new points. `strength` sets the first noise level, and `free` cases keep to the bounds."""
        levels = LEVELS[round((1 - strength) * len(LEVELS)) :]
        budget = CPU_BATCH_POINTS if self.bounds.is_cpu else GPU_BATCH_POINTS
        count = max(budget // max(len(case.nodes) for case in cases), 1)
        for start in range(0, len(cases), count):
            forest = PointForest(self.tensors(group := cases[start : start + count]))
            noise = np.zeros((forest.cases, forest.size, 3))
            for case, own, random in zip(group, noise, randoms[start:], strict=False):
                own[: len(case.nodes)] = random.standard_normal((len(case.nodes), 3))
            points = forest.by_case(self.denoise(forest, to_tensor(noise.reshape(-1, 3), self), levels, free))
            yield from (SPACING * own[: len(case.nodes)] for case, own in zip(group, to_array(points), strict=True))

    @torch.inference_mode()
    def denoise(self, forest: PointForest, noise: Tensor, levels: Sequence[float], free: bool) -> Tensor:
        """Add noise to the points and take it out again, with the second-order solver DPM-Solver++(2M).

        Each estimate is guided away from the network's first one, which saw no neighbours. That spreads the vessels.
        """
        (guidance, leftover, _), ones = self.sampler, noise.new_ones(forest.cases, 1)
        estimate, previous = forest.positions, None
        noisy = estimate + max(levels, default=0) * noise * ~forest.given
        for level, following in zip(levels, [*levels[1:], 0.0], strict=False):
            first, estimate = self.denoiser(noisy, level * ones, 0 * ones, forest)
            weight = 1 / (1 + (level / GUIDED_BELOW) ** 2)
            estimate = estimate + weight * guidance * (estimate - first)
            estimate = torch.where(forest.given, noisy, estimate.clamp(*self.bounds)) if free else estimate
            estimate = estimate + weight * leftover * (noisy - estimate) * bool(following)
            target, previous = estimate if previous is None else 1.5 * estimate - 0.5 * previous, estimate
            noisy = target + following / level * (noisy - target)
        return estimate

    def fit_outline(self, real: Sequence[SlottedCase], drafts: Sequence[Segments]) -> None:
        samples = self.refine(drafts, [np.random.default_rng(number) for number in range(len(drafts))])
        self.outline.fit(
            [case.rows[:, XYZ] * self._flips(case) for case in self.segments_of(real)],
            [points * self._flips(case) for case, points in zip(drafts, samples, strict=True)],
        )

    def outlined(self, case: Segments, points: Floats) -> Floats:
        """Stretch a whole free sample's points towards the cohort's outline."""
        stretched = (self.outline.stretched(points * (flips := self._flips(case))) * flips).astype(float)
        return np.where(case.given[case.nodes, None], points, stretched.clip(*SPACING * to_array(self.bounds)))

    def _flips(self, case: Segments) -> Floats:
        return np.sign([self._spaces[0].scales(slot) for slot in range(case.slots.max() + 1)])[case.slots[case.nodes]]

    def lines(self, case: Segments, points: Floats) -> Floats:
        """Return the case's centerlines through its refined points."""
        lines = case.through(points.astype(float), float(self.sampler[2]))
        if self.straight:
            ends = lines[:, [0, -1], XYZ]
            lines[..., XYZ] = ends[:, :1] + np.linspace(0, 1, lines.shape[1])[:, None] * (ends[:, 1:] - ends[:, :1])
        return lines


_GROUPS = "nodes", "roots"
