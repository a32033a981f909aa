"""Traces a binary mask into refined trees and connections, whose ends lie at the mask's openings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from PartVesselGen.Logic.extraction.extensions import with_extensions, without_extensions
from PartVesselGen.Logic.extraction.image_border import border_openings
from PartVesselGen.Logic.extraction.openings import Rim, opening_at
from PartVesselGen.Logic.extraction.refine import refine
from PartVesselGen.Logic.extraction.teasar import SPECK_DIAGONALS
from PartVesselGen.Logic.extraction.topology import skeleton_trees
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph, build_voxel_graph
from PartVesselGen.Logic.vessels import Floats, LabelVolume, Quality, Tree
from PartVesselGen.Logic.vessels.connections import trees_and_connections, whole_network


@dataclass(frozen=True, eq=False)
class Tracing:
    """The centerlines traced from one mask: its trees, and the connections (anastomoses) that close loops."""

    trees: list[Tree]
    connections: list[Tree]
    quality: Quality
    voxels: VoxelGraph
    """The graph of the mask with its extensions beyond the openings."""


def trace(mask: LabelVolume, is_connection: Callable[[Floats], bool], rims: Sequence[Rim] = ()) -> Tracing:
    """Skeletonise a mask and refine the skeleton into centerlines with radii, which end at the mask's openings.

    Args:
        mask: A binary uint8 mask with a background border.
        is_connection: Gets the centerline array of a loop's thinnest vessel, and returns whether that vessel is a real
            anastomosis. If not, the loop is cut there.
        rims: Known open ends of the lumen, such as a surface's outlets or the coronary ostia. Openings in the image's
            border are found here, and need no rim.
    """
    openings, cut_voxels = border_openings(mask)
    for rim in rims:
        opening = opening_at(mask, rim)
        if opening is not None:
            openings.append(opening)

    voxels = build_voxel_graph(with_extensions(mask, openings))
    skeleton, connection_lines, quality = skeleton_trees(voxels, is_connection)
    if not skeleton:
        return Tracing([], [], quality, voxels)
    trees, connections = refine(skeleton, connection_lines, voxels, cut_voxels)
    if not openings:
        return Tracing(trees, connections, quality, voxels)

    network, _ = whole_network(trees, connections)
    network = without_extensions(network, openings, mask)
    # Every loop that is left has been accepted already.
    trees, connections, _ = trees_and_connections(network, lambda rows: True)
    trees = [tree for tree in trees if tree.length_mm > SPECK_DIAGONALS * mask.diagonal_mm / 2]
    dropped_count = max(len(skeleton) - len(trees), 0)
    quality = replace(quality, pieces_dropped=quality.pieces_dropped + dropped_count)
    return Tracing(trees, connections, quality, voxels)
