"""Resamples a scan along the vessels: a straightened reformat of each main one, and each lesion's cross-section."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.measures.grading import SUSPECT, GradedVessel
from PartVesselGen.Logic.measures.straightening import vessel_frames
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, LabelVolume, Origin, curves

HALF_PIXELS, HALF_WIDTH_DIAMETERS = 24, 1.7
"""A view reaches this many pixels, and this many of its vessel's greatest diameters, to each side of the axis."""
MAX_SECTIONS_ALONG, MAX_VESSELS, MAX_LESIONS = 2000, 12, 40
MIN_INSIDE = 0.5
"""The least share of the centerlines that must lie within the scan."""
MIN_CONTRAST = 0.8
"""The least difference between the lumen and its surroundings, in interquartile ranges of those surroundings."""
IN_LUMEN = 255


@dataclass(frozen=True, eq=False)
class Reformat:
    """A straightened vessel, whose S coordinate is minus the distance along it, or one section in its place in RAS."""

    title: str
    scan: LabelVolume
    lumen: LabelVolume
    """On the same grid, from 0 outside the mask to `IN_LUMEN`. The outline lies halfway."""

    @property
    def is_section(self) -> bool:
        return len(self.scan.labels) == 1

    @property
    def distances_mm(self) -> Floats:
        return -self.scan.origin_mm[2] - self.scan.axes_mm[0, 2] * np.arange(len(self.scan.labels))


def placed_in_scan(case: Case, scan: LabelVolume) -> Case:
    """Return the case where it lies in its scan. VMTK saves surfaces in RAS without saying so, and they read as LPS."""
    if (inside := _share_inside(case, scan)) >= MIN_INSIDE:
        return case
    if _share_inside(turned := case.transformed(np.diag(LPS_RAS)), scan) == 1:
        return turned.warned("The vessels lie in the scan only with RAS and LPS swapped, and were moved there.")
    raise InputError(f"only {inside:.0%} of the vessels lie within it. Give the scan that they were segmented from.")


def _share_inside(case: Case, scan: LabelVolume) -> float:
    indices = scan.to_indices(np.concatenate([tree.rows[:, XYZ] for tree in case.trees]))
    return float(((indices > -1) & (indices < scan.labels.shape)).all(axis=1).mean())


def reformats_of(findings: Findings, scan: LabelVolume) -> tuple[list[Reformat], dict[str, Any]]:
    """Return the reformats, and the report's record of them: their titles, their grey window, and any warning."""
    sampler = _Sampler(findings.case, scan)
    straightened = [sampler.straightened(vessel) for vessel in findings.main_vessels[:MAX_VESSELS]]
    spans = [(v, span) for v in findings.graded for span in v.lesions]
    spans += [(v, span) for v in findings.main_vessels for span in v.unassessable if span.reason in SUSPECT]
    sections = []
    for vessel, span in spans[:MAX_LESIONS]:
        at, what = (
            vessel.distances_mm[span.throat],
            SUSPECT.get(span.reason) or percent_text(vessel.percents[span.throat]),
        )
        sections.append(sampler.section(vessel, at, f"{title_of(vessel)} at {at:.0f} mm, {what}"))
    values, lumens = (
        np.concatenate([getattr(r, key).labels.ravel()[::7] for r in straightened]) for key in ("scan", "lumen")
    )
    lumen, around = (
        np.median(values[lumens >= min(lumens.max(), 0.9 * IN_LUMEN)]),
        np.percentile(values[lumens == 0], [2, 25, 50, 75, 98]),
    )
    contrast, spread = lumen - around[2], around[3] - around[1]
    # Air and bone would otherwise stretch the window until the lumen is grey.
    low, high = np.clip(around[[0, 4]], *(around[2] + max(abs(contrast), spread / 4) * np.array([-1, 2])))
    low, high = min(low, lumen + contrast / 2), max(high, lumen + contrast / 2)
    is_faint = abs(contrast) <= MIN_CONTRAST * spread and around[1] - spread / 10 <= lumen <= around[3] + spread / 10
    return straightened + sections, {
        "simulated": scan.simulated or findings.case.origin is Origin.SIMULATED,
        "reformats": [each.title for each in straightened + sections],
        "window": [float(low), float(max(high, low + 1e-6))],
        "warning": "The lumen does not stand out in the scan. Check that it is the scan which was segmented."
        * bool(is_faint),
    }


class _Sampler:
    def __init__(self, case: Case, scan: LabelVolume) -> None:
        self._scan, self._outside = scan, float(scan.labels[::4, ::4, ::4].min())
        points = np.concatenate([tree.rows[:, XYZ] for tree in case.pieces])
        self._mask = case.mask and case.mask.around(points, 2 * max(t.rows[:, 3].max() for t in case.pieces))
        self._offsets = np.mgrid[-HALF_PIXELS : HALF_PIXELS + 1, -HALF_PIXELS : HALF_PIXELS + 1].transpose(1, 2, 0)

    def straightened(self, vessel: GradedVessel) -> Reformat:
        pixel = self._pixel_mm(vessel)
        distances, points, frames = vessel_frames(
            vessel.path, step := max(pixel, vessel.path.stop_mm / MAX_SECTIONS_ALONG)
        )
        axes, corner = (
            np.fliplr(np.diag([-step, -pixel, pixel])),
            [-HALF_PIXELS * pixel, HALF_PIXELS * pixel, -distances[0]],
        )
        return self._reformat(title_of(vessel), vessel, distances, points, frames, axes, np.array(corner))

    def section(self, vessel: GradedVessel, at_mm: float, title: str) -> Reformat:
        distances, points, frames = vessel_frames(vessel.path, pixel := self._pixel_mm(vessel))
        here = [int(np.abs(distances - at_mm).argmin())]
        axes = frames[here[0]] * pixel
        corner = points[here[0]] - HALF_PIXELS * (axes[1] + axes[2])
        return self._reformat(
            title, vessel, distances[here], points[here], frames[here], axes * [[-1], [1], [1]], corner
        )

    def _pixel_mm(self, vessel: GradedVessel) -> float:
        widest = np.percentile(vessel.path.profile.own_diameters_mm, 95)
        return float(max(HALF_WIDTH_DIAMETERS * widest, 6 * self._scan.voxel_mm) / HALF_PIXELS)

    def _reformat(
        self, title: str, vessel: GradedVessel, distances: Floats, points: Floats, frames: Floats, *grid: Floats
    ) -> Reformat:
        offsets = self._offsets * self._pixel_mm(vessel)
        positions = points[:, None, None] + offsets @ frames[:, None, 1:]
        scan = _interpolated(self._scan, positions, self._outside)
        if self._mask:
            lumen = _interpolated(self._mask, positions, 0)
        else:
            profile = vessel.path.profile
            radii = np.interp(distances, vessel.distances_mm, profile.diameters_mm * ~profile.bridged / 2, right=0)
            depths = (radii[:, None, None] - curves.norm(offsets)) / self._pixel_mm(vessel)
            lumen = np.clip(0.5 + depths, 0, 1) * (radii > 0)[:, None, None]
        if self._scan.labels.dtype.kind in "iu":
            scan = np.rint(scan).astype(self._scan.labels.dtype)
        volume = LabelVolume(scan, grid[0], grid[1])
        return Reformat(title, volume, replace(volume, labels=np.rint(IN_LUMEN * lumen).astype(np.uint8)))


def _interpolated(volume: LabelVolume, positions_mm: Floats, outside: float) -> Floats:
    indices = np.moveaxis(volume.to_indices(positions_mm), -1, 0)
    return map_coordinates(volume.labels, indices, np.float32, order=1, cval=outside)


def write_reformats(reformats: Sequence[Reformat], path: Path) -> None:
    arrays: dict[str, Any] = {}
    for number, each in enumerate(reformats):
        parts = each.scan.labels, each.lumen.labels, each.scan.axes_mm, each.scan.origin_mm
        arrays |= {
            f"{number}-{key}": part for key, part in zip(("scan", "lumen", "axes", "origin"), parts, strict=True)
        }
    with path.open("wb") as file:
        np.savez(file, **arrays)


def read_reformats(titles: Sequence[str], path: Path) -> list[Reformat]:
    with np.load(path) as file:
        return [
            Reformat(
                title,
                *(LabelVolume(file[f"{n}-{key}"], file[f"{n}-axes"], file[f"{n}-origin"]) for key in ("scan", "lumen")),
            )
            for n, title in enumerate(titles)
        ]
