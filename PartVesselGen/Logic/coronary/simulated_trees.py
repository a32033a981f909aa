"""Lays out the arteries and side branches of one simulated heart.

A vessel's course is its path over the mean heart. Its points follow that course in this heart, with random bends.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.coronary.drawn_courses import course_through
from PartVesselGen.Logic.coronary.heart_shape import (
    APEX_MM,
    LEFT_OSTIUM_MM,
    STEP_MM,
    TOWARDS_APEX,
    HeartShape,
    descending_course,
    mean_course,
    outward_normals,
)
from PartVesselGen.Logic.coronary.myocardium import into_septum
from PartVesselGen.Logic.coronary.simulated_lumen import Daughter, SimulatedArtery, smooth_noise, trees_with_diameters
from PartVesselGen.Logic.coronary.small_branches import AV_NODE, CONUS, SINUS_NODE, SMALL_COURSES
from PartVesselGen.Logic.vessels import Floats, Kind, Tree, curves

LEFT_MAIN_DIRECTION = np.array([-1, 0.08, -0.07])
"""The mean RAS direction in which the left main leaves its ostium."""
DIAGONAL_COUNT_PROBABILITIES = {1: 0.35, 2: 0.56, 3: 0.09}
FIRST_SEPTAL_MM = (12.0, 26.0)
SEPTAL_SPACING_MM = (14.0, 24.0)
LAST_SEPTAL_MM = 85.0
"""Further along the LAD, the septal branches are too small for a scan."""
SEPTAL_LENGTH_MM = (20.0, 34.0)
"""The range of the first one's length. Each further one is `SEPTAL_SHORTENING` times as long."""
SEPTAL_SHORTENING = 0.85
CONUS_PROBABILITY = 0.65
"""In the other hearts it has an ostium of its own, and is left out."""
RIGHT_SINUS_NODE_PROBABILITY = 0.6
"""The textbooks' share of hearts in which the sinus node's artery leaves the RCA."""
MAX_UNBRANCHED_MM = 22
MIN_TWIG_MM = 10.0
MIN_FORK_SPACING = 4
"""A small branch leaves its artery at least this many points away from any other."""

BENDS_MM = {"LAD": 0.85, "LCx": 1.25, "RCA": 0.75}
"""A main artery wanders off its course by about this much."""
SIDE_BENDS_MM = 0.5
"""A side branch wanders off its course by about this much."""
LOG_BENDS_STD = 0.35
"""The standard deviation, between vessels, of the logarithm of how far a vessel wanders off its course."""
BEND_SCALES = ((1.6, 9.0), (1.0, 3.5), (0.22, 1.7))
"""The noise components of a vessel's bends, each as (relative amplitude, smoothing length in mm)."""

MEANDER_WAVELENGTH_RANGE_MM = (17.0, 25.0)
MEANDER_STARTS_MM = {"LAD": 35, "LCx": 30, "RCA": 110}
"""How far along a main artery its meanders start."""
SIDE_MEANDER_START_MM = 10
"""How far along a side branch its meanders start."""
MEANDER_GROWTH_MM = 35
"""The length over which meanders grow to their full amplitude."""
SIDE_MEANDER_FACTOR = 0.65
"""The amplitude of other vessels' meanders, relative to those of the main arteries."""

START_SHIFT_DECAY_MM = 30
"""A vessel is shifted to start on its parent. The shift falls by a factor of e over this length."""


@dataclass(frozen=True)
class CoronaryTraits:
    """One person's values of the quantities that follow published statistics."""

    dominance: str
    sex: str
    diameters_mm: dict[str, float]
    """The proximal diameters of the LM, LAD, LCx and RCA, if they feed their usual shares of the muscle."""
    left_main_mm: float
    has_ramus: bool
    fork_angle_deg: float
    """The angle between the LAD and the LCx."""
    lad_passes_apex: bool
    meander_mm: float
    """The amplitude of distal meanders."""


@dataclass(frozen=True)
class CoronaryTreeBuilder:
    """Draws the two trees of one heart. The order of the random draws decides which heart a seed gives."""

    heart: HeartShape
    traits: CoronaryTraits
    random: np.random.Generator

    def trees(self) -> list[Tree]:
        """Return the left and the right tree."""
        left_main = self._left_arteries()
        rca = self._right_arteries()
        lad, lcx = (daughter.artery for daughter in left_main.daughters[:2])
        self._add_septal_branches(lad)
        if self.random.random() < CONUS_PROBABILITY:
            self._add_small_branch(rca, CONUS)
        self._add_small_branch(rca if self.random.random() < RIGHT_SINUS_NODE_PROBABILITY else lcx, SINUS_NODE)
        self._add_small_branch(lcx if self.traits.dominance == "left" else rca, AV_NODE)
        for artery in lad, lcx, rca:
            self._add_twigs(artery)
        roots = {Kind.LEFT_CORONARY: left_main, Kind.RIGHT_CORONARY: rca}
        return trees_with_diameters(roots, self.traits.diameters_mm, self.random)

    def _left_arteries(self) -> SimulatedArtery:
        left_main = self._left_main()
        fork_index = len(left_main.points_mm) - 1
        fork_mm = left_main.points_mm[fork_index]
        lad = self._artery("LAD", self._lad_course(), fork_mm)
        lcx = self._artery("LCx", self._lcx_course(), fork_mm)
        reach_mm = 2 * self.traits.diameters_mm["LM"]
        bisector = _set_fork_angle(lad, lcx, self.traits.fork_angle_deg, reach_mm)
        left_main.daughters.append(Daughter(lad, fork_index))
        left_main.daughters.append(Daughter(lcx, fork_index))
        if self.traits.has_ramus:
            course = descending_course(lad.course_mm[0], around_deg=-38, down_deg=self.random.uniform(45, 70))
            ramus = self._artery("RI", course, fork_mm)
            _bend_start(ramus, bisector, reach_mm)
            left_main.daughters.append(Daughter(ramus, fork_index))
        self._add_lad_branches(lad)
        self._add_lcx_branches(lcx)
        return left_main

    def _right_arteries(self) -> SimulatedArtery:
        course = self._rca_course()
        rca = self._artery("RCA", course, self.heart.transform(course[0]))
        self._add_rca_branches(rca)
        return rca

    def _left_main(self) -> SimulatedArtery:
        """Draw the left main as a slightly bowed line from the left ostium."""
        length_mm = self.traits.left_main_mm
        heading = curves.unit((LEFT_MAIN_DIRECTION + self.random.normal(0, 0.2, 3)) @ self.heart.matrix)
        step_count = max(round(length_mm / STEP_MM), 4)
        along_mm = np.linspace(0, length_mm, step_count + 1)[:, None]
        # A parabola across the heading, which is zero at both ends.
        bow_mm = along_mm * (along_mm - along_mm[-1]) * np.cross(heading, self.random.normal(0, 0.015, 3))
        points_mm = self.heart.transform(LEFT_OSTIUM_MM) + along_mm * heading + bow_mm
        return SimulatedArtery("LM", points_mm, points_mm)

    def _lad_course(self) -> Floats:
        if self.traits.lad_passes_apex:
            return mean_course("LAD", APEX_MM + self.random.uniform(5, 18))
        return mean_course("LAD", APEX_MM - self.random.uniform(0, 10))

    def _lcx_course(self) -> Floats:
        """Draw the LCx's course: along its groove to the crux if it is dominant, or else part-way and then apically."""
        if self.traits.dominance == "left":
            return mean_course("LCx")
        shortest_mm, longest_mm = (52, 68) if self.traits.dominance == "right" else (84, 94)
        in_groove = mean_course("LCx", self.random.uniform(shortest_mm, longest_mm))
        return self._extended_towards_apex(in_groove, around_deg=-16, down_deg=30)

    def _rca_course(self) -> Floats:
        """Draw the RCA's course: along its groove to the crux or, in left dominance, part-way and then apically."""
        if self.traits.dominance != "left":
            return mean_course("RCA")
        in_groove = mean_course("RCA", self.random.uniform(62, 80))
        return self._extended_towards_apex(in_groove, around_deg=8, down_deg=35)

    def _extended_towards_apex(self, course: Floats, around_deg: float, down_deg: float) -> Floats:
        """Extend a course so that it leaves its groove and descends towards the apex."""
        extension = descending_course(course[-1], around_deg, down_deg * self.random.uniform(0.7, 1.3))
        return curves.smooth(np.vstack([course, extension[1:]]), 3.0)

    def _add_lad_branches(self, lad: SimulatedArtery) -> None:
        """Add one to three diagonals."""
        random = self.random
        count = random.choice(list(DIAGONAL_COUNT_PROBABILITIES), p=list(DIAGONAL_COUNT_PROBABILITIES.values()))
        at_mm = random.uniform(12, 26)
        around_deg = -30
        if self.traits.has_ramus:
            at_mm += 8
            around_deg += 7
        for order in range(count):
            name = f"D{order + 1}"
            self._add_branch(lad, name, at_mm, around_deg=around_deg + 5 * order, down_deg=62 - 12 * order)
            at_mm += random.uniform(17, 28)

    def _add_lcx_branches(self, lcx: SimulatedArtery) -> None:
        """Add the marginals and, as far as the dominance has them, the left posterolateral branch and PDA."""
        random = self.random
        is_right_dominant = self.traits.dominance == "right"
        at_mm = random.uniform(13, 28)
        if self.traits.has_ramus:
            at_mm += 5
        self._add_branch(lcx, "OM1", at_mm, around_deg=-34, down_deg=64)
        if not is_right_dominant or random.random() < 0.55:
            at_mm = max(random.uniform(40, 50), at_mm + 14)
            self._add_branch(lcx, "OM2", at_mm, around_deg=-20, down_deg=52)
        if not is_right_dominant:
            self._add_branch(lcx, "L-PLB", at_mm=random.uniform(68, 78), around_deg=-8, down_deg=48)
        if self.traits.dominance == "left":
            self._divide_at_crux(lcx, "L-PDA", "", descending_course(lcx.course_mm[-1], around_deg=-24, down_deg=4))

    def _add_rca_branches(self, rca: SimulatedArtery) -> None:
        """Add the marginal branches and, if the RCA reaches the crux, the two that it ends in."""
        random = self.random
        self._add_branch(rca, "", at_mm=random.uniform(26, 44), around_deg=-4, down_deg=48)
        if self.traits.dominance == "left":
            return
        if random.random() < 0.55:
            self._add_branch(rca, "", at_mm=random.uniform(62, 78), around_deg=0, down_deg=46)
        if self.traits.dominance == "right":
            self._divide_at_crux(rca, "R-PDA", "R-PLB", mean_course("R-PLB", random.uniform(42, 66)))
        else:
            self._divide_at_crux(rca, "R-PDA", "", mean_course("R-PLB", 16))

    def _add_branch(
        self,
        parent: SimulatedArtery,
        name: str,
        at_mm: float,
        around_deg: float,
        down_deg: float,
    ) -> None:
        """Add a side branch on a `descending_course`. Its two angles are varied at random.

        A long side branch sometimes gets a branch of its own.
        """
        random = self.random
        index = min(round(at_mm / STEP_MM), len(parent.points_mm) - 6)
        around_deg += random.normal(0, 5)
        down_deg *= random.uniform(0.75, 1.2)
        course = descending_course(parent.course_mm[index], around_deg, down_deg)
        branch = self._artery(name, course, parent.points_mm[index])
        if len(course) > 50 and random.random() < 0.3:
            fork_at_mm = random.uniform(20, 32)
            turn_deg = float(random.choice([-20, 20]))
            self._add_branch(branch, "", fork_at_mm, around_deg=turn_deg, down_deg=24)
        parent.daughters.append(Daughter(branch, index))

    def _add_septal_branches(self, lad: SimulatedArtery) -> None:
        """Add a row of branches that run from the LAD down into the septum, and curve towards the apex."""
        at_mm = self.random.uniform(*FIRST_SEPTAL_MM)
        count = 0
        while at_mm < LAST_SEPTAL_MM:
            index = _free_point(lad, at_mm)
            length_mm = self.random.uniform(*SEPTAL_LENGTH_MM) * SEPTAL_SHORTENING**count
            heading = into_septum(lad.course_mm[index])
            knots_mm = length_mm * np.array([heading / 2, heading + 0.25 * TOWARDS_APEX])
            count += 1
            self._add_through(lad, f"S{count}", index, knots_mm)
            at_mm += self.random.uniform(*SEPTAL_SPACING_MM)

    def _add_twigs(self, artery: SimulatedArtery) -> None:
        """Add short, unnamed branches to the muscle beside an artery, wherever it runs far between two forks."""
        forks = sorted({*(daughter.point_index for daughter in artery.daughters), len(artery.points_mm) - 1})
        for start, stop in pairwise(forks):
            if STEP_MM * (stop - start) > MAX_UNBRANCHED_MM:
                index = start + min(round((stop - start) * self.random.uniform(0.4, 0.6)), MAX_UNBRANCHED_MM)
                around_deg = 22 if artery.name == "LAD" else self.random.normal(0, 6)
                course = descending_course(artery.course_mm[index], around_deg, down_deg=22)
                if len(course) > MIN_TWIG_MM / STEP_MM:
                    artery.daughters.append(Daughter(self._artery("", course, artery.points_mm[index]), index))

    def _add_small_branch(self, parent: SimulatedArtery, name: str) -> None:
        course = SMALL_COURSES[name, parent.name]
        index = _free_point(parent, self.random.uniform(*course.at_mm) % (STEP_MM * len(parent.points_mm)))
        self._add_through(parent, name, index, np.array(course.knots_mm) * self.random.uniform(0.75, 1.15))

    def _add_through(self, parent: SimulatedArtery, name: str, index: int, knots_mm: Floats) -> None:
        """Add a branch whose course has these offsets from its fork. It is turned a little at random."""
        turned_mm = Rotation.from_rotvec(self.random.normal(0, 7, 3), degrees=True).apply(knots_mm)
        course = course_through(parent.course_mm[index] + np.vstack([np.zeros(3), turned_mm]))
        parent.daughters.append(Daughter(self._artery(name, course, parent.points_mm[index]), index))

    def _divide_at_crux(self, artery: SimulatedArtery, pda_name: str, other_name: str, other_course: Floats) -> None:
        """End an artery in a posterior descending artery (PDA) and one other branch, which is small if unnamed."""
        end = len(artery.points_mm) - 1
        pda_course = descending_course(
            artery.course_mm[end],
            around_deg=8 if artery.name == "RCA" else 0,
            down_deg=self.random.uniform(50, 72),
            end_height=0.94,
        )
        pda = self._artery(pda_name, pda_course, artery.points_mm[end])
        other = self._artery(other_name, other_course, artery.points_mm[end])
        artery.daughters.append(Daughter(pda, end))
        artery.daughters.append(Daughter(other, end))

    def _artery(self, name: str, course: Floats, start_mm: Floats) -> SimulatedArtery:
        """Map a course to this heart, with bends and meanders of its own, and make it start at `start_mm`."""
        arcs_mm = curves.arc_lengths(course)[:, None]
        outward = outward_normals(course)
        sideways = curves.unit(np.cross(np.gradient(course, axis=0), outward))
        offsets_mm = self._bends_mm(name, len(course)) + self._meanders_mm(name, arcs_mm)
        points_mm = self.heart.transform(course + offsets_mm[:, :1] * sideways + offsets_mm[:, 1:] * outward)
        points_mm = points_mm + (start_mm - points_mm[0]) * np.exp(-arcs_mm / START_SHIFT_DECAY_MM)
        return SimulatedArtery(name, points_mm, course)

    def _bends_mm(self, name: str, count: int) -> Floats:
        """Draw irregular offsets from a course, as a sideways and an outward column."""
        noise = sum(size * smooth_noise(self.random, count, length_mm, columns=2) for size, length_mm in BEND_SCALES)
        # A vessel lies on the heart's surface, so it strays less outwards than sideways.
        flattened = noise * np.array([1, 0.7])
        return flattened * BENDS_MM.get(name, SIDE_BENDS_MM) * np.exp(self.random.normal(0, LOG_BENDS_STD))

    def _meanders_mm(self, name: str, arcs_mm: Floats) -> Floats:
        """Draw wave-like offsets that grow distally, as a sideways and an outward column."""
        random = self.random
        count = len(arcs_mm)
        wavelength_mm = random.uniform(*MEANDER_WAVELENGTH_RANGE_MM)
        phases = 2 * np.pi * arcs_mm / wavelength_mm + 1.2 * smooth_noise(random, count, sigma_mm=7)
        start_mm = MEANDER_STARTS_MM.get(name, SIDE_MEANDER_START_MM)
        growth = np.clip((arcs_mm - start_mm) / MEANDER_GROWTH_MM, 0, 1)
        amplitudes_mm = self.traits.meander_mm * growth * np.exp(0.35 * smooth_noise(random, count, sigma_mm=8))
        if name not in MEANDER_STARTS_MM:
            amplitudes_mm *= SIDE_MEANDER_FACTOR
        # The outward wave is smaller than the sideways one, and one radian ahead of it.
        waves = np.sin(phases + random.uniform(0, 2 * np.pi) + [0, 1])
        return amplitudes_mm * waves * [1, 0.45]


def _free_point(artery: SimulatedArtery, at_mm: float) -> int:
    """Return the point of an artery that is nearest to this distance along it, and clear of its ends and forks."""
    points = np.arange(len(artery.points_mm))
    taken = [0, points[-1], *(daughter.point_index for daughter in artery.daughters)]
    free = points[np.abs(points[:, None] - taken).min(axis=1) >= MIN_FORK_SPACING]
    return int(free[np.abs(STEP_MM * free - at_mm).argmin()])


def _set_fork_angle(first: SimulatedArtery, second: SimulatedArtery, angle_deg: float, reach_mm: float) -> Floats:
    """Bend the starts of two arteries so that they leave their fork at this angle, and return the bisector."""
    first_direction = curves.start_direction(first.points_mm, reach_mm)
    second_direction = curves.start_direction(second.points_mm, reach_mm)
    bisector = curves.unit(first_direction + second_direction)
    across = curves.unit(first_direction - second_direction)
    half_angle = np.radians(angle_deg) / 2
    _bend_start(first, np.cos(half_angle) * bisector + np.sin(half_angle) * across, reach_mm)
    _bend_start(second, np.cos(half_angle) * bisector - np.sin(half_angle) * across, reach_mm)
    return bisector


def _bend_start(artery: SimulatedArtery, direction: Floats, reach_mm: float) -> None:
    """Bend an artery so that its first `reach_mm` head in this direction."""
    for _ in range(2):  # A bend changes the arc lengths, so one pass is only approximate.
        change = direction - curves.start_direction(artery.points_mm, reach_mm)
        artery.points_mm = artery.points_mm + curves.start_bend(curves.arc_lengths(artery.points_mm), change, reach_mm)
