"""Disjoint sets for kernels. `parents` starts as `np.arange(count)`, and the lowest member of a set is its root."""

from PartVesselGen.Logic.runtime.compiled import subroutine
from PartVesselGen.Logic.vessels.arrays import Ints


@subroutine
def unite(parents: Ints, one: int, other: int) -> None:
    one_root, other_root = _root(parents, one), _root(parents, other)
    parents[max(one_root, other_root)] = min(one_root, other_root)


@subroutine
def number_sets(parents: Ints) -> Ints:
    """Overwrite `parents` with each member's set, numbered in the order of their lowest members, and return it."""
    count = 0
    for member in range(len(parents)):
        if parents[member] == member:
            parents[member] = count
            count += 1
        else:
            parents[member] = parents[parents[member]]
    return parents


@subroutine
def _root(parents: Ints, member: int) -> int:
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member
