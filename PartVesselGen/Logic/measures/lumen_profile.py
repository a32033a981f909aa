"""The lumen's diameter along a path through a tree, beside its estimated healthy (reference) diameter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.measures.left_main import with_trunk_restored
from PartVesselGen.Logic.measures.stretches import path_reference, path_stretches
from PartVesselGen.Logic.measures.tree_paths import fork_distances, path_rows
from PartVesselGen.Logic.vessels import AREA, RADIUS, XYZ, Bools, Floats, Kind, Tree, curves, is_invented
from PartVesselGen.Logic.vessels.roots import cap_length

FADED_RATIO = 0.9
"""Segmentations fade out distally, so a final stretch that stays below this share of the reference is not graded."""
RECOVERY_FACTOR = 1.4
"""A fading stretch is still graded upstream of a point at which it has widened again by this factor."""
NEAR_FORK_RADII = 8
"""Within this many radii of a fork, a cross-section may take in part of the other branch."""
MAX_OVALNESS = 1.2
"""Near a fork, a section's ratio of lumen to inscribed diameter is capped at this many times the path's median."""
FIT_POINTS_PER_RADIUS = 3
"""The reference is fitted on an even grid with this many points per median radius."""
FIT_POINTS_RANGE = 8, 3000
"""The least and the greatest number of points in the grid of the reference fit."""


@dataclass(frozen=True, eq=False)
class LumenProfile:
    """The measured and the reference diameter along a path, sampled at distances from its root."""

    distances_mm: Floats
    points_mm: Floats
    diameters_mm: Floats
    """The lumen diameter, which grading, flow and percentiles all use: that of a circle with the section's area.

    Near a fork, where a section takes in the other branch, it is capped by `MAX_OVALNESS`, but not below the reference.
    """
    reference_mm: Floats
    measurable: Bools
    """False on gaps, the inlet's rounded cap, communicating arteries, sections that the image's border cuts, and where
    the segmentation fades out distally."""
    bridged: Bools
    bulges_mm: Floats
    """A row with the start and the stop of each stretch that is wider than the vessel before and after it."""


class LumenProfiles:
    """A cache of lumen profiles, so that a path on which several vessels lie is fitted only once.

    `widest_healthy_mm` is the greatest diameter that the case's own arteries can have in health. A graft has no limit.
    """

    def __init__(self, widest_healthy_mm: float = np.inf) -> None:
        self.widest_healthy_mm = widest_healthy_mm
        self._fitted: dict[tuple[Tree, tuple[int, ...]], LumenProfile] = {}

    def of(self, tree: Tree, path: Sequence[int]) -> LumenProfile:
        key = tree, tuple(path)
        if key not in self._fitted:
            self._fitted[key] = fit_profile(tree, path, np.inf if tree.kind is Kind.GRAFT else self.widest_healthy_mm)
        return self._fitted[key]


def area_equivalent_radii(rows: Floats) -> Floats:
    """Return the radius of a circle with each section's area, or the inscribed radius where none was measured."""
    radii = rows[:, RADIUS].copy()
    has_area = rows[:, AREA] > 0
    radii[has_area] = np.sqrt(rows[has_area, AREA] / np.pi)
    return radii


def section_radii(rows: Floats) -> Floats:
    """Return each section's area-equivalent radius, or its inscribed radius if that is larger or no area is known."""
    return np.fmax(np.sqrt(rows[..., AREA] / np.pi), rows[..., RADIUS])


def fit_profile(tree: Tree, path: Sequence[int], widest_healthy_mm: float = np.inf) -> LumenProfile:
    """Measure the lumen along a root-to-tip path, and fit its reference diameter."""
    rows = path_rows(tree, path)
    arcs = curves.arc_lengths(rows)
    has_areas = bool((rows[:, AREA] > 0).any())
    inscribed_radii = rows[:, RADIUS].copy()
    rows[:, RADIUS] = area_equivalent_radii(rows)
    capped_diameters = 2 * _capped_near_forks(rows[:, RADIUS], inscribed_radii, arcs, fork_distances(tree, path))
    inlet_cap_mm = min(cap_length(rows), tree.branches[path[0]].length_mm / 2)

    fit_points = int(np.clip(FIT_POINTS_PER_RADIUS * arcs[-1] / curves.median(rows[:, RADIUS]), *FIT_POINTS_RANGE))
    grid = np.linspace(0, arcs[-1], fit_points)
    grid_diameters = np.interp(grid, arcs, capped_diameters)
    stretches = path_stretches(tree, path)
    fit = path_reference(
        grid, curves.interpolated(rows, arcs, grid), grid_diameters, stretches, inlet_cap_mm, widest_healthy_mm
    )

    # The centerline's own points are kept among the samples, so that no throat falls between two.
    distances = np.union1d(arcs, grid)
    samples = curves.interpolated(rows, arcs, distances)
    reference = np.interp(distances, grid, with_trunk_restored(tree, path, grid, grid_diameters, fit.reference_mm))
    # An inscribed sphere is also small in a flat lumen, so the cap may remove an excess, but never make a narrowing.
    fork_cap = np.maximum(np.interp(distances, arcs, capped_diameters), reference)
    diameters = np.minimum(2 * samples[:, RADIUS], fork_cap)
    bridged = is_invented(samples)
    measurable = ~bridged & (np.interp(distances, grid, fit.is_gradable) == 1)
    measurable &= distances >= inlet_cap_mm
    measurable &= distances <= distances[_last_point_before_fading(diameters, reference, bridged)]
    if has_areas:
        measurable &= np.isfinite(samples[:, AREA])
    return LumenProfile(
        distances_mm=distances,
        points_mm=samples[:, XYZ],
        diameters_mm=diameters,
        reference_mm=reference,
        measurable=measurable,
        bridged=bridged,
        bulges_mm=np.reshape(fit.bulges_mm, (-1, 2)),
    )


def _capped_near_forks(radii: Floats, inscribed_radii: Floats, arcs: Floats, forks_mm: Floats) -> Floats:
    """Cap area-equivalent radii near forks, where a section takes in the other branch but its sphere does not."""
    greatest_ratio = max(curves.median(radii / inscribed_radii), 1) * MAX_OVALNESS
    is_near_fork = (np.abs(forks_mm[:, None] - arcs) < NEAR_FORK_RADII * inscribed_radii).any(axis=0)
    return np.where(is_near_fork, np.minimum(radii, greatest_ratio * inscribed_radii), radii)


def _last_point_before_fading(diameters: Floats, reference: Floats, bridged: Bools) -> int:
    """Return the index of the last point to grade, before the segmentation fades out distally.

    That is the last point that reaches `FADED_RATIO` of the reference or, if later, the last at which the lumen has
    widened again by `RECOVERY_FACTOR`.
    """
    last_full = np.flatnonzero(~bridged & (diameters >= FADED_RATIO * reference)).max(initial=0)
    tail = np.where(bridged, np.nan, diameters)[last_full:]
    has_recovered = tail > RECOVERY_FACTOR * np.fmin.accumulate(tail)
    return int(last_full + np.flatnonzero(has_recovered).max(initial=0))
