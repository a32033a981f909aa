"""Prepares cases for training: cleans up trees extracted from masks, and assigns each tree to a slot."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.measures.morphometry import measure_tree
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, Kind, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

log = logging.getLogger(__name__)

MAX_SLOTS_PER_KIND = 8
MIN_ROOT_AGREEMENT = 0.4
"""Roots count as being on one side if their unit vectors from the tree centroids have a mean at least this long."""

SlottedCase = list[tuple[int, Tree]]
"""A case as the networks take it: (slot, tree) pairs, translated so that the mean of the roots is the origin."""


@dataclass(frozen=True)
class Layouts:
    """The slots of a cohort, and the combinations of them (layouts) that its cases have.

    A slot is a tree's class label: (kind, right-to-left rank among trees of that kind, coronary dominance or "").
    """

    slots: list[tuple[int, int, str]]
    seen: list[list[int]]
    """Each distinct layout in the cohort, as slot indices. `counts` has the number of cases with each."""
    counts: list[int]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Layouts":
        stated = all("dominance" in case.provenance for case in cases)
        filled = [[(*key, c.provenance["dominance"] if stated else "") for key, _ in _ranked(c)] for c in cases]
        slots = sorted({slot for case in filled for slot in case})
        counts = Counter(tuple(slots.index(slot) for slot in case) for case in filled)
        return cls(slots, [list(layout) for layout in counts], list(counts.values()))

    def kind(self, slot: int) -> Kind:
        return Kind(self.slots[slot][0])

    @property
    def dominances(self) -> list[str]:
        """The coronary dominances in the cohort, most frequent first."""
        counts: Counter[str] = Counter()
        for layout, count in zip(self.seen, self.counts, strict=True):
            counts[self.slots[layout[0]][2]] += count
        return [dominance for dominance, _ in counts.most_common()]

    def nearest(self, kind: int, rank: int, dominance: str | None) -> int:
        """Return the index of the slot with this kind, rank and dominance, or else of the closest slot of this kind."""
        order = [dominance, *self.dominances]
        alike = [number for number, slot in enumerate(self.slots) if slot[0] == kind]
        return min(alike, key=lambda n: (order.index(self.slots[n][2]), abs(self.slots[n][1] - rank)))

    def assign_slots(self, case: Case) -> SlottedCase:
        dominance, shift = case.provenance.get("dominance"), -case.centre_mm
        return [(self.nearest(*key, dominance), tree.transformed(np.eye(3), shift)) for key, tree in _ranked(case)]

    def sample(self, random: np.random.Generator, allowed: Collection[int] | None = None) -> list[int]:
        """Sample a layout in proportion to its frequency in the cohort, keeping only the `allowed` slots."""
        layouts = [[slot for slot in layout if allowed is None or slot in allowed] for layout in self.seen]
        counts = np.array(self.counts) * [bool(layout) for layout in layouts]
        return layouts[random.choice(len(layouts), p=counts / counts.sum())]


def _ranked(case: Case) -> list[tuple[tuple[int, int], Tree]]:
    ranks: Counter[Kind] = Counter()
    result = []
    for tree in sorted(case.trees, key=lambda tree: (tree.kind, -tree.rows[:, 0].mean())):
        result.append(((tree.kind.value, min(ranks[tree.kind], MAX_SLOTS_PER_KIND - 1)), tree))
        ranks[tree.kind] += 1
    return result


def _are_plain_masks(cases: Sequence[Case]) -> bool:
    return all("method" in case.provenance and case.anatomy == "unknown" for case in cases)


def without_fragments(cases: Sequence[Case]) -> list[Case]:
    """Drop fragments from masks of unknown anatomy, keeping as many trees as the cohort's lower quartile has."""
    if not _are_plain_masks(cases):
        return list(cases)
    usual = sorted(len(case.trees) for case in cases)[len(cases) // 4]
    if extra := sum(len(case.trees[usual:]) for case in cases):
        log.warning("%d smaller pieces are left out, as these masks usually have %d trees.", extra, usual)
    by_volume = (sorted(case.trees, key=lambda tree: -measure_tree(tree)["volume_mm3"]) for case in cases)
    return [replace(case, trees=tuple(trees[:usual])) for case, trees in zip(cases, by_volume, strict=True)]


def with_consistent_roots(cases: Sequence[Case]) -> list[Case]:
    """Reroot trees from masks of unknown anatomy on the cohort's usual side: the thickest end may be an outlet."""
    if not _are_plain_masks(cases) or any("reroot" in case.provenance.get("edits", ()) for case in cases):
        return list(cases)
    entries = [[(slot, tree, tree.rows[:, XYZ].mean(axis=0)) for slot, tree in _ranked(case)] for case in cases]
    sides = defaultdict(list)
    for slot, tree, centroid in (entry for case in entries for entry in case):
        sides[slot].append(curves.unit(tree.root_mm - centroid))

    def rooted(slot: tuple[int, int], tree: Tree, centroid: Floats) -> Tree:
        usual = np.mean(sides[slot], axis=0)
        if curves.norm(usual) < MIN_ROOT_AGREEMENT or (tree.root_mm - centroid) @ usual > 0:
            return tree
        return rerooted(tree, max((rows[0, XYZ] for rows in free_ends(tree)), key=lambda end: float(end @ usual)))

    return [replace(case, trees=tuple(rooted(*e) for e in own)) for case, own in zip(cases, entries, strict=True)]
