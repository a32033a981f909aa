"""Two more peers, which skeletonise voxels. Each gives x, y, z and radius, on voxel centres and not smoothed."""

import kimimaro
import numpy as np
import skan
from scipy import ndimage
from skimage.morphology import skeletonize

from PartVesselGen.Logic.vessels import Floats, LabelVolume


def with_skan(volume: LabelVolume, has_radii: bool = False) -> Floats:
    """Thinning, and skan's table of branches. Radii take a distance transform, and are 0 without it."""
    skeleton = skan.Skeleton(skeletonize(volume.labels > 0), spacing=volume.spacing_mm)
    skan.summarize(skeleton, separator="_")
    indices, radii = skeleton.coordinates.astype(int), np.zeros(len(skeleton.coordinates))
    if has_radii:
        radii = ndimage.distance_transform_edt(volume.labels > 0, volume.spacing_mm)[tuple(indices.T)]
    return np.column_stack([volume.to_mm(indices), radii])


def with_kimimaro(volume: LabelVolume) -> Floats:
    """TEASAR, which covers the voxels within 1.5 radii and a voxel diagonal of each path."""
    settings = {"scale": 1.5, "const": volume.diagonal_mm, "pdrf_scale": 100_000, "pdrf_exponent": 4}
    # It wants Fortran order, which the transpose has.
    mask, spacing = (volume.labels > 0).view(np.uint8).T, volume.spacing_mm[::-1]
    skeleton = kimimaro.skeletonize(mask, settings, anisotropy=tuple(spacing), dust_threshold=20, progress=False)[1]
    return np.column_stack([volume.to_mm((skeleton.vertices / spacing)[:, ::-1]), skeleton.radii])
