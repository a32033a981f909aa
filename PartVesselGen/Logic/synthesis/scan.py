"""One case as a scan and its label."""

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import to_image
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.synthesis.appearance import LOOKS
from PartVesselGen.Logic.synthesis.layout import lay_out
from PartVesselGen.Logic.synthesis.options import ScanRecipe
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.volume import LabelVolume

_LAYOUT, _LOOK = 801, 802
"""Random streams of their own, apart from the generator's and from each other."""


def synthesize_pair(case: Case, recipe: ScanRecipe, seed: int, number: int) -> tuple[sitk.Image, sitk.Image, Row]:
    """The scan, the label and what was drawn for them."""
    lumen, origin, row = lay_out(case, recipe, np.random.default_rng([seed, number, _LAYOUT]))
    if not 0 < row["vessel_share"] < 1:
        raise InputError("the box is all vessel, or holds none. Change `scale`, or raise `size`.")
    values, drawn = LOOKS[recipe.style](lumen, recipe, np.random.default_rng([seed, number, _LOOK]))
    axes = np.diag(lumen.spacing_mm)[::-1]
    scan, label = (to_image(LabelVolume(each.T, axes, origin)) for each in (values, lumen.inside.view(np.uint8)))
    grid = {"size": " ".join(map(str, lumen.shape)), "spacing_mm": " ".join(f"{mm:g}" for mm in lumen.spacing_mm)}
    return scan, label, {"style": recipe.style} | grid | row | drawn
