"""The training cases: their split by subject, and which trees a case has."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.kinds import Kind

MOST_SLOTS_PER_KIND = 8

Specimen = list[tuple[int, Tree]]
"""A case as the networks see it: its trees, each with its slot, centred on the mean of their roots."""


def subject_of(name: str) -> str:
    """Cases are of one subject if their names share a `sub-...` or differ by a letter after a number."""
    if bids := re.match(r"sub-[^_]+", name):
        return bids.group()
    return re.sub(r"(?<=\d)[a-z](?![a-z0-9])", "", name)


def split_by_subject(cases: Sequence[Case], share: float, seed: int) -> tuple[list[Case], list[Case]]:
    """Training and validation cases, with no subject in both."""
    subjects = sorted({subject_of(case.name) for case in cases})
    if len(subjects) < 2:
        raise InputError("training needs at least two subjects, as one is kept for validation. Add more.")
    count = int(np.clip(round(share * len(subjects)), 1, len(subjects) - 1))
    held = set(np.random.default_rng(seed).permutation(subjects)[:count])
    return (
        [case for case in cases if subject_of(case.name) not in held],
        [case for case in cases if subject_of(case.name) in held],
    )


def centre_of(case: Case) -> np.ndarray:
    return np.mean([tree.root_mm for tree in case.trees], axis=0)


@dataclass(frozen=True)
class Layouts:
    """A slot is a place for a tree: a kind and, among trees of that kind, a rank from right to left."""

    slots: list[tuple[int, int]]
    seen: list[list[int]]
    """Each set of slots that a training case filled."""
    counts: list[int]

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Layouts":
        filled = [[slot for slot, _ in _slotted(case)] for case in cases]
        slots = sorted({slot for case in filled for slot in case})
        counts = Counter(tuple(slots.index(slot) for slot in case) for case in filled)
        return cls(slots, [list(layout) for layout in counts], list(counts.values()))

    def kind(self, slot: int) -> Kind:
        return Kind(self.slots[slot][0])

    def specimen(self, case: Case) -> Specimen:
        slots, centre = [tuple(slot) for slot in self.slots], centre_of(case)
        return [(slots.index(slot), tree.transformed(np.eye(3), -centre)) for slot, tree in _slotted(case)]

    def draw(self, random: np.random.Generator) -> list[int]:
        return self.seen[random.choice(len(self.seen), p=np.divide(self.counts, sum(self.counts)))]


def _slotted(case: Case) -> list[tuple[tuple[int, int], Tree]]:
    ranks: Counter[Kind] = Counter()
    result = []
    for tree in sorted(case.trees, key=lambda tree: (tree.kind, -tree.rows[:, 0].mean())):
        result.append(((tree.kind.value, min(ranks[tree.kind], MOST_SLOTS_PER_KIND - 1)), tree))
        ranks[tree.kind] += 1
    return result
