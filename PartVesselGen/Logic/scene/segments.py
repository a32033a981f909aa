"""The chosen segments of a segmentation, from the representation that the user edits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import slicer
from scipy.ndimage import affine_transform
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats.geometry import surface_in
from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.formats.segmentations import named_simulated, segment_indices
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.scene.volumes import placed, voxels_of
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.mesh import Mesh, merged
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume

LABEL_MAP, SURFACE = "Binary labelmap", "Closed surface"
VOXELS_PER_RADIUS = 4
"""Across the mean radius, which leaves the thin vessels in one piece."""
MAX_GRID_VOXELS = 100_000_000
EMPTY = "the chosen segments are empty. Segment the vessels first."


def segments_in(segmentation: Any, wanted: Sequence[str], all_if_unsaid: bool) -> LabelVolume | Mesh:
    ids = list(segmentation.GetSegmentIDs())
    if not ids:
        raise InputError("it has no segments. Segment the vessels first.")
    names = [segmentation.GetSegment(each).GetName() or "" for each in ids]
    places = segment_indices(ids, names, wanted, all_if_unsaid)
    segments = [segmentation.GetNthSegment(place) for place in places]
    if segmentation.GetSourceRepresentationName() != SURFACE and segmentation.ContainsRepresentation(LABEL_MAP):
        volume = _labels({segment: segment.GetLabelValue() for segment in segments})
        return replace(volume, simulated=named_simulated(names[place] for place in places))
    if not segmentation.ContainsRepresentation(SURFACE):
        raise InputError(EMPTY)
    meshes = {}
    for place, segment in zip(places, segments, strict=True):
        if (held := segment.GetRepresentation(SURFACE)) is not None and held.GetNumberOfCells():
            data = vtkPolyData()
            data.ShallowCopy(held)
            meshes[place + 1] = surface_in(data, np.ones(3))
    if not meshes:
        raise InputError(EMPTY)
    return next(iter(meshes.values())) if len(meshes) == 1 else union_of(meshes)


def surface_segmentation(segmentation: Any, meshes: Sequence[Mesh]) -> None:
    """Set an empty segmentation up for these surfaces, with a grid on which they survive as a label map."""
    whole = merged(meshes)
    radius = 2 * sum(abs(mesh.volume_mm3) for mesh in meshes) / curves.norm(whole.area_vectors).sum()
    size = np.ptp(whole.points_mm, axis=0)
    voxel = max(radius / VOXELS_PER_RADIUS, (size.prod() / MAX_GRID_VOXELS) ** (1 / 3))
    if not voxel > 0:
        raise InputError("the surfaces enclose no volume. Give the lumen's wall.")
    grid, converter = slicer.vtkOrientedImageData(), slicer.vtkSegmentationConverter
    grid.SetSpacing((voxel,) * 3)
    grid.SetOrigin(whole.points_mm.min(axis=0) - voxel)
    grid.SetDimensions((np.ceil(size / voxel).astype(int) + 3).tolist())
    segmentation.SetSourceRepresentationName(SURFACE)
    segmentation.SetConversionParameter(
        converter.GetReferenceImageGeometryParameterName(), converter.SerializeImageGeometry(grid)
    )


def union_of(meshes: dict[int, Mesh]) -> LabelVolume:
    """As voxels, since the overlap of two surfaces in one mesh would be filled as a hole."""
    copy = slicer.vtkSegmentation()
    surface_segmentation(copy, list(meshes.values()))
    for value, mesh in meshes.items():
        segment = slicer.vtkSegment()
        segment.AddRepresentation(SURFACE, to_polydata(mesh))
        copy.AddSegment(segment, str(value))
    copy.SetConversionParameter("Collapse labelmaps", "0")
    if not copy.CreateRepresentation(LABEL_MAP):
        raise InputError("its surfaces could not be filled. Make its binary labelmap in the Segmentations module.")
    return _labels({copy.GetSegment(str(value)): value for value in meshes})


def _labels(segments: dict[Any, int]) -> LabelVolume:
    """Each segment with the value given. Layers may each have an extent and a grid of their own."""
    parts = [(part, value) for segment, value in segments.items() if (part := _mask(segment)) is not None]
    if not parts:
        raise InputError(EMPTY)
    finest = min((part for part, _ in parts), key=lambda part: part.voxel_mm)
    ends = (product(*((0, size - 1) for size in part.labels.shape)) for part, _ in parts)
    corners = [np.rint(finest.to_indices(p.to_mm(np.array([*e])))) for (p, _), e in zip(parts, ends, strict=True)]
    low, high = np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))
    if np.prod(high - low + 1) > MAX_VOXELS:
        raise InputError(f"the chosen segments span more than {MAX_VOXELS:,} voxels. Choose fewer, or crop them.")
    labels = np.zeros((high - low + 1).astype(int), np.min_scalar_type(max(segments.values())))
    whole = LabelVolume(labels, finest.axes_mm, finest.to_mm(low))
    for (part, value), box in zip(parts, corners, strict=True):
        first, last = (box.min(axis=0) - low).astype(int), (box.max(axis=0) - low).astype(int)
        inside = part.labels
        if not np.allclose(part.axes_mm, whole.axes_mm) or inside.shape != tuple(last - first + 1):
            steps = (whole.axes_mm @ np.linalg.inv(part.axes_mm)).T
            inside = affine_transform(inside, steps, part.to_indices(whole.to_mm(first)), last - first + 1, order=0)
        labels[tuple(map(slice, first, last + 1))][inside > 0] = value
    return whole


def _mask(segment: Any) -> LabelVolume | None:
    """Cropped to the segment; None if it is empty."""
    image, matrix = segment.GetRepresentation(LABEL_MAP), vtkMatrix4x4()
    if image is None or image.IsEmpty() or image.GetPointData().GetScalars() is None:
        return None
    image.GetImageToWorldMatrix(matrix)
    inside = voxels_of(image) == segment.GetLabelValue()
    return placed(inside.view(np.uint8), image, matrix).tidied() if inside.any() else None
