"""The reading of the coronary masks, made binary: lesions, carved stenoses, repeatability, names and segments."""

import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import DATA, coronary_masks, held_out_masks, read_mask, show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.reformats import HALF_PIXELS
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES
from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reading import Findings, read_findings
from PartVesselGen.Logic.findings.records import VesselFinding, VesselState
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints, LabelVolume, curves

CARVED_SEGMENTS = 1, 2, 6, 7, 11
CLEAR_BEFORE_MM, CLEAR_AFTER_MM = 7.0, 18.0
"""A stenosis is carved where the mask is unbroken this far before and after its centre, and at least 2.2 mm wide."""
ROUNDS = 3


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    held = held_out_masks()
    groups = {"20 for setting the rules": [p for p in coronary_masks() if p not in held], "10 held out": held}
    found = {path: read(read_mask(path)) for path in coronary_masks()}
    errors = {path: list(carved_errors(path, found[path])) for path in found if path.name.startswith("Normal")}
    tables: list[list[dict[str, Any]]] = [[], [], [], []]
    for name, paths in (groups | {"all 30": coronary_masks()}).items():
        rows = _lesions(paths, found), carved_row(paths, errors), _repeated(paths, found), _names(paths, found)
        for table, row in zip(tables, rows, strict=True):
            table.append({"masks": name} | row)
    titles = (
        "Masks with a lesion of 50% or more, and the states of their main arteries",
        "Stenoses of 50 to 80% carved into the Normal masks",
        "A main artery's stenosis in two segmentations of one scan: 95% limits of agreement, in points",
        "Names and segments against the labels",
    )
    for title, table in zip(titles, tables, strict=True):
        show(title, table)
    offsets = np.array(list(_reformat_offsets()))
    row = {"lesions": len(offsets), "within 1 mm": (offsets < 1).sum(), "worst, mm": offsets.max()}
    show("From a synthetic scan's lesion to the darkest section of its reformat", [row])


def _reformat_offsets() -> Iterator[float]:
    """Put a 65% stenosis into each main artery of simulated hearts, and read their scans with their own labels."""
    for seed in range(4):
        specs = [f"vessel={name},severity=65,length=8,at=12:25" for name in MAIN_ARTERIES[1:]]
        (heart,) = api.simulate(1, seed, stenosis=specs)
        with tempfile.TemporaryDirectory() as folder:
            api.synthesize(case=heart, seed=seed, out=folder)
            scan = Path(folder, "imagesTr", "0000_0000.nii.gz")
            result = api.compare(Path(folder, "labelsTr"), "none", scan=scan, anatomy="coronary")
        for vessel, reformat in list(zip(result.main_vessels, result.reformats, strict=False))[1:]:
            core, distances = np.s_[HALF_PIXELS - 2 : HALF_PIXELS + 3], reformat.distances_mm
            proximal = (distances > 5) & (distances < 32)
            darkest = distances[proximal][reformat.scan.labels[proximal, core, core].mean(axis=(1, 2)).argmin()]
            point = curves.at(vessel.path.rows, np.array([vessel.path.start_mm + darkest]))[0, XYZ]
            yield min(float(curves.norm(point - lesion.centre_mm)) for lesion in heart.lesions)


def read(volume: LabelVolume) -> Findings:
    binary = replace(volume, labels=np.minimum(volume.labels, 1))
    return read_findings(with_vessel_names(extract_case(binary, coronary=True)))


def _labels_at(volume: LabelVolume, points_mm: Floats) -> Ints:
    indices = np.argwhere(volume.labels)
    return volume.labels[tuple(indices.T)][KDTree(volume.to_mm(indices)).query(points_mm)[1]]


def _lesions(paths: Sequence[Path], found: dict[Path, Findings]) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for group in ("Normal", "Diseased"):
        own = [found[path] for path in paths if path.name.startswith(group)]
        severe = sum(any((lesion.stenosis_percent or 0) >= 50 for lesion in each.lesions) for each in own)
        burden = np.median([sum(v.proximal_narrowed_mm or 0 for v in each.vessels.values()) for each in own])
        row |= {group: f"{severe} of {len(own)}", f"{group} burden, median mm": burden}
    return row | Counter(str(artery.state) for path in paths for artery in _main_arteries(found[path]))


def _main_arteries(findings: Findings) -> list[VesselFinding]:
    return [finding for vessel, finding in findings.vessels.items() if vessel.name in MAIN_ARTERIES]


def carved_errors(path: Path, before: Findings) -> Iterator[float]:
    """Carve one stenosis into each artery at a time, and yield each one's error in points, or NaN if it is missed."""
    volume, random = read_mask(path), np.random.default_rng(int(path.name.split("_")[1].split(".")[0]))
    indices, rows = np.argwhere(volume.labels), np.concatenate([tree.rows for tree in before.case.pieces])
    points = volume.to_mm(indices)
    to_any = KDTree(rows[:, XYZ]).query(points)[0]
    for _ in range(ROUNDS):
        labels, truths = volume.labels.copy(), []
        for vessel in (each for each in before.main_vessels if each.id.name != "LM"):
            if not (sites := list(_sites(vessel, volume))):
                continue
            (at, healthy), severity, length = sites[random.integers(len(sites))], *random.uniform([50, 6], [80, 14])
            offsets = np.linspace(-length, length, 201)
            axis = curves.at(vessel.path.rows, vessel.path.start_mm + at + offsets)[:, XYZ]
            distances, nearest = KDTree(axis).query(points)
            depth = np.cos(np.pi * np.minimum(np.abs(offsets[nearest]) / length, 0.5)) ** 2
            radii = healthy / 2 * (1.2 * (1 - depth) + depth * (1 - severity / 100))
            labels[tuple(indices[(depth > 1e-6) & (distances > radii) & (distances < to_any + 0.3)].T)] = 0
            truths.append((axis[100], severity))
        lesions = [row for row in read(replace(volume, labels=labels)).lesions if row.assessable]
        for centre, severity in truths:
            near = (row for row in lesions if curves.norm(centre - [row.r_mm, row.a_mm, row.s_mm]) < 5)
            yield max((row.stenosis_percent or 0 for row in near), default=np.nan) - severity


def _sites(vessel: GradedVessel, volume: LabelVolume) -> Iterator[tuple[float, float]]:
    """Distances along an artery at which to carve, each with the mask's median diameter around it."""
    profile, distances = vessel.profile, vessel.distances_mm
    places = np.arange(CLEAR_BEFORE_MM, vessel.path.stop_mm - vessel.path.start_mm - CLEAR_AFTER_MM)
    segments = _labels_at(volume, profile.points_mm[np.searchsorted(distances, places)])
    for at in places[np.isin(segments, CARVED_SEGMENTS)]:
        is_broken = profile.bridged[(distances > at - CLEAR_BEFORE_MM) & (distances < at + CLEAR_AFTER_MM)].any()
        if not is_broken and (healthy := np.median(profile.diameters_mm[np.abs(distances - at) < 7])) >= 2.2:
            yield float(at), float(healthy)


def carved_row(paths: Sequence[Path], errors: dict[Path, list[float]]) -> dict[str, Any]:
    found = np.array([error for path in paths for error in errors.get(path, ())])
    row = {"carved": len(found), "reported": np.isfinite(found).sum(), "within 10 points": np.sum(np.abs(found) <= 10)}
    return row | {"%": 100 * np.mean(np.abs(found) <= 10), "mean error": np.nanmean(found), "SD": np.nanstd(found)}


def _repeated(paths: Sequence[Path], found: dict[Path, Findings]) -> dict[str, Any]:
    pairs = []
    for path in (path for path in paths if (DATA / "coronary-masks-second" / path.name).exists()):
        one, other = (
            {row.vessel.name: row for row in _main_arteries(each) if row.stenosis_percent is not None}
            for each in (found[path], read(read_mask(DATA / "coronary-masks-second" / path.name)))
        )
        pairs += [(one[name], other[name]) for name in one if name in other]
    row = {}
    for title, states in (("with a percent", None), ("complete", {VesselState.COMPLETE})):
        chosen = (pair for pair in pairs if states in (None, {each.state for each in pair}))
        gaps = np.array([(first.stenosis_percent, second.stenosis_percent) for first, second in chosen]) @ [1, -1]
        low, high = gaps.mean() + np.array([-1.96, 1.96]) * gaps.std(ddof=1)
        row[f"{title} in both"] = f"{low:.0f} to {high:.0f} ({len(gaps)} arteries)"
    return row


def _names(paths: Sequence[Path], found: dict[Path, Findings]) -> dict[str, Any]:
    """An artery is misnamed if most of its lumen carries the labels of other arteries and their branches."""
    families = {"LM": "LM", "LAD": "LAD D1 D2", "LCx": "LCx OM1 OM2 L-PDA L-PLB", "RCA": "RCA R-PDA R-PLB"}
    right, agreed = [], []
    for path in paths:
        volume, findings = read_mask(path), found[path]
        for vessel in (each for each in findings.main_vessels if each.id.name in families):
            own, profile = vessel.is_own & ~vessel.profile.bridged, vessel.profile
            names = [SCHEMES["scct"][value] or "" for value in _labels_at(volume, profile.points_mm[own])]
            right.append(
                np.average(1.0 * np.isin(names, families[vessel.id.name].split()), weights=vessel.weights_mm[own]) > 0.5
            )
        middles = np.array([[row.middle_r_mm, row.middle_a_mm, row.middle_s_mm] for row in findings.segments])
        agreed += list(_labels_at(volume, middles) == [row.segment for row in findings.segments])
    row = {"main arteries named": len(right), "misnamed": len(right) - sum(right), "segments": len(agreed)}
    return row | {"agree, %": 100 * np.mean(agreed)} | Counter(f"{found[path].dominance} dominance" for path in paths)
