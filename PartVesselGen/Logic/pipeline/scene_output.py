"""Adds a command's results to a scene, all of them or none. MRML is imported only when there is a scene."""

from collections.abc import Mapping, Sequence
from typing import Any

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.pipeline.sources import Node
from PartVesselGen.Logic.vessels import Case


def case_nodes(scene: Any, cases: Sequence[Case], unchanged: Mapping[str, object] | None = None) -> list[Any]:
    """Return a case node for each case. Only the first is shown.

    `unchanged` maps case names to inputs that the command left as they were. A case node among them is reused.
    """
    from PartVesselGen.Logic.scene.builders import all_or_nothing
    from PartVesselGen.Logic.scene.case_nodes import add_case, case_node, is_case_node

    nodes: list[Any] = []
    with all_or_nothing(scene):
        for case in cases:
            original_input = unchanged.get(case.name) if unchanged else None
            if isinstance(original_input, Node) and is_case_node(original_input) and original_input.GetScene() is scene:
                nodes.append(original_input)
            else:
                folder = add_case(scene, case, visible=not nodes)
                nodes.append(case_node(scene, folder))
    return nodes


def table_nodes(scene: Any, tables: Mapping[str, Sequence[Row]]) -> list[Any]:
    """Add and return a table node for each named list of rows."""
    from PartVesselGen.Logic.scene.builders import all_or_nothing, table_node

    with all_or_nothing(scene):
        return [table_node(scene, name, rows) for name, rows in tables.items()]
