"""Prepares cases for training: cleans up trees extracted from masks, and assigns each tree to a slot."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from PartVesselGen.Logic.measures.morphometry import measure_tree
from PartVesselGen.Logic.vessels import XYZ, Case, Floats, Kind, Tree, curves
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

log = logging.getLogger(__name__)

VESSEL_NAMES = "", "LM", "LAD", "LCx", "RCA", "RI", "R-PDA", "L-PDA"
"""The coronary vessel names that the model learns to assign. Index 0 means unnamed."""
TRAITS = "dominance", "sex"
MAX_SLOTS_PER_KIND = 8
MIN_ROOT_AGREEMENT = 0.4
"""Roots count as being on one side if their unit vectors from the tree centroids have a mean at least this long."""

SlottedCase = list[tuple[int, Tree]]
"""A case as the networks take it: (slot, tree) pairs, translated so that the mean of the roots is the origin."""


class Slot(NamedTuple):
    """A tree's class label. The dominance and the sex are empty unless every case of the cohort states its own."""

    kind: int
    rank: int
    """From right to left, among the case's trees of this kind."""
    dominance: str = ""
    sex: str = ""


@dataclass(frozen=True)
class Layouts:
    """The slots of a cohort, and the combinations of them (layouts) that its cases have."""

    slots: list[Slot]
    seen: list[list[int]]
    """Each distinct layout in the cohort, as slot indices. `counts` has the number of cases with each."""
    counts: list[int]
    vessels: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """For each slot, the vessel names that all of its trees have, and those that any has. Empty in model format 1."""

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Layouts":
        stated = [trait for trait in TRAITS if all(trait in case.provenance for case in cases)]
        filled = [[(_slot(key, case, stated), tree) for key, tree in _ranked(case)] for case in cases]
        names = defaultdict(list)
        for slot, tree in (pair for case in filled for pair in case):
            names[slot].append({branch.name for branch in tree.branches} & set(VESSEL_NAMES[1:]))
        slots = sorted(names)
        counts = Counter(tuple(slots.index(slot) for slot, _ in case) for case in filled)
        vessels = [(sorted(set.intersection(*names[slot])), sorted(set.union(*names[slot]))) for slot in slots]
        return cls(slots, [list(layout) for layout in counts], list(counts.values()), vessels)

    def kind(self, slot: int) -> Kind:
        return Kind(self.slots[slot].kind)

    def values(self, trait: str) -> list[str]:
        """The dominances or the sexes in the cohort, most frequent first."""
        counts: Counter[str] = Counter()
        for layout, count in zip(self.seen, self.counts, strict=True):
            counts[getattr(self.slots[layout[0]], trait)] += count
        return [value for value, _ in counts.most_common()]

    def nearest(self, wanted: Slot) -> int:
        """Return the index of this slot, or else of the closest slot of its kind."""
        orders = {trait: [getattr(wanted, trait), *self.values(trait)] for trait in TRAITS}

        def distances(number: int) -> list[int]:
            slot = self.slots[number]
            return [*(order.index(getattr(slot, name)) for name, order in orders.items()), abs(slot.rank - wanted.rank)]

        return min((number for number, slot in enumerate(self.slots) if slot.kind == wanted.kind), key=distances)

    def assign_slots(self, case: Case) -> SlottedCase:
        shift = -case.centre_mm
        return [
            (self.nearest(_slot(key, case, TRAITS)), tree.transformed(np.eye(3), shift)) for key, tree in _ranked(case)
        ]

    def has_usual_vessels(self, slot: int, names: Collection[str]) -> bool:
        """Whether a tree with these names has every vessel that the slot's trees all have, and none that they lack."""
        return not self.vessels or set(self.vessels[slot][0]) <= set(names) <= {"", *self.vessels[slot][1]}

    def sample(self, random: np.random.Generator, allowed: Collection[int] | None = None) -> list[int]:
        """Sample a layout in proportion to its frequency in the cohort, keeping only the `allowed` slots."""
        layouts = [[slot for slot in layout if allowed is None or slot in allowed] for layout in self.seen]
        counts = np.array(self.counts) * [bool(layout) for layout in layouts]
        return layouts[random.choice(len(layouts), p=counts / counts.sum())]


def _slot(key: tuple[int, int], case: Case, traits: Sequence[str]) -> Slot:
    return Slot(*key, *(str(case.provenance.get(name, "")) * (name in traits) for name in TRAITS))


def _ranked(case: Case) -> list[tuple[tuple[int, int], Tree]]:
    ranks: Counter[Kind] = Counter()
    result = []
    for tree in sorted(case.trees, key=lambda tree: (tree.kind, -tree.rows[:, 0].mean())):
        result.append(((tree.kind.value, min(ranks[tree.kind], MAX_SLOTS_PER_KIND - 1)), tree))
        ranks[tree.kind] += 1
    return result


def _are_plain_masks(cases: Sequence[Case]) -> bool:
    return all(case.is_extracted and case.anatomy == "unknown" for case in cases)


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
    if not _are_plain_masks(cases) or any("reroot" in case.edits for case in cases):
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
