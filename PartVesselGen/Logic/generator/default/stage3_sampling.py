"""Takes coarse samples through stage 3: into the atlas's frame, the diffusion, the fine course, and back out."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.generator.default.atlas import Atlas, inverse, transformed
from PartVesselGen.Logic.generator.default.case_segments import CaseSegments
from PartVesselGen.Logic.generator.default.diffusion_sampler import DiffusionSampler
from PartVesselGen.Logic.generator.default.stage3_course import Course
from PartVesselGen.Logic.generator.default.stage3_refinement import Refinement
from PartVesselGen.Logic.vessels import Floats, Ints

NOISE_STDS_SPACINGS = np.geomspace(14, 0.5, 7).tolist()
"""The noise level at each step of the diffusion. What is finer than the last is left to the fine course."""
STEPS_AT_FULL_STRENGTH = 10
"""A strength is a share of so many steps. The last three would be finer than the fine course, which is then kept."""
GUIDANCE = 0.3
"""With less, BraVa's vessels clump, and with more they run too straight."""
RETAINED_NOISE = 0.03
PATIENT_WARP = 0.5
"""A patient is not registered to the atlas, so the denoiser is told that the case is deformed by this much."""


@dataclass(frozen=True)
class Stage3:
    refinement: Refinement
    course: Course
    atlas: Atlas
    families: Ints

    def lines(
        self, cases: Sequence[CaseSegments], randoms: Sequence[np.random.Generator], strength: float, is_free: bool
    ) -> list[Floats]:
        """Return the cases' new centerlines. `strength`, from 0 to 1, sets how much of their own layout is lost."""
        levels = NOISE_STDS_SPACINGS[round((1 - strength) * STEPS_AT_FULL_STRENGTH) :]
        if not levels:
            return [case.lines for case in cases]
        affines = [self.atlas.sample(random if is_free else None) for random in randoms]
        aligned = [transformed(case, affine, self.families) for case, affine in zip(cases, affines, strict=True)]
        guides = self._guides(aligned, randoms, levels, is_free)
        grown = self.course.points_along(aligned, guides, randoms)
        lines = self.course.lines_through(aligned, grown, randoms)
        return [
            transformed(replace(case, lines=own), inverse(affine), self.families).lines
            for case, own, affine in zip(aligned, lines, affines, strict=True)
        ]

    def calibrate(self, real: Sequence[CaseSegments], samples: Sequence[CaseSegments], seconds: float) -> None:
        """Fit the fork angles to those of the `real` cases, on as many of the coarse `samples` as there is time for."""
        stop_at = time.monotonic() + seconds
        random = np.random.default_rng(0)
        aligned = []
        guides = []
        for sample in samples:
            if time.monotonic() < stop_at:
                aligned.append(transformed(sample, self.atlas.sample(None), self.families))
                guides += self._guides(aligned[-1:], [random], NOISE_STDS_SPACINGS, is_free=True)
        self.course.fit_fork_gain(real, aligned, guides)

    def _guides(
        self, cases: Sequence[CaseSegments], randoms: Sequence[np.random.Generator], levels: list[float], is_free: bool
    ) -> list[Floats]:
        sampler = DiffusionSampler(GUIDANCE, RETAINED_NOISE, warp=0.0 if is_free else PATIENT_WARP)
        return [points.astype(float) for points in self.refinement.refine(cases, randoms, sampler, levels)]
