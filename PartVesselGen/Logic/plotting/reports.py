"""Renders a comparison or an evaluation as a self-contained HTML page, in which users' text is escaped."""

import base64
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from PartVesselGen.Logic.comparison.result import (
    CLOSEST_COLOUR,
    NEAR_TO_FAR,
    Comparison,
    diameter_profiles,
    distances_to_wall,
    narrowest_points,
)
from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, FEATURES
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, pooled_values
from PartVesselGen.Logic.evaluation.scores import Evaluation
from PartVesselGen.Logic.plotting.render import VIEWS, figure_of, render_spheres, spheres_of
from PartVesselGen.Logic.vessels import XYZ

PIXELS = 620
CLOSEST_RADIUS_SCALE = 0.4
"""Factor on the closest case's radii in the overlay, so that it does not hide the patient's vessels."""
_BOX = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}


def report_page(comparison: Comparison) -> str:
    pictures = {"overlay": png_data_url(_overlay(comparison)), "diameters": png_data_url(_diameters(comparison))}
    return render_template("report.html", **comparison.report, **pictures)


def _overlay(comparison: Comparison) -> Figure:
    own, other = (spheres_of(case.trees) for case in (comparison.patient, comparison.closest))
    colours = LinearSegmentedColormap.from_list("distance", NEAR_TO_FAR)
    fractions = np.minimum(distances_to_wall(own[:, XYZ], comparison.closest) / comparison.far_mm, 1)
    tints = np.vstack([colours(fractions)[:, :3], np.tile(CLOSEST_COLOUR, (len(other), 1))])
    spheres = np.vstack([own, other * [1, 1, 1, CLOSEST_RADIUS_SCALE]])
    middle, side_mm = (spheres.min(axis=0) + spheres.max(axis=0))[XYZ] / 2, 1.08 * np.ptp(spheres[:, XYZ], axis=0).max()
    figure = Figure(figsize=(10, 4.6))
    figure.subplots_adjust(0, 0, 1, 0.94, wspace=0)
    for axes, side in zip(figure.subplots(1, 2), ("front", "left"), strict=True):
        picture = render_spheres(spheres, tints, VIEWS[side], side_mm / PIXELS, PIXELS)
        axes.imshow(picture, extent=(-side_mm / 2, side_mm / 2) * 2)
        axes.set_title(f"From the {side}", fontsize=10)
        axes.set_axis_off()
        for label, point in narrowest_points(comparison.report["vessels"]).items():
            x, y, _ = VIEWS[side] @ (point - middle)
            axes.plot(x, y, "o", markersize=9, markerfacecolor="none", color="black")
            axes.annotate(label, (x, y), (7, 5), textcoords="offset points", fontsize=8, parse_math=False, bbox=_BOX)
    scale = ScalarMappable(Normalize(0, comparison.far_mm), colours)
    figure.colorbar(scale, ax=figure.axes, shrink=0.7, extend="max", label="Distance to the closest case, mm")
    return figure


def _diameters(comparison: Comparison) -> Figure:
    profiles = diameter_profiles(comparison.patient)
    rows = (len(profiles) + 1) // 2
    figure = Figure(figsize=(10, 1.9 * rows + 0.4))
    figure.subplots_adjust(0.06, 0.24 / rows, 0.99, 1 - 0.12 / rows, wspace=0.14, hspace=0.55)
    for number, (profile, row) in enumerate(zip(profiles, comparison.report["vessels"], strict=True), 1):
        axes = figure.add_subplot(rows, 2, number, xlabel="Along the vessel, mm", ylabel="Diameter, mm")
        axes.set_title(profile.title, fontsize=10, loc="left", parse_math=False)
        axes.plot(profile.distances_mm, profile.reference_mm, "--", color="grey", label="reference")
        axes.plot(profile.distances_mm, profile.diameters_mm, color="firebrick", label="lumen")
        if "stenosis_at_mm" in row:
            axes.plot(row["stenosis_at_mm"], row["stenosis_diameter_mm"], "ko", markerfacecolor="none")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    figure.axes[0].legend(fontsize=8, loc="lower left", ncols=2, frameon=False)
    return figure


GALLERY_ROWS = 4
METRICS = {
    "auc": ("AUC", "A classifier telling the trees from real ones. 0.5 is chance, and 1 is always."),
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


_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Templates"


def render_template(template: str, **values: Any) -> str:
    return Environment(loader=FileSystemLoader(_FOLDER), autoescape=True).get_template(template).render(**values)


def png_data_url(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), dpi=110, format="png")
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
