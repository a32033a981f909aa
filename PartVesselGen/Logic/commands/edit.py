"""The Python functions that work on one case: corrections, lesions, and conversions for a scene.

A correction of a case gives a new case. A case node is changed in place, and any other node gives a new case node.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from PartVesselGen.Logic.editing import logged_corrections as corrections
from PartVesselGen.Logic.editing.lesion_sampling import with_lesions
from PartVesselGen.Logic.editing.lesion_spec import SEVERITIES, Spec, spec_fields
from PartVesselGen.Logic.editing.replaying import with_step
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.formats.review_json import step_from
from PartVesselGen.Logic.pipeline.loading import as_case
from PartVesselGen.Logic.pipeline.options import LesionOptions
from PartVesselGen.Logic.pipeline.scene_output import case_nodes
from PartVesselGen.Logic.pipeline.sources import Input, Node, points_of, scene_for
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces import raster
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.review import CORRECTIONS


def prune(case: Input, tree: str, branch: int | None = None) -> Any:
    """Remove a branch with all that it feeds, or a whole tree or loose piece.

    A connection that loses one end becomes a branch. A graft's anastomosis is removed instead.

    Args:
        case: A case, a file or a node.
        tree: The name of a tree or loose piece.
        branch: The branch's number, as `measure` lists it. Without it, the whole tree goes.

    Returns:
        A new case or, for a node, the case node.

    Example:
        >>> [tree.name for tree in api.prune(api.simulate(1)[0], "right-coronary").trees]
        ['left-coronary']
    """
    return _edited(case, lambda old: corrections.prune(old, tree, branch))


def join(case: Input, piece: str, tree: str) -> Any:
    """Bridge the gap from a piece's nearest free end to a tree. The new points are flagged as bridged.

    A tree that connections already link to the other is joined through those, and stops being an inlet.

    Args:
        case: A case, a file or a node.
        piece: The name of the loose piece or tree to attach.
        tree: The name of the tree that it becomes part of.

    Returns:
        A new case or, for a node, the case node.

    Example:
        >>> api.join(api.simulate(1)[0], "right-coronary", "left-coronary").quality.pieces_bridged
        1
    """
    return _edited(case, lambda old: corrections.join(old, piece, tree))


def rename(case: Input, tree: str, name: str, branches: Sequence[int] | None = None) -> Any:
    """Name some branches as one vessel, or rename a tree.

    A piece that becomes a graft gets an anastomosis at each free end that touches an artery. Branches that are named
    graft or cardiac vein leave their tree, but a short stretch between two parts of an artery stays in that artery too.

    Args:
        case: A case, a file or a node.
        tree: The tree's present name.
        name: The new name. A tree that is given the name of a `Kind`, such as left-mca, graft-2 or
            cardiac-vein, becomes of that kind. A cardiac vein that is given an artery's name becomes that artery.
        branches: The numbers of the branches to name. Without them, the tree is renamed.

    Returns:
        A new case or, for a node, the case node.

    Example:
        >>> api.rename(api.simulate(1)[0], "left-coronary", "LMCA", [0]).trees[0].branches[0].name
        'LMCA'
    """
    return _edited(case, lambda old: corrections.rename(old, tree, name, branches))


def reroot(case: Input, point_mm: Sequence[float] | Node) -> Any:
    """Move the root of the nearest tree to a point. A loose piece becomes a tree.

    Args:
        case: A case, a file or a node.
        point_mm: An RAS point, or a point list with one for each tree.

    Returns:
        A new case or, for a node, the case node.

    Example:
        >>> (heart,) = api.simulate(1)
        >>> tip = heart.trees[0].tips_mm[0]
        >>> bool((api.reroot(heart, tip).trees[0].root_mm == tip).all())
        True
    """
    points: Sequence[Sequence[float]] = points_of(point_mm) if isinstance(point_mm, Node) else [point_mm]
    if not points:
        raise InputError("the point list is empty. Place a point at the inlet.")

    def reroot_at_each_point(edited: Case) -> Case:
        for point in points:
            edited = corrections.reroot(edited, point)
        return edited

    return _edited(case, reroot_at_each_point)


def review(case: Input, action: str, vessel: str = "", at_mm: float | None = None, **values: Any) -> Any:
    """Add a step to a case's review. Every later reading of the case applies it.

    Args:
        case: A case, a file or a node.
        action: One of the calls or conclusions of docs/review.md, such as "reject", "open" or "sign".
        vessel: The vessel that it is about, as a report names it.
        at_mm: The distance along that vessel.
        **values: What the action needs, of `percent`, `diameter_mm`, `to_mm` and `text`.

    Returns:
        A new case or, for a node, the case node.

    Example:
        >>> heart = api.simulate(1, stenosis="vessel=LAD,severity=70,at=12")[0]
        >>> lesion = api.measure(api.review(heart, "percent", "LAD", 12, percent=50)).lesions[0]
        >>> round(lesion["stenosis_percent"]), round(lesion["machine_stenosis_percent"], -1)
        (50, 70.0)
    """
    entry = {"action": action, "vessel": vessel, "at_mm": at_mm} | values
    step = step_from({key: np.asarray(value).tolist() for key, value in entry.items()})
    if step.action in CORRECTIONS:
        raise InputError(f"{action} is a correction. Use the function of that name.")
    return _edited(case, lambda old: with_step(read_findings(old), step).case)


def undo(node: Node) -> Any:
    """Take back the last step of a node's review, be it a call or a correction. A `Case` never changes, so needs none.

    Args:
        node: A case node, or a mask that was reviewed in the panel.

    Returns:
        The same node.

    Example:
        >>> (node,) = api.simulate(1, scene=slicer.mrmlScene)
        >>> len(api.read_case(api.undo(api.prune(node, "right-coronary"))).trees)
        2
    """
    from PartVesselGen.Logic.scene import review_log

    review_log.undo(_checked_node(node))
    return node


def redo(node: Node) -> Any:
    """Make the step again that `undo` last took back.

    Args:
        node: The node that was given to `undo`.

    Returns:
        The same node.

    Example:
        >>> (node,) = api.simulate(1, scene=slicer.mrmlScene)
        >>> len(api.read_case(api.redo(api.undo(api.prune(node, "right-coronary")))).trees)
        1
    """
    from PartVesselGen.Logic.scene import review_log

    review_log.redo(_checked_node(node))
    return node


def _checked_node(node: Any) -> Node:
    if not isinstance(node, Node):
        raise InputError("only a node is changed in place. For a case, keep the one from before the step.")
    return node


def add_lesion(case: Input, kind: str, spec: Spec = "", *, seed: int = 0, **keys: Any) -> Any:
    """Insert a stenosis or an aneurysm.

    Args:
        case: A case, a file or a node, which stays as it is.
        kind: "stenosis" or "aneurysm".
        spec: The lesion's keys of docs/lesions.md, as KEY=VALUE text or a mapping.
        seed: For values that are drawn from ranges.
        **keys: The same keys as keywords. `point` may be a point list, for a lesion at each point.

    Returns:
        A new case or, for a node, a new case node.

    Example:
        >>> api.add_lesion(api.simulate(1)[0], "stenosis", vessel="LAD", severity=60).lesions[0].severity_percent
        60.0
    """
    if kind not in SEVERITIES or seed < 0:
        raise InputError(f"the lesion is {kind!r} with seed {seed}. Give {' or '.join(SEVERITIES)}, and 0 or more.")
    lesions = LesionOptions(**{kind: spec_fields(spec) | keys}).lesions
    result = with_lesions(as_case(case), lesions, seed)
    scene = scene_for(None, case)
    if scene is None:
        return result
    return case_nodes(scene, [replace(result, name=f"{result.name}-{kind}")])[0]


def rasterise(case: Input, spacing_mm: float | tuple[float, float, float] | None = None, *, scene: Any = None) -> Any:
    """Make a label volume, in which each voxel whose centre is in the lumen has its tree's number, from 1.

    Args:
        case: A case, a file or a node.
        spacing_mm: The voxel size, or one along each of R, A and S. By default, what the thin vessels and the
            tightest throat need.
        scene: An MRML scene to add the result to. By default, that of a node.

    Returns:
        A volume with `labels`, `axes_mm` and `origin_mm` or, with a scene, a label map node.

    Example:
        >>> int(api.rasterise(api.simulate(1)[0], 1.0).labels.max())
        2
    """
    scene = scene_for(scene, case)
    case = as_case(case)
    volume = raster.rasterise(case, spacing_mm)
    if scene is None:
        return volume
    from PartVesselGen.Logic.scene.volumes import volume_node

    return volume_node(scene, f"{case.name} labels ({case.origin})", volume)


def add_to_scene(case: Case, scene: Any, visible: bool = True) -> int:
    """Add a case's node, surface models, centerline curves and landmarks to a scene.

    Args:
        case: The case.
        scene: An MRML scene, such as `slicer.mrmlScene`.
        visible: Whether its surfaces are shown at first.

    Returns:
        The ID of the subject hierarchy folder that holds the nodes.

    Example:
        >>> folder = api.add_to_scene(api.simulate(1)[0], slicer.mrmlScene)
        >>> slicer.mrmlScene.GetSubjectHierarchyNode().GetItemName(folder)
        '0000 (simulated)'
    """
    from PartVesselGen.Logic.scene.case_nodes import add_case

    return add_case(scene, case, visible)


def add_segmentation(node: Any) -> Any:
    """Convert a case node to a segmentation, for Segment Editor.

    Args:
        node: A case node, which stays as it is.

    Returns:
        A segmentation node in the same scene, with a closed-surface segment for each tree and loose piece.

    Example:
        >>> (node,) = api.simulate(1, scene=slicer.mrmlScene)
        >>> api.add_segmentation(node).GetSegmentation().GetNumberOfSegments()
        2
    """
    from PartVesselGen.Logic.scene import segmentation
    from PartVesselGen.Logic.scene.case_nodes import scene_holding

    return segmentation.add_segmentation(scene_holding(node), node)


def _edited(item: Input, edit: Callable[[Case], Case]) -> Any:
    """Apply a correction, and return the new case, the same case node, or a new case node for any other node."""
    scene = scene_for(None, item)
    if scene is None:
        return edit(as_case(item))
    from PartVesselGen.Logic.scene.case_nodes import case_of, is_case_node
    from PartVesselGen.Logic.scene.review_log import store_case

    if is_case_node(item):
        store_case(item, edit(case_of(item)))
        return item
    return case_nodes(scene, [edit(as_case(item))])[0]
