"""Sets the three weights of the refinement's sampler, so that its vessels bend and part as much as the cohort's.

Few steps make vessels too smooth, and guidance makes forks too narrow, by amounts that depend on the anatomy.
"""

from collections.abc import Sequence

import numpy as np
import torch

from PartVesselGen.Logic.generator.default.point_forest import SPACING, Segments
from PartVesselGen.Logic.generator.default.stage3_assembly import CollisionResolver
from PartVesselGen.Logic.generator.default.stage3_refinement import Refinement
from PartVesselGen.Logic.vessels import Floats, Kind, Tree, curves

USUAL, SCALE = np.array([1.6, 0.07, 1.2]), np.array([0.5, 0.04, 0.3])
LIMITS = np.array([0.0, -0.05, 0.3]), np.array([2.0, 0.14, 2.0])
BEND_SCALES = 1.2 * SPACING, 0.4 * SPACING
TOLERANCES = np.array([0.015, 0.01, 0.01])
"""The relative errors in the fork angle and in the two curvatures that are worth moving a weight by its `SCALE`."""
POINTS, MAX_CASES = 28_000, 100


def calibrate_sampler(stage: Refinement, real: Sequence[Tree], drafts: Sequence[Segments]) -> None:
    """Take two Gauss-Newton steps from the usual weights, given normalised real trees and samples of stage 2."""
    target = _statistics(real)

    def take(steps: Floats) -> None:
        stage.sampler.copy_(torch.tensor(np.clip(USUAL + SCALE * steps, *LIMITS)))

    def errors(steps: Floats) -> Floats:
        take(steps)
        trees, points = [], stage.refine(drafts, [np.random.default_rng(number) for number in range(len(drafts))])
        for case, own in zip(drafts, points, strict=True):
            resolver = CollisionResolver(case.parents, stage.lines(case, own), 1.0, bool(stage.straight))
            trees += resolver.trees([Kind.UNKNOWN] * int(case.given.sum()), [""] * len(case.parents))
        return (_statistics(trees) - target) / TOLERANCES

    error = errors(np.zeros(3))
    slopes = np.column_stack([error - errors(-step) for step in np.eye(3)])
    inverse = np.linalg.inv(slopes.T @ slopes + np.eye(3))
    steps = -inverse @ slopes.T @ error
    take(steps - inverse @ (slopes.T @ errors(steps) + steps))


def _statistics(trees: Sequence[Tree]) -> Floats:
    """The logs of the mean fork angle and of the mean curvature at each scale."""
    pairs = ([tree.branches[i].rows for i in own[:2]] for tree in trees for own in tree.children.values() if own[1:])
    angles = [curves.angle_deg(*(curves.start_direction(rows, 0.7 * SPACING) for rows in pair)) for pair in pairs]
    step, found = SPACING / 8, [np.sum(angles) / (len(angles) + 1)]
    lines = [
        curves.resample_by_step(b.points_mm, step) for tree in trees for b in tree.branches if b.length_mm > SPACING
    ]
    for scale in BEND_SCALES:
        steps = [np.diff(curves.smooth(line, scale / step), axis=0) for line in lines]
        found.append(sum(curves.angle_deg(each[1:], each[:-1]).sum() for each in steps) / (sum(map(len, steps)) + 1))
    return np.log(np.add(found, 0.02))
