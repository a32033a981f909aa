"""Simulates a person's left and right coronary trees. docs/models.md cites the anatomical statistics."""

import numpy as np

from PartVesselGen.Logic.coronary.heart_shape import HeartShape
from PartVesselGen.Logic.coronary.simulated_trees import CoronaryTraits, CoronaryTreeBuilder
from PartVesselGen.Logic.vessels import Case, Floats, NameSource, Origin, with_tree_names
from PartVesselGen.Logic.vessels.collisions import touching_branches

DOMINANCES = {"right": 0.843, "left": 0.109, "balanced": 0.048}
"""The share of the population with each dominance, in 12,558 angiograms."""
SEXES = "female", "male"
HEART_SIZES = {"female": 0.97, "male": 1.04}
"""The size of the heart, relative to the mean heart. The difference between the sexes is assumed."""

DIAMETERS_MM = {"female": (3.91, 3.24, 2.75, 3.26), "male": (4.35, 3.54, 3.18, 3.70)}
"""The mean diameters of the LM, LAD, LCx and RCA in 710 CT scans (Hiteshi et al. 2014).
The simulated LAD and LCx widen towards their fork, so their first 10 mm measure 0.1 to 0.25 mm more."""
SHARED_DIAMETER_STD = 0.1
"""The relative variation that all four diameters of a person share."""
OWN_DIAMETER_STDS = (0.06, 0.04, 0.05, 0.04)
"""The further, independent relative variation of the LM, LAD, LCx and RCA diameters, besides their muscle's."""

LEFT_MAIN_LENGTH_MM = (10.5, 5.3)
"""The mean and standard deviation of the left main's length, in CT of 300 adults (Medrano-Gracia et al. 2016)."""
MIN_LEFT_MAIN_MM = 2.0
RAMUS_PROBABILITY = 0.23
"""From 3,236 CT scans (doi:10.1007/s11547-011-0627-3), pooled with another 700."""
PASSES_APEX_PROBABILITY = 0.64
"""The share of LADs that run on round the apex."""
FORK_ANGLE_DEG = (75.0, 23.0)
"""The mean and standard deviation of the LAD-LCx angle."""
FORK_ANGLE_WITH_RAMUS_DEG = (89.0, 21.0)
"""The mean and standard deviation of the LAD-LCx angle in a heart with a ramus intermedius."""

TORTUOUS_PROBABILITIES = {"female": 0.45, "male": 0.2}
"""The share of people whose arteries are severely tortuous."""
MEANDER_RANGE_MM = (0.7, 1.7)
"""The range of the amplitude of distal meanders."""
TORTUOUS_MEANDER_RANGE_MM = (1.7, 2.9)
"""The range of the amplitude of distal meanders in a severely tortuous heart."""

CLEARANCE_MM = 0.3
"""A heart is drawn again if two of its vessels come closer than this."""
MAX_ATTEMPTS = 50


def simulate_case(seed: int, number: int, dominance: str | None = None, sex: str | None = None) -> Case:
    """Simulate case `number` of the cohort with this seed. By default, dominance and sex are as in the population."""
    random = np.random.default_rng([seed, number])
    # The traits are drawn only once, so that redrawing a heart whose vessels touch does not bias them.
    traits = _sample_traits(random, dominance, sex)
    for _ in range(MAX_ATTEMPTS):
        heart = HeartShape.sample(random, HEART_SIZES[traits.sex])
        trees = CoronaryTreeBuilder(heart, traits, random).trees()
        if len(touching_branches(trees, CLEARANCE_MM)) == 0:
            break
    provenance = {
        "seed": seed,
        "number": number,
        "dominance": traits.dominance,
        "sex": traits.sex,
    }
    case = Case(
        f"{number:04d}",
        with_tree_names(trees),
        origin=Origin.SIMULATED,
        provenance=provenance,
        name_source=NameSource.SIMULATOR,
    )
    return case.transformed(np.eye(3), -case.centre_mm)


def _sample_traits(random: np.random.Generator, dominance: str | None, sex: str | None) -> CoronaryTraits:
    # Both are drawn even if they are given, so that giving one does not shift the later draws.
    drawn_dominance = str(random.choice(list(DOMINANCES), p=list(DOMINANCES.values())))
    drawn_sex = str(random.choice(SEXES))
    dominance = dominance or drawn_dominance
    sex = sex or drawn_sex

    diameters_mm = _sample_diameters_mm(random, sex)
    has_ramus = bool(random.random() < RAMUS_PROBABILITY)
    left_main_mm = _sample_left_main_mm(random)
    fork_angle_deg = _sample_fork_angle_deg(random, has_ramus)
    meander_mm = _sample_meander_mm(random, sex)
    passes_apex = random.random() < PASSES_APEX_PROBABILITY
    return CoronaryTraits(
        dominance=dominance,
        sex=sex,
        diameters_mm=dict(zip(("LM", "LAD", "LCx", "RCA"), diameters_mm, strict=True)),
        left_main_mm=left_main_mm,
        has_ramus=has_ramus,
        fork_angle_deg=fork_angle_deg,
        lad_passes_apex=passes_apex,
        meander_mm=meander_mm,
    )


def _sample_diameters_mm(random: np.random.Generator, sex: str) -> Floats:
    """Draw the usual diameters of the LM, LAD, LCx and RCA."""
    shared_factor = 1 + SHARED_DIAMETER_STD * random.normal()
    own_factors = 1 + random.normal(0, OWN_DIAMETER_STDS)
    return np.multiply(DIAMETERS_MM[sex], np.clip(shared_factor * own_factors, 0.6, 1.5))


def _sample_left_main_mm(random: np.random.Generator) -> float:
    """Draw the left main's length from a gamma distribution with the population's mean and standard deviation."""
    mean, std = LEFT_MAIN_LENGTH_MM
    return max(random.gamma(shape=(mean / std) ** 2, scale=std**2 / mean), MIN_LEFT_MAIN_MM)


def _sample_fork_angle_deg(random: np.random.Generator, has_ramus: bool) -> float:
    if has_ramus:
        return float(np.clip(random.normal(*FORK_ANGLE_WITH_RAMUS_DEG), 50, 140))
    return float(np.clip(random.normal(*FORK_ANGLE_DEG), 35, 140))


def _sample_meander_mm(random: np.random.Generator, sex: str) -> float:
    is_tortuous = random.random() < TORTUOUS_PROBABILITIES[sex]
    low, high = TORTUOUS_MEANDER_RANGE_MM if is_tortuous else MEANDER_RANGE_MM
    return random.uniform(low, high)
