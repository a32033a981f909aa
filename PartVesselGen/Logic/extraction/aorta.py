"""Removes the aorta from a coronary mask by morphological opening, and locates the ostia on its wall."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, LabelVolume

BALL_RADIUS_MM = 6.0
"""The radius of the ball used for the opening. It fits inside any aortic root, but inside no coronary artery."""
RIM_MM = 5.0
"""Leftover components that extend less than this from the opened aorta are its sharp edges, not arteries."""
COARSE_SPACING_MM = 2.0


def without_aorta(volume: LabelVolume) -> tuple[LabelVolume, Floats]:
    """Return the mask without the aorta, and the position in mm at which each artery was attached to it."""
    strides = np.maximum(COARSE_SPACING_MM // volume.spacing_mm, 1).astype(int)
    coarse = volume.labels[:: strides[0], :: strides[1], :: strides[2]] > 0
    cube = np.maximum(0.9 * BALL_RADIUS_MM // (strides * volume.spacing_mm), 1).astype(int)
    seeds = np.argwhere(ndimage.minimum_filter(coarse, cube + 1, mode="constant")) * strides
    if not len(seeds):
        return volume, np.zeros((0, 3))
    margin = np.ceil((BALL_RADIUS_MM + 2 * RIM_MM) / volume.spacing_mm).astype(int)
    low = np.maximum(seeds.min(axis=0) - margin, 0)
    box = tuple(map(slice, low, seeds.max(axis=0) + margin))
    inside = volume.labels[box] > 0

    def distances(to: Bools) -> Floats:
        return ndimage.distance_transform_edt(~to, volume.spacing_mm)

    core = distances(~inside) > BALL_RADIUS_MM
    if not core.any():
        return volume, np.zeros((0, 3))
    clearance = distances(core) - BALL_RADIUS_MM - volume.diagonal_mm
    components, count = ndimage.label(inside & (clearance > 0), np.ones((3, 3, 3)))
    extents = np.array([0, *ndimage.maximum(clearance, components, np.arange(1, count + 1))])
    components[extents[components] < RIM_MM] = 0
    labels = volume.labels.copy()
    labels[box][components == 0] = 0
    if not labels.any():
        raise InputError("the mask holds the aorta or a chamber, but no coronary artery. Check the labels.")
    contacts = components * (clearance < volume.diagonal_mm)
    ostia = [np.argwhere(contacts == label).mean(axis=0) + low for label in np.unique(contacts)[1:]]
    return replace(volume, labels=labels).tidied(), volume.to_mm(np.reshape(ostia, (-1, 3)))
