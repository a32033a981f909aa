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

from PartVesselGen.Logic.comparison.colouring import CLOSEST_COLOUR, NEAR_TO_FAR, distances_to_wall
from PartVesselGen.Logic.comparison.reformats import MAX_VESSELS
from PartVesselGen.Logic.comparison.result import Comparison
from PartVesselGen.Logic.comparison.wording import finding_lines, flow_lines, place_text, ranged_text
from PartVesselGen.Logic.evaluation.features import BRANCH_MEASURES, FEATURES
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, pooled_values
from PartVesselGen.Logic.evaluation.scores import Evaluation
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.plotting.findings import (
    diameter_figure,
    ffr_figure,
    reformat_figure,
    section_figure,
    tree_figure,
)
from PartVesselGen.Logic.plotting.render import VIEWS, figure_of, render_spheres, spheres_of
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case

PIXELS, SMALL_PIXELS, PATIENT_COLOUR = 620, 420, (0.8, 0.15, 0.15)
CLOSEST_RADIUS_SCALE = 0.4
"""Factor on the closest case's radii in the overlay, so that it does not hide the patient's vessels."""


def report_page(comparison: Comparison) -> str:
    report, vessels = comparison.report, comparison.findings.main_vessels[:MAX_VESSELS]
    flow = comparison.flow if report["flow"] else None
    figures = {"tree": tree_figure(comparison.findings), "diameters": diameter_figure(vessels, flow)}
    if flow:
        figures["ffr"] = ffr_figure(flow)
    if comparison.other:
        figures["overlay"] = _overlay(comparison, comparison.other)
    if comparison.twin and comparison.closest:
        cases = {
            "The patient": comparison.patient,
            "The healthy twin": comparison.twin,
            "The closest free sample": comparison.closest,
        }
        figures["generated"] = _side_by_side(cases)
    if report["scan"]:
        figures["reformats"] = reformat_figure(comparison.reformats[: len(vessels)], vessels, report["scan"]["window"])
        if sections := comparison.reformats[len(vessels) :]:
            figures["sections"] = section_figure(sections, report["scan"]["window"])
    pictures = {name: png_data_url(figure) for name, figure in figures.items()}
    words = {"findings": finding_lines(report), "percent_text": percent_text, "place_text": place_text}
    words |= {"flow_lines": flow_lines(report), "ranged_text": ranged_text}
    return render_template("report.html", **report, **words, pictures=pictures)


def _side_by_side(cases: dict[str, Case]) -> Figure:
    """The first case, and then each other over that one's centerlines, from two sides and to one scale."""
    spheres = [spheres_of(case.trees)[:, XYZR] for case in cases.values()]
    side_mm = 1.05 * np.ptp(np.vstack(spheres)[:, XYZ], axis=0).max() + 2 * spheres[0][:, RADIUS].max()
    figure = Figure(figsize=(10, 6.9))
    figure.subplots_adjust(0, 0, 1, 0.96, wspace=0, hspace=0)
    for column, title, own in zip(figure.subplots(2, len(cases)).T, cases, spheres, strict=True):
        column[0].set_title(title, fontsize=10)
        shown = own if own is spheres[0] else np.vstack([own, spheres[0] * [1, 1, 1, 0]])
        colour = PATIENT_COLOUR if own is spheres[0] else CLOSEST_COLOUR
        tints = np.where(np.arange(len(shown))[:, None] < len(own), colour, PATIENT_COLOUR)
        for axes, side in zip(column, ("front", "left"), strict=True):
            axes.imshow(render_spheres(shown, tints, VIEWS[side], side_mm / SMALL_PIXELS, SMALL_PIXELS))
            axes.set_axis_off()
    return figure


def _overlay(comparison: Comparison, counterpart: Case) -> Figure:
    own, other = (spheres_of(case.trees)[:, XYZR] for case in (comparison.patient, counterpart))
    colours = LinearSegmentedColormap.from_list("distance", NEAR_TO_FAR)
    fractions = np.minimum(distances_to_wall(own[:, XYZ], counterpart) / comparison.far_mm, 1)
    tints = np.vstack([colours(fractions)[:, :3], np.tile(CLOSEST_COLOUR, (len(other), 1))])
    spheres = np.vstack([own, other * [1, 1, 1, CLOSEST_RADIUS_SCALE]])
    side_mm = 1.05 * np.ptp(spheres[:, XYZ], axis=0).max() + 2 * spheres[:, RADIUS].max()
    figure = Figure(figsize=(10, 4.6))
    figure.subplots_adjust(0, 0, 1, 0.94, wspace=0)
    for axes, side in zip(figure.subplots(1, 2), ("front", "left"), strict=True):
        picture = render_spheres(spheres, tints, VIEWS[side], side_mm / PIXELS, PIXELS)
        axes.imshow(picture, extent=(-side_mm / 2, side_mm / 2) * 2)
        axes.set_title(f"From the {side}", fontsize=10)
        axes.set_axis_off()
    scale = ScalarMappable(Normalize(0, comparison.far_mm), colours)
    figure.colorbar(scale, ax=figure.axes, shrink=0.7, extend="max", label="Distance to the grey case, mm")
    return figure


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


_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Templates"


def render_template(template: str, **values: Any) -> str:
    return Environment(loader=FileSystemLoader(_FOLDER), autoescape=True).get_template(template).render(**values)


def png_data_url(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), dpi=110, format="png")
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
