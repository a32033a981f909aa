"""Computes every metric for a generated cohort, together with a real-against-real baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.evaluation import paper_metrics as paper
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import length_scale
from PartVesselGen.Logic.evaluation.learned_judge import learned_auc
from PartVesselGen.Logic.evaluation.realism import CaseFeatures
from PartVesselGen.Logic.runtime import Progress, silent
from PartVesselGen.Logic.vessels import Case, Floats
from PartVesselGen.Logic.vessels.subjects import split_by_subject

Scores = dict[str, float]

MAX_CASES = 200
"""Larger cohorts are randomly subsampled to this many cases, which is enough for stable results."""
MAX_NEAREST = 30
_LEARNED = "learned_auc", "learned_auc_low", "learned_auc_high"


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    """Metrics of all the generated cases against all the real ones."""
    same_size: Scores
    real_vs_real: Scores
    """The baseline: other real cases against the real ones. `same_size` uses equally many generated cases instead."""
    counts: dict[str, int]
    generated: list[CaseFeatures]
    real: list[CaseFeatures]


def evaluate_cohorts(
    generated: Sequence[Case],
    real: Sequence[Case],
    training: Sequence[Case] = (),
    reconstructions: Sequence[tuple[Case, Case]] = (),
    progress: Progress = silent,
) -> Evaluation:
    """Score generated cases against real ones. The baseline uses `training`, or else half of the real subjects."""
    random, scale, step = np.random.default_rng(0), length_scale(real), paper.graph_step_mm(real)

    def subsample(cases: Sequence[Case], count: int) -> list[Case]:
        return [cases[index] for index in np.sort(random.permutation(len(cases))[:count])]

    generated, real = subsample(generated, MAX_CASES), subsample(real, MAX_CASES)
    # Generated cases from several runs may share a name, but never a subject.
    generated = [replace(case, name=f"{case.name} #{number}") for number, case in enumerate(generated)]
    reference, others = (real, training) if training else split_by_subject(real, 0.5, 0)
    size = min(len(generated), len(others))
    features, all_cases = {}, [*generated, *real, *training]
    for done, case in enumerate(all_cases, 1):
        features[case] = CaseFeatures.of(case, scale, random)
        progress("Describing cases", done, len(all_cases))
    normalised = {case: paper.NormalisedCase(case, step) for case in all_cases}

    def compare(candidates: Sequence[Case], targets: Sequence[Case], done: int) -> Scores:
        progress("Scoring", done, 4)
        one, other = [features[case] for case in candidates], [features[case] for case in targets]
        first, second = [normalised[case] for case in candidates], [normalised[case] for case in targets]
        distances = realism.ks_distances(one, other)
        return {
            **dict(zip(("auc", "auc_low", "auc_high"), realism.auc(one, other, random), strict=True)),
            **dict(zip(_LEARNED, learned_auc(one, other, np.random.default_rng(done)), strict=True)),
            "ks": max(distances.values()),
            **{f"ks_{measure}": distance for measure, distance in distances.items()},
            "touching": realism.touching_fraction(one),
            "jsd": paper.jsd(first, second),
            **dict(zip(("deg", "spec"), paper.degree_and_spectrum_mmd(first, second), strict=True)),
            **dict(zip(("cd_nearest", "gwd_nearest"), paper.to_nearest(second[:MAX_NEAREST], first), strict=True)),
        }

    scores, baseline = compare(generated, real, 0), compare(subsample(others, size), reference, 1)
    all_used = training and size == len(generated)
    same_size = dict(scores) if all_used else compare(subsample(generated, size), reference, 2)
    progress("Scoring", 3, 4)
    if training:
        known = [features[case] for case in training]
        unseen = realism.nearest_distances([features[case] for case in real], known)
        distances = realism.nearest_distances([features[case] for case in generated], known)
        if len(unseen) and len(distances) and np.median(unseen) > 0:
            scores, same_size = (column | _novelty(distances, unseen) for column in (scores, same_size))
            baseline |= _novelty(unseen, unseen)
    if reconstructions:
        pairs = [[paper.NormalisedCase(case, step) for case in pair] for pair in reconstructions]
        for name, metric in (("cd", paper.cd), ("gwd", paper.gwd)):
            scores[name] = same_size[name] = float(np.mean([metric(*pair) for pair in pairs]))
            baseline[name] = baseline[f"{name}_nearest"]
    progress("Scoring", 4, 4)
    counts = {"generated": len(generated), "real": len(real), "training": len(training)}
    counts |= {"same_size": size, "same_size_reference": len(reference)}
    generated_features, real_features = [features[case] for case in generated], [features[case] for case in real]
    return Evaluation(scores, same_size, baseline, counts, generated_features, real_features)


def _novelty(distances: Floats, unseen: Floats) -> Scores:
    return {
        "novelty": float(np.median(distances) / np.median(unseen)),
        "nearest_training_mm": float(np.median(distances)),
        "copies": float((distances < realism.COPY_THRESHOLD * np.median(unseen)).mean()),
    }
