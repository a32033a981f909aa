"""Where a heart's arteries arise, and how it differs from the textbook. All follows from its vessels and their names.

Every length in this file is an adult's. It is scaled by the heart's size, or is one in the mean heart.
"""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile

import numpy as np

from PartVesselGen.Logic.coronary.arteries import (
    ARTERY_KINDS,
    MAIN_ARTERIES,
    is_unidentified,
    may_be_incomplete,
    named_length_mm,
    relative_size,
)
from PartVesselGen.Logic.coronary.heart_fit import HeartFit, fit_heart
from PartVesselGen.Logic.coronary.heart_shape import LEFT_OSTIUM_MM, mean_course
from PartVesselGen.Logic.coronary.heart_size import heart_size
from PartVesselGen.Logic.coronary.ostia import MAX_OSTIA_DISTANCE_MM
from PartVesselGen.Logic.coronary.pose import HeartPose, heart_pose
from PartVesselGen.Logic.coronary.variant import Variant
from PartVesselGen.Logic.measures.paths import VesselPath, named_path
from PartVesselGen.Logic.vessels import MARK, OPENING, RADIUS, XYZ, Case, Kind, Tree, curves
from PartVesselGen.Logic.vessels.kinds import NATIVE_KINDS

USUAL_OSTIA_DISTANCE_MM = 32.0
MIN_OSTIA_DISTANCE_MM = 24.0
"""Two ostia that are further apart than this do not share a sinus."""
SINUS_WIDTH_MM = 18.0
"""Two ostia that are closer than this lie in one sinus."""
SINUS_REACH_MM = 24.0
"""A tree that starts further from both of the mean heart's ostia does not start at the aorta."""
REJOINED_MM = 30.0
"""An artery that starts elsewhere has joined its usual course by this distance along that course."""
ASCENDING_AORTA_MM = np.linspace([0.0, 0.0, 0.0], [18.0, 8.0, 50.0], 12)
"""The axis of the ascending aorta in the mean heart, as far up as grafts are sewn to it."""
AORTA_REACH_MM = 34.0
"""A graft that starts within this distance of that axis starts at the aorta."""
MIN_DESCENT = 0.7
"""A graft whose open start heads down this steeply, as a cosine, was cut by the scan's top and not from the aorta."""


class Sinus(Enum):
    """A coronary sinus of the aortic root. In a mirrored heart, it keeps the name of the artery that it usually has."""

    LEFT = auto()
    RIGHT = auto()


USUAL_OSTIA_MM = {Sinus.LEFT: LEFT_OSTIUM_MM, Sinus.RIGHT: -LEFT_OSTIUM_MM}


@dataclass(frozen=True, eq=False)
class Heart:
    """A case's coronary arteries. Its pose and its fit take a while, so each is computed once, and only if needed."""

    case: Case

    @cached_property
    def size(self) -> float:
        """1 for an adult, and less for a child."""
        return relative_size(self.case)

    @cached_property
    def variants(self) -> tuple[Variant, ...]:
        found = {*self._anomalous_origins(), *map(self._graft_variant, self._grafts)}
        if self.fit and self.fit.is_mirrored:
            found.add(Variant.DEXTROCARDIA)
        if self.size < 1:
            found.add(Variant.CHILD)
        if any(piece.kind is Kind.CARDIAC_VEIN for piece in self.case.pieces):
            found.add(Variant.CARDIAC_VEIN)
        return tuple(variant for variant in Variant if variant in found)

    @cached_property
    def trees(self) -> dict[str, Tree]:
        """For each main artery that lies in a tree, the tree that holds the most of it."""
        trees = {}
        for name in MAIN_ARTERIES:
            lengths_mm = {tree: named_length_mm([tree], name) for tree in self.case.trees}
            longest = max(lengths_mm, key=lengths_mm.__getitem__)
            if lengths_mm[longest]:
                trees[name] = longest
        return trees

    @property
    def is_single_tree(self) -> bool:
        """Whether the left and the right arteries all lie in one tree."""
        return {"LAD", "RCA"} <= self.trees.keys() and len(set(self.trees.values())) == 1

    @cached_property
    def lacks_left_main(self) -> bool:
        """Whether the LAD and the LCx are both seen from their origins, and share no trunk but the RCA."""
        if "LM" in self._names or not {"LAD", "LCx"} <= self.trees.keys() or self.fit is None:
            return False
        lad, lcx = (named_path(self.trees[name], name) for name in ("LAD", "LCx"))
        if lad.tree is not lcx.tree:
            return self.has_known_origin(lad.tree) and self.has_known_origin(lcx.tree)
        shared = takewhile(lcx.branch_ids.__contains__, lad.branch_ids)
        return self.has_known_origin(lad.tree) and all(lad.tree.branches[index].name == "RCA" for index in shared)

    def has_known_origin(self, tree: Tree) -> bool:
        """Whether a tree's root can be taken for its artery's origin."""
        return not is_unidentified(tree) and not self.missing_origin_mm(tree)

    def is_usual_tree(self, tree: Tree) -> bool:
        """Whether a tree is the whole of its side and no more, from the usual ostium, as a cohort's trees are."""
        if tree.kind is Kind.GRAFT or not self.has_known_origin(tree):
            return False
        if any((holder is tree) != (ARTERY_KINDS[name] is tree.kind) for name, holder in self.trees.items()):
            return False
        if self._has_opposite_ostia:
            return True
        return self._sinus_of(tree) is not (Sinus.RIGHT if tree.kind is Kind.LEFT_CORONARY else Sinus.LEFT)

    def missing_origin_mm(self, tree: Tree) -> float:
        """Estimate how much of an artery is missing before a tree's root, from its distance to the aortic root."""
        is_native = tree.kind in NATIVE_KINDS
        if not is_native or tree is self._left_main_tree or not may_be_incomplete(self.case):
            return 0.0
        # Where the left ostium is seen, it marks the aortic root better than the fit does.
        if self._left_main_tree and self._is_right_tree(tree):
            distance_mm = float(curves.norm(tree.root_mm - self._left_main_tree.root_mm))
            is_far = distance_mm > MAX_OSTIA_DISTANCE_MM * self.size
            return distance_mm - USUAL_OSTIA_DISTANCE_MM * self.size if is_far else 0.0
        if self.fit is None:
            return 0.0
        sinus = self._sinus_of(tree)
        is_cut_from_left_main = "LM" in self._names and sinus is Sinus.LEFT and not self._is_right_tree(tree)
        if sinus and not is_cut_from_left_main:
            return 0.0
        own_ostium_mm = USUAL_OSTIA_MM[Sinus.RIGHT if self._is_right_tree(tree) else Sinus.LEFT]
        return self.fit.size * float(curves.norm(self.fit.to_mean_heart(tree.root_mm) - own_ostium_mm))

    def usual_start_mm(self, artery: VesselPath) -> float:
        """Return the distance along a main artery that corresponds to that artery's usual start.

        It is positive if the artery comes from further away, and negative if its start is missing.
        """
        tree = artery.tree
        if artery.label != "RCA" and tree is self._left_main_tree:
            return 0.0
        if artery.label == "RCA" and self._has_opposite_ostia:
            return -self.missing_origin_mm(tree)
        if self.fit is None or (artery.label == "RCA" and self._sinus_of(tree) is Sinus.RIGHT):
            return 0.0
        # Find where the artery passes `REJOINED_MM` of its usual course, or comes nearest to doing so.
        distances_mm = np.arange(0, artery.length_mm + curves.TINY, self.size)
        points_mm = self.fit.to_mean_heart(curves.at(artery.rows, artery.start_mm + distances_mm)[:, XYZ])
        course_mm = mean_course(artery.label)
        usual_mm = curves.arc_lengths(course_mm)
        gaps_mm = curves.norm(points_mm[:, None] - course_mm)  # The axes are (artery point, course point).
        point = gaps_mm[:, np.searchsorted(usual_mm, REJOINED_MM)].argmin()
        return float(distances_mm[point] - self.fit.size * usual_mm[gaps_mm[point].argmin()])

    def has_unseen_start(self, graft: Tree) -> bool:
        """Whether a graft goes on upstream of its root: it is a mammary artery, or the top of the scan cuts it off."""
        rows = graft.branches[0].rows
        descent = -curves.start_direction(rows, 4 * rows[0, RADIUS])[2]
        is_cut_off = rows[0, MARK] == OPENING and descent > MIN_DESCENT
        return bool(is_cut_off) or self._graft_variant(graft) is Variant.MAMMARY_GRAFT

    def _anomalous_origins(self) -> set[Variant]:
        if self.fit is None:
            return set()
        if self.is_single_tree:
            return {Variant.SINGLE_CORONARY}
        sinuses = {name: self._sinus_of(tree) for name, tree in self.trees.items()}
        found = set()
        if sinuses.get("RCA") is Sinus.LEFT:
            found.add(Variant.RCA_FROM_LEFT_SINUS)
        lcx_leaves_rca = "RCA" in self.trees and self.trees.get("LCx") is self.trees["RCA"] and not found
        if sinuses.get("LAD") is Sinus.RIGHT:
            found.add(Variant.LEFT_FROM_RIGHT_SINUS)
        elif sinuses.get("LCx") is Sinus.RIGHT or lcx_leaves_rca:
            found.add(Variant.LCX_FROM_RIGHT_SINUS)
        if self.lacks_left_main and sinuses["LAD"] is sinuses["LCx"]:
            found.add(Variant.SEPARATE_OSTIA)
        return found

    def _sinus_of(self, tree: Tree) -> Sinus | None:
        """Return the sinus at which a tree starts, or None if it starts at neither or the heart has no fit."""
        if self.fit is None:
            return None
        root_mm = self.fit.to_mean_heart(tree.root_mm)
        if min(curves.norm(root_mm - ostium_mm) for ostium_mm in USUAL_OSTIA_MM.values()) > SINUS_REACH_MM:
            return None
        # Ostia that share a sinus are judged together, as one of them may lie near the commissure.
        roots_mm = self.fit.to_mean_heart(np.array([each.root_mm for each in {tree, *self.trees.values()}]))
        middle_mm = roots_mm[curves.norm(roots_mm - root_mm) < SINUS_WIDTH_MM].mean(axis=0)
        return min(Sinus, key=lambda sinus: float(curves.norm(middle_mm - USUAL_OSTIA_MM[sinus])))

    def _graft_variant(self, graft: Tree) -> Variant:
        """Tell a graft from the aorta from one that comes from elsewhere, by the place of its inlet."""
        if self.fit:
            inlet_mm = self.fit.to_mean_heart(graft.root_mm)
        else:
            ostia_mm = [tree.root_mm for tree in self.case.trees if tree.kind is not Kind.GRAFT]
            if not ostia_mm:
                return Variant.MAMMARY_GRAFT
            inlet_mm = self._pose.rotation @ (graft.root_mm - np.mean(ostia_mm, axis=0)) / self.size
        starts_at_aorta = curves.norm(ASCENDING_AORTA_MM - inlet_mm).min() < AORTA_REACH_MM
        return Variant.VEIN_GRAFT if starts_at_aorta else Variant.MAMMARY_GRAFT

    def _is_right_tree(self, tree: Tree) -> bool:
        return tree.kind is Kind.RIGHT_CORONARY or tree is self.trees.get("RCA")

    @cached_property
    def _has_opposite_ostia(self) -> bool:
        """Whether the left main and the RCA start too far apart to share a sinus. This needs no fit."""
        if self._left_main_tree is None or "RCA" not in self.trees:
            return False
        distance_mm = curves.norm(self.trees["RCA"].root_mm - self._left_main_tree.root_mm)
        return bool(distance_mm > MIN_OSTIA_DISTANCE_MM * self.size)

    @cached_property
    def _left_main_tree(self) -> Tree | None:
        """The tree with the left main or, if there is no other left tree, one whose arteries have no names."""
        left_trees = [tree for tree in self.case.trees if tree.kind is Kind.LEFT_CORONARY]
        if "LM" not in self.trees and len(left_trees) == 1 and is_unidentified(left_trees[0]):
            return left_trees[0]
        return self.trees.get("LM")

    @cached_property
    def _names(self) -> set[str]:
        return {branch.name for piece in self.case.pieces for branch in piece.branches}

    @cached_property
    def _grafts(self) -> list[Tree]:
        return [tree for tree in self.case.trees if tree.kind is Kind.GRAFT]

    @cached_property
    def _pose(self) -> HeartPose:
        return heart_pose(self.case.trees + self.case.loose)

    @cached_property
    def fit(self) -> HeartFit | None:
        """None also for a fragment that is as small as a child's heart, as its true size is unknown."""
        if not self.trees or heart_size(self.case.pieces) != self.size:
            return None
        as_it_lies = fit_heart(self.case.pieces, HeartPose(np.eye(3), self.size))
        if as_it_lies and as_it_lies.is_certain:  # That spares the search for its pose.
            return as_it_lies
        return fit_heart(self.case.pieces, self._pose)
