"""`rasterise`: a case to a label volume, or to a label map node."""

from typing import Any

from PartVesselGen.Logic.surfaces import raster
from PartVesselGen.Logic.verbs.inputs import Input, scene_for
from PartVesselGen.Logic.verbs.loading import as_case


def rasterise(case: Input, spacing_mm: float | tuple[float, float, float] | None = None, *, scene: Any = None) -> Any:
    """Voxels whose centre is in the lumen get their tree's number, from 1. The spacing is along R, A and S.

    With a `scene`, or a node for `case`, the result is a label map node in that scene.
    """
    scene, case = scene_for(scene, case), as_case(case)
    volume = raster.rasterise(case, spacing_mm)
    if scene is None:
        return volume
    from PartVesselGen.Logic.scene.volumes import label_map_node

    return label_map_node(scene, f"{case.name} labels ({case.origin})", volume)
