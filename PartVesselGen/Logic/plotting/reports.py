"""Renders a comparison as a self-contained HTML page."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure

from PartVesselGen.Logic.comparison.colouring import CLOSEST_COLOUR, NEAR_TO_FAR, distances_to_wall
from PartVesselGen.Logic.comparison.reformats import MAX_VESSELS
from PartVesselGen.Logic.comparison.result import Comparison
from PartVesselGen.Logic.comparison.wording import finding_lines, flow_lines, place_text, ranged_text
from PartVesselGen.Logic.measures.vessel_rows import percent_text
from PartVesselGen.Logic.plotting.findings import (
    diameter_figure,
    ffr_figure,
    reformat_figure,
    section_figure,
    tree_figure,
)
from PartVesselGen.Logic.plotting.pages import png_data_url, render_template
from PartVesselGen.Logic.plotting.render import VIEWS, render_spheres, spheres_of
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
