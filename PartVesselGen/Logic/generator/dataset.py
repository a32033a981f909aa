"""The training cases: which trees a case has, and their places."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.measures.morphometry import measure_tree
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

MAX_SLOTS_PER_KIND = 8

Specimen = list[tuple[int, Tree]]
"""A case as the networks see it: its trees, each with its slot, centred on the mean of their roots."""


@dataclass(frozen=True)
class Layouts:
    """A slot is a place for a tree: a kind, a rank from right to left among trees of that kind, and the case's
    coronary dominance if all cases state theirs.
    """

    slots: list[tuple[int, int, str]]
    seen: list[list[int]]
    """Each set of slots that a training case filled."""
    counts: list[int]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Layouts":
        stated = all("dominance" in case.provenance for case in cases)
        filled = [
            [(*slot, case.provenance["dominance"] if stated else "") for slot, _ in slotted(case)] for case in cases
        ]
        slots = sorted({slot for case in filled for slot in case})
        counts = Counter(tuple(slots.index(slot) for slot in case) for case in filled)
        return cls(slots, [list(layout) for layout in counts], list(counts.values()))

    def kind(self, slot: int) -> Kind:
        return Kind(self.slots[slot][0])

    @property
    def dominances(self) -> list[str]:
        """The commonest first."""
        counts: Counter[str] = Counter()
        for layout, count in zip(self.seen, self.counts, strict=True):
            counts[self.slots[layout[0]][2]] += count
        return [dominance for dominance, _ in counts.most_common()]

    def nearest(self, kind: int, rank: int, dominance: str | None) -> int:
        """The slot for such a tree, or failing that the closest of its kind."""
        usual = self.dominances
        alike = [number for number, slot in enumerate(self.slots) if slot[0] == kind]
        return min(
            alike,
            key=lambda n: (self.slots[n][2] != dominance, usual.index(self.slots[n][2]), abs(self.slots[n][1] - rank)),
        )

    def specimen(self, case: Case) -> Specimen:
        dominance = case.provenance.get("dominance")
        return [
            (self.nearest(*slot, dominance), tree.transformed(np.eye(3), -case.centre_mm))
            for slot, tree in slotted(case)
        ]

    def draw(self, random: np.random.Generator, allowed: Collection[int] | None = None) -> list[int]:
        layouts = [[slot for slot in layout if allowed is None or slot in allowed] for layout in self.seen]
        counts = np.array(self.counts) * [bool(layout) for layout in layouts]
        return layouts[random.choice(len(layouts), p=counts / counts.sum())]


def slotted(case: Case) -> list[tuple[tuple[int, int], Tree]]:
    ranks: Counter[Kind] = Counter()
    result = []
    for tree in sorted(case.trees, key=lambda tree: (tree.kind, -tree.rows[:, 0].mean())):
        result.append(((tree.kind.value, min(ranks[tree.kind], MAX_SLOTS_PER_KIND - 1)), tree))
        ranks[tree.kind] += 1
    return result


log = logging.getLogger(__name__)

AGREEMENT = 0.4
"""Roots share a side if the mean of their directions from their trees' middles is this long."""


def _are_plain_masks(cases: Sequence[Case]) -> bool:
    return all("method" in case.provenance and case.anatomy == "unknown" for case in cases)


def without_fragments(cases: Sequence[Case]) -> list[Case]:
    """Masks of unknown anatomy break into more pieces than they have trees. Keep as many as the less broken have."""
    if not _are_plain_masks(cases):
        return list(cases)
    usual = sorted(len(case.trees) for case in cases)[len(cases) // 4]
    if extra := sum(len(case.trees[usual:]) for case in cases):
        log.warning("%d smaller pieces are left out, as these masks usually have %d trees.", extra, usual)
    by_volume = (sorted(case.trees, key=lambda tree: -measure_tree(tree)["volume_mm3"]) for case in cases)
    return [replace(case, trees=tuple(trees[:usual])) for case, trees in zip(cases, by_volume, strict=True)]


def with_consistent_roots(cases: Sequence[Case]) -> list[Case]:
    """A mask's thickest end is not always its inlet. Root each unknown tree on the side where most of its like are."""
    if not _are_plain_masks(cases) or any("reroot" in case.provenance.get("edits", ()) for case in cases):
        return list(cases)
    placed = [[(slot, tree, tree.rows[:, :3].mean(axis=0)) for slot, tree in slotted(case)] for case in cases]
    sides = defaultdict(list)
    for slot, tree, middle in (entry for case in placed for entry in case):
        sides[slot].append(curves.unit(tree.root_mm - middle))

    def rooted(slot: tuple[int, int], tree: Tree, middle: Floats) -> Tree:
        usual = np.mean(sides[slot], axis=0)
        if curves.norm(usual) < AGREEMENT or (tree.root_mm - middle) @ usual > 0:
            return tree
        return rerooted(tree, max((rows[0, :3] for rows in free_ends(tree)), key=lambda end: float(end @ usual)))

    return [replace(case, trees=tuple(rooted(*e) for e in own)) for case, own in zip(cases, placed, strict=True)]
