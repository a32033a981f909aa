"""Cuts a case apart at the gaps that no blood crosses, so that a surface for a flow solver has no lumen there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.coronary.anastomoses import anastomoses_of
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.flow.network import flow_network
from PartVesselGen.Logic.vessels import BRIDGED, DOME, MARK, RADIUS, XYZ, Case, Floats, Tree, curves
from PartVesselGen.Logic.vessels.connections import with_connections_attached
from PartVesselGen.Logic.vessels.graph import Network, component_labels, network_of
from PartVesselGen.Logic.vessels.lesion import in_inserted_occlusion
from PartVesselGen.Logic.vessels.open_gaps import with_widened_gaps
from PartVesselGen.Logic.vessels.rewiring import named_trees, point_names
from PartVesselGen.Logic.vessels.scan_sections import SectionState

STUMP_RADII = 4.0
"""A stump is the part of a vessel within this many radii of its occlusion."""
DOME_RATIO = 0.6
"""It ends in a sphere with this share of its greatest radius."""


def with_closed_gaps_cut(case: Case) -> Case:
    """Return the case without its occlusions and the gaps that a graft leads around. What lay beyond each is loose."""
    case = with_occlusions_cut(case)
    if not (anastomoses_of(case) and any(piece.has_gaps for piece in case.pieces)):
        return case
    findings = read_findings(case)
    for piece, branches in flow_network(findings).branches.items():
        lumens = [branch.lumen for branch in branches]
        closed_mm = [lumen.points_mm[lumen.closed_step] for lumen in lumens if lumen.closed_step is not None]
        if closed_mm and piece.has_gaps and piece not in findings.case.connections:
            whole = case[piece.name]  # It may have grown points, which the reading leaves out.
            case = _with_parts(case, whole, _parts_between(whole, closed_mm), "gap")
    return with_connections_attached(case)


def with_occlusions_cut(case: Case) -> Case:
    """Return the case without the occlusions that its scan shows or that were inserted. Each stump is closed."""
    for tree in case.trees:
        gaps_mm = tree.rows[tree.rows[:, BRIDGED] > 0, XYZ]
        is_shut = in_inserted_occlusion(case.lesions, gaps_mm)
        if case.scan_sections:
            is_shut |= case.scan_sections.at(gaps_mm).states == SectionState.OCCLUDED
        shut_mm = gaps_mm[is_shut]
        parts = _parts_between(tree, list(shut_mm)) if len(shut_mm) else []
        if parts and curves.norm(parts[0].root_mm - tree.root_mm) == 0:  # Otherwise it is occluded at its root.
            case = _with_parts(case, tree, [_with_stumps_closed(parts[0], tree), *parts[1:]], "occlusion")
            case = with_connections_attached(case)
    return case


def _with_parts(case: Case, whole: Tree, parts: Sequence[Tree], what: str) -> Case:
    stump, *beyond = parts
    case = case.with_piece_replaced(whole, replace(whole, branches=stump.branches))
    for number, part in enumerate(beyond, 1):
        loose = replace(part, kind=whole.kind, name=f"{whole.name}-beyond-{what}-{number}")
        case = replace(case, loose=(*case.loose, loose))
    return case


def _with_stumps_closed(part: Tree, whole: Tree) -> Tree:
    branches = list(part.branches)
    for index, tip_mm in zip(part.tips, part.tips_mm, strict=True):
        if curves.norm(whole.tips_mm - tip_mm).min() > 0:
            branches[index] = replace(branches[index], rows=_domed(branches[index].rows))
    return replace(part, branches=tuple(branches))


def _domed(stump: Floats) -> Floats:
    """End a stump in a dome. The centerline itself tapers to a needle, which no mesh can fill."""
    arcs_mm = curves.arc_lengths(stump)
    is_near_end = arcs_mm[-1] - arcs_mm < STUMP_RADII * stump[:, RADIUS]
    dome_mm = DOME_RATIO * stump[is_near_end, RADIUS].max()
    last = max(np.flatnonzero(stump[:, RADIUS] >= dome_mm)[-1], 1)
    rows = stump[: last + 1].copy()
    rows[-1, RADIUS] = max(rows[-1, RADIUS], dome_mm)
    rows[-1, MARK] = DOME
    return rows


def _parts_between(piece: Tree, places_mm: Sequence[Floats]) -> list[Tree]:
    """Split a piece at the gaps that lie at these places. The part with its root comes first."""
    widened = with_widened_gaps(piece)
    network = network_of(widened)
    starts, stops = network.edges.T
    is_gap = network.rows[network.edges, BRIDGED].any(axis=1)
    gaps = component_labels(starts[is_gap], stops[is_gap], len(network.rows))
    is_cut = is_gap & np.isin(gaps[starts], [gaps[network.nearest(place_mm)] for place_mm in places_mm])
    upstream_first = -np.arange(len(network.rows), dtype=float)
    return named_trees(Network(network.rows, network.edges[~is_cut]), point_names(widened), upstream_first)
