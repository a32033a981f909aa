"""Betti numbers. Vessel voxels join at faces, edges and corners (26), and background voxels at faces alone (6).

Each block is read with the last plane of the blocks before it. So neighbours share a plane, and every 2 x 2 x 2 cell
lies in exactly one of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, Voxels
from PartVesselGen.Logic.vessels.arrays import Bools, Ints


@dataclass(frozen=True)
class Betti:
    pieces: int
    loops: int
    cavities: int


@dataclass(frozen=True)
class Parts:
    """The connected parts of one block's vessel, or of its background."""

    inner: int
    outer: int
    """Those that reach a face. They are numbered from 0."""
    faces: Sequence[Ints]
    """For each axis's low and then high face, the part that each patch on it belongs to."""


_NOTHING, _EVERYTHING = Parts(0, 0, [np.zeros(0, int)] * 6), Parts(0, 1, [np.zeros(1, int)] * 6)


def betti_numbers(voxels: Voxels, boxes: Sequence[Box], edge: int, run: BlockMap) -> Betti:
    """`boxes` are the blocks that hold or touch vessel."""
    vessel, background, euler = {}, {}, 0
    results = run(topology_of_block, [(voxels, box) for box in boxes], "Pieces and loops")
    for box, (own_euler, own_vessel, own_background) in zip(boxes, results, strict=True):
        place = tuple((box[0] // edge).tolist())
        vessel[place], background[place] = own_vessel, own_background
        euler += own_euler
    grid = tuple(-(-size // edge) for size in voxels.shape)
    pieces, cavities = _joined(vessel, grid, _NOTHING), _joined(background, grid, _EVERYTHING) - 1
    return Betti(pieces, pieces + cavities - euler, cavities)


def topology_of_block(voxels: Voxels, box: Box) -> tuple[int, Parts, Parts]:
    # A layer of background goes all round the volume, which makes the outside one part.
    mask = blocks.read_mask(voxels, np.array([box[0] - 1, box[1] + (box[1] == voxels.shape)]))
    if (tight := blocks.bounds(mask)) is None:
        return 0, _NOTHING, _EVERYTHING
    # One empty plane stands for many: no part or patch is lost, and their order stays.
    mask = mask[blocks.cut(blocks.grown(tight, 1).clip(0))]
    return _euler(mask), _parts(mask, 3), _parts(~mask, 1)


def _euler(mask: Bools) -> int:
    """Corners less edges plus faces less cubes. Each cell has the corner at its middle, and what leads on from it."""
    terms = [(mask, 1)]
    for axis in range(3):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        terms = [term for m, sign in terms for term in ((m[before] | m[after], sign), (m[after], -sign))]
    return sum(sign * int(np.count_nonzero(m)) for m, sign in terms)


def _parts(mask: Bools, connectivity: int) -> Parts:
    structure = ndimage.generate_binary_structure(3, connectivity)
    labels, count = ndimage.label(mask, structure)
    faces = []
    for plane in (np.moveaxis(labels, axis, 0)[end] for axis in range(3) for end in (0, -1)):
        patches, number = ndimage.label(plane > 0, structure[1])
        owners = np.zeros(number + 1, int)
        owners[patches] = plane
        faces.append(owners[1:])
    outer = np.unique(np.concatenate(faces))
    return Parts(count - len(outer), len(outer), [np.searchsorted(outer, face) for face in faces])


def _joined(parts: Mapping[tuple[int, ...], Parts], grid: tuple[int, ...], empty: Parts) -> int:
    """The number of parts in the whole volume. Blocks that are not listed are `empty`."""
    free = np.full(grid, bool(empty.outer))
    for place in parts:
        free[place] = False
    first, total = ndimage.label(free)  # Empty blocks that meet are one part already.
    first = first.astype(np.int64) - 1
    for place, own in parts.items():
        first[place], total = total, total + own.outer
    links = [np.zeros((2, 0), int)]
    for place, own in parts.items():
        for face, patches in enumerate(own.faces):
            axis, high = divmod(face, 2)
            beside = (*place[:axis], place[axis] + 2 * high - 1, *place[axis + 1 :])
            if len(patches) and 0 <= beside[axis] < grid[axis] and (high or beside not in parts):
                theirs = parts.get(beside, empty).faces[face ^ 1]
                links.append(np.array([first[place] + patches, first[beside] + theirs]))
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(total, total))
    return int(connected_components(graph, directed=False)[0]) + sum(own.inner for own in parts.values())
