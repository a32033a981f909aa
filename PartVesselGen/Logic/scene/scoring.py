"""Nodes as masks to score, and scores as a table and an overlay."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.scene.builders import all_or_nothing, new_node, table_node
from PartVesselGen.Logic.scene.segments import EMPTY, LABEL_MAP, segments_in, union_of
from PartVesselGen.Logic.scene.volumes import placed, voxels_of
from PartVesselGen.Logic.scene.world import volume_in_world
from PartVesselGen.Logic.scoring import grids
from PartVesselGen.Logic.scoring.masks import ScoringInput, checked_values, own_segments, read_scoring_input
from PartVesselGen.Logic.scoring.scores import Scores, table_rows
from PartVesselGen.Logic.vessels.volume import MAX_VOXELS, LabelVolume

SEGMENTS = {
    grids.FOUND: ("found", (0.7, 0.7, 0.7)),
    grids.MISSED: ("missed", (0.0, 0.45, 0.7)),
    grids.EXTRA: ("extra", (0.9, 0.6, 0.0)),
}
"""Blue and orange, which colour-blind eyes tell apart too."""


def add_score(scene: Any, name: str, scores: Scores, overlay: Path | LabelVolume | None) -> list[Any]:
    """A table and, given an overlay, a segmentation. `scores` is the command's JSON object."""
    volume = read_scoring_input(overlay, (), False).volume if isinstance(overlay, Path) else overlay
    rows = table_rows(scores["cases"])
    if len(rows) == 1:  # Thirty columns do not fit a view.
        numbers = [{"score": key, "value": value} for key, value in rows[0].items() if not isinstance(value, str)]
        rows = numbers + [{"score": rows[0]["note"]}] * bool(rows[0].get("note"))
    with all_or_nothing(scene):
        table = table_node(scene, f"{name} scores", rows)
        return [table] if volume is None else [table, _overlay_node(scene, f"{name} errors", volume)]


def _overlay_node(scene: Any, name: str, volume: LabelVolume) -> Any:
    image, matrix, to_ras = slicer.vtkOrientedImageData(), np.eye(4), vtkMatrix4x4()
    image.SetDimensions(volume.labels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(volume.labels.ravel(), deep=True))
    matrix[:3] = np.column_stack([*volume.axes_mm[::-1], volume.origin_mm])
    to_ras.DeepCopy(matrix.ravel().tolist())
    image.SetImageToWorldMatrix(to_ras)
    node = new_node(scene, "vtkMRMLSegmentationNode", name + " (simulated)" * volume.simulated)
    segmentation, converter = node.GetSegmentation(), slicer.vtkSegmentationConverter
    segmentation.SetSourceRepresentationName(LABEL_MAP)
    geometry = converter.SerializeImageGeometry(image)
    segmentation.SetConversionParameter(converter.GetReferenceImageGeometryParameterName(), geometry)
    segmentation.SetConversionParameter("Smoothing factor", "0")  # Most errors are one voxel thick.
    for value, (title, colour) in SEGMENTS.items():
        segment = slicer.vtkSegment()
        segment.SetName(title)
        segment.SetColor(*colour)
        segment.SetLabelValue(value)
        segment.AddRepresentation(LABEL_MAP, image)
        segmentation.AddSegment(segment, title)
    return node


def mask_in(node: Any, wanted: Sequence[str], allow_probabilities: bool) -> ScoringInput:
    """In world coordinates."""
    with about(node.GetName()):
        if node.IsA("vtkMRMLSegmentationNode"):
            mask = _chosen_segments(node.GetSegmentation(), wanted)
        elif node.IsA("vtkMRMLVolumeNode"):
            image, matrix = node.GetImageData(), vtkMatrix4x4()
            if image is None or not image.GetNumberOfPoints() or image.GetPointData().GetScalars() is None:
                return ScoringInput(None)
            node.GetIJKToRASMatrix(matrix)
            mask = ScoringInput(placed(checked_values(voxels_of(image), allow_probabilities), image, matrix))
        else:
            raise InputError("this kind of node cannot be scored. Give a segmentation or a volume.")
        return mask if mask.volume is None else replace(mask, volume=volume_in_world(mask.volume, node))


def _chosen_segments(segmentation: Any, wanted: Sequence[str]) -> ScoringInput:
    if not (ids := list(segmentation.GetSegmentIDs())):
        return ScoringInput(None)
    own = own_segments(wanted, ids, [segmentation.GetSegment(each).GetName() or "" for each in ids])
    try:
        content = segments_in(segmentation, own, False)
    except InputError as error:
        if str(error) != EMPTY:
            raise
        return ScoringInput(None, own)
    volume = content if isinstance(content, LabelVolume) else union_of({1: content})
    return ScoringInput(_on_scan_grid(volume, segmentation), own)


def _on_scan_grid(volume: LabelVolume, segmentation: Any) -> LabelVolume:
    """Segments are stored cropped, and specificity needs all of the background."""
    grid, matrix, converter = slicer.vtkOrientedImageData(), vtkMatrix4x4(), slicer.vtkSegmentationConverter
    text = segmentation.GetConversionParameter(converter.GetReferenceImageGeometryParameterName())
    volume = grids.upright(volume)
    tight = blocks.bounds(volume.labels > 0)
    assert tight is not None
    if text and converter.DeserializeImageGeometry(text, grid, False) and 0 < grid.GetNumberOfPoints() <= MAX_VOXELS:
        grid.GetImageToWorldMatrix(matrix)
        scan = grids.upright(placed(np.zeros(grid.GetDimensions()[::-1], np.uint8), grid, matrix))
        if (place := grids.place_on(scan, volume)) is not None:
            return grids.reboxed(volume, blocks.around([tight, place]))
    return grids.reboxed(volume, tight)
