"""A user's corrections. A case gives a new case; a case node is changed in place, and returned."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from PartVesselGen.Logic.editing import corrections
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.verbs.inputs import Input, Node, scene_of
from PartVesselGen.Logic.verbs.loading import as_case, points_of
from PartVesselGen.Logic.verbs.showing import case_nodes
from PartVesselGen.Logic.vessels.case import Case


def prune(case: Input, tree: str, branch: int | None = None) -> Any:
    """Remove a branch with all that it feeds or, with no branch, a whole tree or loose piece."""
    return _edited(case, lambda old: corrections.prune(old, tree, branch))


def join(case: Input, piece: str, tree: str) -> Any:
    """Bridge from the piece's nearest free end to the tree. The new points are flagged as bridged."""
    return _edited(case, lambda old: corrections.join(old, piece, tree))


def rename(case: Input, tree: str, name: str, branches: Sequence[int] | None = None) -> Any:
    """Name these branches as one vessel or, with no branches, the tree. A kind's name makes it that tree."""
    return _edited(case, lambda old: corrections.rename(old, tree, name, branches))


def reroot(case: Input, point_mm: Sequence[float] | Node) -> Any:
    """Root the nearest piece at this RAS point, or at each point of a point list. A loose piece becomes a tree."""
    points: Sequence[Sequence[float]] = points_of(point_mm) if isinstance(point_mm, Node) else [point_mm]
    if not points:
        raise InputError("the point list is empty. Place a point at the inlet.")
    return _edited(case, lambda old: reduce(corrections.reroot, points, old))


def _edited(item: Input, edit: Callable[[Case], Case]) -> Any:
    """Any other node is the user's own, and stays as it is beside a new case."""
    if (scene := scene_of(item)) is None:
        return edit(as_case(item))
    from PartVesselGen.Logic.scene.case_nodes import case_of, is_case_node, replace_case

    if is_case_node(item):
        return replace_case(item, edit(case_of(item)))
    return case_nodes(scene, [edit(as_case(item))])[0]
