"""Thins an object to its skeleton by the method of Lee, Kashyap and Chu (1994).

The skeleton is that of scikit-image's `skeletonize`, which published clDice scores use. That scans the object's whole
bounding box in each pass, and a vessel fills little of it. Here a pass visits only the voxels that are left.

A voxel's 26 neighbours are the bits of one integer, in the order of `_NEIGHBOURS`.
"""

from itertools import product

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Bools, Ints

_NEIGHBOURS = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])
_BITS = 1 << np.arange(len(_NEIGHBOURS))
_ADJACENT = (np.abs(_NEIGHBOURS[:, None] - _NEIGHBOURS).max(axis=2) <= 1) @ _BITS
"""For each neighbour, the neighbours that it touches."""
_SHARING = ((_NEIGHBOURS[:, None] == _NEIGHBOURS) | (_NEIGHBOURS == 0)).all(axis=2) @ _BITS
"""A voxel has a face, an edge or a corner towards each neighbour. These are the neighbours that also have it."""
_EULER_SIGNS = np.where(np.abs(_NEIGHBOURS).sum(axis=1) == 2, -1, 1)
"""How each of those counts in the Euler characteristic: an edge as -1, and a face or a corner as 1."""
_SIDES = np.array([(0, -1, 0), (0, 1, 0), (0, 0, 1), (0, 0, -1), (1, 0, 0), (-1, 0, 0)])
"""The sides from which an object is peeled, in turn."""


def thinned(voxels: Ints) -> Ints:
    """Return the skeleton of an object, whose (n, 3) voxel indices are given in raster order."""
    inside = voxels - voxels.min(axis=0) + 1
    shape = inside.max(axis=0) + 2
    strides = np.array([shape[1] * shape[2], shape[2], 1])
    places = inside @ strides
    is_set = np.zeros(shape.prod(), bool)
    is_set[places] = True
    is_one_plane = shape[0] == 3
    sides = _SIDES[:4] if is_one_plane else _SIDES
    _peel(is_set, places, _NEIGHBOURS @ strides, sides @ strides)
    return voxels[is_set[places]]


@kernel
def _peel(is_set: Bools, places: Ints, neighbour_steps: Ints, side_steps: Ints) -> None:
    """Clear the simple voxels of each side in turn, until none is left. `is_set` is flat, and `places` index it."""
    while True:
        for side in side_steps:
            removable = []
            for place in places:
                if is_set[place] and not is_set[place + side]:
                    neighbours = _neighbours(is_set, place, neighbour_steps)
                    is_end = neighbours & (neighbours - 1) == 0
                    if not is_end and _keeps_euler_characteristic(neighbours) and _are_connected(neighbours):
                        removable.append(place)
            # Voxels that can each be removed alone may cut the object if all are.
            for place in removable:
                if _are_connected(_neighbours(is_set, place, neighbour_steps)):
                    is_set[place] = False
        left = places[is_set[places]]
        if len(left) == len(places):
            return
        places = left


@subroutine
def _neighbours(is_set: Bools, place: int, steps: Ints) -> int:
    neighbours = 0
    for bit in range(len(steps)):
        neighbours |= int(is_set[place + steps[bit]]) << bit
    return neighbours


@subroutine
def _keeps_euler_characteristic(neighbours: int) -> bool:
    """Return whether the faces, edges and corners that a voxel alone has make up for its cube, which counts -1."""
    total = 0
    for element in range(len(_SHARING)):
        if neighbours & _SHARING[element] == 0:
            total += _EULER_SIGNS[element]
    return total == 1


@subroutine
def _are_connected(neighbours: int) -> bool:
    """Return whether the neighbours hang together without the voxel itself."""
    reached = neighbours & -neighbours
    while reached != neighbours:
        before = reached
        for bit in range(len(_ADJACENT)):
            if reached >> bit & 1:
                reached |= _ADJACENT[bit] & neighbours
        if reached == before:
            return False
    return True
