"""A verb's results as nodes, all of them or none. MRML is imported only when there is a scene."""

from collections.abc import Mapping, Sequence
from typing import Any

from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.verbs.inputs import Node, scene_of
from PartVesselGen.Logic.vessels.case import Case


def case_nodes(scene: Any, cases: Sequence[Case], held: Mapping[str, object] | None = None) -> list[Any]:
    """Only the first case is shown, as they overlap. `held` has the inputs that were read as they are, by name."""
    from PartVesselGen.Logic.scene.case_nodes import add_case, all_or_nothing, case_node, is_case_node

    nodes: list[Any] = []
    with all_or_nothing(scene):
        for case in cases:
            known = (held or {}).get(case.name)
            is_there = isinstance(known, Node) and is_case_node(known) and scene_of(known) is scene
            nodes.append(known if is_there else case_node(scene, add_case(scene, case, visible=not nodes)))
    return nodes


def table_nodes(scene: Any, tables: Mapping[str, Sequence[Row]]) -> list[Any]:
    from PartVesselGen.Logic.scene.builders import all_or_nothing, table_node

    with all_or_nothing(scene):
        return [table_node(scene, name, rows) for name, rows in tables.items()]
