"""Left and right coronary trees on a heart. docs/models.md lists the norms that the numbers follow."""

from dataclasses import dataclass, field

import numpy as np

from PartVesselGen.Logic.coronary.heart_surface import Heart
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Branch, Case, Origin, Tree, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.collisions import touching_branches
from PartVesselGen.Logic.vessels.kinds import Kind

DOMINANCES = {"right": 0.843, "left": 0.109, "balanced": 0.048}
RAMUS_SHARE = 0.42
LEFT_MAIN_DIAMETER_MM, LEFT_MAIN_LENGTH_MM = (3.5, 0.8), (10.5, 5.3)
ANGLES_DEG = {False: (75.0, 23.0), True: (89.0, 21.0)}
"""Between the LAD and the LCx, without and with a ramus."""
LAD_RATIO, DISTAL_LAD_RATIO = 3.7 / 4.5, 1.9 / 4.5
LCX_RATIOS = {"right": 3.4 / 4.5, "balanced": 3.8 / 4.5, "left": 4.2 / 4.5}
RCA_RATIOS = {"right": 3.9 / 4.5, "balanced": 3.5 / 4.5, "left": 2.8 / 4.5}
"""Of the left main's diameter."""
EXPONENT = 7 / 3

RING, FRONT_GROOVE, CRUX = -16.0, -120.0, 78.0
"""The latitude of the atrioventricular grooves, and the longitudes of the two interventricular ones."""
TIP_TAPER, THINNEST_MM = 0.8, 0.7


@dataclass(eq=False)
class _Vessel:
    name: str
    points: Floats
    forks: list[tuple[int, float, "_Vessel"]] = field(default_factory=list)
    """The point at which each side branch leaves, and its share of the flow there. Those at the end take it all."""

    def at(self, share: float) -> int:
        return int(np.clip(round(share * (len(self.points) - 1)), 2, len(self.points) - 4))


def simulate_case(seed: int, number: int, dominance: str | None = None) -> Case:
    random = np.random.default_rng([seed, number])
    dominance = dominance or str(random.choice(list(DOMINANCES), p=list(DOMINANCES.values())))
    # What has a norm is drawn once. Only the rest is drawn again if vessels touch, which keeps those norms.
    ramus, diameter = bool(random.random() < RAMUS_SHARE), _positive(random, *LEFT_MAIN_DIAMETER_MM)
    length, angle = (
        _positive(random, *LEFT_MAIN_LENGTH_MM),
        np.clip(random.normal(*ANGLES_DEG[ramus]), 35 + 15 * ramus, 140),
    )
    for _ in range(50):
        anatomy = _Anatomy(Heart.draw(random), dominance, random)
        trees = anatomy.left_tree(diameter, length, angle, ramus), anatomy.right_tree(diameter)
        if not len(touching_branches(trees, 0.3)):
            break
    provenance = {"seed": seed, "number": number, "dominance": dominance, "names": "simulator"}
    return Case(f"{number:04d}", with_tree_names(trees), origin=Origin.SIMULATED, provenance=provenance)


def _positive(random: np.random.Generator, mean: float, spread: float) -> float:
    return float(random.gamma((mean / spread) ** 2, spread**2 / mean))


class _Anatomy:
    def __init__(self, heart: Heart, dominance: str, random: np.random.Generator) -> None:
        self.heart, self.dominance, self.random = heart, dominance, random
        # A scan shows the arteries to varying depth, and so does the simulator: from 0 for shallow to 1 for deep.
        self.depth, self.meander_mm = random.random(), random.uniform(0.7, 2.2)
        self.reach = 0.3 + 0.9 * self.depth
        self.ring, self.crux = random.normal(RING, 3), random.normal(CRUX - 22 * (1 - self.depth), 7)

    def _some(self, most: int) -> int:
        return int(self.random.binomial(most, 0.9 * self.depth))

    def _vessel(self, name: str, start: Floats, *places: tuple[float, float, float], meander: float = 1.0) -> _Vessel:
        jittered = np.array(places) + self.random.normal(0, [2.5, 2.5, 0.015], (len(places), 3))
        return _Vessel(name, self.heart.course(start, jittered, meander * self.meander_mm, self.random))

    def _twig(self, name: str, start: Floats, around: float, down: float, height: float = 1.0) -> _Vessel:
        """A branch that sets off sideways by this longitude, and turns to run this latitude towards the apex."""
        longitude, latitude, _ = self.heart.place_of(start, 0)
        around, down = np.array([around, down]) * self.reach * self.random.uniform(0.8, 1.2, 2)
        down = min(down, 74 - latitude)
        middle = longitude + 0.62 * around, latitude + 0.4 * down, (1 + height) / 2
        return self._vessel(name, start, middle, (longitude + around, latitude + down, height), meander=0.8)

    def _add(self, parent: _Vessel, name: str, where: float, flow: float, *way: float) -> None:
        index = parent.at(where + self.random.normal(0, 0.025))
        twig = self._twig(name, parent.points[index], *way)
        if len(twig.points) > 42 and self.random.random() < 0.3:
            self._add(twig, "", 0.45, 0.35, float(self.random.choice([-22, 22])), 20)
        parent.forks.append((index, flow * self.random.uniform(0.85, 1.15), twig))

    def left_tree(self, diameter: float, length: float, angle: float, ramus: bool) -> Tree:
        random, heart = self.random, self.heart
        heading = curves.unit(np.array([-1, 0.1, -0.05]) + random.normal(0, 0.2, 3)) @ heart.turn
        along = np.linspace(0, max(length, 2), 12)[:, None]
        bend = np.cross(heading, random.normal(0, 0.012, 3))
        main = _Vessel("LM", heart.left_ostium_mm + along * heading + along * (along - along[-1]) * bend)
        fork = main.points[-1]
        longitude, latitude, _ = heart.place_of(fork, FRONT_GROOVE)
        groove, end = (longitude + random.normal(FRONT_GROOVE, 9)) / 2, random.normal(22 + 88 * self.depth**0.8, 5)
        downwards = np.linspace(latitude, end, 4)[1:]
        lad = self._vessel(
            "LAD", fork, *((groove + 28 * min(max(x, 0) / 75, 1) ** 2, x, 1 - x / 2500) for x in downwards)
        )
        last = {"right": random.normal(-172 - 22 * self.depth, 10), "balanced": -240.0, "left": self.crux - 360}[
            self.dominance
        ]
        ring = [(x, self.ring, 0.94) for x in np.linspace(longitude, last, 4)[1:]]
        onward = [] if self.dominance == "left" else [(last - 16, self.ring + 22 * self.reach, 0.98)]
        lcx = self._vessel("LCx", fork, *ring, *onward, meander=0.6)
        middle = _spread(lad, lcx, angle, 2 * diameter)

        diagonals, septals = 1 + self._some(2), self._some(1)
        flow = 1 - (DISTAL_LAD_RATIO / LAD_RATIO / 0.9) ** (EXPONENT / (diagonals + 0.5 * septals))
        for order, where in enumerate(
            np.linspace(0.18 + 0.07 * ramus, 0.56, 3)[:diagonals] + 0.14 * (diagonals == 1), 1
        ):
            self._add(lad, f"D{order}", where, min(flow, 0.6), -27 + 6 * ramus, 56 - 8 * order)
        if septals:
            self._add(lad, "S1", 0.36, flow / 2, 10, 12, 0.6)
        marginals = {"right": 1 + self._some(1), "balanced": 2, "left": 3}[self.dominance]
        for order, where in enumerate(np.linspace(0.3 + 0.08 * ramus, 0.72 if marginals > 2 else 0.58, marginals), 1):
            self._add(lcx, "L-PLB" if order == 3 else f"OM{order}", where, 0.4 if marginals < 3 else 0.3, -14, 52)
        if self.dominance == "left":
            self._end_at_crux(lcx, "L-PDA", "", -1)

        flows = (np.array([LAD_RATIO, LCX_RATIOS[self.dominance], 0.5]) * np.exp(random.normal(0, 0.08, 3))) ** EXPONENT
        main.forks = [(11, flows[0], lad), (11, flows[1], lcx)]
        if ramus:
            branch = self._twig("RI", fork, -36, 56)
            _aim(branch, middle, 2 * diameter)
            main.forks.append((11, flows[2], branch))
        return _tree(main, diameter, Kind.LEFT_CORONARY)

    def right_tree(self, left_main_mm: float) -> Tree:
        random, ostium = self.random, -self.heart.left_ostium_mm
        first, last = (
            self.heart.place_of(ostium, -74)[0],
            random.uniform(-12, 10) if self.dominance == "left" else self.crux,
        )
        along = [(x, self.ring, 0.98 if x < 45 else 0.92) for x in np.linspace(first + 18, last, 5)]
        onward = [(last + 8, self.ring + 30 * self.reach, 1.0)] if self.dominance == "left" else []
        rca = self._vessel("RCA", ostium, *along, *onward, meander=0.7)
        if random.random() < 0.4 * self.depth:
            self._add(rca, "conus", 0.12, 0.12, -14, 22)
        for where in (0.36, 0.6)[: self._some(2)]:
            self._add(rca, "", where, 0.2, 6, 42)
        if self.dominance != "left":
            self._end_at_crux(rca, "R-PDA", "R-PLB" if self.dominance == "right" else "", 1)
        return _tree(
            rca, left_main_mm * RCA_RATIOS[self.dominance] * np.exp(random.normal(0, 0.1)), Kind.RIGHT_CORONARY
        )

    def _end_at_crux(self, vessel: _Vessel, descending: str, onward: str, way: int) -> None:
        end, share = len(vessel.points) - 1, self.random.uniform(0.4, 0.55) if onward else 0.75
        beyond = self._twig(onward, vessel.points[end], way * (48 if onward else 22), 24 if onward else 8, 0.93)
        vessel.forks += [(end, share, self._twig(descending, vessel.points[end], 0, 58, 0.9)), (end, 1 - share, beyond)]


def _spread(one: _Vessel, other: _Vessel, angle_deg: float, reach_mm: float) -> Floats:
    """Make two vessels leave their fork at this angle, and give the direction between them."""
    first, second = (curves.start_direction(vessel.points, reach_mm) for vessel in (one, other))
    middle, across, half = curves.unit(first + second), curves.unit(first - second), np.radians(angle_deg) / 2
    for vessel, side in ((one, 1), (other, -1)):
        _aim(vessel, np.cos(half) * middle + side * np.sin(half) * across, reach_mm)
    return middle


def _aim(vessel: _Vessel, direction: Floats, reach_mm: float) -> None:
    for _ in range(2):
        distances = curves.arc_lengths(vessel.points)[:, None]
        change = direction - curves.start_direction(vessel.points, reach_mm)
        vessel.points = vessel.points + change * distances * np.exp(
            (reach_mm**2 - distances**2) / (2.5 * reach_mm) ** 2
        )


def _tree(root: _Vessel, diameter_mm: float, kind: Kind) -> Tree:
    """Diameters follow the flow, to the power 3/7."""
    branches: list[Branch] = []

    def add(vessel: _Vessel, diameter: float, before: float, parent: int) -> None:
        start, last = 0, len(vessel.points) - 1
        for stop in sorted({last, *(index for index, _, _ in vessel.forks)}):
            sides = [(share, side) for index, share, side in vessel.forks if index == stop]
            points = vessel.points[start : stop + 1]
            distances, own = curves.arc_lengths(points), max(diameter, THINNEST_MM)
            taper = np.linspace(1, 1 if sides else TIP_TAPER, len(points))
            diameters = own * taper + (before - own) * np.clip(1 - distances / min(before, distances[-1]), 0, 1) ** 2
            branches.append(Branch(make_rows(points, diameters / 2), parent, vessel.name))
            start, parent, before = stop, len(branches) - 1, own
            for share, side in sides:
                add(side, own * share ** (1 / EXPONENT), own, parent)
            diameter = own * max(1 - sum(share for share, _ in sides), 0.1) ** (1 / EXPONENT)

    add(root, diameter_mm, diameter_mm, -1)
    return Tree(tuple(branches), kind)
