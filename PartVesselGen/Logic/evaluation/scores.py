"""Computes every metric for a generated cohort, together with a real-against-real baseline."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from PartVesselGen.Logic.evaluation import paper_metrics as paper
from PartVesselGen.Logic.evaluation import realism
from PartVesselGen.Logic.evaluation.features import length_scale
from PartVesselGen.Logic.evaluation.learned_classifier import learned_auc
from PartVesselGen.Logic.evaluation.realism import CaseFeatures
from PartVesselGen.Logic.runtime import Progress, silent
from PartVesselGen.Logic.vessels import Case, Floats
from PartVesselGen.Logic.vessels.subjects import split_by_subject

Scores = dict[str, float]

MAX_SCORED_CASES = 200
"""Larger cohorts are randomly subsampled to this many cases, which is enough for stable results."""
MAX_NEAREST = 30
"""The distances to the nearest case of the other cohort are computed for this many real cases."""
SCORING_THREADS = 2
"""The metrics spend their time in compiled code, so threads can use several cores."""


@dataclass(frozen=True)
class Evaluation:
    """The metrics of a generated cohort, and the features of the cases that they were computed from."""

    scores: Scores
    """Metrics of all the generated cases against all the real ones."""
    same_size: Scores
    """Metrics of generated cases at the sample sizes of `real_vs_real`, so that the two can be compared."""
    real_vs_real: Scores
    """The baseline: metrics of the training cases against the real ones, or else between two halves of the real."""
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
    """Score generated cases against real ones. The baseline uses `training`, or else half of the real subjects.

    `reconstructions` are pairs of a real case and the model's reconstruction of it.
    """
    random = np.random.default_rng(0)
    scale = length_scale(real)
    step_mm = paper.graph_step_mm(real)
    generated = _subsample(generated, MAX_SCORED_CASES, random)
    real = _subsample(real, MAX_SCORED_CASES, random)
    # A case's subject follows from its name, so number the names: cases from different runs may have the same one.
    generated = [replace(case, name=f"{case.name} #{number}") for number, case in enumerate(generated)]
    reference, other_real = (real, training) if training else split_by_subject(real, 0.5, 0)
    size = min(len(generated), len(other_real))

    all_cases = [*generated, *real, *training]
    features = {}
    for done, case in enumerate(all_cases, 1):
        features[case] = CaseFeatures.of(case, scale, random)
        progress("Describing cases", done, len(all_cases))
    normalised = {case: paper.NormalisedCase(case, step_mm) for case in all_cases}

    def features_of(cases: Sequence[Case]) -> list[CaseFeatures]:
        return [features[case] for case in cases]

    pairs = [(generated, real), (_subsample(other_real, size, random), reference)]
    if not training or size != len(generated):
        pairs.append((_subsample(generated, size, random), reference))
    jobs: list[Callable[[], Scores]] = []
    for seed, sides in enumerate(pairs):
        cases, targets = map(features_of, sides)
        jobs.append(partial(_realism_scores, cases, targets, seed))
        jobs.append(partial(_paper_scores, *([normalised[case] for case in side] for side in sides)))
    results = _in_threads(jobs, progress)
    by_pair = [one | other for one, other in zip(results[::2], results[1::2], strict=True)]
    scores, baseline = by_pair[:2]
    same_size = by_pair[2] if len(by_pair) > 2 else dict(scores)

    if training:
        real_distances = realism.nearest_distances(features_of(real), features_of(training))
        generated_distances = realism.nearest_distances(features_of(generated), features_of(training))
        if len(real_distances) and len(generated_distances) and np.median(real_distances) > 0:
            novelty = _novelty_scores(generated_distances, real_distances)
            scores |= novelty
            same_size |= novelty
            baseline |= _novelty_scores(real_distances, real_distances)
    if reconstructions:
        errors = _reconstruction_scores(reconstructions, step_mm)
        scores |= errors
        same_size |= errors
        baseline |= {name: baseline[f"{name}_nearest"] for name in errors}

    counts = {
        "generated": len(generated),
        "real": len(real),
        "training": len(training),
        "same_size": size,
        "same_size_reference": len(reference),
    }
    return Evaluation(scores, same_size, baseline, counts, features_of(generated), features_of(real))


def _subsample(cases: Sequence[Case], count: int, random: np.random.Generator) -> list[Case]:
    """Return up to `count` random cases, in their original order."""
    return [cases[index] for index in np.sort(random.permutation(len(cases))[:count])]


def _in_threads(jobs: list[Callable[[], Scores]], progress: Progress) -> list[Scores]:
    threads = ThreadPoolExecutor(SCORING_THREADS)
    try:
        futures = [threads.submit(job) for job in jobs]
        progress("Scoring", 0, len(jobs))
        for done, _ in enumerate(as_completed(futures), 1):
            progress("Scoring", done, len(jobs))
        return [future.result() for future in futures]
    finally:
        threads.shutdown(cancel_futures=True)


def _realism_scores(cases: list[CaseFeatures], real: list[CaseFeatures], seed: int) -> Scores:
    """Return both classifiers' AUCs, the Kolmogorov-Smirnov distances and the fraction of trees that intersect."""
    random = np.random.default_rng(seed)
    scores = {}
    scores["auc"], scores["auc_low"], scores["auc_high"] = realism.auc(cases, real, random)
    learned = learned_auc(cases, real, random)
    scores["learned_auc"], scores["learned_auc_low"], scores["learned_auc_high"] = learned
    ks_distances = realism.ks_distances(cases, real)
    scores["ks"] = max(ks_distances.values())
    for measure, distance in ks_distances.items():
        scores[f"ks_{measure}"] = distance
    scores["touching"] = realism.touching_fraction(cases)
    return scores


def _paper_scores(cases: list[paper.NormalisedCase], real: list[paper.NormalisedCase]) -> Scores:
    """Return JSD, the degree and spectrum MMDs, and the mean CD and GWD from real cases to the nearest case."""
    scores = {"jsd": paper.jsd(cases, real)}
    scores["deg"], scores["spec"] = paper.degree_and_spectrum_mmd(cases, real)
    scores["cd_nearest"], scores["gwd_nearest"] = paper.to_nearest(real[:MAX_NEAREST], cases)
    return scores


def _reconstruction_scores(reconstructions: Sequence[tuple[Case, Case]], step_mm: float) -> Scores:
    """Return the mean CD and GWD between cases and their reconstructions."""
    cds = []
    gwds = []
    for pair in reconstructions:
        original, reconstruction = (paper.NormalisedCase(case, step_mm) for case in pair)
        cds.append(paper.cd(original, reconstruction))
        gwds.append(paper.gwd(original, reconstruction))
    return {"cd": float(np.mean(cds)), "gwd": float(np.mean(gwds))}


def _novelty_scores(distances_mm: Floats, real_distances_mm: Floats) -> Scores:
    """Return the novelty, the median distance to the training set and the fraction of copies.

    Both arguments are distances to the nearest training tree: of the scored trees, and of unseen real trees.
    """
    real_median_mm = np.median(real_distances_mm)
    return {
        "novelty": float(np.median(distances_mm) / real_median_mm),
        "nearest_training_mm": float(np.median(distances_mm)),
        "copies": float((distances_mm < realism.COPY_THRESHOLD * real_median_mm).mean()),
    }
