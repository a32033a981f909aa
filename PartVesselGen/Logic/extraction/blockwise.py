"""Centerlines of a volume of any size. Each block is traced with an overlap, and the parts are then joined."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.holes import fill_holes
from PartVesselGen.Logic.extraction.pipeline import case_of_pieces, share_covered, with_coverage, within_spheres
from PartVesselGen.Logic.extraction.refine import refine
from PartVesselGen.Logic.extraction.topology import skeleton_trees
from PartVesselGen.Logic.extraction.voxel_graph import check_size, voxels_of
from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.images import as_labels
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import RADIUS, Bools, Floats, Ints
from PartVesselGen.Logic.vessels.case import Case, Quality
from PartVesselGen.Logic.vessels.graph import Network, cut_loops, disjoint_union, network_of, rooted_trees
from PartVesselGen.Logic.vessels.roots import inlet_scores
from PartVesselGen.Logic.vessels.volume import LabelVolume

EDGE = 256
HALO_VOXELS, HALO_RADII, MAX_HALO = 20, 2.5, 160
"""The overlap in voxels, that around a thick vessel in its radii, and the most in voxels."""
COARSE = 4
"""Every so many voxels are enough to find the thick vessels."""
SAME_VOXELS, SAME_RADII = 1.5, 0.5
"""Two blocks' points are the same place on a vessel if they are this near. Each keeps that much beyond its faces."""
_NOTHING = Network(np.zeros((0, 6)), np.zeros((0, 2), int))


@dataclass(frozen=True, eq=False)
class _Part:
    network: Network
    pieces: Ints
    """For each point, its piece of the mask within the block and its overlap."""
    shared: Bools
    """Whether a neighbour may have the point too."""
    counts: Ints
    """Vessel voxels, those covered, specks and loops."""


def extract_blockwise(volume: ChunkedVolume, max_gap_mm: float | None, run: blocks.BlockMap, edge: int = 0) -> Case:
    calls = [(volume, box) for box in blocks.tiles(blocks.whole(volume.shape), edge or EDGE)]
    parts = [part for part in run(_trace, calls, "Tracing blocks") if part]
    if not parts:
        raise InputError("the mask is empty: every voxel is 0. Check the segmentation.")
    voxels, covered, specks, loops = np.sum([part.counts for part in parts], axis=0).tolist()
    grid = volume.grid()
    forest = _joined(parts, grid.voxel_mm) if any(len(part.network.edges) for part in parts) else None
    pieces = rooted_trees(forest, inlet_scores(forest)) if forest else []
    case = case_of_pieces(pieces, Quality(pieces_dropped=round(specks), loops_cut=round(loops)), grid, max_gap_mm)
    return replace(with_coverage(case, covered / voxels), provenance={"method": "voxel", "blocks": len(calls)})


def _trace(volume: ChunkedVolume, core: blocks.Box) -> _Part | None:
    if not as_labels(blocks.read(volume, core), may_be_empty=True).any():
        return None
    mask = _with_overlap(volume, core)
    check_size(int(np.count_nonzero(mask.labels)))
    fill_holes(mask.labels)
    voxels = voxels_of(mask)
    outside = _beyond(volume, voxels.points_mm, core)
    trees, quality = skeleton_trees(voxels)
    network = disjoint_union([network_of(tree) for tree in refine(trees, voxels)])[0] if trees else _NOTHING
    pieces, own = voxels.pieces[voxels.search.query(network.rows[:, :3])[1]], outside < 0
    firsts = np.unique(voxels.pieces, return_index=True)[1]
    specks = np.count_nonzero(own[np.delete(firsts, pieces)])
    covered = share_covered(voxels.points_mm[own], network.rows, voxels.volume.diagonal_mm)
    beyond, reaches = _beyond(volume, network.rows[:, :3], core), _reaches(network.rows, voxels.volume.voxel_mm)
    kept = beyond < reaches
    edges = (np.cumsum(kept) - 1)[network.edges[kept[network.edges].all(axis=1)]]
    counts = np.array([own.sum(), covered * own.sum(), specks, quality.loops_cut * own.mean()])
    return _Part(Network(network.rows[kept], edges), pieces[kept], (beyond > -2.5 * reaches)[kept], counts)


def _with_overlap(volume: ChunkedVolume, core: blocks.Box) -> LabelVolume:
    """The block and its halo, and around each thick vessel in it enough more to put that vessel's false end far off."""
    finest = volume.spacing_mm.min()

    def read(halo_mm: float) -> LabelVolume:
        box = blocks.common(
            blocks.grown(core, np.ceil(halo_mm / volume.spacing_mm).astype(int)), blocks.whole(volume.shape)
        )
        return volume.grid(blocks.read_mask(volume, box).view(np.uint8), box[0])

    near = read(HALO_VOXELS * finest)
    strides = np.maximum(np.rint(COARSE * finest / volume.spacing_mm), 1).astype(int)
    coarse = near.labels[:: strides[0], :: strides[1], :: strides[2]]
    depths = ndimage.distance_transform_edt(coarse, strides * volume.spacing_mm)
    places, depths = near.to_mm(blocks.indices(coarse) * strides), depths[coarse > 0]
    reaches = np.minimum(HALO_RADII * depths + HALO_VOXELS / 3 * finest, MAX_HALO * finest)
    thick = (reaches > HALO_VOXELS * finest) & (_beyond(volume, places, core) < depths)
    if not thick.any():
        return near.tidied()
    wide = read(reaches[thick].max())
    indices = blocks.indices(wide.labels)
    far = indices[_beyond(volume, wide.to_mm(indices), core) > HALO_VOXELS * finest]
    spheres = np.column_stack([places[thick], reaches[thick]])
    wide.labels[tuple(far[~within_spheres(wide.to_mm(far), spheres, 0)].T)] = 0
    return wide.tidied()


def _beyond(volume: ChunkedVolume, points_mm: Floats, core: blocks.Box) -> Floats:
    """How far outside the block each point lies, in mm; negative inside."""
    places = volume.grid().to_indices(points_mm) + 0.5
    return (np.maximum(core[0] - places, places - core[1]) * volume.spacing_mm).max(axis=1)


def _reaches(rows: Floats, voxel_mm: float) -> Floats:
    return SAME_VOXELS * voxel_mm + SAME_RADII * rows[:, RADIUS]


def _joined(parts: list[_Part], voxel_mm: float) -> Network:
    """A point that an earlier block has too gives way to that block's, which takes over its links."""
    whole, firsts = disjoint_union([part.network for part in parts])
    rows, owners = whole.rows, np.repeat(np.arange(len(parts)), np.diff(firsts))
    shared, same = np.flatnonzero(np.concatenate([part.shared for part in parts])), np.arange(len(rows))
    pieces = np.concatenate([part.pieces for part in parts]) + (owners << 32)
    if len(shared):
        twins = _twins(rows[shared], owners[shared], voxel_mm)
        same[shared] = shared[twins]
    while (same != same[same]).any():
        same = same[same]
    edges = same[whole.edges]
    # Links between points that gave way only repeat the earlier block's, so any loop is cut there first.
    widths = rows[edges, RADIUS].mean(axis=1) / 1e3 ** (edges != whole.edges).sum(axis=1)
    order = np.argsort(-widths, kind="stable")
    forest = cut_loops(Network(rows, edges[order]), widths[order])[0]
    return _mended(forest, same, pieces)


def _twins(rows: Floats, owners: Ints, voxel_mm: float) -> Ints:
    """For each point the nearest one of an earlier block within reach, or else itself."""
    reaches, twins = _reaches(rows, voxel_mm), np.arange(len(rows))
    found = KDTree(rows[:, :3]).query_ball_point(rows[:, :3], reaches, return_sorted=False)
    later, earlier = np.repeat(twins, [len(near) for near in found]), np.concatenate(found).astype(int)
    distances = curves.norm(rows[later, :3] - rows[earlier, :3])
    fit = (owners[earlier] < owners[later]) & (distances < reaches[earlier])
    # Nearer than this, two points are in one lumen. Thin vessels that pass each other are not.
    fit &= distances < np.maximum(rows[later, RADIUS], 0.9 * voxel_mm)
    order = np.flatnonzero(fit)[np.argsort(-distances[fit])]
    twins[later[order]] = earlier[order]
    return twins


def _mended(forest: Network, same: Ints, pieces: Ints) -> Network:
    """Two blocks may each cut one loop in a different place. Join again what a block saw as one piece."""
    count, labels = csgraph.connected_components(forest.matrix(), directed=False)
    order, groups, links = np.argsort(pieces, kind="stable"), DisjointSet(range(count)), [forest.edges]
    for members in np.split(same[order], np.flatnonzero(np.diff(pieces[order])) + 1):
        if np.ptp(labels[members]) == 0:
            continue
        kinds, kind_of = np.unique(labels[members], return_inverse=True)
        while np.ptp(own := np.array([groups[kind] for kind in kinds])[kind_of]):
            names, sizes = np.unique(own, return_counts=True)
            part, rest = members[own == names[sizes.argmin()]], members[own != names[sizes.argmin()]]
            distances, nearest = KDTree(forest.rows[rest, :3]).query(forest.rows[part, :3])
            links.append(np.array([[part[distances.argmin()], rest[nearest[distances.argmin()]]]]))
            groups.merge(*labels[links[-1][0]])
    return Network(forest.rows, np.concatenate(links))
