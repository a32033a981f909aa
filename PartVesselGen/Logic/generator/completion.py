"""Grows a patient's cut ends on: grafts generated subtrees onto them, and refines those with the patient held still."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES, SlottedCase
from PartVesselGen.Logic.generator.default.grafting import grafted, tree_segments
from PartVesselGen.Logic.generator.default.point_forest import Segments
from PartVesselGen.Logic.generator.default.recipe import MAX_ATTEMPTS, DefaultRecipe
from PartVesselGen.Logic.generator.default.stage3_assembly import CollisionResolver
from PartVesselGen.Logic.generator.model import Model
from PartVesselGen.Logic.generator.recipe import SampleRequest
from PartVesselGen.Logic.generator.sampling import derived_origin, numbered_case, sampling_networks, template_trees
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import GROWN, RADIUS, XYZ, Branch, Case, Floats, Tree, make_rows

DONORS = 6
"""Each tree takes its new subtrees from the best fitting of this many generated ones."""


def complete_cases(model: Model, case: Case, count: int, seed: int, device: str | None = None) -> Iterator[Case]:
    """Yield `count` completions of a case. What it has stays exactly as it is, and the grown points are flagged."""
    networks, case = sampling_networks(model, device), case.without_grown()
    if not isinstance(networks, DefaultRecipe):
        raise InputError("`complete` does not work with the paper's recipe. Use a model of the default one.")
    slotted = template_trees(model, case, set(range(len(model.layouts.slots))))
    grower = _Grower(networks, case, slotted)
    for number in range(count):
        random = np.random.default_rng([seed, number])
        for attempt in range(1, MAX_ATTEMPTS + 1):
            trees, is_clear = grower.grow(random)
            notes = {"completes": case.name, "touching": not is_clear, "attempts": attempt}
            if is_clear:
                break
        notes["grown_mm"] = sum(tree.length_mm for tree in trees) - sum(tree.length_mm for tree in case.trees)
        # The mask goes, as surfaces would follow it alone.
        whole = replace(case.without_mask(), trees=trees, origin=derived_origin(case))
        yield numbered_case(model, seed, number, whole, notes)


@dataclass(frozen=True)
class _Grower:
    networks: DefaultRecipe
    case: Case
    slotted: SlottedCase

    @torch.no_grad()
    def grow(self, random: np.random.Generator) -> tuple[tuple[Tree, ...], bool]:
        """Return the case's trees with their new branches, and whether those touch nothing."""
        space, slots = self.networks.space, [slot for slot, _ in self.slotted]
        given = [tree_segments(slot, tree.transformed(np.diag(space.scales(slot)))) for slot, tree in self.slotted]
        donors = self.networks.drafts([SampleRequest(slots, random)] * DONORS)
        draft = grafted(given, donors)
        (lines,) = self.networks.refined([draft], [random], 1.0, free=False)
        straight = bool(self.networks.refinement and self.networks.refinement.straight)
        resolver = CollisionResolver(draft.parents, lines, float(space.unit_mm), straight)
        is_clear = resolver.push_apart(fixed=draft.given)
        points = np.split(resolver.rows + np.append(self.case.centre_mm, 0), resolver.last + 1)
        roots = np.flatnonzero(draft.parents == np.arange(len(draft.parents))).tolist()
        grown = {}
        for (_, moved), root, stop in zip(self.slotted, roots, [*roots[1:], len(draft.parents)], strict=True):
            tree = next(t for t in self.case.trees if t not in grown and _is_same(t, moved, self.case.centre_mm))
            grown[tree] = _with_branches(tree, draft, points, range(root + 1 + len(tree.branches), stop), root)
        return tuple(grown[tree] for tree in self.case.trees), is_clear


def _is_same(tree: Tree, moved: Tree, shift_mm: Floats) -> bool:
    return tree.rows.shape == moved.rows.shape and np.allclose(tree.rows[:, XYZ], moved.rows[:, XYZ] + shift_mm)


def _with_branches(tree: Tree, draft: Segments, points: list[Floats], nodes: range, root: int) -> Tree:
    branches = list(tree.branches)
    for node in nodes:
        rows, parent = make_rows(points[node][:, XYZ], points[node][:, RADIUS]), int(draft.parents[node] - root - 1)
        rows[:, GROWN] = 1
        name = VESSEL_NAMES[draft.names[node]]
        name = name if name == branches[parent].name or all(name != each.name for each in branches) else ""
        branches.append(Branch(np.vstack([branches[parent].rows[-1:], rows]), parent, name))
    return replace(tree, branches=tuple(branches))
