"""What a point of an estimated case sees: its own vessel's shape, the vessels around it, and the case's outline."""

from collections.abc import Iterator

import torch
from torch import Tensor

from PartVesselGen.Logic.generator.default.point_forest import PointForest

REACHES = 2.2, 5.0
"""The radii, in point spacings, within which a point sees the other vessels."""
CPU_CHUNK_POINTS, GPU_CHUNK_POINTS = 128, 1024
"""The distances of this many points to all others are taken at once, so that they fit in the cache or the memory."""

_Features = tuple[list[Tensor], list[Tensor]]
"""Vectors along which the network may move a point, and other numbers."""


def describe(points: Tensor, directions: Tensor, forest: PointForest) -> Iterator[_Features]:
    tangents = points - forest.upstream(points, 0)
    yield _shape(tangents, forest)
    yield _neighbourhoods(points, tangents, forest)
    for flips in (forest.flips, 1):  # With both sides mirrored onto one, the outline is symmetric and has a midline.
        normals, depths = _outline(points * flips, directions, forest)
        yield [normals * flips], [depths]


def _shape(tangents: Tensor, forest: PointForest) -> _Features:
    """How each step is stretched, turns, and parts from its sibling. Without it, lengths and angles vary too much."""
    lengths, onward = tangents.norm(dim=1, keepdim=True), forest.downstream(tangents, 0)
    units, stretches = tangents / (lengths + 0.02), 3 * (lengths - forest.weights)
    pulls, apart = stretches * units, units - forest.upstream(forest.downstream(units, 0), 0)
    opening, turns = 3 * apart.norm(dim=1, keepdim=True), 2 * (units - forest.upstream(units, 0))
    parting = 3 * apart / (opening + 0.15)
    vectors = [tangents, onward, pulls, forest.downstream(pulls, 0), turns, forest.downstream(turns, 0)]
    bends = turns.norm(dim=1, keepdim=True), (onward * tangents).sum(1, keepdim=True)
    return [*vectors, parting, forest.upstream(parting, 0)], [stretches, opening, forest.upstream(opening, 0), *bends]


def _kernel_sums(positions: Tensor, values: Tensor, forest: PointForest) -> list[Tensor]:
    """For each reach, sum the values of the points around each one, weighted by 1 - (distance / reach)^2."""
    points = forest.by_case(positions)
    squares, ones = points.square().sum(2, keepdim=True), torch.ones_like(points[..., :1])
    rows, columns = torch.cat([points, REACHES[-1] ** 2 - squares, ones], 2), torch.cat([2 * points, ones, -squares], 2)
    weighted, parts = forest.by_case(values * forest.weights), []
    size = CPU_CHUNK_POINTS if points.is_cpu else GPU_CHUNK_POINTS
    for some, adjacent in zip(rows.split(size, 1), forest.adjacent.split(size, 1), strict=True):
        kernel = (some.squeeze(0) @ columns.squeeze(0).mT).view(*some.shape[:2], -1).scatter_(2, adjacent, 0.0)
        far = kernel.clamp_(min=0).squeeze(0) @ weighted.squeeze(0) / REACHES[1] ** 2
        kernel.sub_(REACHES[1] ** 2 - REACHES[0] ** 2)
        parts.append(torch.stack([kernel.clamp_(min=0).squeeze(0) @ weighted.squeeze(0) / REACHES[0] ** 2, far]))
    return list(torch.cat(parts, -2).view(2, *values.shape))


def _neighbourhoods(positions: Tensor, tangents: Tensor, forest: PointForest) -> _Features:
    """For each reach, the offset to the other vessels, and their density, direction, shape and side of the body."""
    points, sides = positions * forest.flips, forest.flips[:, :1]
    values = torch.cat([torch.ones_like(sides), sides, points, tangents * forest.flips, _products(points, points)], 1)
    offsets, moments = [], []
    for reach, sums in zip(REACHES, _kernel_sums(points, values, forest), strict=True):
        density, side, centre, direction, second = sums.split([1, 1, 3, 3, 6], 1)
        share, offset = 1 / (density + reach / 2), centre - density * points
        second = (second - _products(centre, points) - _products(points, offset)) * _products(
            forest.flips, forest.flips
        )
        offsets += [offset * forest.flips * share * 3 / reach, 2 * direction * forest.flips * share]
        crowding = (density / reach).log1p() * 2 - 1, (density - side * sides) * share
        moments.append(torch.cat([*crowding, second * share * 6 / reach**2], 1))
    return offsets, moments


def _outline(points: Tensor, directions: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
    """Each point's outward normal, and its depth under the case's convex hull and under a rounded, smaller one."""
    is_real = forest.by_case(forest.weights) > 0
    heights = forest.by_case(points) @ directions - 1e3 * ~is_real
    top = heights.amax(1, keepdim=True)
    rounded = (
        top + ((heights - top).clamp(min=-20).exp().sum(1, keepdim=True) * 30 / is_real.sum(1, keepdim=True)).log()
    )
    tight, loose = ((heights - support).flatten(0, 1).clamp(min=-20) for support in (top, rounded))
    depths = torch.cat([-each.amax(1, keepdim=True) for each in (tight, loose)], 1)
    return (2 * loose).softmax(1) @ directions.T, torch.cat([depths.tanh(), 2 * (depths / 4).tanh() - 1], 1)


def _products(one: Tensor, other: Tensor) -> Tensor:
    """The six distinct entries of each row's outer product."""
    return torch.cat([one * other, one * other.roll(1, 1)], 1)
