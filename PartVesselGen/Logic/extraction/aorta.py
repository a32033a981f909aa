"""Takes the aorta out of a coronary mask, and says where the arteries left it."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Bools, Floats
from PartVesselGen.Logic.vessels.volume import LabelVolume

BALL_MM = 6.0
"""The radius of a ball that fits in any aortic root and in no coronary artery."""
RIM_MM = 5.0
"""The ball cannot reach the aorta's cut edges. What is left within this distance of it is not an artery."""
COARSE_MM = 2.0


def without_aorta(volume: LabelVolume) -> tuple[LabelVolume, Floats]:
    """The rest of the mask, and the place where each artery touched the aorta."""
    strides = np.maximum(COARSE_MM // volume.spacing_mm, 1).astype(int)
    coarse = volume.labels[:: strides[0], :: strides[1], :: strides[2]] > 0
    cube = np.maximum(0.9 * BALL_MM // (strides * volume.spacing_mm), 1).astype(int)
    seeds = np.argwhere(ndimage.minimum_filter(coarse, cube + 1, mode="constant")) * strides
    if not len(seeds):
        return volume, np.zeros((0, 3))
    margin = np.ceil((BALL_MM + 2 * RIM_MM) / volume.spacing_mm).astype(int)
    low = np.maximum(seeds.min(axis=0) - margin, 0)
    box = tuple(map(slice, low, seeds.max(axis=0) + margin))
    inside = volume.labels[box] > 0

    def distances(to: Bools) -> Floats:
        return ndimage.distance_transform_edt(~to, volume.spacing_mm)

    core = distances(~inside) > BALL_MM
    if not core.any():
        return volume, np.zeros((0, 3))
    beyond = distances(core) - BALL_MM - volume.diagonal_mm
    pieces, count = ndimage.label(inside & (beyond > 0), np.ones((3, 3, 3)))
    reaches = np.array([0, *ndimage.maximum(beyond, pieces, np.arange(1, count + 1))])
    pieces[reaches[pieces] < RIM_MM] = 0
    labels = volume.labels.copy()
    labels[box][pieces == 0] = 0
    if not labels.any():
        raise InputError("the mask holds the aorta or a chamber, but no coronary artery. Check the labels.")
    mouths = pieces * (beyond < volume.diagonal_mm)
    ostia = [np.argwhere(mouths == piece).mean(axis=0) + low for piece in np.unique(mouths)[1:]]
    return replace(volume, labels=labels).tidied(), volume.to_mm(np.reshape(ostia, (-1, 3)))
