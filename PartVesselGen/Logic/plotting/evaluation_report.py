"""Renders an evaluation as a self-contained HTML page."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, FEATURES
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, pooled_values
from PartVesselGen.Logic.evaluation.scores import Evaluation
from PartVesselGen.Logic.plotting.pages import png_data_url, render_template
from PartVesselGen.Logic.plotting.render import figure_of

GALLERY_ROWS = 4
GALLERY_PIXELS = 440
TREE_FEATURES = "tips", "total length", "directness"
"""The features of whole trees that get a histogram."""
MIN_BIN_EDGES = 6
MAX_BIN_EDGES = 30
METRICS = {
    "auc": ("AUC", "A classifier telling the trees from real ones. 0.5 is chance, and 1 is always."),
    "learned_auc": ("Learned AUC", "The same for a small network that sees the raw geometry, and no chosen statistic."),
    "ks": ("KS", "The worst gap between distributions of branch length, tortuosity, radius, fork and turn angle."),
    "novelty": ("Novelty", "Distance to the nearest training tree, over that of unseen real trees. Near 0 is copying."),
    "copies": ("Copies", "The share of trees with a novelty under 0.3."),
    "touching": ("Touching", "The share of trees that touch themselves or each other."),
    "jsd": ("JSD", "How differently the cohorts fill space."),
    "deg": ("Deg", "The gap between the degree distributions of their graphs."),
    "spec": ("Spec", "The gap between the spectra of their graphs."),
    "cd": ("CD", "Chamfer distance from a real case to its reconstruction; for real cases, to the nearest other."),
    "gwd": ("GWD", "Graph Wasserstein distance, likewise."),
    "cd_nearest": ("CD to nearest", "Chamfer distance from a real case to the nearest case of the other cohort."),
    "gwd_nearest": ("GWD to nearest", "Graph Wasserstein distance to that same case."),
}
"""The heading and the explanation of each score."""


def evaluation_page(evaluation: Evaluation) -> str:
    """Return the HTML of the scores, pictures of real and generated cases, and histograms of both cohorts."""
    gallery = []
    for real, generated in zip(evaluation.real[:GALLERY_ROWS], evaluation.generated, strict=False):
        # `evaluate_cohorts` has appended " #<number>" to each generated case's name.
        unnumbered = replace(generated.case, name=generated.case.name.rpartition(" #")[0])
        gallery.append(
            png_data_url(figure_of((real.case, unnumbered), ("front", "left"), columns=4, pixels=GALLERY_PIXELS))
        )
    return render_template(
        "evaluation.html",
        evaluation=evaluation,
        metrics=METRICS,
        gallery=gallery,
        plots=png_data_url(_distributions(evaluation)),
        origins=[_origins(evaluation.generated), _origins(evaluation.real)],
    )


def _origins(cohort: list[CaseFeatures]) -> list[str]:
    return sorted({str(each.case.origin) for each in cohort})


def _distributions(evaluation: Evaluation) -> Figure:
    """Return a figure with a histogram of both cohorts for each branch measure and tree feature."""
    cohorts = evaluation.real, evaluation.generated
    panels = {}
    for measure in BRANCH_MEASURES:
        panels[f"Branch {measure}".replace("_", " ")] = [pooled_values(cohort, measure) for cohort in cohorts]
    for name in TREE_FEATURES:
        panels[f"Tree {name}"] = [_tree_feature(cohort, name) for cohort in cohorts]
    figure = Figure(figsize=(13, 5.5))
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.09, top=0.99, wspace=0.08, hspace=0.25)
    for axes, (title, (real, generated)) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.set(xlabel=title, yticks=[])
        _plot_histograms(axes, real, generated)
    figure.axes[0].legend()
    return figure


def _tree_feature(cohort: list[CaseFeatures], name: str) -> np.ndarray:
    """Return one feature of every tree in a cohort."""
    column = FEATURES.index(name)
    return np.array([tree.features[column] for case in cohort for tree in case.trees])


def _plot_histograms(axes: Axes, real: np.ndarray, generated: np.ndarray) -> None:
    """Overlay two normalised histograms on the same bins, which end at the 99th percentile of all values."""
    pooled = np.concatenate([real, generated])
    if not len(pooled):
        return
    low, high = np.percentile(pooled, [0, 99])
    edge_count = int(np.clip(min(len(real), len(generated)) ** 0.5, MIN_BIN_EDGES, MAX_BIN_EDGES))
    edges = np.linspace(low - 1e-3, high + 1e-3, edge_count).tolist()  # Bins have width even if low == high.
    for label, values in (("real", real), ("generated", generated)):
        weights = np.ones(len(values)) / max(len(values), 1)
        axes.hist(values, edges, weights=weights, alpha=0.5, label=label)
