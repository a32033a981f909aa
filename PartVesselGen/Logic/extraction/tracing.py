"""Traces a binary mask into refined trees and connections, whose ends lie at the mask's openings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from PartVesselGen.Logic.extraction.image_border import border_openings
from PartVesselGen.Logic.extraction.openings import Rim, ended_at, extended, opening_at
from PartVesselGen.Logic.extraction.refine import refine
from PartVesselGen.Logic.extraction.teasar import SPECK_DIAGONALS
from PartVesselGen.Logic.extraction.topology import skeleton_trees
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph, build_voxel_graph
from PartVesselGen.Logic.vessels import Floats, LabelVolume, Quality, Tree
from PartVesselGen.Logic.vessels.connections import trees_and_connections, whole_network


@dataclass(frozen=True, eq=False)
class Tracing:
    trees: list[Tree]
    connections: list[Tree]
    quality: Quality
    voxels: VoxelGraph
    """The graph of the mask with its extensions beyond the openings."""


def trace(mask: LabelVolume, is_link: Callable[[Floats], bool], rims: Sequence[Rim] = ()) -> Tracing:
    """Trace a mask of bytes with a background border. A loop is kept if its thinnest vessel `is_link`."""
    openings, border = border_openings(mask)
    openings += filter(None, (opening_at(mask, rim) for rim in rims))
    voxels = build_voxel_graph(extended(mask, openings))
    skeleton, links, quality = skeleton_trees(voxels, is_link)
    trees, connections = refine(skeleton, links, voxels, border) if skeleton else ([], [])
    if openings and trees:
        network = ended_at(openings, whole_network(trees, connections)[0], mask)
        trees, connections, _ = trees_and_connections(network, lambda _: True)
        trees = [tree for tree in trees if tree.length_mm > SPECK_DIAGONALS * mask.diagonal_mm / 2]
        quality = replace(quality, pieces_dropped=quality.pieces_dropped + max(len(skeleton) - len(trees), 0))
    return Tracing(trees, connections, quality, voxels)
