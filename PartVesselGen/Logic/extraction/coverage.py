"""Measures how much of a mask its centerlines cover, and refuses a mask that they mostly miss."""

from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import GREATEST_WIDTH, RADIUS, XYZ, Case, Floats
from PartVesselGen.Logic.vessels.sphere_search import within_spheres

POOR_COVERAGE = 0.95
"""A case gets a warning if the wide spheres cover less than this fraction of the mask."""
NO_VESSEL_COVERAGE = 0.35
"""A case is refused if the wide spheres cover less than this fraction of the mask."""
WIDE_RADIUS_WIDTHS = 0.6
"""The radius of a wide sphere, as a fraction of its section's greatest width."""


@dataclass(frozen=True)
class Coverage:
    """The fractions of a mask's voxel centres that lie inside spheres on its centerlines, grown by a voxel diagonal."""

    inscribed: float
    """The fraction covered by the inscribed spheres, which leave out much of a flat lumen."""
    wide: float
    """The fraction covered by wide spheres, which are about as wide as the cross-sections' greatest widths."""


def measure_coverage(voxels_mm: Floats, rows: Floats, diagonal_mm: float) -> Coverage:
    """Return the fractions of the voxel centres that the spheres on the centerline points `rows` cover."""
    if not len(rows):
        return Coverage(0.0, 0.0)
    missed_mm = voxels_mm[~within_spheres(voxels_mm, rows, diagonal_mm)]
    wide_radii_mm = np.fmax(rows[:, RADIUS], WIDE_RADIUS_WIDTHS * rows[:, GREATEST_WIDTH])
    is_still_missed = ~within_spheres(missed_mm, np.column_stack([rows[:, XYZ], wide_radii_mm]), diagonal_mm)
    inscribed, wide = 1 - np.array([len(missed_mm), is_still_missed.sum()]) / len(voxels_mm)
    return Coverage(inscribed, wide)


def with_coverage(case: Case, coverage: Coverage) -> Case:
    """Record `coverage.inscribed` in the case's quality. Warn, or refuse the case, if `coverage.wide` is low."""
    if coverage.wide < NO_VESSEL_COVERAGE:
        raise InputError(
            f"centerlines cover only {coverage.wide:.0%} of it, so it is a hollow wall, a sheet or noise, "
            "and no lumen. Check the segmentation."
        )
    if coverage.wide < POOR_COVERAGE:
        case = case.warned(
            f"The centerlines cover only {int(100 * coverage.wide)}% of the mask, so part of it is not a tube."
        )
    return replace(case, quality=replace(case.quality, mask_covered=float(coverage.inscribed)))
