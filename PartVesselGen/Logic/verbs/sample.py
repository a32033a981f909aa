"""The sample segmentation, and how it is made."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.segmentations import write_segmentation
from PartVesselGen.Logic.simulation.coronary import simulate_case
from PartVesselGen.Logic.surfaces.raster import rasterise
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.case import RADIUS, Case, Tree
from PartVesselGen.Logic.vessels.kinds import Kind

SAMPLE = Path(__file__).resolve().parents[2] / "Resources" / "Samples" / "SimulatedCoronaries.seg.nrrd"
THUMBNAIL = SAMPLE.with_name("SimulatedCoronaries.png")
SEGMENT = "Coronary arteries (simulated)"
SEED, NUMBER = 6, 178
"""A full right-dominant heart, from a seed that the `coronary` model has not seen."""
SPACING_MM = 0.35, 0.35, 0.5
STENOSIS, STENOSIS_LENGTH_MM = 0.55, 12.0
STENOSIS_WITHIN_MM = 45.0
"""Of the LAD's start: its proximal and middle parts."""


def write_sample(path: Path) -> None:
    volume = rasterise(sample_case(), SPACING_MM)
    with atomic(path) as scratch:
        write_segmentation(volume, SEGMENT, Kind.LEFT_CORONARY.colour, scratch)


def write_thumbnail(path: Path) -> None:
    from matplotlib.image import imsave

    from PartVesselGen.Logic.surfaces.picture import VIEWS, render

    # From the patient's left and above, where no other vessel hides the lesion.
    toward = curves.unit(0.6 * VIEWS["front"][2] + VIEWS["left"][2] + 0.6 * VIEWS["above"][2])
    right = curves.unit(np.cross(VIEWS["front"][1], toward))
    picture = render(sample_case(), np.array([right, np.cross(toward, right), toward]), 0.19, 768)
    with atomic(path) as scratch:
        imsave(scratch, picture.reshape(256, 3, 256, 3, 3).mean(axis=(1, 3)))


def sample_case() -> Case:
    case = simulate_case(SEED, NUMBER, "right")
    return case.with_pieces([_narrowed(tree) if tree.kind is Kind.LEFT_CORONARY else tree for tree in case.pieces])


def _narrowed(tree: Tree) -> Tree:
    """A cosine-shaped lesion in the middle of the LAD's longest early branch, and so clear of forks."""
    lad = [index for index, branch in enumerate(tree.branches) if branch.name == "LAD"]
    lengths = np.array([tree.branches[index].length_mm for index in lad])
    index = lad[(lengths * (np.cumsum(lengths) - lengths / 2 < STENOSIS_WITHIN_MM)).argmax()]
    branch = tree.branches[index]
    rows = curves.resample_by_step(branch.rows, min(SPACING_MM))
    phase = np.clip(2 * (curves.arc_lengths(rows) - branch.length_mm / 2) / STENOSIS_LENGTH_MM, -1, 1)
    rows[:, RADIUS] *= 1 - STENOSIS * (1 + np.cos(np.pi * phase)) / 2
    return replace(tree, branches=(*tree.branches[:index], replace(branch, rows=rows), *tree.branches[index + 1 :]))
