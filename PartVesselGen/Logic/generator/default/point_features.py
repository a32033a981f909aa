"""The geometric features of a point in an estimated case: its vessel's shape, the vessels nearby and the convex hull.

Lengths are in point spacings. The plain numbers in the formulas scale the features, and trained models depend on them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from PartVesselGen.Logic.generator.default.neighbour_sums import (
    FAR_RADIUS_SPACINGS,
    NEAR_RADIUS_SPACINGS,
    neighbour_sums,
)
from PartVesselGen.Logic.generator.default.point_forest import PointForest

GEOMETRIC_VECTORS = 14
"""The number of vectors that `geometric_features` returns."""
GEOMETRIC_SCALARS = 29
"""The total number of columns of the scalars that `geometric_features` returns."""


@dataclass(frozen=True)
class PointFeatures:
    """The inputs of one of the denoiser's networks. Every tensor has one row for each point."""

    vectors: list[Tensor]
    """Vectors along which the network may move each point."""
    scalars: list[Tensor]
    """Other inputs of the network, each with one or more columns."""

    def __add__(self, other: "PointFeatures") -> "PointFeatures":
        return PointFeatures(self.vectors + other.vectors, self.scalars + other.scalars)


def geometric_features(points: Tensor, hull_directions: Tensor, forest: PointForest) -> PointFeatures:
    """Return the features of the forest's points at these positions. `hull_directions` cover the unit sphere."""
    tangents = points - forest.upstream(points, 0)
    features = _shape_features(tangents, forest) + _neighbourhood_features(points, tangents, forest)
    case_normals, case_depths = _hull_features(points * forest.mirror_signs, hull_directions, forest)
    # In the trees' own frames, mirrored trees overlay their counterparts. This second hull is thus of one side of
    # the body, and one of its faces is the midline.
    side_normals, side_depths = _hull_features(points, hull_directions, forest)
    return features + PointFeatures([case_normals * forest.mirror_signs, side_normals], [case_depths, side_depths])


def _shape_features(tangents: Tensor, forest: PointForest) -> PointFeatures:
    """Return how each point's step from its parent is stretched, turns, and diverges from its sibling at a fork.

    Without these features, lengths and angles vary too much.
    """
    lengths = tangents.norm(dim=1, keepdim=True)
    directions = tangents / (lengths + 0.02)
    next_tangents = forest.downstream(tangents, 0)
    alignments = (next_tangents * tangents).sum(1, keepdim=True)
    stretches = 3 * (lengths - forest.weights)
    tensions = stretches * directions
    turns = 2 * (directions - forest.upstream(directions, 0))
    from_bisector = directions - forest.upstream(forest.downstream(directions, 0), 0)
    fork_openings = 3 * from_bisector.norm(dim=1, keepdim=True)
    divergences = 3 * from_bisector / (fork_openings + 0.15)
    vectors = [
        tangents,
        next_tangents,
        tensions,
        forest.downstream(tensions, 0),
        turns,
        forest.downstream(turns, 0),
        divergences,
        forest.upstream(divergences, 0),
    ]
    scalars = [stretches, fork_openings, forest.upstream(fork_openings, 0), turns.norm(dim=1, keepdim=True), alignments]
    return PointFeatures(vectors, scalars)


def _neighbourhood_features(positions: Tensor, tangents: Tensor, forest: PointForest) -> PointFeatures:
    """Return features of the other vessels within the near and the far radius of each point.

    The vectors are their mean offset and mean tangent. The scalars are their density, how much of it is from the other
    side of the body, and their second moments.
    """
    signs = forest.mirror_signs
    sides = signs[:, :1]
    points = positions * signs
    values = torch.cat([torch.ones_like(sides), sides, points, tangents * signs, _outer_products(points, points)], 1)
    near_sums, far_sums = neighbour_sums(points, values, forest)
    vectors = []
    scalars = []
    for radius, sums in ((NEAR_RADIUS_SPACINGS, near_sums), (FAR_RADIUS_SPACINGS, far_sums)):
        density, side_sum, position_sum, tangent_sum, product_sum = sums.split([1, 1, 3, 3, 6], 1)
        # Adding radius / 2 shrinks the means to zero where there are few neighbours.
        normaliser = 1 / (density + radius / 2)
        # Take the moments about the point itself, and then mirror them back to its tree's frame.
        offset_sum = position_sum - density * points
        moments = product_sum - _outer_products(position_sum, points) - _outer_products(points, offset_sum)
        moments = moments * _outer_products(signs, signs)
        vectors.append(offset_sum * signs * normaliser * 3 / radius)
        vectors.append(2 * tangent_sum * signs * normaliser)
        crowding = (density / radius).log1p() * 2 - 1
        from_other_side = (density - side_sum * sides) * normaliser
        scalars.append(torch.cat([crowding, from_other_side, moments * normaliser * 6 / radius**2], 1))
    return PointFeatures(vectors, scalars)


def _hull_features(points: Tensor, directions: Tensor, forest: PointForest) -> tuple[Tensor, Tensor]:
    """Return each point's outward normal, and its depths below the case's convex hull and below a rounded one.

    A hull is given by its support function: the greatest height of any point along each direction. The rounded hull
    takes a soft maximum instead, and is smaller.
    """
    is_real = forest.by_case(forest.weights) > 0
    heights = forest.by_case(points) @ directions  # (case, point, direction)
    heights = torch.where(is_real, heights, heights - 1e3)  # Padding must never be the highest point.
    support = heights.amax(1, keepdim=True)
    soft_counts = (heights - support).clamp(min=-20).exp().sum(1, keepdim=True)
    rounded_support = support + (soft_counts * 30 / is_real.sum(1, keepdim=True)).log()

    above_hull = (heights - support).flatten(0, 1).clamp(min=-20)
    above_rounded = (heights - rounded_support).flatten(0, 1).clamp(min=-20)
    # The normal is a soft choice of the direction along which the point is nearest to the rounded hull.
    normals = (2 * above_rounded).softmax(1) @ directions.T
    depths = torch.cat([-above_hull.amax(1, keepdim=True), -above_rounded.amax(1, keepdim=True)], 1)
    return normals, torch.cat([depths.tanh(), 2 * (depths / 4).tanh() - 1], 1)


def _outer_products(one: Tensor, other: Tensor) -> Tensor:
    """Return the six entries xx, yy, zz, xz, yx and zy of each row's outer product."""
    return torch.cat([one * other, one * other.roll(1, 1)], 1)
