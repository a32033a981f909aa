"""Computes the Betti numbers of a mask block by block, with 26-connected foreground and 6-connected background.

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
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.vessels import Bools, Ints

Index = tuple[int, ...]


@dataclass(frozen=True)
class BettiNumbers:
    pieces: int
    loops: int
    cavities: int


@dataclass(frozen=True)
class BlockComponents:
    """The connected components of one block's foreground, or of its background."""

    inner: int
    outer: int
    """How many components touch a face of the block (`inner` counts the rest). They are numbered from 0."""
    faces: Sequence[Ints]
    """For the low and then the high face on each axis, the component of each connected 2D region on that face."""


_NO_COMPONENTS = BlockComponents(0, 0, [np.zeros(0, int)] * 6)
_ONE_COMPONENT = BlockComponents(0, 1, [np.zeros(1, int)] * 6)


def betti_numbers(voxels: VoxelArray, boxes: Sequence[Box], edge: int, run: BlockMap) -> BettiNumbers:
    """Count the mask's components, loops and cavities. `boxes` are the blocks that contain or touch foreground."""
    vessel, background, euler = {}, {}, 0
    results = run(_topology_of_block, [(voxels, box) for box in boxes], "Pieces and loops")
    for box, (block_euler, block_vessel, block_background) in zip(boxes, results, strict=True):
        position = tuple((box[0] // edge).tolist())
        vessel[position], background[position] = block_vessel, block_background
        euler += block_euler
    grid = tuple(-(-size // edge) for size in voxels.shape)
    pieces = _count_components(vessel, grid, _NO_COMPONENTS)
    cavities = _count_components(background, grid, _ONE_COMPONENT) - 1
    return BettiNumbers(pieces, pieces + cavities - euler, cavities)


def _topology_of_block(voxels: VoxelArray, box: Box) -> tuple[int, BlockComponents, BlockComponents]:
    # The volume is padded with background, which makes the outside one component.
    mask = blocks.read_mask(voxels, np.array([box[0] - 1, box[1] + (box[1] == voxels.shape)]))
    if (bbox := blocks.bounding_box(mask)) is None:
        return 0, _NO_COMPONENTS, _ONE_COMPONENT
    # Cropping to a one-voxel margin loses no component or face region, and keeps their order.
    mask = mask[blocks.slices(blocks.grown(bbox, 1).clip(0))]
    return _euler(mask), _components(mask, 3), _components(~mask, 1)


def _euler(mask: Bools) -> int:
    """Return the Euler characteristic (vertices - edges + faces - cubes), counting each element in one cell only."""
    terms = [(mask, 1)]
    for axis in range(3):
        before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        terms = [term for m, sign in terms for term in ((m[before] | m[after], sign), (m[after], -sign))]
    return sum(sign * int(np.count_nonzero(m)) for m, sign in terms)


def _components(mask: Bools, connectivity: int) -> BlockComponents:
    structure = ndimage.generate_binary_structure(3, connectivity)
    labels, count = ndimage.label(mask, structure)
    faces = []
    for plane in (np.moveaxis(labels, axis, 0)[end] for axis in range(3) for end in (0, -1)):
        patches, number = ndimage.label(plane > 0, structure[1])
        owners = np.zeros(number + 1, int)
        owners[patches] = plane
        faces.append(owners[1:])
    outer = np.unique(np.concatenate(faces))
    return BlockComponents(count - len(outer), len(outer), [np.searchsorted(outer, face) for face in faces])


def _count_components(components: Mapping[Index, BlockComponents], grid: Index, empty: BlockComponents) -> int:
    """Count the whole volume's components by joining them across block faces. Unlisted blocks are `empty`."""
    free = np.full(grid, bool(empty.outer))
    for position in components:
        free[position] = False
    first, total = ndimage.label(free)  # Adjacent empty blocks form one component.
    first = first.astype(np.int64) - 1
    for position, block in components.items():
        first[position], total = total, total + block.outer
    links = [np.zeros((2, 0), int)]
    for position, block in components.items():
        for face, patches in enumerate(block.faces):
            axis, high = divmod(face, 2)
            neighbour = (*position[:axis], position[axis] + 2 * high - 1, *position[axis + 1 :])
            if len(patches) and 0 <= neighbour[axis] < grid[axis] and (high or neighbour not in components):
                theirs = components.get(neighbour, empty).faces[face ^ 1]
                links.append(np.array([first[position] + patches, first[neighbour] + theirs]))
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(total, total))
    return int(connected_components(graph, directed=False)[0]) + sum(block.inner for block in components.values())
