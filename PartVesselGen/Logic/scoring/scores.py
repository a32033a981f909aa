"""All scores of two arrays on one grid, and their means over cases."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.blocks import EDGE, BlockMap, Voxels, serial_map
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.scoring.centerlines import centerline_scores
from PartVesselGen.Logic.scoring.distances import surface_scores
from PartVesselGen.Logic.scoring.overlap import area_under_curve, overlap_scores, ratio
from PartVesselGen.Logic.scoring.survey import survey
from PartVesselGen.Logic.scoring.topology import betti_numbers
from PartVesselGen.Logic.vessels.arrays import Floats

Scores = dict[str, Any]
BY_RADIUS = "recall_by_radius"
_FIRST = "dice", "cldice", "assd_mm", "hd95_mm"


def score_arrays(
    predicted: Voxels,
    reference: Voxels,
    spacing_mm: Sequence[float] | Floats,
    tolerances_mm: Sequence[float] = (),
    *,
    edge: int = EDGE,
    run: BlockMap | None = None,
) -> Scores:
    """`spacing_mm` is in the order of the arrays' axes. A score that is not defined is NaN."""
    if tuple(predicted.shape) != tuple(reference.shape):
        raise InputError(f"the shapes {predicted.shape} and {reference.shape} differ. Resample them to one grid.")
    run, spacing = run or serial_map(), np.array(spacing_mm, float)
    tolerances = {"nsd_0_voxels": 0.0, "nsd_1_voxel": spacing.max()} | {f"nsd_{mm:g}_mm": mm for mm in tolerances_mm}
    seen = survey(predicted, reference, edge, run)
    scores: Scores = dict.fromkeys(_FIRST)
    scores |= surface_scores(predicted, reference, seen, spacing, tolerances, run) | {"voxel_mm": float(spacing.max())}
    scores |= overlap_scores(seen.counts, float(spacing.prod())) | {"auc": area_under_curve(seen.levels)}
    guessed = vars(betti_numbers(predicted, seen.predicted.near, edge, run))
    true = vars(betti_numbers(reference, seen.reference.near, edge, run))
    for kind in true:
        scores[f"{kind}_error"] = abs(guessed[kind] - true[kind])
        scores[f"{kind}_predicted"], scores[f"{kind}_reference"] = guessed[kind], true[kind]
    scores["cldice"], scores[BY_RADIUS] = centerline_scores(predicted, reference, seen, spacing, edge, run)
    return scores


def mean_scores(cases: Sequence[Scores]) -> Scores:
    """Each over the cases that define it. Recall by radius pools their voxels, as a case may have few in a bin."""
    if len(cases) == 1:
        return dict(cases[0])
    known = {key: [case[key] for case in cases if not math.isnan(case[key])] for key in cases[0] if key != BY_RADIUS}
    bins = defaultdict(list)
    for row in (row for case in cases for row in case[BY_RADIUS]):
        bins[row["from_mm"]].append(row)
    pooled = []
    for _, rows in sorted(bins.items()):
        voxels = sum(row["voxels"] for row in rows)
        pooled.append(rows[0] | {"voxels": voxels, "recall": sum(r["recall"] * r["voxels"] for r in rows) / voxels})
    return {key: ratio(math.fsum(values), len(values)) for key, values in known.items()} | {BY_RADIUS: pooled}


def table_rows(cases: Sequence[Scores]) -> list[Scores]:
    """With a column for each bin of radii, and NaN for what is not defined."""
    edges = sorted({(row["from_mm"], row["to_mm"]) for case in cases for row in case[BY_RADIUS]})
    rows = []
    for case in cases:
        recalls = {row["from_mm"]: row["recall"] for row in case[BY_RADIUS]}
        row = {key: math.nan if value is None else value for key, value in case.items() if key != BY_RADIUS}
        rows.append(row | {f"recall_radius_{low:g}_to_{high:g}_mm": recalls.get(low, math.nan) for low, high in edges})
    return rows
