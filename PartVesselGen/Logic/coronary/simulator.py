"""Simulates a person's left and right coronary trees. docs/models.md cites the anatomical statistics."""

from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.coronary.heart_shape import (
    APEX_MM,
    LEFT_OSTIUM_MM,
    STEP_MM,
    HeartShape,
    descending_course,
    mean_course,
    outward_normals,
)
from PartVesselGen.Logic.coronary.simulated_lumen import Artery, smooth_noise, tree_with_diameters
from PartVesselGen.Logic.vessels import Case, Floats, Kind, Origin, Tree, curves, with_tree_names
from PartVesselGen.Logic.vessels.collisions import touching_branches

DOMINANCES = {"right": 0.843, "left": 0.109, "balanced": 0.048}
SEXES = "female", "male"
DIAMETERS_MM = {"female": (3.91, 3.24, 2.75, 3.26), "male": (4.35, 3.54, 3.18, 3.70)}
"""The mean diameters of the LM, LAD, LCx and RCA on CT."""
DOMINANCE_FACTORS = {"right": (1, 1, 0.97, 1.035), "balanced": (1, 1, 1.08, 0.93), "left": (1, 1, 1.2, 0.75)}
"""The dominant side is wider, in Dodge's ratios. Over the population these factors average 1."""
SHARED_DIAMETER_STD, OWN_DIAMETER_STDS = 0.1, (0.07, 0.06, 0.11, 0.09)
RAMUS_PROBABILITY, PASSES_APEX_PROBABILITY = 0.23, 0.64
LEFT_MAIN_LENGTH_MM = 10.5, 5.3
ANGLES_DEG = {False: (75.0, 23.0), True: (89.0, 21.0)}
"""The mean and standard deviation of the LAD-LCx angle, without and with a ramus intermedius."""
HEART_SIZES = {"female": 0.97, "male": 1.04}
TORTUOUS_PROBABILITIES = {"female": 0.45, "male": 0.2}
MEANDER_MM = {False: (0.7, 1.7), True: (1.7, 2.9)}
"""The range of the amplitude of distal meanders, in other hearts and in severely tortuous ones."""
MEANDER_WAVELENGTH_MM, MEANDER_STARTS_MM, SIDE_MEANDER_START_MM = (17.0, 25.0), {"LAD": 35, "LCx": 30, "RCA": 110}, 10
BENDS_MM, BEND_SPREAD = {"LAD": 0.85, "LCx": 1.25, "RCA": 0.75, "": 0.5}, 0.35
"""Every vessel also wanders off its course by about this much. The spread between vessels is that of its log."""
BEND_SCALES = (1.6, 9.0), (1.0, 3.5), (0.22, 1.7)
"""The parts of that wandering: the relative size of each, and the length over which it is smoothed."""
MAX_ATTEMPTS = 50


@dataclass(frozen=True)
class _Person:
    """The published quantities. They are drawn once, so that redrawing a heart whose vessels touch biases none."""

    dominance: str
    sex: str
    diameters_mm: Floats
    left_main_mm: float
    has_ramus: bool
    angle_deg: float
    passes_apex: bool
    meander_mm: float

    @classmethod
    def sample(cls, random: np.random.Generator, dominance: str | None, sex: str | None) -> "_Person":
        drawn = str(random.choice(list(DOMINANCES), p=list(DOMINANCES.values()))), str(random.choice(SEXES))
        dominance, sex = dominance or drawn[0], sex or drawn[1]
        factors = (1 + SHARED_DIAMETER_STD * random.normal()) * (1 + random.normal(0, OWN_DIAMETER_STDS))
        diameters = np.multiply(DIAMETERS_MM[sex], DOMINANCE_FACTORS[dominance]) * factors.clip(0.6, 1.5)
        diameters[1:3] = np.minimum(diameters[1:3], diameters[0])
        (mean, std), ramus = LEFT_MAIN_LENGTH_MM, bool(random.random() < RAMUS_PROBABILITY)
        length = max(random.gamma((mean / std) ** 2, std**2 / mean), 2.0)
        angle = float(np.clip(random.normal(*ANGLES_DEG[ramus]), 35 + 15 * ramus, 140))
        meander = random.uniform(*MEANDER_MM[bool(random.random() < TORTUOUS_PROBABILITIES[sex])])
        return cls(dominance, sex, diameters, length, ramus, angle, random.random() < PASSES_APEX_PROBABILITY, meander)


def simulate_case(seed: int, number: int, dominance: str | None = None, sex: str | None = None) -> Case:
    """Simulate case `number` of the cohort with this seed. By default, dominance and sex are as in the population."""
    random = np.random.default_rng([seed, number])
    person = _Person.sample(random, dominance, sex)
    for _ in range(MAX_ATTEMPTS):
        builder = _TreeBuilder(HeartShape.sample(random, HEART_SIZES[person.sex]), person, random)
        trees = builder.left_tree(), builder.right_tree()
        if not len(touching_branches(trees, 0.3)):
            break
    provenance = {
        "seed": seed,
        "number": number,
        "dominance": person.dominance,
        "sex": person.sex,
        "names": "simulator",
    }
    case = Case(f"{number:04d}", with_tree_names(trees), origin=Origin.SIMULATED, provenance=provenance)
    return case.transformed(np.eye(3), -case.centre_mm)


@dataclass(frozen=True)
class _TreeBuilder:
    heart: HeartShape
    person: _Person
    random: np.random.Generator

    def left_tree(self) -> Tree:
        person, random = self.person, self.random
        heading = curves.unit((np.array([-1, 0.08, -0.07]) + random.normal(0, 0.2, 3)) @ self.heart.matrix)
        along = np.linspace(0, person.left_main_mm, max(round(person.left_main_mm / STEP_MM), 4) + 1)[:, None]
        bend = along * (along - along[-1]) * np.cross(heading, random.normal(0, 0.015, 3))
        points = self.heart.placed(LEFT_OSTIUM_MM) + along * heading + bend
        main, fork, reach = Artery("LM", points, points, person.diameters_mm[0]), points[-1], 2 * person.diameters_mm[0]
        length = APEX_MM + (random.uniform(5, 18) if person.passes_apex else -random.uniform(0, 10))
        lad, lcx = self._artery("LAD", mean_course("LAD", length), fork), self._artery("LCx", self._lcx_course(), fork)
        lad.diameter_mm, lcx.diameter_mm = person.diameters_mm[1:3]
        middle = _set_fork_angle(lad, lcx, person.angle_deg, reach)
        main.forks = [(len(points) - 1, 0.0, lad), (len(points) - 1, 0.0, lcx)]
        if person.has_ramus:
            ramus = self._artery("RI", descending_course(lad.course_mm[0], -38, random.uniform(45, 70)), fork)
            _bend_start(ramus, middle, reach)
            main.forks.append((len(points) - 1, random.uniform(0.07, 0.17), ramus))
        self._add_lad_branches(lad)
        self._add_lcx_branches(lcx)
        return tree_with_diameters(main, Kind.LEFT_CORONARY, random)

    def right_tree(self) -> Tree:
        random, dominance = self.random, self.person.dominance
        course = mean_course("RCA")
        course = self._descending(mean_course("RCA", random.uniform(62, 80)), 8, 35) if dominance == "left" else course
        rca = self._artery("RCA", course, self.heart.placed(course[0]))
        rca.diameter_mm = self.person.diameters_mm[3]
        if random.random() < 0.35:
            self._attach(rca, "conus", random.uniform(6, 13), 0.05, -22, 26)
        self._attach(rca, "", random.uniform(26, 44), 0.11, -4, 48)
        if dominance != "left":
            if random.random() < 0.55:
                self._attach(rca, "", random.uniform(62, 78), 0.1, 0, 46)
            posterolateral = mean_course("R-PLB", random.uniform(42, 66) if dominance == "right" else 16)
            self._end_at_crux(rca, "R-PDA", "R-PLB" if dominance == "right" else "", posterolateral)
        return tree_with_diameters(rca, Kind.RIGHT_CORONARY, random)

    def _lcx_course(self) -> Floats:
        if self.person.dominance == "left":
            return mean_course("LCx")
        length = self.random.uniform(*((52, 68) if self.person.dominance == "right" else (84, 94)))
        return self._descending(mean_course("LCx", length), -16, 30)

    def _add_lad_branches(self, lad: Artery) -> None:
        count, random = self.random.choice([1, 2, 3], p=[0.35, 0.56, 0.09]), self.random
        at = random.uniform(12, 26) + 8 * self.person.has_ramus
        for order in range(count):
            around = -30 + 5 * order + 7 * self.person.has_ramus
            self._attach(lad, f"D{order + 1}", at, 0.21 if count == 1 else 0.17, around, 62 - 12 * order)
            if not order and random.random() < 0.7:
                self._attach(lad, "S1", at + random.uniform(5, 11), 0.06, 16, 16, 0.55)
            at += random.uniform(17, 28)

    def _add_lcx_branches(self, lcx: Artery) -> None:
        random, dominance = self.random, self.person.dominance
        at = random.uniform(13, 28) + 5 * self.person.has_ramus
        self._attach(lcx, "OM1", at, 0.28 if dominance == "right" else 0.2, -34, 64)
        if dominance != "right" or random.random() < 0.55:
            self._attach(lcx, "OM2", max(random.uniform(40, 50), at + 14), 0.28, -20, 52)
        if dominance != "right":
            self._attach(lcx, "L-PLB", random.uniform(68, 78), 0.3, -8, 48)
        if dominance == "left":
            self._end_at_crux(lcx, "L-PDA", "", descending_course(lcx.course_mm[-1], -24, 4))

    def _descending(self, course: Floats, around_deg: float, down_deg: float) -> Floats:
        """A course along a groove, which then leaves it for the apex."""
        onward = descending_course(course[-1], around_deg, down_deg * self.random.uniform(0.7, 1.3))
        return curves.smooth(np.vstack([course, onward[1:]]), 3.0)

    def _attach(self, parent: Artery, name: str, at_mm: float, share: float, *extent: float) -> None:
        """Add a side branch with about this share of the flow, and about the `extent` of `descending_course`."""
        (around, down, *height), random = extent, self.random
        index = min(round(at_mm / STEP_MM), len(parent.points_mm) - 6)
        start = parent.course_mm[index]
        course = descending_course(start, around + random.normal(0, 5), down * random.uniform(0.75, 1.2), *height)
        side = self._artery(name, course, parent.points_mm[index])
        if len(course) > 50 and random.random() < 0.3:
            self._attach(side, "", random.uniform(20, 32), 0.35, float(random.choice([-20, 20])), 24)
        parent.forks.append((index, share * random.uniform(0.7, 1.3), side))

    def _end_at_crux(self, artery: Artery, descending: str, onward: str, onward_course: Floats) -> None:
        end, share = len(artery.points_mm) - 1, self.random.uniform(0.35, 0.55) if onward else 0.8
        course = descending_course(
            artery.course_mm[end], 8 if artery.name == "RCA" else 0, self.random.uniform(50, 72), 0.94
        )
        pda, beyond = (
            self._artery(*each, artery.points_mm[end]) for each in ((descending, course), (onward, onward_course))
        )
        artery.forks += [(end, share, pda), (end, 1 - share, beyond)]

    def _artery(self, name: str, course: Floats, start_mm: Floats) -> Artery:
        """Carry a course to this heart and to this start, with bends of its own and meanders that grow distally."""
        random, count, arcs = self.random, len(course), curves.arc_lengths(course)[:, None]
        outward = outward_normals(course)
        sideways = curves.unit(np.cross(np.gradient(course, axis=0), outward))
        bends = sum(size * smooth_noise(random, count, length, 2) for size, length in BEND_SCALES) * np.array([1, 0.7])
        offsets = bends * BENDS_MM.get(name, BENDS_MM[""]) * np.exp(random.normal(0, BEND_SPREAD))
        phases = 2 * np.pi * arcs / random.uniform(*MEANDER_WAVELENGTH_MM) + 1.2 * smooth_noise(random, count, 7)
        growth = np.clip((arcs - MEANDER_STARTS_MM.get(name, SIDE_MEANDER_START_MM)) / 35, 0, 1)
        amplitude = self.person.meander_mm * growth * np.exp(0.35 * smooth_noise(random, count, 8))
        amplitude *= 1 if name in MEANDER_STARTS_MM else 0.65
        offsets = offsets + amplitude * np.sin(phases + random.uniform(0, 2 * np.pi) + [0, 1]) * [1, 0.45]
        points = self.heart.placed(course + offsets[:, :1] * sideways + offsets[:, 1:] * outward)
        return Artery(name, points + (start_mm - points[0]) * np.exp(-arcs / 30), course)


def _set_fork_angle(one: Artery, other: Artery, angle_deg: float, reach_mm: float) -> Floats:
    """Bend the starts of two arteries so that they leave their fork at this angle, and return the bisector."""
    first, second = (curves.start_direction(vessel.points_mm, reach_mm) for vessel in (one, other))
    middle, across, half = curves.unit(first + second), curves.unit(first - second), np.radians(angle_deg) / 2
    for vessel, side in ((one, 1), (other, -1)):
        _bend_start(vessel, np.cos(half) * middle + side * np.sin(half) * across, reach_mm)
    return middle


def _bend_start(vessel: Artery, direction: Floats, reach_mm: float) -> None:
    for _ in range(2):
        change = direction - curves.start_direction(vessel.points_mm, reach_mm)
        vessel.points_mm = vessel.points_mm + curves.start_bend(curves.arc_lengths(vessel.points_mm), change, reach_mm)
