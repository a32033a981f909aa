"""Sums values over each point's neighbours in space, which is how stage 3's denoiser sees the other vessels."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.spatial import KDTree
from torch import Tensor

from PartVesselGen.Logic.generator.default.point_forest import PointForest
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.vessels import Floats, Ints

NEAR_RADIUS_SPACINGS = 2.2
"""The radius of the smaller of the two neighbourhoods in which a point sees the other vessels."""
FAR_RADIUS_SPACINGS = 5.0
"""The radius of the larger neighbourhood in which a point sees the other vessels."""
CPU_ALL_PAIRS_POINTS = 6000
"""Up to this many points in a case, a CPU compares all pairs of them. In a larger case it searches a KD-tree."""
GPU_ALL_PAIRS_POINTS = 50_000
"""The same limit for a GPU, whose points must be copied to the CPU for the search."""
CPU_CHUNK_POINTS = 128
"""The distances from this many points to all others are computed at once, so that they fit in the cache."""
GPU_CHUNK_POINTS = 1024
"""On a GPU, the distances from this many points to all others are computed at once, so that they fit in its memory."""
SEARCH_CHUNK_POINTS = 512
"""The neighbours of this many points are listed at once, which bounds the memory where the points clump."""


def neighbour_sums(positions: Tensor, values: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
    """Return two weighted sums of `values` over each point's neighbours: within the near radius, and the far one.

    A neighbour's weight is its length of vessel times the kernel max(1 - (distance / radius)^2, 0). Neighbours are
    points of the same case, other than those adjacent along the tree. Both sums have the shape of `values`. They are
    input features, so no gradient need pass through them.
    """
    limit = CPU_ALL_PAIRS_POINTS if positions.is_cpu else GPU_ALL_PAIRS_POINTS
    if forest.points_per_case <= limit:
        return _sums_over_all_pairs(positions, values, forest)
    by_case = [to_array(forest.by_case(tensor)) for tensor in (positions, values, forest.weights[:, 0])]
    case_sums = [_sums_by_search(*arrays) for arrays in zip(*by_case, to_array(forest.adjacent), strict=True)]
    near, far = torch.from_numpy(np.concatenate(case_sums, axis=1)).to(values)
    return near, far


def _sums_by_search(points: Floats, values: Floats, weights: Floats, adjacent: Ints) -> Floats:
    """Return one case's sums, as (near or far, point, column), in a time that follows the number of neighbours."""
    # A training that diverges has points that are not finite, which a KD-tree does not take.
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    sources = finite[weights[finite] > 0]
    source_tree = KDTree(points[sources])
    weighted = (values * weights[:, None]).astype(float)
    sums = np.zeros((2, *values.shape), values.dtype)
    for start in range(0, len(finite), SEARCH_CHUNK_POINTS):
        chunk = finite[start : start + SEARCH_CHUNK_POINTS]
        pairs = KDTree(points[chunk]).sparse_distance_matrix(source_tree, FAR_RADIUS_SPACINGS, output_type="ndarray")
        rows = pairs["i"]
        neighbours = sources[pairs["j"]]
        is_adjacent = (adjacent[chunk[rows]] == neighbours[:, None]).any(axis=1)
        for index, radius in enumerate((NEAR_RADIUS_SPACINGS, FAR_RADIUS_SPACINGS)):
            kernel = np.where(is_adjacent, 0, np.maximum(1 - (pairs["v"] / radius) ** 2, 0))
            sums[index, chunk] = coo_array((kernel, (rows, neighbours)), shape=(len(chunk), len(points))) @ weighted
    return sums


def _sums_over_all_pairs(positions: Tensor, values: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
    """Return the sums by matrix products on the points' device, which is quicker than a search in a small case."""
    near_squared = NEAR_RADIUS_SPACINGS**2
    far_squared = FAR_RADIUS_SPACINGS**2
    points = forest.by_case(positions)  # (case, point, xyz)
    squares = points.square().sum(2, keepdim=True)
    ones = torch.ones_like(squares)
    # For points p and q, query(p) . key(q) = 2 p.q + far^2 - |p|^2 - |q|^2 = far^2 - |p - q|^2. So one matrix
    # product gives the far kernel, times far^2, for all pairs.
    queries = torch.cat([points, far_squared - squares, ones], 2)
    # `squeeze(0)` drops the case axis only if there is one case, whose products are then plain, not batched.
    keys = torch.cat([2 * points, ones, -squares], 2).squeeze(0)
    weighted = forest.by_case(values * forest.weights).squeeze(0)

    chunk_size = CPU_CHUNK_POINTS if points.is_cpu else GPU_CHUNK_POINTS
    chunk_sums = []
    for chunk, adjacent in zip(queries.split(chunk_size, 1), forest.adjacent.split(chunk_size, 1), strict=True):
        kernel = (chunk.squeeze(0) @ keys.mT).view(*chunk.shape[:2], -1)  # (case, point in chunk, neighbour)
        # Zero the neighbours that are adjacent along the tree, and those beyond the far radius.
        kernel.scatter_(2, adjacent, 0.0).clamp_(min=0)
        far = kernel.squeeze(0) @ weighted / far_squared
        # Reuse the buffer: lowering it in place to near^2 - distance^2 gives the near kernel, times near^2.
        kernel.sub_(far_squared - near_squared).clamp_(min=0)
        near = kernel.squeeze(0) @ weighted / near_squared
        chunk_sums.append(torch.stack([near, far]))
    sums = torch.cat(chunk_sums, -2).view(2, *values.shape)  # (near or far, point, column)
    return sums[0], sums[1]
