"""Pictures of a patient's findings: the tree coloured by narrowing, the diameters, and the scan's reformats."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from PartVesselGen.Logic.comparison.colouring import (
    BAND_COLOURS,
    FFR_COLOURS,
    UNGRADED,
    ffr_at,
    ffr_labels,
    narrowing_at,
    point_labels,
)
from PartVesselGen.Logic.comparison.reformats import HALF_PIXELS, IN_LUMEN, Reformat
from PartVesselGen.Logic.comparison.wording import ISCHAEMIC_FFR
from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.flow.flow_rows import FlowRows
from PartVesselGen.Logic.measures.grading import SUSPECT, GradedVessel
from PartVesselGen.Logic.measures.vessel_rows import BANDS, NOT_ASSESSABLE, percent_text
from PartVesselGen.Logic.plotting.render import VIEWS, render_spheres, spheres_of
from PartVesselGen.Logic.vessels import BRIDGED, RADIUS, XYZ, Floats, Kind, Tree, curves

PIXELS = 560
PROJECTIONS = {Kind.LEFT_CORONARY: ((-30, -25), (35, 30)), Kind.RIGHT_CORONARY: ((40, 0), (-30, 0))}
"""The usual angiographic views of each tree, in degrees towards the left (LAO) and towards the head (cranial)."""
MAX_LABELS, LABEL_PITCH, MARGIN = 16, 0.058, 0.3
"""The labels stand in two margins beside a picture. Their pitch and the margins' width are shares of its side."""
BRIDGE_SCALE = 0.3
OUTLINE, PULLBACK_COLOURS = "#00a0ff", {"": "navy", "stented_": "seagreen"}


def angiographic_view(left_deg: float, cranial_deg: float) -> tuple[str, Floats]:
    """Return a projection's name, and its right, its up and the way to the detector in RAS."""
    left, cranial = np.radians([left_deg, cranial_deg])
    toward = np.array([-np.sin(left) * np.cos(cranial), np.cos(left) * np.cos(cranial), np.sin(cranial)])
    right = curves.unit(np.cross([0, 0, 1], toward))
    tilt = f", {'cranial' if cranial_deg > 0 else 'caudal'} {abs(cranial_deg):g}°" * bool(cranial_deg)
    return f"{'LAO' if left_deg > 0 else 'RAO'} {abs(left_deg):g}°{tilt}", np.array(
        [right, np.cross(toward, right), toward]
    )


@dataclass(frozen=True)
class _Panel:
    title: str
    trees: list[Tree]
    view: Floats
    values_at: Callable[[Floats], Floats]
    labels: list[tuple[str, Floats]]


def tree_figure(findings: Findings) -> Figure:
    case, views = findings.case, []
    for tree in case.trees if case.anatomy == "coronary" else ():
        views += [
            (f"{tree.name}, {name}", [tree], view) for name, view in starmap(angiographic_view, PROJECTIONS[tree.kind])
        ]
    views = views or [(f"From the {side}", list(case.trees), VIEWS[side]) for side in ("front", "left")]
    panels = [
        _Panel(*each, partial(narrowing_at, findings), point_labels(findings, each[1], with_names=True))
        for each in views
    ]
    names = [NOT_ASSESSABLE if low == UNGRADED else f"{BANDS[low]}%" if low else "under 25%" for low in BAND_COLOURS]
    return _banded_figure(panels, BAND_COLOURS, names)


def ffr_figure(flow: FlowRows) -> Figure:
    """Each tree coloured by FFR and, if there are stents, again with those."""
    panels = []
    for note, state in {"": flow.before, ", stented": flow.after}.items() if flow.stents else [("", flow.before)]:
        for tree in state.findings.case.trees:
            name, view = angiographic_view(*PROJECTIONS[tree.kind][tree.kind is Kind.LEFT_CORONARY])
            panels.append(
                _Panel(f"{tree.name}, {name}{note}", [tree], view, partial(ffr_at, state), ffr_labels(state, [tree]))
            )
    return _banded_figure(
        panels, FFR_COLOURS, ["no figure", "FFR 0.70 or less", "0.71 to 0.80", "0.81 to 0.90", "above 0.90"]
    )


def _banded_figure(panels: list[_Panel], colours: Mapping[Any, Any], names: list[str]) -> Figure:
    height = 3.35 * (lines := math.ceil(len(panels) / 2)) + 0.35
    figure = Figure(figsize=(10, height))
    figure.subplots_adjust(0, 0.35 / height, 1, 1 - 0.25 / height, wspace=0, hspace=0.1)
    for number, panel in enumerate(panels, 1):
        _draw_trees(figure.add_subplot(lines, 2, number), panel, colours)
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours.values(), names, strict=True)]
    figure.legend(handles=keys, loc="lower center", ncols=len(keys), frameon=False, fontsize=9)
    return figure


def _draw_trees(axes: Axes, panel: _Panel, colours: Mapping[Any, Any]) -> None:
    axes.set_title(panel.title, fontsize=10, parse_math=False)
    spheres, view = spheres_of(panel.trees), panel.view
    bands = np.searchsorted(list(colours), panel.values_at(spheres[:, XYZ]), "right") - 1
    spheres[spheres[:, BRIDGED] > 0, RADIUS] *= BRIDGE_SCALE
    seen = spheres[:, XYZ] @ view.T
    middle, side = (
        (seen.min(axis=0) + seen.max(axis=0)) / 2,
        np.ptp(seen[:, :2], axis=0).max() + 4 * spheres[:, RADIUS].max(),
    )
    tints = np.array(list(colours.values()))[bands]
    axes.imshow(render_spheres(spheres, tints, view, side / PIXELS, PIXELS), extent=(-0.5, 0.5) * 2)
    axes.set(xlim=(-0.5 - MARGIN, 0.5 + MARGIN), ylim=(-0.5, 0.5))
    axes.set_axis_off()
    labels = panel.labels[:MAX_LABELS]
    marks = sorted(((*((view @ point - middle) / side)[:2], text) for text, point in labels), key=lambda mark: mark[0])
    for sign, half in ((-1, marks[: len(marks) // 2]), (1, marks[len(marks) // 2 :])):
        half.sort(key=lambda mark: mark[1])
        for (x, y, text), height in zip(half, spread_apart(np.array([mark[1] for mark in half])), strict=True):
            line = {"arrowstyle": "-", "linewidth": 0.5, "color": "0.35", "relpos": (sign < 0, 0.5), "shrinkB": 0}
            style: dict[str, Any] = {
                "fontsize": 8,
                "fontweight": "bold" if "%" in text else "normal",
                "va": "center",
                "parse_math": False,
            }
            axes.plot(x, y, "o", color="0.15", markersize=2.5, scalex=False, scaley=False)
            axes.annotate(
                text, (x, y), (sign * 0.47, height), ha="left" if sign > 0 else "right", arrowprops=line, **style
            )


def spread_apart(heights: Floats) -> Floats:
    """Move ascending heights so that they are `LABEL_PITCH` apart and stay within the picture."""
    steps = LABEL_PITCH * np.arange(len(heights))
    up, down = np.maximum.accumulate(heights - steps), np.minimum.accumulate((heights - steps)[::-1])[::-1]
    return np.clip((up + down) / 2, -0.47, 0.47 - steps.max(initial=0)) + steps


def diameter_figure(vessels: Sequence[GradedVessel], flow: FlowRows | None) -> Figure:
    """Each vessel's diameter and, with a `flow`, its pullback curve under that."""
    lines = math.ceil(len(vessels) / 2)
    figure = Figure(figsize=(10, (3.0 if flow else 1.9) * lines + 0.4))
    grid = figure.add_gridspec(
        lines,
        2,
        left=0.06,
        bottom=0.2 / lines,
        right=0.99,
        top=1 - 0.11 / lines,
        wspace=0.16,
        hspace=0.5 - 0.18 * bool(flow),
    )
    for number, vessel in enumerate(vessels):
        cells = grid[number].subgridspec(1 + bool(flow), 1, hspace=0.08)
        axes = figure.add_subplot(cells[0], ylabel="Diameter, mm")
        axes.set_title(title_of(vessel), fontsize=10, loc="left", parse_math=False)
        _plot_diameters(axes, vessel, vessel.is_own)
        if flow:
            axes.tick_params(labelbottom=False)
            _plot_pullback(axes := figure.add_subplot(cells[1], sharex=axes, ylabel="FFR, estimate"), vessel, flow)
        axes.set_xlabel("Along the vessel, mm")
    for axes in figure.axes[: 1 + bool(flow)]:
        axes.legend(fontsize=8, loc="lower left", ncols=3, frameon=False)
    return figure


def _plot_pullback(axes: Axes, vessel: GradedVessel, flow: FlowRows) -> None:
    least = 0.7
    for prefix, state, own in flow.versions(vessel):
        ratios, distances = state.pressures_along(own)[:, own.is_own] / state.aortic_mmhg, own.distances_mm[own.is_own]
        axes.fill_between(
            distances, ratios.min(axis=0), ratios.max(axis=0), color=PULLBACK_COLOURS[prefix], alpha=0.2, linewidth=0
        )
        axes.plot(distances, ratios[0], color=PULLBACK_COLOURS[prefix], label="stented" if prefix else "as it is")
        least = np.nanmin(ratios, initial=least)
    axes.axhline(ISCHAEMIC_FFR, color="black", linestyle=":", linewidth=0.8, label=f"{ISCHAEMIC_FFR:.2f}")
    axes.set_ylim(least - 0.03, 1.02)


def _plot_diameters(axes: Axes, vessel: GradedVessel, shown: Floats) -> None:
    profile, distances = vessel.path.profile, vessel.distances_mm
    lumen, is_graded = (
        np.where(profile.bridged | ~shown, np.nan, profile.own_diameters_mm),
        np.isfinite(vessel.percents),
    )
    axes.plot(distances[shown], vessel.reference_mm[shown], "--", color="black", linewidth=0.8, label="reference")
    axes.plot(distances, lumen, color="0.7", label=NOT_ASSESSABLE)
    axes.plot(distances, np.where(is_graded, lumen, np.nan), color="firebrick", label="lumen")
    for lesion in vessel.lesions:
        axes.plot(distances[lesion.throat], profile.diameters_mm[lesion.throat], "ko", markerfacecolor="none")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])


def reformat_figure(reformats: Sequence[Reformat], vessels: Sequence[GradedVessel], window: Sequence[float]) -> Figure:
    """Two longitudinal cuts through each vessel, at right angles to each other and all to one scale."""
    halves = [HALF_PIXELS * each.scan.spacing_mm[1] for each in reformats]
    inches = 9.3 / (longest := max(8 * max(halves), *(np.ptp(each.distances_mm) for each in reformats)))
    heights = [4 * half * inches + 0.62 for half in halves]
    figure, top = Figure(figsize=(10, total := sum(heights))), total
    for reformat, vessel, half, height in zip(reformats, vessels, halves, heights, strict=False):
        axes = figure.add_axes(
            (0.05, (top - height + 0.24) / total, 0.93, (height - 0.62) / total), yticks=[], frameon=False
        )
        first, last, top = *reformat.distances_mm[[0, -1]], top - height
        for low, cut in ((0, np.s_[:, HALF_PIXELS]), (-2 * half, np.s_[:, :, HALF_PIXELS])):
            extent = first, last, low, low + 2 * half
            _show(axes, reformat.scan.labels[cut].T, reformat.lumen.labels[cut].T, extent, window)
        axes.set(xlim=(first, first + longest), ylim=(-2 * half, 2 * half))
        axes.plot([first, last], [0, 0], color="white", linewidth=1)
        axes.set_title(f"{reformat.title}, mm", fontsize=9, loc="left", pad=15, parse_math=False)
        axes.tick_params(labelsize=8)
        marks = {each.throat: percent_text(vessel.percents[each.throat]) for each in vessel.lesions}
        marks |= {each.throat: SUSPECT[each.reason] for each in vessel.unassessable if each.reason in SUSPECT}
        for index, text in marks.items():
            axes.plot(at := vessel.distances_mm[index], 1.8 * half, "v", color="yellow", markersize=5)
            axes.text(at, 2 * half, text, ha="center", va="bottom", fontsize=7)
    return figure


def section_figure(sections: Sequence[Reformat], window: Sequence[float]) -> Figure:
    figure = Figure(figsize=(10, 1.85 * (lines := math.ceil(len(sections) / 6))))
    figure.subplots_adjust(0, 0, 1, 1 - 0.13 / lines, wspace=0.04, hspace=0.16)
    for number, section in enumerate(sections, 1):
        axes, half = figure.add_subplot(lines, 6, number), HALF_PIXELS * section.scan.spacing_mm[1]
        _show(axes, section.scan.labels[0], section.lumen.labels[0], (-half, half, -half, half), window)
        bar = float(f"{half / 3:.1g}")
        axes.plot([-0.9 * half, -0.9 * half + bar], [-0.9 * half] * 2, color="yellow")
        axes.text(-0.9 * half, -0.85 * half, f"{bar:g} mm", color="yellow", fontsize=7)
        axes.set_title(section.title, fontsize=8, pad=3, parse_math=False)
        axes.set_axis_off()
    return figure


def _show(
    axes: Axes, scan: Floats, lumen: Floats, extent: tuple[float, float, float, float], window: Sequence[float]
) -> None:
    axes.imshow(scan, "gray", extent=extent, origin="lower", vmin=window[0], vmax=window[1], interpolation="bilinear")
    if lumen.min() < IN_LUMEN / 2 < lumen.max():
        axes.contour(lumen, [IN_LUMEN / 2], extent=extent, origin="lower", colors=OUTLINE, linewidths=0.6)
