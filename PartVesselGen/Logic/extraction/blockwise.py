"""Extracts centerlines from a volume too large for memory, by tracing overlapping blocks and stitching the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from PartVesselGen.Logic.extraction.coverage import Coverage, measure_coverage, with_coverage
from PartVesselGen.Logic.extraction.further_inlets import with_further_inlets
from PartVesselGen.Logic.extraction.holes import fill_holes
from PartVesselGen.Logic.extraction.pipeline import case_of_pieces
from PartVesselGen.Logic.extraction.stitching import BlockNetwork, merge_tolerances, stitch
from PartVesselGen.Logic.extraction.tracing import trace
from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.label_values import check_blockwise
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import COLUMNS, XYZ, Case, Floats, Ints, LabelVolume, Quality, Tree
from PartVesselGen.Logic.vessels.communicating import is_own_vessel
from PartVesselGen.Logic.vessels.connections import trees_and_connections, whole_network
from PartVesselGen.Logic.vessels.graph import Network
from PartVesselGen.Logic.vessels.origin import check_not_invented
from PartVesselGen.Logic.vessels.sphere_search import within_spheres

BLOCK_EDGE_VOXELS = 256
HALO_VOXELS = 20
"""The usual width of the halo (overlap) around a block."""
HALO_RADII = 2.5
"""The halo around a thick vessel grows by this many of the vessel's radii."""
MAX_HALO_VOXELS = 160
"""The greatest width of the halo."""
COARSE_STRIDE_VOXELS = 4
"""The stride at which a block is subsampled to find thick vessels."""
SHARED_TOLERANCES = 2.5
"""A point within this many merge tolerances of a block's boundary may also have been traced by its neighbour."""


@dataclass(frozen=True, eq=False)
class _TracedBlock:
    """The centerlines of one block, and its share of the quality record, which leaves out the halo."""

    centerlines: BlockNetwork
    voxel_count: int
    coverage: Coverage
    specks_dropped: int
    loops_cut: float
    """The loops that were cut in the block and its halo, times the block's fraction of their voxels."""


def extract_blockwise(volume: ChunkedVolume, max_gap_mm: float | None, run: blocks.BlockMap, edge: int = 0) -> Case:
    """Extract a case from a chunked volume, using `run` to trace its blocks of `edge` voxels a side."""
    check_not_invented(volume.case_origin)
    calls = [(volume, box) for box in blocks.tiles(blocks.whole(volume.shape), edge or BLOCK_EDGE_VOXELS)]
    traced = [block for block in run(_trace_block, calls, "Tracing blocks") if block]
    if not traced:
        raise InputError("the mask is empty: every voxel is 0. Check the segmentation.")

    grid = volume.grid()
    pieces: list[Tree] = []
    connections: list[Tree] = []
    loops_cut = sum(block.loops_cut for block in traced)
    if any(len(block.centerlines.network.edges) for block in traced):
        network = stitch([block.centerlines for block in traced], grid.voxel_mm)
        pieces, connections, cut_after_stitching = trees_and_connections(network, _connection_test(grid))
        loops_cut += cut_after_stitching

    quality = Quality(pieces_dropped=sum(block.specks_dropped for block in traced), loops_cut=round(loops_cut))
    case = with_further_inlets(case_of_pieces(pieces, connections, quality, grid, max_gap_mm))
    case = with_coverage(case, _total_coverage(traced))
    return replace(case, provenance={"method": "voxel", "blocks": len(calls)})


def _connection_test(grid: LabelVolume) -> Callable[[Floats], bool]:
    """Return the test of whether a loop's thinnest vessel is a real anastomosis, at this grid's voxel size."""
    return partial(is_own_vessel, tolerance_mm=grid.voxel_mm / 2)


def _total_coverage(traced: list[_TracedBlock]) -> Coverage:
    """Return the mean of the blocks' coverages, weighted by their numbers of vessel voxels."""
    voxel_count = sum(block.voxel_count for block in traced)
    return Coverage(
        inscribed=sum(block.coverage.inscribed * block.voxel_count for block in traced) / voxel_count,
        wide=sum(block.coverage.wide * block.voxel_count for block in traced) / voxel_count,
    )


def _trace_block(volume: ChunkedVolume, box: blocks.Box) -> _TracedBlock | None:
    """Trace one block with its halo. Return None if the block itself is empty."""
    values = blocks.read(volume, box)
    check_blockwise(values)
    if not blocks.is_vessel(values).any():
        return None
    mask = _read_with_halo(volume, box)
    fill_holes(mask.labels)
    tracing = trace(mask, _connection_test(mask))
    if tracing.trees:
        network, _ = whole_network(tracing.trees, tracing.connections)
    else:
        network = Network(np.zeros((0, COLUMNS)), np.zeros((0, 2), int))

    voxels = tracing.voxels
    is_in_block = _distances_outside(volume, voxels.points_mm, box) < 0
    _, nearest_voxels = voxels.search.query(network.rows[:, XYZ])
    components = voxels.components[nearest_voxels]
    # A speck is a component without a centerline. It is counted in the block that has its first voxel.
    _, first_voxels = np.unique(voxels.components, return_index=True)
    speck_voxels = np.delete(first_voxels, components)
    return _TracedBlock(
        centerlines=_cropped_to_block(network, components, volume, box, voxels.volume.voxel_mm),
        voxel_count=int(is_in_block.sum()),
        coverage=measure_coverage(voxels.points_mm[is_in_block], network.rows, voxels.volume.diagonal_mm),
        specks_dropped=int(is_in_block[speck_voxels].sum()),
        loops_cut=tracing.quality.loops_cut * is_in_block.mean(),
    )


def _cropped_to_block(
    network: Network, components: Ints, volume: ChunkedVolume, box: blocks.Box, voxel_mm: float
) -> BlockNetwork:
    """Drop the centerlines in the halo, but for an overlap of one merge tolerance."""
    outside_mm = _distances_outside(volume, network.rows[:, XYZ], box)
    tolerances_mm = merge_tolerances(network.rows, voxel_mm)
    is_kept = outside_mm < tolerances_mm
    is_shared = outside_mm > -SHARED_TOLERANCES * tolerances_mm
    new_indices = np.cumsum(is_kept) - 1
    edges = new_indices[network.edges[is_kept[network.edges].all(axis=1)]]
    return BlockNetwork(Network(network.rows[is_kept], edges), components[is_kept], is_shared[is_kept])


def _read_with_halo(volume: ChunkedVolume, box: blocks.Box) -> LabelVolume:
    """Read a block with its halo, which is widened around thick vessels to keep truncation artefacts outside."""
    usual_halo_mm = HALO_VOXELS * volume.spacing_mm.min()
    usual = _read_grown(volume, box, usual_halo_mm)
    centres_mm, halos_mm = _halos_of_thick_vessels(volume, box, usual)
    if not len(centres_mm):
        return usual.cropped_and_reoriented()

    # Beyond the usual halo, keep only what lies around the thick vessels.
    wide = _read_grown(volume, box, halos_mm.max())
    indices = blocks.indices(wide.labels)
    far = indices[_distances_outside(volume, wide.to_mm(indices), box) > usual_halo_mm]
    is_needed = within_spheres(wide.to_mm(far), np.column_stack([centres_mm, halos_mm]), 0)
    wide.labels[tuple(far[~is_needed].T)] = 0
    return wide.cropped_and_reoriented()


def _read_grown(volume: ChunkedVolume, box: blocks.Box, halo_mm: float) -> LabelVolume:
    """Read the binary mask of a block and a halo of this width, as far as that lies in the volume."""
    halo_voxels = np.ceil(halo_mm / volume.spacing_mm).astype(int)
    grown = blocks.common(blocks.grown(box, halo_voxels), blocks.whole(volume.shape))
    return volume.grid(blocks.read_mask(volume, grown).view(np.uint8), grown[0])


def _halos_of_thick_vessels(volume: ChunkedVolume, box: blocks.Box, mask: LabelVolume) -> tuple[Floats, Floats]:
    """Return the points in the block's vessels that need more than the usual halo, and the halo width for each."""
    finest_mm = volume.spacing_mm.min()
    strides = np.maximum(np.rint(COARSE_STRIDE_VOXELS * finest_mm / volume.spacing_mm), 1).astype(int)
    coarse = mask.labels[:: strides[0], :: strides[1], :: strides[2]]
    points_mm = mask.to_mm(blocks.indices(coarse) * strides)
    radii_mm = ndimage.distance_transform_edt(coarse, strides * volume.spacing_mm)[coarse > 0]
    halos_mm = np.minimum(HALO_RADII * radii_mm + HALO_VOXELS / 3 * finest_mm, MAX_HALO_VOXELS * finest_mm)
    reaches_block = _distances_outside(volume, points_mm, box) < radii_mm
    is_thick = reaches_block & (halos_mm > HALO_VOXELS * finest_mm)
    return points_mm[is_thick], halos_mm[is_thick]


def _distances_outside(volume: ChunkedVolume, points_mm: Floats, box: blocks.Box) -> Floats:
    """Return each point's signed distance in mm outside the block, along the axis where it is greatest."""
    from_corner = volume.grid().to_indices(points_mm) + 0.5
    return (np.maximum(box[0] - from_corner, from_corner - box[1]) * volume.spacing_mm).max(axis=1)
