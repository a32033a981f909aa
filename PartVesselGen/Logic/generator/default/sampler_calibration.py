"""Sets the three weights of the refinement's sampler, so that its curvatures and fork angles match the cohort's.

Few steps make vessels too smooth, and guidance makes forks too narrow, by amounts that depend on the anatomy.
"""

import itertools
import time
from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.diffusion_sampler import NOISE_STDS_SPACINGS
from PartVesselGen.Logic.generator.default.stage3_assembly import CaseAssembler
from PartVesselGen.Logic.generator.default.stage3_refinement import DEFAULT_SAMPLER_WEIGHTS, Refinement
from PartVesselGen.Logic.generator.layers import fill_buffer
from PartVesselGen.Logic.runtime import Progress
from PartVesselGen.Logic.vessels import Floats, Kind, Tree, curves

WEIGHT_STEPS = np.array([0.5, 0.04, 0.3])
"""The unit in which each weight's change is measured. The weights are in the order of `Refinement.sampler`."""
MIN_WEIGHTS = np.array([0.0, -0.05, 0.3])
MAX_WEIGHTS = np.array([2.0, 0.14, 2.0])
TOLERANCES = np.array([0.015, 0.01, 0.01])
"""The relative errors in the fork angle and in the two curvatures that are worth moving a weight by one step."""
CURVATURE_SCALES_UNITS = 1.2 * DIFFUSION_SPACING_UNITS, 0.4 * DIFFUSION_SPACING_UNITS
"""The stds of the Gaussians with which centerlines are smoothed before their curvature is measured."""
FORK_ANGLE_LENGTH_UNITS = 0.7 * DIFFUSION_SPACING_UNITS
"""The length over which the direction of a fork's children is measured."""
CALIBRATION_POINTS = 28_000
"""The calibration samples as many cases as have about this many points in all."""
MAX_CALIBRATION_CASES = 100
MAX_SAMPLE_LENGTH_RATIO = 2.0
"""A sample that is this many times as long as the longest real case would take more than its share of the time."""
PASSES = 5
"""How often the samples are refined: at the default weights, once for each weight, and after the first step."""


def calibration_case_count(cohort_size: int, cohort_length_units: float) -> int:
    """Return how many cases to sample for the calibration, given the total vessel length of the cohort."""
    enough = int(CALIBRATION_POINTS * DIFFUSION_SPACING_UNITS * cohort_size / cohort_length_units) + 1
    return min(enough, MAX_CALIBRATION_CASES, 3 * cohort_size)


def usable_samples(coarse_samples: Sequence[CaseSegments], longest_case_units: float) -> list[CaseSegments]:
    """Leave out samples that are far longer than any real case, as those of a briefly trained stage 1 can be."""
    return [case for case in coarse_samples if case.lengths.sum() <= MAX_SAMPLE_LENGTH_RATIO * longest_case_units]


def estimated_seconds(stage: Refinement, coarse_samples: Sequence[CaseSegments]) -> float:
    """Return about how long a calibration on these samples takes, by timing one denoising step on them."""
    steps = len(NOISE_STDS_SPACINGS)
    randoms = [np.random.default_rng(0) for _ in coarse_samples]
    started_at = time.monotonic()
    list(stage.refine(coarse_samples, randoms, strength=1 / steps, bounded=True))
    return PASSES * steps * (time.monotonic() - started_at)


def calibrate_sampler(
    stage: Refinement, real: Sequence[Tree], coarse_samples: Sequence[CaseSegments], progress: Progress
) -> None:
    """Set `stage.sampler` so that the refined `coarse_samples` match the `real` trees in fork angle and curvature.

    This takes two regularised Gauss-Newton steps from the default weights. The `real` trees are in normalised units.
    """
    target = _statistics(real)
    passes_done = itertools.count()

    def set_weights(steps: Floats) -> None:
        weights = np.array(DEFAULT_SAMPLER_WEIGHTS) + WEIGHT_STEPS * steps
        fill_buffer(stage.sampler, np.clip(weights, MIN_WEIGHTS, MAX_WEIGHTS))

    def errors_at(steps: Floats) -> Floats:
        progress("Finishing", next(passes_done), PASSES)
        set_weights(steps)
        return (_statistics(_refined_trees(stage, coarse_samples)) - target) / TOLERANCES

    errors = errors_at(np.zeros(3))
    # Backward differences. Both steps use this Jacobian, and the identity penalises leaving the defaults.
    jacobian = np.column_stack([errors - errors_at(-step) for step in np.eye(3)])
    inverse_hessian = np.linalg.inv(jacobian.T @ jacobian + np.eye(3))
    steps = -inverse_hessian @ jacobian.T @ errors
    gradient = jacobian.T @ errors_at(steps) + steps
    set_weights(steps - inverse_hessian @ gradient)


def _refined_trees(stage: Refinement, cases: Sequence[CaseSegments]) -> list[Tree]:
    """Refine and assemble the cases, in normalised units and without resolving collisions."""
    trees = []
    for case, points in zip(cases, stage.refine_with_fixed_seeds(cases), strict=True):
        lines = stage.centerlines(case, points)
        assembler = CaseAssembler(case.parents, lines, unit_mm=1.0, straight=bool(stage.straight))
        trees += assembler.trees([Kind.UNKNOWN] * len(case.roots), [""] * len(case.parents))
    return trees


def _statistics(trees: Sequence[Tree]) -> Floats:
    """Return the logs of the mean fork angle and of the mean curvature at each scale."""
    return np.log(np.add([_mean_fork_angle_deg(trees), *_mean_turns_deg(trees)], 0.02))  # Finite even for a mean of 0.


def _mean_fork_angle_deg(trees: Sequence[Tree]) -> float:
    angles = []
    for tree in trees:
        for children in tree.children.values():
            if len(children) > 1:
                first = curves.start_direction(tree.branches[children[0]].rows, FORK_ANGLE_LENGTH_UNITS)
                second = curves.start_direction(tree.branches[children[1]].rows, FORK_ANGLE_LENGTH_UNITS)
                angles.append(curves.angle_deg(first, second))
    return np.sum(angles) / (len(angles) + 1)  # The 1 avoids dividing by zero if there is no fork.


def _mean_turns_deg(trees: Sequence[Tree]) -> list[float]:
    """Return the mean angle between consecutive steps of the centerlines, at each scale of smoothing."""
    step = DIFFUSION_SPACING_UNITS / 8
    branches = [branch for tree in trees for branch in tree.branches if branch.length_mm > DIFFUSION_SPACING_UNITS]
    lines = [curves.resample_by_step(branch.points_mm, step) for branch in branches]
    means = []
    for scale in CURVATURE_SCALES_UNITS:
        total_deg = 0.0
        step_count = 0
        for line in lines:
            tangents = np.diff(curves.smooth(line, scale / step), axis=0)
            total_deg += curves.angle_deg(tangents[1:], tangents[:-1]).sum()
            step_count += len(tangents)
        means.append(total_deg / (step_count + 1))
    return means
