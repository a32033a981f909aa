"""The steps from a label volume to a case."""

from dataclasses import replace
from functools import partial

import numpy as np

from PartVesselGen.Logic.extraction.coverage import share_covered
from PartVesselGen.Logic.extraction.refine import refine
from PartVesselGen.Logic.extraction.topology import skeleton_trees
from PartVesselGen.Logic.extraction.vmtk import centre_with_vmtk, vmtk_installed
from PartVesselGen.Logic.extraction.voxels import voxels_of
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.worker import WorkerLost
from PartVesselGen.Logic.vessels.case import Case, Origin, named
from PartVesselGen.Logic.vessels.volume import LabelVolume

METHODS = ("vmtk", "voxel")
LOOSE_SHARE = 0.15
"""A piece shorter than this share of the longest is loose, not a tree of its own."""


def choose_method(method: str | None) -> str:
    if method is None:
        return "vmtk" if vmtk_installed() else "voxel"
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}. Choose from {', '.join(METHODS)}.")
    if method == "vmtk" and not vmtk_installed():
        raise InputError("VMTK is not installed. Install it, or use --method voxel.")
    return method


def extract_case(volume: LabelVolume, method: str | None = None) -> Case:
    """The volume must be tidied."""
    method = choose_method(method)
    mask = replace(volume, labels=(volume.labels > 0).view(np.uint8))
    voxels = voxels_of(mask)
    skeleton, quality = skeleton_trees(voxels)
    if not skeleton:
        raise InputError("the mask holds only specks, none long enough for a centerline. Check it.")
    try:
        pieces = refine(skeleton, voxels, partial(centre_with_vmtk, mask) if method == "vmtk" else None)
    except WorkerLost as loss:
        pieces, method = refine(skeleton, voxels), "voxel"
        quality = replace(quality, warnings=(f"VMTK {loss}, so the voxel method was used.",))
    covered = share_covered(voxels.points_mm, np.concatenate([tree.rows for tree in pieces]), mask.diagonal_mm)
    pieces.sort(key=lambda tree: -tree.length_mm)
    count = sum(tree.length_mm >= LOOSE_SHARE * pieces[0].length_mm for tree in pieces)
    trees, loose = named(pieces[:count]), named(pieces[count:], "loose")
    return Case("", trees, loose, Origin.EXTRACTED, replace(quality, mask_covered=covered), {"method": method})
