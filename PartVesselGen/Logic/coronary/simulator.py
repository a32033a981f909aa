"""Simulates left and right coronary trees on an ellipsoidal heart. docs/models.md cites the anatomical statistics.

The ellipsoid's pose and size and the offset between the ostia are rounded means over 30 model-labelled masks of the
ASOCA CT scans. The origin is midway between the ostia.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic.vessels import Branch, Case, Floats, Kind, Origin, Tree, curves, make_rows, with_tree_names
from PartVesselGen.Logic.vessels.collisions import touching_branches

CENTRE_MM = np.array([-12.0, 3.0, -39.0])
RADII_MM = np.array([54.0, 42.0, 60.0])
AXES = curves.frames(np.array([0.73, 0.62, -0.29]), np.array([0.0, -0.42, -0.91]))
"""The ellipsoid's axes in RAS, pointing towards the right ventricle, the diaphragm and the apex."""
LEFT_TO_RIGHT_MM = np.array([15.0, 28.0, -15.0])
ROTATION_STD_DEG, SIZE_STD, SHAPE_STD, OSTIUM_STD_MM = 6.0, 0.07, 0.04, 2.5

STEP_MM = 1.0
MEANDER_MM = 5.0
"""The length over which the noise that makes vessels tortuous is smoothed."""

DOMINANCES = {"right": 0.843, "left": 0.109, "balanced": 0.048}
RAMUS_PROBABILITY = 0.42
LEFT_MAIN_DIAMETER_MM, LEFT_MAIN_LENGTH_MM = (3.5, 0.8), (10.5, 5.3)
ANGLES_DEG = {False: (75.0, 23.0), True: (89.0, 21.0)}
"""The mean and standard deviation of the LAD-LCx angle, without and with a ramus intermedius."""
LAD_RATIO, DISTAL_LAD_RATIO = 3.7 / 4.5, 1.9 / 4.5
LCX_RATIOS = {"right": 3.4 / 4.5, "balanced": 3.8 / 4.5, "left": 4.2 / 4.5}
RCA_RATIOS = {"right": 3.9 / 4.5, "balanced": 3.5 / 4.5, "left": 2.8 / 4.5}
"""Proximal diameters as fractions of the left main's diameter, by dominance."""
FLOW_EXPONENT = 7 / 3
"""Flow is proportional to diameter to this power (the Huo-Kassab law)."""

AV_GROOVE, ANTERIOR_GROOVE, CRUX = -16.0, -120.0, 78.0
"""The latitude of the atrioventricular groove, and the longitudes of the two interventricular grooves, in degrees."""
TIP_TAPER, MIN_DIAMETER_MM = 0.8, 0.7


@dataclass(frozen=True, eq=False)
class HeartEllipsoid:
    """An ellipsoidal heart surface. Its coordinates are longitude about the long axis, latitude (90 degrees at the
    apex) and relative height (1 on the surface)."""

    centre_mm: Floats
    axes_mm: Floats
    left_ostium_mm: Floats
    rotation: Floats
    """The rotation from the average heart's orientation to this one's."""

    @classmethod
    def sample(cls, random: np.random.Generator) -> "HeartEllipsoid":
        rotation = Rotation.from_rotvec(random.normal(0, ROTATION_STD_DEG, 3), degrees=True).as_matrix()
        size = np.exp(random.normal(0, SIZE_STD))
        radii = size * RADII_MM * np.exp(random.normal(0, SHAPE_STD, 3))
        ostium = -size * LEFT_TO_RIGHT_MM / 2 + random.normal(0, OSTIUM_STD_MM / 2, 3)
        centre = size * CENTRE_MM + random.normal(0, OSTIUM_STD_MM, 3)
        return cls(centre @ rotation, radii[:, None] * AXES @ rotation, ostium @ rotation, rotation)

    def to_mm(self, coords: Floats) -> Floats:
        longitude, latitude, height = np.radians(coords[..., 0]), np.radians(coords[..., 1]), coords[..., 2:]
        around = np.cos(latitude) * np.array([np.cos(longitude), np.sin(longitude)])
        return self.centre_mm + height * np.stack([*around, np.sin(latitude)], axis=-1) @ self.axes_mm

    def coordinates_of(self, point_mm: Floats, near_longitude: float) -> Floats:
        x, y, z = (point_mm - self.centre_mm) @ np.linalg.inv(self.axes_mm)
        longitude = (np.degrees(np.arctan2(y, x)) - near_longitude + 180) % 360 - 180 + near_longitude
        return np.array([longitude, np.degrees(np.arctan2(z, np.hypot(x, y))), np.sqrt(x * x + y * y + z * z)])

    def centerline(self, start_mm: Floats, waypoints: Floats, meander_mm: float, random: np.random.Generator) -> Floats:
        """Return a smooth centerline from `start_mm` through the waypoints, with tortuosity that grows distally."""
        waypoints = np.vstack([self.coordinates_of(start_mm, waypoints[0, 0]), waypoints])
        knots = curves.arc_lengths(self.to_mm(waypoints)) + 1e-3 * np.arange(len(waypoints))
        points = self.to_mm(PchipInterpolator(knots, waypoints)(np.linspace(0, knots[-1], 200)))
        points = curves.smooth(curves.resample_by_step(points, STEP_MM), 3.0)
        noise = curves.smooth(random.normal(size=(len(points) + 60, 2)), MEANDER_MM / STEP_MM * 0.7)[30:-30]
        outward = curves.unit(points - self.centre_mm)
        sideways = curves.unit(np.cross(np.gradient(points, axis=0), outward))
        distances = curves.arc_lengths(points)[:, None]
        amplitude = 3.5 * meander_mm * np.minimum(distances / 15, 1) ** 2 * (0.5 + 0.5 * distances / distances[-1])
        points = points + amplitude * (noise[:, :1] * sideways + 0.35 * noise[:, 1:] * outward)
        return curves.resample_by_step(points, STEP_MM)


@dataclass(eq=False)
class _Artery:
    name: str
    points: Floats
    forks: list[tuple[int, float, "_Artery"]] = field(default_factory=list)
    """For each child: the index of the point at which it leaves, its fraction of the flow there, and the child."""

    def index_at(self, fraction: float) -> int:
        return int(np.clip(round(fraction * (len(self.points) - 1)), 2, len(self.points) - 4))


def simulate_case(seed: int, number: int, dominance: str | None = None) -> Case:
    """Simulate case `number` of the cohort with this seed. By default, dominance is sampled as in the population."""
    random = np.random.default_rng([seed, number])
    dominance = dominance or str(random.choice(list(DOMINANCES), p=list(DOMINANCES.values())))
    # Published quantities are sampled outside the retry loop, so rejecting collisions does not bias them.
    ramus, diameter = bool(random.random() < RAMUS_PROBABILITY), _sample_gamma(random, *LEFT_MAIN_DIAMETER_MM)
    length = _sample_gamma(random, *LEFT_MAIN_LENGTH_MM)
    angle = np.clip(random.normal(*ANGLES_DEG[ramus]), 35 + 15 * ramus, 140)
    for _ in range(50):
        builder = _TreeBuilder(HeartEllipsoid.sample(random), dominance, random)
        trees = builder.left_tree(diameter, length, angle, ramus), builder.right_tree(diameter)
        if not len(touching_branches(trees, 0.3)):
            break
    provenance = {"seed": seed, "number": number, "dominance": dominance, "names": "simulator"}
    return Case(f"{number:04d}", with_tree_names(trees), origin=Origin.SIMULATED, provenance=provenance)


def _sample_gamma(random: np.random.Generator, mean: float, std: float) -> float:
    return float(random.gamma((mean / std) ** 2, std**2 / mean))


class _TreeBuilder:
    def __init__(self, heart: HeartEllipsoid, dominance: str, random: np.random.Generator) -> None:
        self.heart, self.dominance, self.random = heart, dominance, random
        # Scans show the arteries to varying distal extent. `depth` mimics this, from 0 (proximal only) to 1.
        self.depth, self.meander_mm = random.random(), random.uniform(0.7, 2.2)
        self.reach = 0.3 + 0.9 * self.depth
        self.ring, self.crux = random.normal(AV_GROOVE, 3), random.normal(CRUX - 22 * (1 - self.depth), 7)

    def _branch_count(self, maximum: int) -> int:
        return int(self.random.binomial(maximum, 0.9 * self.depth))

    def _artery(self, name: str, start: Floats, *waypoints: tuple[float, ...], meander: float = 1.0) -> _Artery:
        jittered = np.array(waypoints) + self.random.normal(0, [2.5, 2.5, 0.015], (len(waypoints), 3))
        return _Artery(name, self.heart.centerline(start, jittered, meander * self.meander_mm, self.random))

    def _side_branch(self, name: str, start: Floats, around: float, down: float, height: float = 1.0) -> _Artery:
        """Create a side branch that spans about `around` degrees of longitude and `down` degrees towards the apex."""
        longitude, latitude, _ = self.heart.coordinates_of(start, 0)
        around, down = np.array([around, down]) * self.reach * self.random.uniform(0.8, 1.2, 2)
        down = min(down, 74 - latitude)
        middle = longitude + 0.62 * around, latitude + 0.4 * down, (1 + height) / 2
        return self._artery(name, start, middle, (longitude + around, latitude + down, height), meander=0.8)

    def _attach(self, parent: _Artery, name: str, where: float, flow: float, *extent: float) -> None:
        index = parent.index_at(where + self.random.normal(0, 0.025))
        side = self._side_branch(name, parent.points[index], *extent)
        if len(side.points) > 42 and self.random.random() < 0.3:
            self._attach(side, "", 0.45, 0.35, float(self.random.choice([-22, 22])), 20)
        parent.forks.append((index, flow * self.random.uniform(0.85, 1.15), side))

    def left_tree(self, diameter: float, length: float, angle: float, ramus: bool) -> Tree:
        random, heart = self.random, self.heart
        heading = curves.unit(np.array([-1, 0.1, -0.05]) + random.normal(0, 0.2, 3)) @ heart.rotation
        along = np.linspace(0, max(length, 2), 12)[:, None]
        bend = np.cross(heading, random.normal(0, 0.012, 3))
        main = _Artery("LM", heart.left_ostium_mm + along * heading + along * (along - along[-1]) * bend)
        fork = main.points[-1]
        longitude, latitude, _ = heart.coordinates_of(fork, ANTERIOR_GROOVE)
        groove, end = (longitude + random.normal(ANTERIOR_GROOVE, 9)) / 2, random.normal(22 + 88 * self.depth**0.8, 5)
        downwards = np.linspace(latitude, end, 4)[1:]
        waypoints = [(groove + 28 * min(max(x, 0) / 75, 1) ** 2, x, 1 - x / 2500) for x in downwards]
        lad = self._artery("LAD", fork, *waypoints)
        lcx_ends = {"right": random.normal(-172 - 22 * self.depth, 10), "balanced": -240.0, "left": self.crux - 360}
        last = lcx_ends[self.dominance]
        ring = [(x, self.ring, 0.94) for x in np.linspace(longitude, last, 4)[1:]]
        onward = [] if self.dominance == "left" else [(last - 16, self.ring + 22 * self.reach, 0.98)]
        lcx = self._artery("LCx", fork, *ring, *onward, meander=0.6)
        middle = _set_fork_angle(lad, lcx, angle, 2 * diameter)

        diagonals, septals = 1 + self._branch_count(2), self._branch_count(1)
        flow = 1 - (DISTAL_LAD_RATIO / LAD_RATIO / 0.9) ** (FLOW_EXPONENT / (diagonals + 0.5 * septals))
        positions = np.linspace(0.18 + 0.07 * ramus, 0.56, 3)[:diagonals] + 0.14 * (diagonals == 1)
        for order, where in enumerate(positions, 1):
            self._attach(lad, f"D{order}", where, min(flow, 0.6), -27 + 6 * ramus, 56 - 8 * order)
        if septals:
            self._attach(lad, "S1", 0.36, flow / 2, 10, 12, 0.6)
        marginals = {"right": 1 + self._branch_count(1), "balanced": 2, "left": 3}[self.dominance]
        for order, where in enumerate(np.linspace(0.3 + 0.08 * ramus, 0.72 if marginals > 2 else 0.58, marginals), 1):
            self._attach(lcx, "L-PLB" if order == 3 else f"OM{order}", where, 0.4 if marginals < 3 else 0.3, -14, 52)
        if self.dominance == "left":
            self._end_at_crux(lcx, "L-PDA", "", -1)

        ratios = np.array([LAD_RATIO, LCX_RATIOS[self.dominance], 0.5]) * np.exp(random.normal(0, 0.08, 3))
        flows = ratios**FLOW_EXPONENT
        main.forks = [(11, flows[0], lad), (11, flows[1], lcx)]
        if ramus:
            branch = self._side_branch("RI", fork, -36, 56)
            _bend_start(branch, middle, 2 * diameter)
            main.forks.append((11, flows[2], branch))
        return _to_tree(main, diameter, Kind.LEFT_CORONARY)

    def right_tree(self, left_main_mm: float) -> Tree:
        random, ostium = self.random, -self.heart.left_ostium_mm
        first = self.heart.coordinates_of(ostium, -74)[0]
        last = random.uniform(-12, 10) if self.dominance == "left" else self.crux
        along = [(x, self.ring, 0.98 if x < 45 else 0.92) for x in np.linspace(first + 18, last, 5)]
        onward = [(last + 8, self.ring + 30 * self.reach, 1.0)] if self.dominance == "left" else []
        rca = self._artery("RCA", ostium, *along, *onward, meander=0.7)
        if random.random() < 0.4 * self.depth:
            self._attach(rca, "conus", 0.12, 0.12, -14, 22)
        for where in (0.36, 0.6)[: self._branch_count(2)]:
            self._attach(rca, "", where, 0.2, 6, 42)
        if self.dominance != "left":
            self._end_at_crux(rca, "R-PDA", "R-PLB" if self.dominance == "right" else "", 1)
        diameter = left_main_mm * RCA_RATIOS[self.dominance] * np.exp(random.normal(0, 0.1))
        return _to_tree(rca, diameter, Kind.RIGHT_CORONARY)

    def _end_at_crux(self, vessel: _Artery, descending: str, onward: str, sign: int) -> None:
        end, share = len(vessel.points) - 1, self.random.uniform(0.4, 0.55) if onward else 0.75
        beyond = self._side_branch(onward, vessel.points[end], sign * (48 if onward else 22), 24 if onward else 8, 0.93)
        pda = self._side_branch(descending, vessel.points[end], 0, 58, 0.9)
        vessel.forks += [(end, share, pda), (end, 1 - share, beyond)]


def _set_fork_angle(one: _Artery, other: _Artery, angle_deg: float, reach_mm: float) -> Floats:
    """Bend the starts of two arteries so that they leave their fork at this angle, and return the bisector."""
    first, second = (curves.start_direction(vessel.points, reach_mm) for vessel in (one, other))
    middle, across, half = curves.unit(first + second), curves.unit(first - second), np.radians(angle_deg) / 2
    for vessel, side in ((one, 1), (other, -1)):
        _bend_start(vessel, np.cos(half) * middle + side * np.sin(half) * across, reach_mm)
    return middle


def _bend_start(vessel: _Artery, direction: Floats, reach_mm: float) -> None:
    for _ in range(2):
        distances = curves.arc_lengths(vessel.points)[:, None]
        change = direction - curves.start_direction(vessel.points, reach_mm)
        falloff = np.exp((reach_mm**2 - distances**2) / (2.5 * reach_mm) ** 2)
        vessel.points = vessel.points + change * distances * falloff


def _to_tree(root: _Artery, diameter_mm: float, kind: Kind) -> Tree:
    """Convert an artery and its descendants to a tree, with diameters proportional to flow to the power 3/7."""
    branches: list[Branch] = []

    def add(vessel: _Artery, diameter: float, upstream: float, parent: int) -> None:
        start, last = 0, len(vessel.points) - 1
        for stop in sorted({last, *(index for index, _, _ in vessel.forks)}):
            sides = [(share, side) for index, share, side in vessel.forks if index == stop]
            points = vessel.points[start : stop + 1]
            distances, local = curves.arc_lengths(points), max(diameter, MIN_DIAMETER_MM)
            taper = np.linspace(1, 1 if sides else TIP_TAPER, len(points))
            flare = np.clip(1 - distances / min(upstream, distances[-1]), 0, 1) ** 2
            diameters = local * taper + (upstream - local) * flare
            branches.append(Branch(make_rows(points, diameters / 2), parent, vessel.name))
            start, parent, upstream = stop, len(branches) - 1, local
            for share, side in sides:
                add(side, local * share ** (1 / FLOW_EXPONENT), local, parent)
            diameter = local * max(1 - sum(share for share, _ in sides), 0.1) ** (1 / FLOW_EXPONENT)

    add(root, diameter_mm, diameter_mm, -1)
    return Tree(tuple(branches), kind)
