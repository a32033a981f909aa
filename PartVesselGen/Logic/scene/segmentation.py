"""A case as a segmentation node, for Segment Editor and the modules that take segments."""

from typing import Any

import slicer

from PartVesselGen.Logic.scene.builders import all_or_nothing, new_node, shaded
from PartVesselGen.Logic.scene.case_nodes import ORIGIN, case_of, surfaces_of
from PartVesselGen.Logic.scene.segments import SURFACE, surface_segmentation
from PartVesselGen.Logic.surfaces.surface import tree_surface


def add_segmentation(scene: Any, node: Any) -> Any:
    """One closed-surface segment for each tree and loose piece of a case node, in world coordinates."""
    case, known = case_of(node), surfaces_of(node)
    meshes = [known.get(tree.name) or tree_surface(tree) for tree in case.pieces]
    with all_or_nothing(scene):
        result = new_node(scene, "vtkMRMLSegmentationNode", f"{case.name} segmentation ({case.origin})")
        result.SetAttribute(ORIGIN, str(case.origin))
        surface_segmentation(result.GetSegmentation(), meshes)
        for tree, mesh in zip(case.pieces, meshes, strict=True):
            segment = slicer.vtkSegment()
            segment.SetName(tree.name)
            segment.SetColor(*tree.kind.colour)
            segment.AddRepresentation(SURFACE, shaded(mesh))
            result.GetSegmentation().AddSegment(segment)
    return result
