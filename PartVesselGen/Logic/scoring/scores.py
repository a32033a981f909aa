"""Computes all metrics for two arrays on one grid, and averages them over cases."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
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
"""The key of the one score that is a list: a row for each bin of vessel radius."""
_LEADING_COLUMNS = ("dice", "cldice", "assd_mm", "hd95_mm")
"""The scores that come first in a table."""


def score_arrays(
    predicted: VoxelArray,
    reference: VoxelArray,
    spacing_mm: Sequence[float] | Floats,
    tolerances_mm: Sequence[float] = (),
    *,
    edge: int = EDGE,
    run: BlockMap | None = None,
) -> Scores:
    """Return every metric by name, with NaN where it is undefined. `spacing_mm` follows the arrays' axis order.

    Each of `tolerances_mm` adds an NSD. The arrays are read in blocks of `edge` voxels a side, which `run` maps over.
    """
    if tuple(predicted.shape) != tuple(reference.shape):
        raise InputError(f"the shapes {predicted.shape} and {reference.shape} differ. Resample them to one grid.")
    run = run or serial_map()
    spacing = np.array(spacing_mm, float)
    nsd_tolerances_mm = {"nsd_0_voxels": 0.0, "nsd_1_voxel": spacing.max()}
    for tolerance_mm in tolerances_mm:
        nsd_tolerances_mm[f"nsd_{tolerance_mm:g}_mm"] = tolerance_mm

    overlap = measure_overlap(predicted, reference, edge, run)
    predicted_surface = (predicted, overlap.predicted.surface)
    reference_surface = (reference, overlap.reference.surface)
    scores: Scores = dict.fromkeys(_LEADING_COLUMNS)
    scores |= surface_scores(predicted_surface, reference_surface, spacing, nsd_tolerances_mm, run)
    scores["voxel_mm"] = float(spacing.max())
    scores |= overlap_scores(overlap.counts, float(spacing.prod()))
    scores["auc"] = area_under_curve(overlap.histogram)

    predicted_betti = asdict(betti_numbers(predicted, overlap.predicted.touched, edge, run))
    reference_betti = asdict(betti_numbers(reference, overlap.reference.touched, edge, run))
    for kind in reference_betti:
        scores[f"{kind}_error"] = abs(predicted_betti[kind] - reference_betti[kind])
        scores[f"{kind}_predicted"] = predicted_betti[kind]
        scores[f"{kind}_reference"] = reference_betti[kind]
    scores["cldice"], scores[BY_RADIUS] = centerline_scores(predicted, reference, overlap, spacing, edge, run)
    return scores


def mean_scores(cases: Sequence[Scores]) -> Scores:
    """Average each metric over the cases where it is defined. Recall by radius pools the voxels of all cases."""
    if len(cases) == 1:
        return dict(cases[0])
    means: Scores = {}
    for key in cases[0]:
        if key != BY_RADIUS:
            defined = [case[key] for case in cases if not math.isnan(case[key])]
            means[key] = ratio(math.fsum(defined), len(defined))
    means[BY_RADIUS] = _pooled_recall_by_radius(cases)
    return means


def _pooled_recall_by_radius(cases: Sequence[Scores]) -> list[dict[str, float]]:
    """Return a row for each radius bin, with the recall over that bin's reference voxels in all cases."""
    rows_by_bin = defaultdict(list)
    for case in cases:
        for row in case[BY_RADIUS]:
            rows_by_bin[row["from_mm"]].append(row)
    pooled = []
    for _, rows in sorted(rows_by_bin.items()):
        voxels = sum(row["voxels"] for row in rows)
        recalled_voxels = sum(row["recall"] * row["voxels"] for row in rows)
        pooled.append(rows[0] | {"voxels": voxels, "recall": recalled_voxels / voxels})
    return pooled


def table_rows(cases: Sequence[Scores]) -> list[Scores]:
    """Flatten each case's scores into a table row, with one column per radius bin and NaN for undefined values."""
    bins = sorted({(row["from_mm"], row["to_mm"]) for case in cases for row in case[BY_RADIUS]})
    table = []
    for case in cases:
        table_row = {key: math.nan if value is None else value for key, value in case.items() if key != BY_RADIUS}
        recalls = {row["from_mm"]: row["recall"] for row in case[BY_RADIUS]}
        for low, high in bins:
            table_row[f"recall_radius_{low:g}_to_{high:g}_mm"] = recalls.get(low, math.nan)
        table.append(table_row)
    return table
