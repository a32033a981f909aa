"""How the triangles of a closed mesh meet. Half-edge 3t + c runs from corner c of triangle t to the next corner."""

import numpy as np

from PartVesselGen.Logic.vessels.arrays import Ints


def following(halves: Ints) -> Ints:
    return halves + np.where(halves % 3 == 2, -2, 1)


def edges_of(triangles: Ints) -> tuple[Ints, Ints, Ints]:
    """For each edge: its two half-edges, its two ends in the first one's order, and the corner across from each."""
    starts, ends = triangles.ravel(), triangles[:, [1, 2, 0]].ravel()
    halves = np.argsort((np.minimum(starts, ends) << 32) + np.maximum(starts, ends)).reshape(-1, 2)
    return halves, starts[halves], triangles[:, [2, 0, 1]].ravel()[halves]
