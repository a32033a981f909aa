"""Shaded pictures of cases, drawn without OpenGL so that they work on any server."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import GROWN, RADIUS, XYZ, Case, Floats, Tree, curves

VIEWS = {
    "front": np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]),
    "left": np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]]),
    "above": np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
}
"""For each side that a case is seen from: the picture's right, its up, and the way to the viewer, in RAS."""

_LIGHT = curves.unit(np.array([-0.4, 0.5, 0.8]))
_LOOSE_COLOUR = (0.62, 0.62, 0.66)


class _Picture(Figure):
    """A figure that a notebook shows even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def spheres_of(trees: Sequence[Tree]) -> Floats:
    """Centerline rows along the trees, close enough together to look like tubes."""
    branches = (branch for tree in trees for branch in tree.branches)
    steps = ((b.rows, max(curves.median(b.radii_mm) / 6, b.length_mm / 5000)) for b in branches)
    return np.concatenate([curves.resample_by_step(rows, step) for rows, step in steps])


def render(case: Case, view: Floats, pixel_mm: float, pixels: int) -> Floats:
    parts = [spheres_of([tree]) for tree in case.pieces]
    colours = [_LOOSE_COLOUR if tree in case.loose else tree.kind.colour for tree in case.pieces]
    tints = np.repeat(colours, [len(part) for part in parts], axis=0)
    spheres = np.concatenate(parts)
    is_grown = spheres[:, GROWN] > 0.5
    tints[is_grown] = (tints[is_grown] + 2 * 0.9) / 3
    return render_spheres(spheres, tints, view, pixel_mm, pixels)


def render_spheres(spheres: Floats, tints: Floats, view: Floats, pixel_mm: float, pixels: int) -> Floats:
    """Render spheres with a z-buffer to a square RGB image, centred on their bounding box."""
    centres = spheres[:, XYZ] @ view.T / pixel_mm
    centres += pixels / 2 - (centres.min(axis=0) + centres.max(axis=0)) / 2
    radii = np.maximum(spheres[:, RADIUS] / pixel_mm, 0.8)
    depth, normals, shown = np.full(pixels**2, -np.inf), np.zeros((pixels**2, 3)), np.zeros(pixels**2, int)
    reaches = np.ceil(radii + 0.5).astype(int)
    for reach in np.unique(reaches):
        stamp = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T
        alike = np.flatnonzero(reaches == reach)
        for group in np.array_split(alike, len(alike) * len(stamp) // 1_000_000 + 1):
            spots = np.rint(centres[group, None, :2]).astype(int) + stamp
            offsets = (spots - centres[group, None, :2]) / radii[group, None, None]
            heights = 1 - (offsets**2).sum(axis=2)
            hit = (heights > 0) & ((spots >= 0) & (spots < pixels)).all(axis=2)
            owners, heights, places = (group[np.nonzero(hit)[0]], np.sqrt(heights[hit]), spots[hit] @ [1, pixels])
            nearness = centres[owners, 2] + radii[owners] * heights
            np.maximum.at(depth, places, nearness)
            won = depth[places] == nearness
            normals[places[won]], shown[places[won]] = (np.column_stack([offsets[hit], heights])[won], owners[won])
    seen, picture = np.isfinite(depth), np.ones((pixels**2, 3))
    light = np.maximum(normals[seen] @ _LIGHT, 0)[:, None]
    haze = 0.45 * ((depth[seen].max() - depth[seen]) / max(np.ptp(depth[seen]), pixels / 3))[:, None]
    picture[seen] = (tints[shown[seen]] * (0.35 + 0.7 * light) + 0.3 * light**24) * (1 - haze) + haze
    return np.clip(picture, 0, 1).reshape(pixels, pixels, 3)[::-1]


def draw_cases(cases: Sequence[Case], path: Path, views: Sequence[str] = tuple(VIEWS), columns: int = 0) -> None:
    figure_of(cases, views, columns).savefig(path, dpi=110, format="png")


def figure_of(cases: Sequence[Case], views: Sequence[str], columns: int = 0) -> Figure:
    """A grid of pictures of each case from each side, all to one scale."""
    if not cases or not views or not set(views) <= VIEWS.keys():
        raise InputError(f"there is nothing to draw. Give cases, and views from {', '.join(VIEWS)}.")
    rows = [np.concatenate([tree.rows for tree in case.pieces]) for case in cases]
    side_mm = 1.04 * max(np.ptp(case[:, XYZ], axis=0).max() + 2 * case[:, RADIUS].max() for case in rows)
    panels = [(case, view) for view in views for case in cases]
    columns = columns or (len(cases) if len(cases) > 1 else len(views))
    lines = math.ceil(len(panels) / columns)
    figure = _Picture(figsize=(4 * columns, 4.25 * lines), layout="constrained")
    grid = figure.add_gridspec(lines, columns)
    for number, (case, view) in enumerate(panels):
        axes = figure.add_subplot(grid[number])
        axes.imshow(render(case, VIEWS[view], side_mm / 800, 800), extent=(0, side_mm, 0, side_mm))
        side = view if view == "above" else f"the {view}"
        axes.set_title(f"{case.name} ({case.origin}), from {side}", fontsize=9, parse_math=False)
        axes.set_axis_off()
    bar = 10.0 ** np.floor(np.log10(side_mm / 3))
    figure.axes[0].plot([0.03 * side_mm, 0.03 * side_mm + bar], [0.02 * side_mm] * 2, color="black")
    figure.axes[0].text(0.03 * side_mm, 0.035 * side_mm, f"{bar:g} mm", fontsize=8)
    return figure
