"""Computes all metrics for two arrays on one grid, and averages them over cases."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.blocks import EDGE, BlockMap, VoxelArray, serial_map
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scoring.centerlines import centerline_scores
from PartVesselGen.Logic.scoring.distances import surface_scores
from PartVesselGen.Logic.scoring.overlap import area_under_curve, measure_overlap, overlap_scores, ratio
from PartVesselGen.Logic.scoring.topology import betti_numbers
from PartVesselGen.Logic.vessels import Floats

Scores = dict[str, Any]
BY_RADIUS = "recall_by_radius"
_LEADING_COLUMNS = "dice", "cldice", "assd_mm", "hd95_mm"


def score_arrays(
    predicted: VoxelArray,
    reference: VoxelArray,
    spacing_mm: Sequence[float] | Floats,
    tolerances_mm: Sequence[float] = (),
    *,
    edge: int = EDGE,
    run: BlockMap | None = None,
) -> Scores:
    """Return every metric by name, with NaN where it is undefined. `spacing_mm` follows the arrays' axis order."""
    if tuple(predicted.shape) != tuple(reference.shape):
        raise InputError(f"the shapes {predicted.shape} and {reference.shape} differ. Resample them to one grid.")
    run, spacing = run or serial_map(), np.array(spacing_mm, float)
    tolerances = {"nsd_0_voxels": 0.0, "nsd_1_voxel": spacing.max()} | {f"nsd_{mm:g}_mm": mm for mm in tolerances_mm}
    overlap = measure_overlap(predicted, reference, edge, run)
    scores: Scores = dict.fromkeys(_LEADING_COLUMNS)
    surfaces = (predicted, overlap.predicted.surface), (reference, overlap.reference.surface)
    scores |= surface_scores(*surfaces, spacing, tolerances, run) | {"voxel_mm": float(spacing.max())}
    scores |= overlap_scores(overlap.counts, float(spacing.prod())) | {"auc": area_under_curve(overlap.histogram)}
    predicted_betti = vars(betti_numbers(predicted, overlap.predicted.touched, edge, run))
    reference_betti = vars(betti_numbers(reference, overlap.reference.touched, edge, run))
    for kind in reference_betti:
        scores[f"{kind}_error"] = abs(predicted_betti[kind] - reference_betti[kind])
        scores[f"{kind}_predicted"], scores[f"{kind}_reference"] = predicted_betti[kind], reference_betti[kind]
    scores["cldice"], scores[BY_RADIUS] = centerline_scores(predicted, reference, overlap, spacing, edge, run)
    return scores


def mean_scores(cases: Sequence[Scores]) -> Scores:
    """Average each metric over the cases where it is defined. Recall by radius pools the voxels of all cases."""
    if len(cases) == 1:
        return dict(cases[0])
    defined = {key: [case[key] for case in cases if not math.isnan(case[key])] for key in cases[0] if key != BY_RADIUS}
    bins = defaultdict(list)
    for row in (row for case in cases for row in case[BY_RADIUS]):
        bins[row["from_mm"]].append(row)
    pooled = []
    for _, rows in sorted(bins.items()):
        voxels = sum(row["voxels"] for row in rows)
        pooled.append(rows[0] | {"voxels": voxels, "recall": sum(r["recall"] * r["voxels"] for r in rows) / voxels})
    return {key: ratio(math.fsum(values), len(values)) for key, values in defined.items()} | {BY_RADIUS: pooled}


def table_rows(cases: Sequence[Scores]) -> list[Scores]:
    """Flatten each case's scores into a table row, with one column per radius bin and NaN for undefined values."""
    edges = sorted({(row["from_mm"], row["to_mm"]) for case in cases for row in case[BY_RADIUS]})
    rows = []
    for case in cases:
        recalls = {row["from_mm"]: row["recall"] for row in case[BY_RADIUS]}
        row = {key: math.nan if value is None else value for key, value in case.items() if key != BY_RADIUS}
        rows.append(row | {f"recall_radius_{low:g}_to_{high:g}_mm": recalls.get(low, math.nan) for low, high in edges})
    return rows
