"""Renders a patient comparison as a self-contained, printable HTML page."""

import numpy as np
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
from PartVesselGen.Logic.plotting.html import png_data_url, render_template
from PartVesselGen.Logic.plotting.render import VIEWS, render_spheres, spheres_of
from PartVesselGen.Logic.vessels.arrays import XYZ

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
