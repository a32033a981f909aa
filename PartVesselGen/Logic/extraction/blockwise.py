"""Extracts centerlines from a volume too large for memory, by tracing overlapping blocks and stitching the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from PartVesselGen.Logic.extraction.inlets import with_further_inlets
from PartVesselGen.Logic.extraction.pipeline import NO_POINTS, case_of_pieces, covered_fractions, with_coverage
from PartVesselGen.Logic.extraction.tracing import trace
from PartVesselGen.Logic.extraction.voxel_graph import fill_holes
from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.label_values import check_blockwise
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import (
    COLUMNS,
    RADIUS,
    XYZ,
    Bools,
    Case,
    Floats,
    Ints,
    LabelVolume,
    Quality,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.collisions import within_spheres
from PartVesselGen.Logic.vessels.communicating import is_own_vessel
from PartVesselGen.Logic.vessels.connections import trees_and_connections, whole_network
from PartVesselGen.Logic.vessels.graph import Network, RootedForest, cut_loops, disjoint_union

BLOCK_EDGE = 256
HALO_VOXELS, HALO_RADII, MAX_HALO = 20, 2.5, 160
"""The halo (overlap) around a block: its usual width in voxels, its width in radii at thick vessels, and its limit."""
COARSE_STRIDE = 4
"""The stride in voxels at which a block is subsampled to find thick vessels."""
MERGE_VOXELS, MERGE_RADII = 1.5, 0.5
"""Points of different blocks are duplicates if they are within this many voxels plus this many radii of each other."""
LOOP_TOLERANCES = 10
"""A shorter loop than this many of those distances comes from the stitching."""
_EMPTY = Network(np.zeros((0, COLUMNS)), np.zeros((0, 2), int))


@dataclass(frozen=True, eq=False)
class _TracedBlock:
    network: Network
    components: Ints
    """For each centerline point, its connected component of the mask in the block and its halo."""
    shared: Bools
    """For each point, whether it is near enough to the block's boundary that a neighbouring block may also have it."""
    counts: Ints
    """The numbers of foreground voxels, voxels covered in both senses, specks dropped and loops cut."""


def extract_blockwise(volume: ChunkedVolume, max_gap_mm: float | None, run: blocks.BlockMap, edge: int = 0) -> Case:
    """Extract a case from a chunked volume, using `run` to trace its blocks of `edge` voxels a side."""
    calls = [(volume, box) for box in blocks.tiles(blocks.whole(volume.shape), edge or BLOCK_EDGE)]
    parts = [part for part in run(_trace_block, calls, "Tracing blocks") if part]
    if not parts:
        raise InputError("the mask is empty: every voxel is 0. Check the segmentation.")
    voxels, *covered, specks, loops = np.sum([part.counts for part in parts], axis=0).tolist()
    grid = volume.grid()
    pieces: list[Tree] = []
    connections: list[Tree] = []
    if any(len(part.network.edges) for part in parts):
        pieces, connections, cuts = trees_and_connections(_stitch(parts, grid.voxel_mm), _is_link(grid))
        loops += cuts
    quality = Quality(pieces_dropped=round(specks), loops_cut=round(loops))
    case = with_further_inlets(case_of_pieces(pieces, connections, quality, grid, max_gap_mm, NO_POINTS))
    case = with_coverage(case, np.array(covered) / voxels)
    return replace(case, provenance={"method": "voxel", "blocks": len(calls)})


def _is_link(grid: LabelVolume) -> Callable[[Floats], bool]:
    return partial(is_own_vessel, tolerance_mm=grid.voxel_mm / 2)


def _trace_block(volume: ChunkedVolume, core: blocks.Box) -> _TracedBlock | None:
    check_blockwise(values := blocks.read(volume, core))
    if not blocks.is_vessel(values).any():
        return None
    fill_holes((mask := _read_with_halo(volume, core)).labels)
    tracing = trace(mask, _is_link(mask))
    voxels, quality = tracing.voxels, tracing.quality
    outside = _overshoot(volume, voxels.points_mm, core)
    network = whole_network(tracing.trees, tracing.connections)[0] if tracing.trees else _EMPTY
    components, in_core = voxels.components[voxels.search.query(network.rows[:, XYZ])[1]], outside < 0
    firsts = np.unique(voxels.components, return_index=True)[1]
    specks = np.count_nonzero(in_core[np.delete(firsts, components)])
    covered = covered_fractions(voxels.points_mm[in_core], network.rows, voxels.volume.diagonal_mm)
    beyond, reaches = _overshoot(volume, network.rows[:, XYZ], core), _tolerances(network.rows, voxels.volume.voxel_mm)
    kept = beyond < reaches
    edges = (np.cumsum(kept) - 1)[network.edges[kept[network.edges].all(axis=1)]]
    counts = np.array([in_core.sum(), *covered * in_core.sum(), specks, quality.loops_cut * in_core.mean()])
    return _TracedBlock(Network(network.rows[kept], edges), components[kept], (beyond > -2.5 * reaches)[kept], counts)


def _read_with_halo(volume: ChunkedVolume, core: blocks.Box) -> LabelVolume:
    """Read a block with its halo, which is widened around thick vessels to keep truncation artefacts outside."""
    finest = volume.spacing_mm.min()

    def read(halo_mm: float) -> LabelVolume:
        halo = np.ceil(halo_mm / volume.spacing_mm).astype(int)
        box = blocks.common(blocks.grown(core, halo), blocks.whole(volume.shape))
        return volume.grid(blocks.read_mask(volume, box).view(np.uint8), box[0])

    near = read(HALO_VOXELS * finest)
    strides = np.maximum(np.rint(COARSE_STRIDE * finest / volume.spacing_mm), 1).astype(int)
    coarse = near.labels[:: strides[0], :: strides[1], :: strides[2]]
    radii = ndimage.distance_transform_edt(coarse, strides * volume.spacing_mm)
    coords, radii = near.to_mm(blocks.indices(coarse) * strides), radii[coarse > 0]
    reaches = np.minimum(HALO_RADII * radii + HALO_VOXELS / 3 * finest, MAX_HALO * finest)
    thick = (reaches > HALO_VOXELS * finest) & (_overshoot(volume, coords, core) < radii)
    if not thick.any():
        return near.tidied()
    wide = read(reaches[thick].max())
    indices = blocks.indices(wide.labels)
    far = indices[_overshoot(volume, wide.to_mm(indices), core) > HALO_VOXELS * finest]
    spheres = np.column_stack([coords[thick], reaches[thick]])
    wide.labels[tuple(far[~within_spheres(wide.to_mm(far), spheres, 0)].T)] = 0
    return wide.tidied()


def _overshoot(volume: ChunkedVolume, points_mm: Floats, core: blocks.Box) -> Floats:
    """Return each point's signed distance in mm outside the block, along the axis where it is greatest."""
    coords = volume.grid().to_indices(points_mm) + 0.5
    return (np.maximum(core[0] - coords, coords - core[1]) * volume.spacing_mm).max(axis=1)


def _tolerances(rows: Floats, voxel_mm: float) -> Floats:
    return MERGE_VOXELS * voxel_mm + MERGE_RADII * rows[:, RADIUS]


def _stitch(parts: list[_TracedBlock], voxel_mm: float) -> Network:
    """Merge the blocks' centerline graphs into one, replacing duplicate points with the earlier block's."""
    whole, offsets = disjoint_union([part.network for part in parts])
    rows, owners = whole.rows, np.repeat(np.arange(len(parts)), np.diff(offsets))
    shared, merged_to = np.flatnonzero(np.concatenate([part.shared for part in parts])), np.arange(len(rows))
    components = np.concatenate([part.components for part in parts]) + (owners << 32)
    if len(shared):
        duplicates = _find_duplicates(rows[shared], owners[shared], voxel_mm)
        merged_to[shared] = shared[duplicates]
    while (merged_to != merged_to[merged_to]).any():
        merged_to = merged_to[merged_to]
    edges = merged_to[whole.edges]
    # Edges at replaced points duplicate the earlier block's, so they get low weight and loops are cut there first.
    widths = rows[edges, RADIUS].mean(axis=1) / 1e3 ** (edges != whole.edges).sum(axis=1)
    order = np.argsort(-widths, kind="stable")
    forest = cut_loops(Network(rows, edges[order]), widths[order])[0]
    return _with_true_loops(_reconnect(forest, merged_to, components), edges[order], voxel_mm)


def _with_true_loops(forest: Network, edges: Ints, voxel_mm: float) -> Network:
    """Put back those of the `edges` that close a loop of the mask, rather than one between two copies of a vessel."""
    rows, count = forest.rows, len(forest.rows)
    edges = edges[~np.isin(np.sort(edges) @ [count, 1], np.sort(forest.edges) @ [count, 1])]
    graph = forest.matrix().tocsr()
    roots = np.unique(csgraph.connected_components(graph, directed=False)[1], return_index=True)[1]
    parents = csgraph.dijkstra(graph, False, roots, min_only=True, return_predecessors=True)[1]
    parents[roots] = roots
    along = RootedForest(parents, curves.norm(rows[:, XYZ] - rows[parents, XYZ]))
    limits = LOOP_TOLERANCES * _tolerances(rows[edges[:, 0]], voxel_mm)
    is_loop = along.path_lengths(*edges.T) > limits
    edges, limits = edges[is_loop], limits[is_loop]
    # Where two copies overlap, several edges close the same loop.
    near = KDTree(rows[edges[:, 0], XYZ]).query_ball_point(rows[edges[:, 0], XYZ], limits)
    later, earlier = (
        np.repeat(np.arange(len(edges)), [len(each) for each in near]),
        np.concatenate([[], *near]).astype(int),
    )
    (a, b), (c, d), between = edges[later].T, edges[earlier].T, along.path_lengths
    cycles = np.minimum(between(a, c) + between(b, d), between(a, d) + between(b, c))
    repeated = later[(earlier < later) & (cycles < limits[later])]
    return Network(rows, np.vstack([forest.edges, np.delete(edges, repeated, axis=0)]))


def _find_duplicates(rows: Floats, owners: Ints, voxel_mm: float) -> Ints:
    """For each point, return the index of its nearest duplicate in an earlier block, or else its own index."""
    reaches, duplicates = _tolerances(rows, voxel_mm), np.arange(len(rows))
    found = KDTree(rows[:, XYZ]).query_ball_point(rows[:, XYZ], reaches, return_sorted=False)
    later, earlier = np.repeat(duplicates, [len(near) for near in found]), np.concatenate(found).astype(int)
    distances = curves.norm(rows[later, XYZ] - rows[earlier, XYZ])
    fit = (owners[earlier] < owners[later]) & (distances < reaches[earlier])
    # Duplicates must also lie in the same lumen, so that thin vessels passing each other are not merged.
    fit &= distances < np.maximum(rows[later, RADIUS], 0.9 * voxel_mm)
    order = np.flatnonzero(fit)[np.argsort(-distances[fit])]
    duplicates[later[order]] = earlier[order]
    return duplicates


def _reconnect(forest: Network, merged_to: Ints, components: Ints) -> Network:
    """Reconnect parts that were connected within a block. They separate if two blocks cut one loop differently."""
    count, labels = csgraph.connected_components(forest.matrix(), directed=False)
    order, groups, links = np.argsort(components, kind="stable"), DisjointSet(range(count)), [forest.edges]
    for members in np.split(merged_to[order], np.flatnonzero(np.diff(components[order])) + 1):
        if np.ptp(labels[members]) == 0:
            continue
        present, inverse = np.unique(labels[members], return_inverse=True)
        while np.ptp(roots := np.array([groups[label] for label in present])[inverse]):
            names, sizes = np.unique(roots, return_counts=True)
            part, rest = members[roots == names[sizes.argmin()]], members[roots != names[sizes.argmin()]]
            distances, nearest = KDTree(forest.rows[rest, XYZ]).query(forest.rows[part, XYZ])
            links.append(np.array([[part[distances.argmin()], rest[nearest[distances.argmin()]]]]))
            groups.merge(*labels[links[-1][0]])
    return Network(forest.rows, np.concatenate(links))
