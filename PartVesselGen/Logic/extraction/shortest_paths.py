"""Dijkstra's algorithm and connected components on a graph of voxels, whose edges take 5 bytes each."""

from typing import NamedTuple

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel, subroutine
from PartVesselGen.Logic.vessels import Floats, Ints

_UNSEEN = -1


class Edges(NamedTuple):
    """A symmetric graph in compressed sparse rows."""

    starts: Ints
    """Each node's first edge, and then the number of edges."""
    targets: Ints
    steps: Ints
    """Each edge's index in `step_lengths_mm`."""
    step_lengths_mm: Floats


class Paths(NamedTuple):
    """Each node's cheapest path from any source."""

    lengths_mm: Floats
    """Infinite where there is none."""
    previous: Ints
    """The node before it, or -1."""
    sources: Ints
    """The position of its source among the sources, or 0."""


def shortest_paths(
    edges: Edges, sources: Ints, head_starts_mm: Floats | float = 0, penalties: Floats | float = 1
) -> Paths:
    """An edge costs its length times the mean penalty of its two nodes. A source's own path has its head start."""
    all_penalties = np.full(len(edges.starts) - 1, penalties, float)
    return Paths(
        *_dijkstra(edges, sources.astype(np.int64), np.full(len(sources), head_starts_mm, float), all_penalties)
    )


@kernel
def _dijkstra(edges: Edges, origins: Ints, head_starts: Floats, penalties: Floats) -> tuple[Floats, Ints, Ints]:
    starts, targets, steps, step_lengths = edges
    count = len(penalties)
    costs = np.full(count, np.inf)
    lengths = np.full(count, np.inf)
    previous = np.full(count, -1, np.int32)
    sources = np.zeros(count, np.int32)
    # A binary heap of nodes with their costs, and each node's place in it.
    heap, keys, places = np.empty(count, np.int32), np.empty(count), np.full(count, _UNSEEN, np.int32)
    size = 0
    for number, node in enumerate(origins):
        costs[node] = lengths[node] = head_starts[number]
        sources[node] = number
        _rise(heap, keys, places, size, node, costs[node])
        size += 1
    while size:
        node = heap[0]
        size -= 1
        _replace_top(heap, keys, places, size)
        own_cost, own_penalty = costs[node], penalties[node]
        for edge in range(starts[node], starts[node + 1]):
            target = targets[edge]
            cost = own_cost + step_lengths[steps[edge]] * (own_penalty + penalties[target]) / 2
            if cost < costs[target]:
                costs[target] = cost
                lengths[target] = lengths[node] + step_lengths[steps[edge]]
                previous[target], sources[target] = node, sources[node]
                if places[target] == _UNSEEN:
                    places[target] = size
                    size += 1
                _rise(heap, keys, places, places[target], target, cost)
    return lengths, previous, sources


@subroutine
def _rise(heap: Ints, keys: Floats, places: Ints, place: int, node: int, key: float) -> None:
    """Put a node at this place of the heap, or above it."""
    while place > 0 and keys[(place - 1) >> 1] > key:
        parent = (place - 1) >> 1
        heap[place], keys[place] = heap[parent], keys[parent]
        places[heap[place]] = place
        place = parent
    heap[place], keys[place], places[node] = node, key, place


@subroutine
def _replace_top(heap: Ints, keys: Floats, places: Ints, size: int) -> None:
    """Close the gap at the top of the heap, and fill the one that this leaves with the entry at `size`."""
    place = 0
    while 2 * place + 2 < size:
        child = 2 * place + 1 + (keys[2 * place + 2] < keys[2 * place + 1])
        heap[place], keys[place] = heap[child], keys[child]
        places[heap[place]] = place
        place = child
    if 2 * place + 1 < size:
        heap[place], keys[place] = heap[2 * place + 1], keys[2 * place + 1]
        places[heap[place]] = place
        place = 2 * place + 1
    _rise(heap, keys, places, place, heap[size], keys[size])


@kernel
def connected_components(edges: Edges) -> Ints:
    starts, targets, _, _ = edges
    components = np.full(len(starts) - 1, _UNSEEN, np.int32)
    stack = np.empty(len(components), np.int32)
    count = 0
    for first in range(len(components)):
        if components[first] != _UNSEEN:
            continue
        components[first] = count
        stack[0] = first
        size = 1
        while size:
            size -= 1
            node = stack[size]
            for edge in range(starts[node], starts[node + 1]):
                if components[targets[edge]] == _UNSEEN:
                    components[targets[edge]] = count
                    stack[size] = targets[edge]
                    size += 1
        count += 1
    return components
