"""Builds segmentation nodes, and reads their segments as label volumes or meshes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import slicer
from scipy.ndimage import affine_transform
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats.polydata import to_polydata
from PartVesselGen.Logic.formats.segmentations import EMPTY, named_origin, segment_indices
from PartVesselGen.Logic.formats.surface_repair import surface_in
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.scene.builders import all_or_nothing, new_node, polydata_with_normals
from PartVesselGen.Logic.scene.case_nodes import ORIGIN, case_of, surfaces_of
from PartVesselGen.Logic.scene.volumes import fill_vtk_image, has_voxels, on_vtk_grid, voxels_of
from PartVesselGen.Logic.surfaces.display import is_shown_as_tubes
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.vessels import MAX_VOXELS, LabelVolume, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import merged

LABEL_MAP, SURFACE, REFERENCE_GEOMETRY = "Binary labelmap", "Closed surface", "Reference image geometry"
VOXELS_PER_RADIUS = 4
"""Voxels per mean vessel radius when surfaces are voxelized, which is enough to keep thin vessels connected."""
MAX_GRID_VOXELS = 100_000_000


def add_segmentation(scene: Any, node: Any) -> Any:
    """Add a segmentation node with one closed-surface segment for each tree and fragment of a case node."""
    known = {} if is_shown_as_tubes(case := case_of(node)) else surfaces_of(node)
    meshes = [known.get(tree.name) or tree_surface(tree) for tree in case.pieces]
    with all_or_nothing(scene):
        result = new_node(scene, "vtkMRMLSegmentationNode", f"{case.name} segmentation ({case.origin})")
        result.SetAttribute(ORIGIN, str(case.origin))
        _prepare_for_surfaces(result.GetSegmentation(), meshes)
        for tree, mesh in zip(case.pieces, meshes, strict=True):
            segment = _segment(tree.name, tree.kind.colour, SURFACE, polydata_with_normals(mesh))
            result.GetSegmentation().AddSegment(segment)
    return result


def add_label_segments(
    segmentation: Any, volume: LabelVolume, styles: Iterable[tuple[int, str, Sequence[float]]], names_as_ids: bool
) -> None:
    """Add a segment for each (label value, name, colour), and make the volume's grid the reference geometry."""
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(fill_vtk_image(image, volume))
    _set_reference_geometry(segmentation, image)
    for value, name, colour in styles:
        segment = _segment(name, colour, LABEL_MAP, image)
        segment.SetLabelValue(value)
        segmentation.AddSegment(segment, name if names_as_ids else "")


def _segment(name: str, colour: Sequence[float], representation: str, data: Any) -> Any:
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*colour)
    segment.AddRepresentation(representation, data)
    return segment


def _set_reference_geometry(segmentation: Any, grid: Any) -> None:
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(grid)
    segmentation.SetConversionParameter(REFERENCE_GEOMETRY, geometry)


def segments_in(segmentation: Any, wanted: Sequence[str], default_to_all: bool) -> LabelVolume | Mesh:
    """Read the `wanted` segments from the segmentation's source representation, as a label volume or a mesh."""
    ids = list(segmentation.GetSegmentIDs())
    if not ids:
        raise InputError("it has no segments. Segment the vessels first.")
    names = [segmentation.GetSegment(each).GetName() or "" for each in ids]
    indices = segment_indices(ids, names, wanted, default_to_all)
    segments = [segmentation.GetNthSegment(index) for index in indices]
    if segmentation.GetSourceRepresentationName() != SURFACE and segmentation.ContainsRepresentation(LABEL_MAP):
        volume = _merged_labels({segment: segment.GetLabelValue() for segment in segments})
        return replace(volume, case_origin=named_origin(names[index] for index in indices))
    if not segmentation.ContainsRepresentation(SURFACE):
        raise InputError(EMPTY)
    meshes = {}
    for index, segment in zip(indices, segments, strict=True):
        if (surface := segment.GetRepresentation(SURFACE)) is not None and surface.GetNumberOfCells():
            data = vtkPolyData()
            data.ShallowCopy(surface)
            meshes[index + 1] = surface_in(data, np.ones(3))
    if not meshes:
        raise InputError(EMPTY)
    if len(meshes) > 1 and default_to_all:  # Each segment's label is needed.
        return union_of(meshes)
    return replace(merged(list(meshes.values())), case_origin=next(iter(meshes.values())).case_origin)


def _prepare_for_surfaces(segmentation: Any, meshes: Sequence[Mesh]) -> None:
    """Make closed surfaces the source representation, with a reference grid fine enough to voxelize `meshes`."""
    whole = merged(meshes)
    radius = 2 * sum(abs(mesh.volume_mm3) for mesh in meshes) / curves.norm(whole.area_vectors).sum()
    size = np.ptp(whole.points_mm, axis=0)
    voxel = max(radius / VOXELS_PER_RADIUS, (size.prod() / MAX_GRID_VOXELS) ** (1 / 3))
    if not voxel > 0:
        raise InputError("the surfaces enclose no volume. Give the lumen's wall.")
    grid = slicer.vtkOrientedImageData()
    grid.SetSpacing((voxel,) * 3)
    grid.SetOrigin(whole.points_mm.min(axis=0) - voxel)
    grid.SetDimensions((np.ceil(size / voxel).astype(int) + 3).tolist())
    segmentation.SetSourceRepresentationName(SURFACE)
    _set_reference_geometry(segmentation, grid)


def union_of(meshes: dict[int, Mesh]) -> LabelVolume:
    """Voxelize meshes, keyed by label value, into one volume. In one merged mesh their overlaps would become holes."""
    copy = slicer.vtkSegmentation()
    _prepare_for_surfaces(copy, list(meshes.values()))
    for value, mesh in meshes.items():
        segment = slicer.vtkSegment()
        segment.AddRepresentation(SURFACE, to_polydata(mesh))
        copy.AddSegment(segment, str(value))
    copy.SetConversionParameter("Collapse labelmaps", "0")
    if not copy.CreateRepresentation(LABEL_MAP):
        raise InputError("its surfaces could not be filled. Make its binary labelmap in the Segmentations module.")
    return _merged_labels({copy.GetSegment(str(value)): value for value in meshes})


def _merged_labels(segments: dict[Any, int]) -> LabelVolume:
    """Paint each segment with its given value into one volume, resampling layers to the finest of their grids."""
    layers: dict[Any, LabelVolume | None] = {}
    masks = ((_segment_mask(segment, layers), value) for segment, value in segments.items())
    parts = [(part, value) for part, value in masks if part is not None]
    if not parts:
        raise InputError(EMPTY)
    finest = min((part for part, _ in parts), key=lambda part: part.voxel_mm)
    ends = (product(*((0, size - 1) for size in part.labels.shape)) for part, _ in parts)
    corners = [np.rint(finest.to_indices(p.to_mm(np.array([*e])))) for (p, _), e in zip(parts, ends, strict=True)]
    low, high = np.min(corners, axis=(0, 1)), np.max(corners, axis=(0, 1))
    if np.prod(high - low + 1) > MAX_VOXELS:
        raise InputError(f"the chosen segments span more than {MAX_VOXELS:,} voxels. Choose fewer, or crop them.")
    labels = np.zeros((high - low + 1).astype(int), np.min_scalar_type(max(segments.values())))
    images = np.concatenate([finest.to_indices(part.to_mm(part.image_box)) for part, _ in parts])
    image_corners = np.rint([images.min(axis=0), images.max(axis=0)] - low).astype(int)
    whole = LabelVolume(labels, finest.axes_mm, finest.to_mm(low), image_corners=image_corners)
    for (part, value), box in zip(parts, corners, strict=True):
        first, last = (box.min(axis=0) - low).astype(int), (box.max(axis=0) - low).astype(int)
        inside = part.labels
        if not np.allclose(part.axes_mm, whole.axes_mm) or inside.shape != tuple(last - first + 1):
            steps = (whole.axes_mm @ np.linalg.inv(part.axes_mm)).T
            inside = affine_transform(inside, steps, part.to_indices(whole.to_mm(first)), last - first + 1, order=0)
        labels[tuple(map(slice, first, last + 1))][inside > 0] = value
    return whole


def _segment_mask(segment: Any, layers: dict[Any, LabelVolume | None]) -> LabelVolume | None:
    """Return a segment's cropped binary mask, or None if it is empty. `layers` keeps the images that segments share."""
    image, matrix = segment.GetRepresentation(LABEL_MAP), vtkMatrix4x4()
    if not has_voxels(image):
        return None
    if image not in layers:
        image.GetImageToWorldMatrix(matrix)
        layers[image] = on_vtk_grid(voxels_of(image), image, matrix).tidied() if voxels_of(image).any() else None
    if (layer := layers[image]) is None:
        return None
    inside = layer.labels == segment.GetLabelValue()
    return replace(layer, labels=inside.view(np.uint8)).tidied() if inside.any() else None
