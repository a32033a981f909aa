"""`score` against MONAI, on two nnU-Nets' masks of the same eight hearts: agreement, and time from masks in memory."""

from typing import Any

import numpy as np

from benchmarks.common import DATA, show, timed
from PartVesselGen.Logic.formats.blocks import EDGE, serial_map
from PartVesselGen.Logic.scoring.distances import surface_scores
from PartVesselGen.Logic.scoring.masks import read_scoring_input
from PartVesselGen.Logic.scoring.overlap import measure_overlap, overlap_scores
from PartVesselGen.Logic.scoring.scores import score_arrays
from PartVesselGen.Logic.vessels import Floats, Ints

AGREEMENT, SPEED_UP = 1e-4, 5


def run() -> None:
    import monai.metrics  # noqa: F401  Loaded before the clock starts.
    import skimage.morphology  # noqa: F401

    rows, gaps = list[dict[str, Any]](), dict[str, float]()
    for path in sorted((DATA / "coronary-masks-second").glob("*.nii.gz")):
        predicted, truth = (
            read_scoring_input(file, (), False).volume for file in (path, DATA / "coronary-masks" / path.name)
        )
        assert predicted is not None and truth is not None
        pair = predicted.labels, truth.labels, truth.spacing_mm
        theirs, their_seconds = _monai(*pair)
        shared, seconds = timed(_shared, *pair)
        ours, all_seconds = timed(score_arrays, *pair, [1.0])
        for key, value in theirs.items():
            gaps[key] = float(np.max([gaps.get(key, 0.0), abs(ours[key] - value), abs(shared[key] - value)]))
        row = {"case": path.name.partition(".")[0]} | {k: ours[k] for k in ("dice", "cldice", "assd_mm", "hd95_mm")}
        rows.append(row | {"MONAI s": their_seconds, "same scores s": seconds, "all scores s": all_seconds})
    show("Scores of coronary-masks-second against coronary-masks", rows)
    show(
        f"Largest difference from MONAI (target: {AGREEMENT:g})",
        [{"score": key, "difference": gap, "met": gap <= AGREEMENT} for key, gap in gaps.items()],
    )
    totals = {key: sum(row[f"{key} s"] for row in rows) for key in ("MONAI", "same scores", "all scores")}
    show(
        f"Time for {len(rows)} pairs (target: the same scores {SPEED_UP} times faster)",
        [{"what": key, "seconds": value, "times faster": totals["MONAI"] / value} for key, value in totals.items()],
    )


def _shared(predicted: Ints, reference: Ints, spacing: Floats) -> dict[str, float]:
    """The stages that give the scores which MONAI has too."""
    overlap = measure_overlap(predicted, reference, EDGE, serial_map())
    surfaces = (predicted, overlap.predicted.surface), (reference, overlap.reference.surface)
    scores = surface_scores(*surfaces, spacing, _tolerances(spacing), serial_map())
    return scores | overlap_scores(overlap.counts, float(spacing.prod()))


def _tolerances(spacing: Floats) -> dict[str, float]:
    return {"nsd_0_voxels": 0.0, "nsd_1_voxel": float(spacing.max()), "nsd_1_mm": 1.0}


def _monai(predicted: Ints, reference: Ints, spacing: Floats) -> tuple[dict[str, float], float]:
    """The time has one call for each metric. MONAI repeats its distance transforms for each further tolerance."""
    import torch
    from monai import metrics

    pair = [torch.from_numpy(labels > 0)[None, None] for labels in (predicted, reference)]
    options = {"include_background": True, "spacing": spacing.tolist()}

    def nsd(mm: float) -> Any:
        return metrics.compute_surface_dice(*pair, [mm], **options)

    def once_each() -> dict[str, Any]:
        # Plane by plane: MONAI counts in float32, which on a whole scan moves precision by up to 2.4e-4.
        planes = (mask[0].transpose(0, 1).byte() for mask in pair)
        table = metrics.get_confusion_matrix(*planes).double().sum(dim=0)
        return {
            "dice": metrics.compute_dice(*pair),
            "volume_difference_mm3": float(metrics.compute_absolute_volume_difference(*pair)) * spacing.prod(),
            **{
                k: metrics.compute_confusion_matrix_metric(k, table)
                for k in ("sensitivity", "specificity", "precision")
            },
            "assd_mm": metrics.compute_average_surface_distance(*pair, symmetric=True, **options),
            "hd95_mm": metrics.compute_hausdorff_distance(*pair, percentile=95, **options),
            "nsd_1_voxel": nsd(float(spacing.max())),
        }

    scores, seconds = timed(once_each)
    scores |= {key: nsd(mm) for key, mm in _tolerances(spacing).items() if key not in scores}
    return {key: float(value) for key, value in scores.items()}, seconds
