"""Follows a heart's arteries on from where their mask ends, and joins the loose pieces that they lead to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.coronary.anastomoses import grafted_loose_pieces
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES
from PartVesselGen.Logic.coronary.heart import Heart
from PartVesselGen.Logic.coronary.joining import MAX_GAP_MM
from PartVesselGen.Logic.findings.coronary_anatomy import LEAST_GRADED_MM
from PartVesselGen.Logic.lumen.courses import RAGGED_END_POINTS, course_of
from PartVesselGen.Logic.lumen.reader import LEVEL, ScanReader
from PartVesselGen.Logic.lumen.tracker import Track, follow
from PartVesselGen.Logic.vessels import MARK, RADIUS, XYZ, Bools, Case, Floats, Kind, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.chains import Chain, chains_of
from PartVesselGen.Logic.vessels.rewiring import bridged
from PartVesselGen.Logic.vessels.scan_sections import SectionState

# These lengths are an adult's.
MAX_EXTENSION_MM = 160.0
MAX_BLIND_MM = 12.0
"""An artery is followed this far where its lumen is unclear, and `OCCLUSION_PATIENCE` times as far if occluded."""
FADED_MM = 1.1
"""An artery is followed until it is this thin."""
END_MM = 5.0
"""A vessel's calibre at its end is the greatest over this length."""
TIP_SNAP_MM = 4.0
MIN_GAIN_RADII = 3.0
"""A shorter track has only found the mask's own end again."""


@dataclass(frozen=True, eq=False)
class FollowedEnd:
    tip_mm: Floats
    stop: SectionState


def with_ends_followed(
    case: Case, reader: ScanReader, levels_at: Callable[[Floats], Floats]
) -> tuple[Case, list[FollowedEnd]]:
    follower = _Follower(case, reader, levels_at)
    heart = Heart(case)
    for tree in case.trees:
        lacks_trunk = heart.lacks_left_main and tree.kind is Kind.LEFT_CORONARY
        if tree.kind is not Kind.GRAFT and (lacks_trunk or heart.missing_origin_mm(tree)):
            follower.follow_to_origin(tree.name)
    follower.follow_all_tips()
    for piece in sorted(follower.joinable, key=lambda piece: -piece.length_mm):
        follower.follow_back(piece.name)
    follower.follow_all_tips()
    return follower.case, follower.ends


class _Follower:
    def __init__(self, case: Case, reader: ScanReader, levels_at: Callable[[Floats], Floats]) -> None:
        self.case = case
        self.ends: list[FollowedEnd] = []
        self._tried_mm: set[tuple[float, ...]] = set()
        self._reader = reader
        self._levels_at = levels_at
        self._size = Heart(case).size
        self._fixed = {piece.name for piece in grafted_loose_pieces(case)}

    @property
    def joinable(self) -> list[Tree]:
        loose = [piece for piece in self.case.loose if piece.kind is not Kind.CARDIAC_VEIN]
        return [piece for piece in loose if piece.name not in self._fixed]

    @property
    def _arteries(self) -> list[Tree]:
        """The trees, and the loose pieces that are part of a main artery."""
        named = [piece for piece in self.joinable if any(branch.name in MAIN_ARTERIES for branch in piece.branches)]
        return [*self.case.trees, *named]

    def follow_back(self, name: str) -> None:
        """Follow a loose piece upstream, and join it to the artery that it comes from."""
        piece = self.case[name]
        course = self._course_of(chains_of(piece)[0])[::-1]
        if not self._is_wide(course):
            return
        track, met = self._follow(course, piece, MAX_GAP_MM, self.case.pieces)
        if met is not piece and met in self._arteries:
            rows = _lengthened(piece.branches[0].rows[::-1], track)[::-1]
            if len(piece.children[-1]) == 1:
                piece = self._with_rows(piece, 0, rows)
            tips_mm = met.tips_mm[curves.norm(met.tips_mm - track.course[-1, XYZ]) < self._size * TIP_SNAP_MM]
            self._join(met, tips_mm[0] if len(tips_mm) else track.course[-1, XYZ], piece, piece.root_mm)

    def follow_to_origin(self, name: str) -> None:
        """Follow a tree upstream: to the aorta, through any loose stump, or to the tree whose branch it is."""
        tree = self.case[name]
        course = self._course_of(chains_of(tree)[0])[::-1]
        if not self._is_wide(course) or len(tree.children[-1]) > 1:
            return
        track, met = self._follow(course, tree, MAX_GAP_MM, self.case.trees)
        if met is tree:
            return
        tree = self._with_rows(tree, 0, _lengthened(tree.branches[0].rows[::-1], track)[::-1])
        search = KDTree(track.course[:, XYZ])
        for piece in self.joinable:
            if np.median(search.query(piece.rows[:, XYZ])[0]) < course[-1, RADIUS]:
                self.case = self.case.without_piece(piece)
        if met is not None and met.kind is tree.kind:
            self._join(met, track.course[-1, XYZ], tree, tree.root_mm)

    def follow_all_tips(self) -> None:
        while True:
            chains = ((tree, chain) for tree in self._arteries for chain in chains_of(tree))
            untried = next((pair for pair in chains if tuple(pair[1].rows[-1, XYZ]) not in self._tried_mm), None)
            if untried is None:
                return
            self._follow_tip(*untried)

    def _follow_tip(self, tree: Tree, chain: Chain) -> None:
        """Lengthen a chain, and join it to any loose piece that it reaches."""
        self._tried_mm.add(tuple(chain.rows[-1, XYZ]))
        course = self._course_of(chain)
        if chain.rows[-1, MARK] or not self._is_wide(course):
            return
        track, met = self._follow(course, tree, MAX_EXTENSION_MM, self.case.pieces)
        if met is not None and (met is tree or met not in self.joinable):  # It has strayed into another vessel.
            return
        rows = _lengthened(tree.branches[chain.branch_ids[-1]].rows, track)
        tree = self._with_rows(tree, chain.branch_ids[-1], rows)
        self._tried_mm.add(tuple(rows[-1, XYZ]))
        if met is None:
            self.ends.append(FollowedEnd(rows[-1, XYZ], track.stop))
            return
        is_at_root = curves.norm(met.root_mm - track.course[-1, XYZ]) < self._size * TIP_SNAP_MM
        if is_at_root:
            rows = rows[: max(int(curves.norm(rows[:, XYZ] - met.root_mm).argmin()) - 2, 2)]
            tree = self._with_rows(tree, chain.branch_ids[-1], rows)
        self._join(tree, rows[-1, XYZ], met, met.root_mm if is_at_root else track.course[-1, XYZ])

    def _with_rows(self, piece: Tree, index: int, rows: Floats) -> Tree:
        """Give one branch of a piece new rows, and return the new piece."""
        branches = list(piece.branches)
        branches[index] = replace(branches[index], rows=rows)
        changed = replace(piece, branches=tuple(branches))
        self.case = self.case.with_piece_replaced(piece, changed)
        return changed

    def _follow(
        self, course: Floats, own: Tree, max_length_mm: float, pieces: Sequence[Tree]
    ) -> tuple[Track, Tree | None]:
        """Follow a course on from its end. Return its track, and which of the `pieces` this has run into."""
        rows = np.concatenate([piece.rows for piece in pieces])
        owners = np.repeat(np.arange(len(pieces)), [len(piece.rows) for piece in pieces])
        is_near_start = curves.norm(rows[:, XYZ] - course[-1, XYZ]) < self._size * END_MM
        is_other = ~is_near_start | (owners != pieces.index(own))
        search = KDTree(np.vstack([rows[is_other, XYZ], np.full(3, 1e9)]))
        reaches_mm = np.append(rows[is_other, RADIUS], 0)

        def has_arrived(points_mm: Floats) -> Bools:
            distances_mm, nearest = search.query(points_mm)
            return distances_mm < reaches_mm[nearest]

        limits_mm = self._size * np.array([max_length_mm, MAX_BLIND_MM, FADED_MM])
        track = follow(self._reader, course, has_arrived, *limits_mm)
        return track, pieces[owners[is_other][search.query(track.course[-1, XYZ])[1]]] if track.has_arrived else None

    def _join(self, tree: Tree, from_mm: Floats, piece: Tree, to_mm: Floats) -> None:
        """Join two pieces by a straight bridge, which is later moved onto the vessel as any other is."""
        joined = bridged([tree, piece], [((0, from_mm), (1, to_mm))])
        self.case = self.case.without_piece(piece).with_piece_replaced(tree, joined)

    def _course_of(self, chain: Chain) -> Floats:
        """Return a chain's course without its ragged ends, and with the calibre that it has before them."""
        course = course_of(chain)
        course[:, LEVEL] = self._levels_at(course[:, XYZ])
        arcs_mm = curves.arc_lengths(course)
        for is_at_end in arcs_mm < self._size * END_MM, arcs_mm > arcs_mm[-1] - self._size * END_MM:
            course[is_at_end, RADIUS] = course[is_at_end, RADIUS].max()
        return course[RAGGED_END_POINTS:-RAGGED_END_POINTS]

    def _is_wide(self, course: Floats) -> bool:
        return len(course) > RAGGED_END_POINTS and 2 * course[-1, RADIUS] > self._size * LEAST_GRADED_MM


def _lengthened(rows: Floats, track: Track) -> Floats:
    """Return a branch's rows, with its ragged end replaced by a track that starts there."""
    if curves.arc_lengths(track.course)[-1] < MIN_GAIN_RADII * track.course[0, RADIUS]:
        return rows
    kept = max(int(curves.norm(rows[:, XYZ] - track.course[0, XYZ]).argmin()), 1)
    return np.vstack([rows[:kept], make_rows(track.course[1:, XYZ], track.course[1:, RADIUS])])
