"""Draws the coronary disease of a patient who comes to angiography. docs/trial.md gives the source of each figure."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from PartVesselGen.Logic.editing.diffuse_disease import with_diffuse_narrowing
from PartVesselGen.Logic.editing.lesion_sampling import LesionSpec, with_lesion
from PartVesselGen.Logic.editing.lesion_spec import SEVERITIES, TOTAL
from PartVesselGen.Logic.measures.paths import VesselPath, vessel_paths
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import RADIUS, Case, curves
from PartVesselGen.Logic.vessels.lesion import STENOSIS, LesionType
from PartVesselGen.Logic.vessels.virtual_patient import MAX_DIFFUSE_PERCENT

POPULATION = "population"
MEDIAN_RESISTANCE = 1.5
"""Patients have stiffer beds than the healthy people of the usual figure. Fitted to FAME's shares of ischaemia."""
LOG_RESISTANCE_STD = 0.34
"""That of a lognormal whose spread is that of the LAD's hyperaemic flow, 293 +- 102 mL/min (Fournier et al. 2021).
That spread includes the one of the artery's size."""

DIFFUSE_PERCENT = 30.0, 20.0
"""The mean and standard deviation of the even narrowing. Fitted to the pressure that is still lost after a stent."""
MEAN_LESIONS = 2.8
"""FAME had 1,414 in 509 patients (Tonino et al. 2010). About 1 in 20 of those drawn finds no room."""
OCCLUDED_PATIENTS = 0.184
"""The share of patients with a total occlusion, half of which are in the RCA (Fefer et al. 2012)."""
OCCLUSION_SHARES = {"RCA": 0.5, "LAD": 0.27, "LCx": 0.23}
VESSEL_SHARES = {"LM": 0.03, "LAD": 0.36, "LCx": 0.17, "RCA": 0.3, "D1": 0.05, "OM1": 0.06, "RI": 0.03}
RISK_PER_10_MM = {"LAD": 0.7, "LCx": 0.74, "RCA": 0.87}
"""With each 10 mm along an artery, a lesion is this much as likely (Wang et al. 2004). Others have the LAD's factor."""
TYPE_SHARES = {LesionType.FOCAL: 0.63, LesionType.BIFURCATION: 0.17, LesionType.DIFFUSE: 0.2}
"""A review puts 15 to 20% of interventions at a fork. Ostial and tandem lesions arise where the places fall so."""
MEDINA_SHARES = {"111": 0.35, "110": 0.25, "101": 0.07, "011": 0.08, "100": 0.1, "010": 0.15}
SEVERITY_PERCENT = 60.0, 17.0
"""The mean and standard deviation. Fitted, so that the grades by eye fall into FAME's bands as its lesions did."""
MIN_SEVERITY_PERCENT = 30.0
FOCAL_LENGTH_MM = 7.0, 20.0
LONG_LENGTH_MM = 28.7, 10.6
"""The mean and standard deviation of 106 lesions over 20 mm (López-Palop et al.), for diffuse ones and occlusions."""
MIN_DIAMETER_MM = 1.6
"""No lesion is put where its vessel is thinner, as it would not be graded or stented."""
DRAWS = 6


def with_resistance(case: Case, factor: float) -> Case:
    return replace(case, patient=replace(case.patient, microvascular_resistance=factor))


def with_population_disease(case: Case, random: np.random.Generator) -> Case:
    """Return a whole, named heart with a patient's lesions.

    It also gets a microvascular resistance unless it has one, and a diffuse narrowing unless it has a lesion already.
    """
    resistance = round(float(MEDIAN_RESISTANCE * np.exp(LOG_RESISTANCE_STD * np.clip(random.normal(), -3, 3))), 3)
    case = with_resistance(case, case.patient.microvascular_resistance or resistance)
    if not case.lesions:
        case = with_diffuse_narrowing(
            case, round(float(np.clip(random.normal(*DIFFUSE_PERCENT), 0, MAX_DIFFUSE_PERCENT)), 1)
        )
    count = 1 + random.poisson(MEAN_LESIONS - 1)
    is_occluded = random.random() < OCCLUDED_PATIENTS
    for number in range(count):
        is_occlusion = is_occluded and number == 0
        # These are drawn once, so that what fits more easily does not become more common.
        lesion_type = LesionType.OCCLUSION if is_occlusion else LesionType(_drawn(TYPE_SHARES, random))
        severity = np.clip(random.normal(*SEVERITY_PERCENT), MIN_SEVERITY_PERCENT, SEVERITIES[STENOSIS][1])
        for _ in range(DRAWS):
            with suppress(InputError):
                case = with_lesion(case, _spec(case, lesion_type, float(severity), random), random, tries=1)
                break
    return case


def _spec(case: Case, lesion_type: LesionType, severity: float, random: np.random.Generator) -> LesionSpec:
    shares = OCCLUSION_SHARES if lesion_type is LesionType.OCCLUSION else VESSEL_SHARES
    names = {branch.name for tree in case.trees for branch in tree.branches}
    present = {name: share for name, share in shares.items() if name in names}
    if not present:
        raise InputError("it has no named coronary artery.")
    vessel = _drawn(present, random)
    if lesion_type in (LesionType.DIFFUSE, LesionType.OCCLUSION):
        length_mm = max(random.normal(*LONG_LENGTH_MM), FOCAL_LENGTH_MM[1])
    else:
        length_mm = random.uniform(*FOCAL_LENGTH_MM)
    at_mm = _place_mm(vessel_paths(case.trees, vessel)[0], random)
    if lesion_type is LesionType.OCCLUSION:  # The place is that of its start.
        at_mm += length_mm / 2
    return LesionSpec(
        STENOSIS,
        severity=TOTAL if lesion_type is LesionType.OCCLUSION else (severity, severity),
        length=(length_mm, length_mm),
        eccentricity=(0.0, 0.0 if lesion_type is LesionType.OCCLUSION else 1.0),
        at=(at_mm, at_mm),
        vessels=(vessel,),
        type=lesion_type,
        medina=_drawn(MEDINA_SHARES, random),
    )


def _place_mm(path: VesselPath, random: np.random.Generator) -> float:
    places_mm = np.arange(0, path.length_mm, 0.5)
    radii_mm = curves.at(path.rows, path.start_mm + places_mm)[:, RADIUS]
    # The widest lumen from there on stands for the healthy one, as there may be a lesion already.
    is_wide = 2 * np.maximum.accumulate(radii_mm[::-1])[::-1] >= MIN_DIAMETER_MM
    is_wide[0] = True
    weights = is_wide * RISK_PER_10_MM.get(path.label, RISK_PER_10_MM["LAD"]) ** (places_mm / 10)
    return float(random.choice(places_mm, p=weights / weights.sum()))


def _drawn(shares: dict[Any, float], random: np.random.Generator) -> str:
    weights = np.array(list(shares.values()))
    return str(random.choice(list(shares), p=weights / weights.sum()))
