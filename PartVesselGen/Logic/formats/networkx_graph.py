"""Converts a case to a networkx graph of its roots, forks and tips."""

from typing import Any

import networkx
import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Branch, Case, Floats, Tree, curves


def case_to_networkx(case: Case) -> Any:
    """Return a DiGraph with an edge for each branch, and two for each connection.

    The node `(tree, index)` is the end of that branch, and `(tree, -1)` is the root.
    """
    graph = networkx.DiGraph(name=case.name, origin=str(case.origin))

    def add_node(node: Any, tree: Tree, row: Floats) -> None:
        position_mm = tuple(row[XYZ].tolist())
        graph.add_node(node, case=case.name, tree=tree.name, position_mm=position_mm, radius_mm=float(row[RADIUS]))

    def add_edge(start: Any, stop: Any, index: int, branch: Branch, connection: bool) -> None:
        graph.add_edge(
            start,
            stop,
            branch=index,
            vessel=branch.name,
            connection=connection,
            length_mm=branch.length_mm,
            points_mm=branch.points_mm,
            radii_mm=branch.radii_mm,
        )

    for number, tree in enumerate(case.trees + case.loose):
        key = tree.name or number
        add_node((key, -1), tree, tree.rows[0])
        for index, branch in enumerate(tree.branches):
            add_node((key, index), tree, branch.rows[-1])
            add_edge((key, branch.parent), (key, index), index, branch, connection=False)

    nodes, positions = zip(*graph.nodes(data="position_mm"), strict=True)
    search = KDTree(np.array(positions))
    for connection in case.connections:
        (branch,) = connection.branches
        rows = branch.rows if len(branch.rows) > 2 else curves.resample(branch.rows, 3)
        _, (start, stop) = search.query(rows[[0, -1], XYZ])
        middle = (connection.name, 0)
        half = len(rows) // 2
        add_node(middle, connection, rows[half])
        add_edge(nodes[start], middle, 0, Branch(rows[: half + 1], name=branch.name), connection=True)
        add_edge(middle, nodes[stop], 0, Branch(rows[half:], name=branch.name), connection=True)
    return graph
