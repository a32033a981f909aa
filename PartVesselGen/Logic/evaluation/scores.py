"""Every cohort metric, each beside its value for real cases against other real cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.evaluation import paper_metrics as paper
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import judging_scale
from PartVesselGen.Logic.evaluation.realism import CaseFeatures
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.subjects import split_by_subject

Scores = dict[str, float]

MAX_CASES = 200
"""Of a larger cohort this many are judged, drawn at random. More would change no verdict."""
MAX_NEAREST = 30


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    """All generated cases against all real ones."""
    same_size: Scores
    real_vs_real: Scores
    """Other real cases against the real ones; `same_size` puts as many generated cases in their place."""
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
    """The other real cases are the training ones or, without those, half of the real subjects."""
    random, scale, step = np.random.default_rng(0), judging_scale(real), paper.graph_step_mm(real)

    def some(cases: Sequence[Case], count: int) -> list[Case]:
        return [cases[index] for index in np.sort(random.permutation(len(cases))[:count])]

    generated, real = some(generated, MAX_CASES), some(real, MAX_CASES)
    # Generated cases from several runs may share a name, but never a subject.
    generated = [replace(case, name=f"{case.name} #{number}") for number, case in enumerate(generated)]
    reference, others = (real, training) if training else split_by_subject(real, 0.5, 0)
    size = min(len(generated), len(others))
    judged, everything = {}, [*generated, *real, *training]
    for done, case in enumerate(everything, 1):
        judged[case] = CaseFeatures.of(case, scale, random)
        progress("Describing cases", done, len(everything))
    shapes = {case: paper.Shape(case, step) for case in everything}

    def against(suspects: Sequence[Case], truth: Sequence[Case], done: int) -> Scores:
        progress("Scoring", done, 4)
        one, other = [judged[case] for case in suspects], [judged[case] for case in truth]
        first, second = [shapes[case] for case in suspects], [shapes[case] for case in truth]
        distances = realism.ks_distances(one, other)
        return {
            **dict(zip(("auc", "auc_low", "auc_high"), realism.auc(one, other, random), strict=True)),
            "ks": max(distances.values()),
            **{f"ks_{measure}": distance for measure, distance in distances.items()},
            "touching": realism.touching_share(one),
            "jsd": paper.jsd(first, second),
            **dict(zip(("deg", "spec"), paper.degree_and_spectrum_mmd(first, second), strict=True)),
            **dict(zip(("cd_nearest", "gwd_nearest"), paper.to_nearest(second[:MAX_NEAREST], first), strict=True)),
        }

    scores, baseline = against(generated, real, 0), against(some(others, size), reference, 1)
    same_size = dict(scores) if training and size == len(generated) else against(some(generated, size), reference, 2)
    progress("Scoring", 3, 4)
    if training:
        known = [judged[case] for case in training]
        usual = realism.nearest_distances([judged[case] for case in real], known)
        found = realism.nearest_distances([judged[case] for case in generated], known)
        if len(usual) and len(found) and np.median(usual) > 0:
            scores, same_size = (column | _novelty(found, usual) for column in (scores, same_size))
            baseline |= _novelty(usual, usual)
    if reconstructions:
        pairs = [[paper.Shape(case, step) for case in pair] for pair in reconstructions]
        for name, metric in (("cd", paper.cd), ("gwd", paper.gwd)):
            scores[name] = same_size[name] = float(np.mean([metric(*pair) for pair in pairs]))
            baseline[name] = baseline[f"{name}_nearest"]
    progress("Scoring", 4, 4)
    counts = {"generated": len(generated), "real": len(real), "training": len(training)}
    counts |= {"same_size": size, "same_size_reference": len(reference)}
    return Evaluation(scores, same_size, baseline, counts, [judged[c] for c in generated], [judged[c] for c in real])


def _novelty(found: Floats, usual: Floats) -> Scores:
    return {
        "novelty": float(np.median(found) / np.median(usual)),
        "nearest_training_mm": float(np.median(found)),
        "copies": float((found < realism.COPY_SHARE * np.median(usual)).mean()),
    }
