"""Adds a command's results to a scene, all of them or none. MRML is imported only when there is a scene."""

from collections.abc import Mapping, Sequence
from typing import Any

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.sources import Node
from PartVesselGen.Logic.vessels import Case


def case_nodes(scene: Any, cases: Sequence[Case], unchanged: Mapping[str, object] | None = None) -> list[Any]:
    """A case node for each case; only the first is shown. A case node among the `unchanged` inputs is reused."""
    from PartVesselGen.Logic.scene.builders import all_or_nothing
    from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, is_case_node

    nodes: list[Any] = []
    with all_or_nothing(scene):
        for case in cases:
            known = (unchanged or {}).get(case.name)
            is_there = isinstance(known, Node) and is_case_node(known) and known.GetScene() is scene
            nodes.append(known if is_there else case_node(scene, add_case(scene, case, visible=not nodes)))
    return nodes


def table_nodes(scene: Any, tables: Mapping[str, Sequence[Row]]) -> list[Any]:
    from PartVesselGen.Logic.scene.builders import all_or_nothing, table_node

    with all_or_nothing(scene):
        return [table_node(scene, name, rows) for name, rows in tables.items()]
