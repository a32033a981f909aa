"""Computes the Betti numbers of a mask block by block, with 26-connected foreground and 6-connected background.

Each block is read with the last plane of the blocks before it. So neighbours share a plane, and every 2 x 2 x 2 cell
lies in exactly one block.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, VoxelArray
from PartVesselGen.Logic.scoring.runs import Runs
from PartVesselGen.Logic.vessels import Bools, Ints

Index = tuple[int, ...]


@dataclass(frozen=True)
class BettiNumbers:
    """A mask's Betti numbers 0, 1 and 2: its connected components, its loops and its enclosed cavities."""

    pieces: int
    loops: int
    cavities: int


@dataclass(frozen=True)
class BlockComponents:
    """The connected components of one block's foreground, or of its background."""

    inner: int
    """How many components touch no face of the block."""
    outer: int
    """How many components touch a face of the block. They are numbered from 0."""
    faces: Sequence[Ints]
    """For the low and then the high face on each axis, the component of each connected 2D region on that face."""


_NO_COMPONENTS = BlockComponents(0, 0, [np.zeros(0, int)] * 6)
"""The foreground of an empty block."""
_ONE_COMPONENT = BlockComponents(0, 1, [np.zeros(1, int)] * 6)
"""The background of an empty block."""


def betti_numbers(voxels: VoxelArray, boxes: Sequence[Box], edge: int, run: BlockMap) -> BettiNumbers:
    """Count the mask's components, loops and cavities. `boxes` are the blocks that contain or touch foreground."""
    foreground = {}
    background = {}
    euler = 0
    results = run(_topology_of_block, [(voxels, box) for box in boxes], "Pieces and loops")
    for box, (block_euler, block_foreground, block_background) in zip(boxes, results, strict=True):
        position = tuple((box[0] // edge).tolist())
        foreground[position] = block_foreground
        background[position] = block_background
        euler += block_euler
    grid_shape = tuple(math.ceil(size / edge) for size in voxels.shape)
    pieces = _count_components(foreground, grid_shape, _NO_COMPONENTS)
    cavities = _count_components(background, grid_shape, _ONE_COMPONENT) - 1  # The outside is not a cavity.
    return BettiNumbers(pieces=pieces, loops=pieces + cavities - euler, cavities=cavities)


def _topology_of_block(voxels: VoxelArray, box: Box) -> tuple[int, BlockComponents, BlockComponents]:
    """Return a block's part of the Euler characteristic, and the components of its foreground and its background."""
    # The volume is padded with background, which makes the outside one component.
    stop = np.where(box[1] == voxels.shape, box[1] + 1, box[1])
    mask = blocks.read_mask(voxels, np.array([box[0] - 1, stop]))
    bounds = blocks.bounding_box(mask)
    if bounds is None:
        return 0, _NO_COMPONENTS, _ONE_COMPONENT
    # Cropping to a one-voxel margin loses no component or face region, and keeps their order.
    mask = mask[blocks.slices(blocks.grown(bounds, 1).clip(0))]
    return _euler_characteristic(mask), _components(mask, connectivity=3), _components(~mask, connectivity=1)


def _euler_characteristic(mask: Bools) -> int:
    """Return vertices - edges + faces - cubes of the voxels, counting each element in one cell only."""
    # Along each axis, an element either lies between two voxels, and exists if either is set, or spans one voxel.
    # Each axis that it spans adds a dimension, which flips its sign.
    terms = [(mask, 1)]
    for axis in range(3):
        earlier_axes = (slice(None),) * axis
        split_terms = []
        for elements, sign in terms:
            before = elements[(*earlier_axes, slice(None, -1))]
            after = elements[(*earlier_axes, slice(1, None))]
            split_terms.append((before | after, sign))
            split_terms.append((after, -sign))
        terms = split_terms
    return sum(sign * int(np.count_nonzero(elements)) for elements, sign in terms)


def _components(mask: Bools, connectivity: int) -> BlockComponents:
    """Find a block's connected components. They are 6-connected for a `connectivity` of 1, and 26-connected for 3."""
    structure = ndimage.generate_binary_structure(3, connectivity)
    runs = Runs.of(mask, diagonals_connect=connectivity == 3)
    faces = []
    for axis in range(3):
        for end in (0, mask.shape[axis] - 1):
            face_labels = runs.labels_in_slice(axis, end)
            # `structure[1]`, the middle plane, is the matching 2D connectivity.
            regions, region_count = ndimage.label(face_labels > 0, structure[1])
            region_labels = np.zeros(region_count + 1, int)
            region_labels[regions] = face_labels
            faces.append(region_labels[1:])
    outer_labels = np.unique(np.concatenate(faces))
    renumbered_faces = [np.searchsorted(outer_labels, face) for face in faces]
    inner_count = runs.component_count - len(outer_labels)
    return BlockComponents(inner=inner_count, outer=len(outer_labels), faces=renumbered_faces)


def _count_components(components: Mapping[Index, BlockComponents], grid_shape: Index, empty: BlockComponents) -> int:
    """Count the whole volume's components by joining the blocks' components across their faces.

    `components` is keyed by position in the grid of blocks. `empty` stands for every block that it does not list.
    """
    # The graph has a node for each group of adjacent empty blocks, and one for each outer component of the others.
    is_single_component = np.full(grid_shape, empty.outer > 0)
    for position in components:
        is_single_component[position] = False
    groups, node_count = ndimage.label(is_single_component)
    first_nodes = groups.astype(np.int64) - 1  # The graph node of each block's component 0.
    for position, block in components.items():
        first_nodes[position] = node_count
        node_count += block.outer

    edges = [np.zeros((2, 0), int)]
    for position, block in components.items():
        for face, own_components in enumerate(block.faces):
            axis, side = divmod(face, 2)
            step = 1 if side == 1 else -1
            neighbour = (*position[:axis], position[axis] + step, *position[axis + 1 :])
            if not len(own_components) or not 0 <= neighbour[axis] < grid_shape[axis]:
                continue
            if step < 0 and neighbour in components:  # That block joins this face itself.
                continue
            # `face - step` is the neighbour's opposite face, which is the same plane of voxels.
            their_components = components.get(neighbour, empty).faces[face - step]
            edges.append(np.array([first_nodes[position] + own_components, first_nodes[neighbour] + their_components]))

    starts, ends = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(node_count, node_count))
    joined_count, _ = connected_components(graph, directed=False)
    return int(joined_count) + sum(block.inner for block in components.values())
