"""Shaded pictures of cases, drawn without OpenGL so that they work on any server."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from PartVesselGen.Logic.coronary.anastomoses import kinds_to_draw
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.vessels import BRIDGED, GROWN, RADIUS, XYZ, Case, Floats, Ints, Kind, Tree, curves
from PartVesselGen.Logic.vessels.open_gaps import with_widened_gaps

VIEWS = {
    "front": np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]]),
    "left": np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]]),
    "above": np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]]),
}
"""The camera axes of each view, as rows in RAS: the picture's right, its up, and the direction to the viewer."""

SPHERES_PER_RADIUS = 6
MAX_BRANCH_SPHERES = 5000
MIN_RADIUS_PIXELS = 0.8
"""A thinner vessel is drawn this wide, so that it does not break up."""
PANEL_PIXELS = 800
GAP_RADIUS_SCALE = 0.3
"""A bridged gap is drawn this much thinner, so that it is not taken for lumen."""

_PALE = 0.9
"""The grey level that is blended into the colour of the parts that a model has added."""
_LIGHT = curves.unit(np.array([-0.4, 0.5, 0.8]))
_LOOSE_COLOUR = (0.62, 0.62, 0.66)
_GAP_COLOUR = (0.0, 0.0, 0.0)


class _Picture(Figure):
    """A figure that a notebook shows even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def spheres_of(trees: Sequence[Tree]) -> Floats:
    """Return the trees' centerlines as one array, sampled so densely that a sphere at each point draws tubes.

    A bridged gap becomes a thin thread.
    """
    parts = []
    for tree in trees:
        for branch in with_widened_gaps(tree).branches:
            step = max(curves.median(branch.radii_mm) / SPHERES_PER_RADIUS, branch.length_mm / MAX_BRANCH_SPHERES)
            parts.append(curves.resample_by_step(branch.rows, step))
    spheres = np.concatenate(parts)
    spheres[spheres[:, BRIDGED] > 0, RADIUS] *= GAP_RADIUS_SCALE
    return spheres


def render(case: Case, view: Floats, pixel_mm: float, pixels: int) -> Floats:
    """Return an RGB image of a case in its trees' colours. Grown parts are pale, loose arteries grey and gaps black."""
    parts = [spheres_of([tree]) for tree in case.pieces]
    colours = [
        _LOOSE_COLOUR if piece in case.loose and kind is not Kind.CARDIAC_VEIN else kind.colour
        for piece, kind in zip(case.pieces, kinds_to_draw(case), strict=True)
    ]
    tints = np.repeat(colours, [len(part) for part in parts], axis=0)
    spheres = np.concatenate(parts)
    is_grown = spheres[:, GROWN] > 0.5
    tints[is_grown] = (tints[is_grown] + 2 * _PALE) / 3
    tints[spheres[:, BRIDGED] > 0] = _GAP_COLOUR
    return render_spheres(spheres, tints, view, pixel_mm, pixels)


def render_spheres(spheres: Floats, tints: Floats, view: Floats, pixel_mm: float, pixels: int) -> Floats:
    """Render spheres with a z-buffer to a square RGB image, centred on their bounding box."""
    centres = spheres[:, XYZ] @ view.T / pixel_mm
    centres += pixels / 2 - (centres.min(axis=0) + centres.max(axis=0)) / 2
    radii = np.maximum(spheres[:, RADIUS] / pixel_mm, MIN_RADIUS_PIXELS)
    nearness, nearest_spheres = _z_buffer(centres, radii, pixels)
    rows, columns = np.nonzero(nearest_spheres >= 0)
    nearness = nearness[rows, columns]
    seen = nearest_spheres[rows, columns]
    # The light is ambient, diffuse and specular, and a haze grows with depth.
    normals = (np.column_stack([columns, rows, nearness]) - centres[seen]) / radii[seen, None]
    light = np.maximum(normals @ _LIGHT, 0)[:, None]
    lit = tints[seen] * (0.35 + 0.7 * light) + 0.3 * light**24
    haze = 0.45 * ((nearness.max() - nearness) / max(float(np.ptp(nearness)), pixels / 3))[:, None]
    picture = np.ones((pixels, pixels, 3), np.float32)
    picture[pixels - 1 - rows, columns] = np.clip(lit * (1 - haze) + haze, 0, 1)  # The top row comes first.
    return picture


@kernel
def _z_buffer(centres: Floats, radii: Floats, pixels: int) -> tuple[Floats, Ints]:
    """Return how near each pixel's nearest sphere comes, and that sphere's index or -1. Lengths are in pixels."""
    nearness = np.full((pixels, pixels), -np.inf)
    nearest_spheres = np.full((pixels, pixels), -1, np.int32)
    for sphere, radius in enumerate(radii):
        x, y, z = centres[sphere, 0], centres[sphere, 1], centres[sphere, 2]
        for row in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, pixels)):
            for column in range(max(math.ceil(x - radius), 0), min(math.floor(x + radius) + 1, pixels)):
                squared_height = radius**2 - (row - y) ** 2 - (column - x) ** 2
                if squared_height > 0 and z + math.sqrt(squared_height) >= nearness[row, column]:
                    nearness[row, column] = z + math.sqrt(squared_height)
                    nearest_spheres[row, column] = sphere
    return nearness, nearest_spheres


def draw_cases(cases: Sequence[Case], path: Path, views: Sequence[str] = tuple(VIEWS), columns: int = 0) -> None:
    figure_of(cases, views, columns).savefig(path, dpi=110, format="png")


def figure_of(cases: Sequence[Case], views: Sequence[str], columns: int = 0, pixels: int = PANEL_PIXELS) -> Figure:
    """Return a grid of pictures of each case from each side, all to one scale and `pixels` wide."""
    if not cases or not views or not set(views) <= VIEWS.keys():
        raise InputError(f"there is nothing to draw. Give cases, and views from {', '.join(VIEWS)}.")
    case_rows = [np.concatenate([tree.rows for tree in case.pieces]) for case in cases]
    side_mm = 1.04 * max(
        max(np.ptp(along) for along in rows[:, XYZ].T) + 2 * rows[:, RADIUS].max() for rows in case_rows
    )
    panels = [(case, view) for view in views for case in cases]
    columns = columns or (len(cases) if len(cases) > 1 else len(views))
    lines = math.ceil(len(panels) / columns)
    figure = _Picture(figsize=(4 * columns, 4.25 * lines))
    # Each square picture is 4 inches wide, with a quarter of an inch above it for its title.
    grid = figure.add_gridspec(
        lines, columns, left=0, right=1, bottom=0, top=1 - 1 / 17 / lines, wspace=0, hspace=1 / 16
    )
    for number, (case, view) in enumerate(panels):
        axes = figure.add_subplot(grid[number])
        axes.imshow(render(case, VIEWS[view], side_mm / pixels, pixels), extent=(0, side_mm, 0, side_mm))
        side = view if view == "above" else f"the {view}"
        axes.set_title(f"{case.name} ({case.origin}), from {side}", fontsize=9, parse_math=False)
        axes.set_axis_off()
    # The scale bar is the largest power of ten that fits in a third of the picture.
    bar_mm = 10.0 ** np.floor(np.log10(side_mm / 3))
    figure.axes[0].plot([0.03 * side_mm, 0.03 * side_mm + bar_mm], [0.02 * side_mm] * 2, color="black")
    figure.axes[0].text(0.03 * side_mm, 0.035 * side_mm, f"{bar_mm:g} mm", fontsize=8)
    keys = _legend_keys([piece for case in cases for piece in case.pieces])
    if keys:
        figure.legend(handles=keys, loc="lower right", frameon=False, fontsize=8)
    return figure


def _legend_keys(pieces: Sequence[Tree]) -> list[Line2D]:
    """Return a key for whatever these pieces have that is no artery's lumen: gaps, grafts and veins."""
    keys = []
    if any(piece.has_gaps for piece in pieces):
        keys.append(Line2D([], [], color=_GAP_COLOUR, label="Gap in the mask"))
    for kind, label in (Kind.GRAFT, "Graft"), (Kind.CARDIAC_VEIN, "Cardiac vein"):
        if any(piece.kind is kind for piece in pieces):
            keys.append(Line2D([], [], color=kind.colour, linewidth=3, label=label))
    return keys
