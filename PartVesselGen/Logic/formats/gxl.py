"""VascuSynth's trees. Positions are in voxels, radii are lengths, and the file omits the voxel's width."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, rooted_trees

SAMPLE_VOXEL_WIDTH = 0.04
"""From VascuSynth's sample parameters."""
TRANSITION = 0.02
"""An edge has one radius, which it reaches this share of the way from its fork."""


def read_gxl(path: Path, voxel_width: float) -> Case:
    try:
        graph = ElementTree.parse(path).getroot()
        places = {node.attrib["id"]: _numbers(node, "position") for node in graph.iter("node")}
        links = [(e.attrib["from"], e.attrib["to"], _numbers(e, "radius")[0]) for e in graph.iter("edge")]
        index = {name: number for number, name in enumerate(places)}
        starts, ends = np.array([(index[start], index[end]) for start, end, _ in links]).T
        points, radii = np.array(list(places.values())) * voxel_width, np.array([link[2] for link in links])
        nodes = make_rows(points, 0.0)
    except (ElementTree.ParseError, KeyError, IndexError, ValueError):
        raise InputError("it is cut off or not a VascuSynth GXL tree. Copy it again.") from None
    nodes[starts, 3] = radii
    nodes[ends, 3] = radii
    leads = make_rows(points[starts] + TRANSITION * (points[ends] - points[starts]), radii)
    numbers = len(nodes) + np.arange(len(leads))
    edges = np.concatenate([np.column_stack([starts, numbers]), np.column_stack([numbers, ends])])
    forest, _ = cut_loops(Network(np.concatenate([nodes, leads]), edges))
    fed = np.bincount(edges[:, 1], minlength=len(forest.rows))
    return Case("", with_tree_names(rooted_trees(forest, -1.0 * fed)))


def _numbers(element: ElementTree.Element, name: str) -> list[float]:
    (attribute,) = (a for a in element.iter("attr") if a.attrib["name"].strip() == name)
    return [float(number.text or "") for number in attribute.iter("float")]
