"""Reads the GXL trees of VascuSynth."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from PartVesselGen.Logic.formats.foreign_centerlines import check_numbers
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, Case, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, rooted_trees

SAMPLE_VOXEL_WIDTH = 0.04
"""The voxel width in VascuSynth's sample parameters, assumed because GXL files do not record it."""
GXL_TAPER = 0.02
"""A GXL edge has one radius, which it reaches at this fraction of its length from the bifurcation."""


def read_gxl(path: Path, voxel_width: float | None) -> Case:
    """Read a VascuSynth tree. Its positions are in voxels and are scaled by `voxel_width`; its radii are not."""
    width = voxel_width or SAMPLE_VOXEL_WIDTH
    try:
        graph = ElementTree.parse(path).getroot()
        positions = {node.attrib["id"]: _numbers(node, "position") for node in graph.iter("node")}
        links = [(e.attrib["from"], e.attrib["to"], _numbers(e, "radius")[0]) for e in graph.iter("edge")]
        index = {name: number for number, name in enumerate(positions)}
        starts, ends = np.array([(index[start], index[end]) for start, end, _ in links]).T
        points, radii = (
            np.reshape(list(positions.values()), (len(positions), 3)) * width,
            np.array([link[2] for link in links]),
        )
        nodes = make_rows(points, 0.0)
    except (ElementTree.ParseError, LookupError, ValueError):
        raise InputError("it is cut off or not a VascuSynth GXL tree. Copy it again.") from None
    check_numbers(points, radii)
    nodes[starts, RADIUS] = radii
    nodes[ends, RADIUS] = radii
    leads = make_rows(points[starts] + GXL_TAPER * (points[ends] - points[starts]), radii)
    numbers = len(nodes) + np.arange(len(leads))
    edges = np.concatenate([np.column_stack([starts, numbers]), np.column_stack([numbers, ends])])
    forest, _ = cut_loops(Network(np.concatenate([nodes, leads]), edges))
    in_degree = np.bincount(edges[:, 1], minlength=len(forest.rows))
    case = Case("", with_tree_names(rooted_trees(forest, -1.0 * in_degree)))
    if voxel_width is None:
        return case.warned(f"GXL omits the voxel width; {width} was used. Check `voxel_width`.")
    return case


def _numbers(element: ElementTree.Element, name: str) -> list[float]:
    (attribute,) = (a for a in element.iter("attr") if a.attrib["name"].strip() == name)
    return [float(number.text or "") for number in attribute.iter("float")]
