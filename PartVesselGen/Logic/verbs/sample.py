"""The sample segmentation, and how it is made."""

from pathlib import Path

import numpy as np

from PartVesselGen.Logic.coronary.simulator import simulate_case
from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.segmentations import write_segmentation
from PartVesselGen.Logic.surfaces.raster import rasterise
from PartVesselGen.Logic.verbs.disease import add_lesion
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.kinds import Kind

SAMPLE = Path(__file__).resolve().parents[2] / "Resources" / "Samples" / "SimulatedCoronaries.seg.nrrd"
THUMBNAIL = SAMPLE.with_name("SimulatedCoronaries.png")
SEGMENT = "Coronary arteries (simulated)"
SEED, NUMBER = 6, 178
"""A full right-dominant heart, from a seed that the `coronary` model has not seen."""
SPACING_MM = 0.35, 0.35, 0.5
STENOSIS = "vessel=LAD,severity=55,length=12,at=14,eccentricity=0"


def write_sample(path: Path) -> None:
    volume = rasterise(sample_case(), SPACING_MM)
    with atomic(path) as scratch:
        write_segmentation(volume, SEGMENT, Kind.LEFT_CORONARY.colour, scratch)


def write_thumbnail(path: Path) -> None:
    from matplotlib.image import imsave

    from PartVesselGen.Logic.plotting.render import VIEWS, render

    # From the patient's left and above, where no other vessel hides the lesion.
    toward = curves.unit(0.6 * VIEWS["front"][2] + VIEWS["left"][2] + 0.6 * VIEWS["above"][2])
    right = curves.unit(np.cross(VIEWS["front"][1], toward))
    picture = render(sample_case(), np.array([right, np.cross(toward, right), toward]), 0.19, 768)
    with atomic(path) as scratch:
        imsave(scratch, picture.reshape(256, 3, 256, 3, 3).mean(axis=(1, 3)))


def sample_case() -> Case:
    return add_lesion(simulate_case(SEED, NUMBER, "right"), "stenosis", STENOSIS)
