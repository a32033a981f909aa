"""Masks of unknown anatomy, made alike enough to learn from."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.generator.cohort import slotted
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Case, Tree
from PartVesselGen.Logic.vessels.measures import measure_tree
from PartVesselGen.Logic.vessels.rewiring import free_ends, rerooted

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


def rooted_alike(cases: Sequence[Case]) -> list[Case]:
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
