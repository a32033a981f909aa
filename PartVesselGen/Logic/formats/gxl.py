"""Reads the GXL trees of VascuSynth."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from PartVesselGen.Logic.formats.foreign_centerlines import check_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, Case, Floats, Ints, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, rooted_trees

SAMPLE_VOXEL_WIDTH = 0.04
"""The voxel width in VascuSynth's sample parameters, assumed because GXL files do not record it."""
GXL_TAPER = 0.02
"""A GXL edge has one radius, which it reaches at this fraction of its length from the bifurcation."""


def read_gxl(path: Path, voxel_width: float | None) -> Case:
    """Read a VascuSynth tree. Its positions are in voxels and are scaled by `voxel_width`; its radii are not."""
    width = voxel_width or SAMPLE_VOXEL_WIDTH
    try:
        points, edges, radii = _read_graph(path, width)
    except (ElementTree.ParseError, LookupError, ValueError):
        raise InputError("it is cut off or not a VascuSynth GXL tree. Copy it again.") from None
    check_numbers(points, radii)
    network = _tapered_network(points, edges, radii)
    forest, _ = cut_loops(network)
    in_degree = np.bincount(network.edges[:, 1], minlength=len(forest.rows))
    root_scores = -1.0 * in_degree  # The root is the node that no edge leads to.
    case = Case("", with_tree_names(rooted_trees(forest, root_scores)))
    if voxel_width is None:
        return case.warned(f"GXL omits the voxel width; {width} was used. Check `voxel_width`.")
    return case


def _read_graph(path: Path, voxel_width: float) -> tuple[Floats, Ints, Floats]:
    """Return the scaled positions of the nodes, the (n, 2) directed edges, and each edge's radius."""
    graph = ElementTree.parse(path).getroot()
    positions = {node.attrib["id"]: _numbers(node, "position") for node in graph.iter("node")}
    index_of = {name: index for index, name in enumerate(positions)}
    edges = [(index_of[edge.attrib["from"]], index_of[edge.attrib["to"]]) for edge in graph.iter("edge")]
    radii = [_numbers(edge, "radius")[0] for edge in graph.iter("edge")]
    if not edges:
        raise ValueError("The graph has no edges.")
    points = np.reshape(list(positions.values()), (len(positions), 3)) * voxel_width
    return points, np.array(edges), np.array(radii)


def _tapered_network(points: Floats, edges: Ints, radii: Floats) -> Network:
    """Return the graph with a point inserted near the start of each edge, where it reaches its own radius."""
    starts, ends = edges.T
    nodes = make_rows(points, 0.0)
    # A node takes the radius of its incoming edge. Only the root keeps that of an outgoing one.
    nodes[starts, RADIUS] = radii
    nodes[ends, RADIUS] = radii
    inserted_rows = make_rows(points[starts] + GXL_TAPER * (points[ends] - points[starts]), radii)
    inserted = len(nodes) + np.arange(len(inserted_rows))
    split_edges = np.concatenate([np.column_stack([starts, inserted]), np.column_stack([inserted, ends])])
    return Network(np.concatenate([nodes, inserted_rows]), split_edges)


def _numbers(element: ElementTree.Element, name: str) -> list[float]:
    """Return the numbers in the element's one attribute of this name."""
    (attribute,) = (each for each in element.iter("attr") if each.attrib["name"].strip() == name)
    return [float(number.text or "") for number in attribute.iter("float")]
