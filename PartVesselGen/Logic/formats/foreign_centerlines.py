"""Imports centerlines made by other programs: VTK polylines, Slicer markups curves and VascuSynth GXL trees."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.frames import LPS_RAS, MM_PER_UNIT
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Quality, Tree, curves, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.arrays import RADIUS, XYZ, Floats, Ints
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, network_of, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores

MERGE_TOLERANCE = 0.001
"""Points closer than this fraction of the median point spacing are merged."""
OVERLAP_RADII = 0.25
"""Polylines from one inlet are the same vessel for as long as they stay within this many radii of each other."""
SAMPLE_VOXEL_WIDTH = 0.04
"""The voxel width in VascuSynth's sample parameters, assumed because GXL files do not record it."""
GXL_TAPER = 0.02
"""A GXL edge has one radius, which it reaches at this fraction of its length from the bifurcation."""


def case_from_polylines(lines: Sequence[Floats], inlets_mm: Floats | None = None) -> Case:
    """Join polylines of centerline rows into trees, rooted at `inlets_mm` or else at the most likely inlet."""
    lines = [line for line in lines if len(line) > 1 and np.ptp(line[:, XYZ], axis=0).any()]
    if not lines:
        raise InputError("it holds no curve of any length. Give centerlines.")
    for line in lines:
        line[:, RADIUS] = np.nan_to_num(line[:, RADIUS], posinf=0).clip(0)
    tolerance = MERGE_TOLERANCE * float(np.median([curves.arc_lengths(line)[-1] / len(line) for line in lines]))
    lines, shared_starts = _without_overlaps(lines, tolerance)
    rows = np.concatenate(lines)
    steps = np.setdiff1d(np.arange(len(rows)), np.cumsum([len(line) for line in lines]) - 1)
    search = KDTree(rows[:, XYZ])
    pairs = search.query_pairs(tolerance, output_type="ndarray")
    _, groups = csgraph.connected_components(Network(rows, pairs).matrix(), directed=False)
    network = Network(rows[np.unique(groups, return_index=True)[1]], groups[np.column_stack([steps, steps + 1])])
    forest, cuts = cut_loops(network)
    forest = Network(forest.rows, np.concatenate([forest.edges, _side_branch_edges(forest)]))
    preference = inlet_scores(forest)
    inlets = np.reshape(shared_starts, (-1, 3)) if inlets_mm is None else inlets_mm
    preference[groups[search.query(inlets)[1]]] = np.inf
    trees = sorted(rooted_trees(forest, preference), key=lambda tree: -tree.length_mm)
    return Case("", with_tree_names(trees), quality=Quality(loops_cut=cuts))


def _without_overlaps(lines: list[Floats], tolerance: float) -> tuple[list[Floats], list[Floats]]:
    """Trim the stretch that each line shares with earlier ones from the same start; return lines and shared starts.

    VMTK, for example, writes one whole polyline from the inlet to each outlet.
    """
    starts = np.array([line[0] for line in lines])
    near = KDTree(starts[:, XYZ]).query_ball_point(starts[:, XYZ], OVERLAP_RADII * starts[:, RADIUS] + tolerance)
    by_start: dict[int, list[Floats]] = {}
    shared = []
    for index, line in enumerate(lines):
        reach = OVERLAP_RADII * line[:, RADIUS] + tolerance
        long = curves.arc_lengths(line) > 8 * reach[0]
        family = by_start.setdefault(min(near[index]) if long.any() else -1 - index, [])
        if family:
            dense = np.concatenate([curves.at(other, _quarter_steps(other)) for other in family])
            apart = KDTree(dense[:, XYZ]).query(line[:, XYZ])[0] > reach
            divergence = int(apart.argmax()) if apart.any() else len(line)
            if long[max(divergence - 1, 0)]:
                known = np.concatenate(family)
                shared.append(line[0, XYZ])
                joint = known[curves.norm(known[:, XYZ] - line[divergence - 1, XYZ]).argmin()]
                line = np.vstack([joint, line[divergence:]])
        if len(line) > 1:
            family.append(line)
    return [line for family in by_start.values() for line in family], shared


def _quarter_steps(line: Floats) -> Floats:
    return np.interp(np.arange(4 * len(line) - 3) / 4, np.arange(len(line)), curves.arc_lengths(line))


def _side_branch_edges(forest: Network) -> Ints:
    """Return edges that attach each free end to another component in whose lumen it lies."""
    _, components = csgraph.connected_components(forest.matrix(), directed=False)
    search, ends = KDTree(forest.rows[:, XYZ]), np.flatnonzero(forest.degrees == 1)
    joints, neighbours = [], search.query_ball_point(forest.rows[ends, XYZ], 4 * forest.rows[ends, RADIUS])
    for end, near in zip(ends, neighbours, strict=True):
        others = np.array(near)[components[near] != components[end]]
        depths = forest.rows[others, RADIUS] - curves.norm(forest.rows[others, XYZ] - forest.rows[end, XYZ])
        if len(others) and depths.max() > 0:
            joints.append((end, others[depths.argmax()]))
            components[components == components[end]] = components[joints[-1][1]]
    return np.array(joints, dtype=int).reshape(-1, 2)


def with_radii(case: Case, radius_mm: float | None) -> Case:
    """Fill in missing radii from the nearest point along the tree, or with `radius_mm` if a tree has none."""
    known = [np.isfinite(tree.rows[:, RADIUS]) & (tree.rows[:, RADIUS] > 0) for tree in case.pieces]
    if all(tree.all() for tree in known):
        return case
    if all(tree.any() for tree in known):
        warning = f"{sum((~tree).sum() for tree in known)} points had no radius, and took their neighbours'."
    elif radius_mm is None:
        raise InputError("its centerlines have no radii. Give the surface or mask instead, or set `radius_mm`.")
    else:
        warning = f"The file lacks radii, so {radius_mm:g} mm was used. Diameters are not measurements."
    return case.with_pieces([_with_filled_radii(tree, radius_mm) for tree in case.pieces]).warned(warning)


def _with_filled_radii(tree: Tree, radius_mm: float | None) -> Tree:
    network = network_of(tree)
    radii = network.rows[:, RADIUS]
    if len(known := np.flatnonzero(np.isfinite(radii) & (radii > 0))):
        search = csgraph.dijkstra(network.matrix(), False, known, return_predecessors=True, min_only=True)
        radii[:] = radii[search[2]]
    else:
        radii[:] = radius_mm
    return replace(tree, branches=rooted_trees(network, -np.arange(len(radii)))[0].branches)


def read_curves(path: Path) -> list[Floats]:
    """Read the curves of a `.mrk.json` file as centerline rows, with radii from their `Radius` measurement or 0."""
    lines = []
    try:
        for markup in json.loads(path.read_bytes())["markups"]:
            if markup["type"] not in ("Curve", "Line"):
                continue
            points = np.array([point["position"] for point in markup["controlPoints"]], dtype=float)
            points *= {"LPS": LPS_RAS, "RAS": 1.0}[markup.get("coordinateSystem", "LPS")]
            measured = {entry["name"]: entry for entry in markup.get("measurements", [])}
            radii = np.array(measured.get("Radius", {}).get("controlPointValues", 0.0), dtype=float)
            units = markup.get("coordinateUnits", "mm")
            scale = MM_PER_UNIT[units if isinstance(units, str) else units[0]]
            lines.append(make_rows(points * scale, radii * scale))
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        raise InputError("it is cut off or not a Slicer markups file. Save it again.") from None
    return lines


def read_gxl(path: Path, voxel_width: float | None) -> Case:
    """Read a VascuSynth tree. Its positions are in voxels and are scaled by `voxel_width`; its radii are not."""
    width = voxel_width or SAMPLE_VOXEL_WIDTH
    try:
        graph = ElementTree.parse(path).getroot()
        positions = {node.attrib["id"]: _numbers(node, "position") for node in graph.iter("node")}
        links = [(e.attrib["from"], e.attrib["to"], _numbers(e, "radius")[0]) for e in graph.iter("edge")]
        index = {name: number for number, name in enumerate(positions)}
        starts, ends = np.array([(index[start], index[end]) for start, end, _ in links]).T
        points, radii = np.array(list(positions.values())) * width, np.array([link[2] for link in links])
        nodes = make_rows(points, 0.0)
    except (ElementTree.ParseError, KeyError, IndexError, ValueError):
        raise InputError("it is cut off or not a VascuSynth GXL tree. Copy it again.") from None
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
