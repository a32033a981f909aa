"""Renders an evaluation as a self-contained HTML page."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, FEATURES
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, pooled_values
from PartVesselGen.Logic.evaluation.scores import Evaluation
from PartVesselGen.Logic.plotting.pages import png_data_url, render_template
from PartVesselGen.Logic.plotting.render import figure_of

GALLERY_ROWS = 4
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


def evaluation_page(evaluation: Evaluation) -> str:
    gallery = []
    for real, generated in zip(evaluation.real[:GALLERY_ROWS], evaluation.generated, strict=False):
        pair = real.case, replace(generated.case, name=generated.case.name.rpartition(" #")[0])
        gallery.append(png_data_url(figure_of(pair, ("front", "left"), columns=4)))
    origins = [sorted({str(each.case.origin) for each in cohort}) for cohort in (evaluation.generated, evaluation.real)]
    plots = png_data_url(_distributions(evaluation))
    values = {"evaluation": evaluation, "metrics": METRICS, "gallery": gallery, "plots": plots, "origins": origins}
    return render_template("evaluation.html", **values)


def _distributions(evaluation: Evaluation) -> Figure:
    def feature(cohort: list[CaseFeatures], name: str) -> np.ndarray:
        return np.array([tree.features[FEATURES.index(name)] for case in cohort for tree in case.trees])

    cohorts = evaluation.real, evaluation.generated
    panels = {f"Branch {m}".replace("_", " "): [pooled_values(c, m) for c in cohorts] for m in BRANCH_MEASURES}
    panels |= {f"Tree {name}": [feature(c, name) for c in cohorts] for name in ("tips", "total length", "directness")}
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    for axes, (title, samples) in zip(figure.subplots(2, 4).flat, panels.items(), strict=True):
        axes.set(xlabel=title, yticks=[])
        if len(both := np.concatenate(samples)):
            low, high = np.percentile(both, [0, 99])
            bins = np.linspace(low - 1e-3, high + 1e-3, int(np.clip(min(map(len, samples)) ** 0.5, 6, 30)))
            for values, label in zip(samples, ("real", "generated"), strict=True):
                axes.hist(values, bins, weights=np.ones(len(values)) / max(len(values), 1), alpha=0.5, label=label)
    figure.axes[0].legend()
    return figure
