"""The variants of the circle of Willis: how often each occurs, which go together, and which a case has.

A hypoplastic artery counts as absent. The rates leave 17% of circles complete, against 11.9% of 1,864 MR angiograms
(doi:10.1371/journal.pone.0241373).
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from PartVesselGen.Logic.brain.arteries import SIDES
from PartVesselGen.Logic.coronary.variant import Variant
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case
from PartVesselGen.Logic.vessels.connections import whole_network

NO_A1 = {"L": Variant.NO_LEFT_A1, "R": Variant.NO_RIGHT_A1}
NO_PCOM = {"L": Variant.NO_LEFT_PCOM, "R": Variant.NO_RIGHT_PCOM}
FETAL_PCA = {"L": Variant.LEFT_FETAL_PCA, "R": Variant.RIGHT_FETAL_PCA}

NO_ACOM_RATE = 0.157
NO_A1_RATE = 0.0565
"""Of brains, on either side. It and `NO_ACOM_RATE` are from 513 MR angiograms (doi:10.5603/FM.a2018.0095)."""
NO_PCOM_RATE = 0.446
"""Of sides: the share of 400 brains in which the artery is under 1 mm wide (doi:10.5603/fm.96767)."""
FETAL_PCA_RATE = 0.1585
"""Of brains, on one side or both, in 2,246 MR angiograms (doi:10.1155/2015/976340)."""

RATES = (
    {Variant.NO_ACOM: NO_ACOM_RATE} | dict.fromkeys(NO_A1.values(), NO_A1_RATE / 2),
    *({NO_PCOM[side]: NO_PCOM_RATE, FETAL_PCA[side]: 1 - (1 - FETAL_PCA_RATE) ** 0.5} for side in SIDES),
)
"""The chance of each variant, for the front of the circle and for each side. Two in one place would leave an artery
without blood. The places are taken to be independent."""


def draw_variants(random: np.random.Generator) -> tuple[Variant, ...]:
    """Return the variants of one circle, at the published rates."""
    drawn = []
    for rates in RATES:
        choice = int(np.searchsorted(np.cumsum(list(rates.values())), random.random()))
        if choice < len(rates):
            drawn.append(list(rates)[choice])
    return tuple(sorted(drawn)) or (Variant.COMPLETE_CIRCLE,)


def check_circle_variants(variants: Collection[Variant]) -> None:
    """Raise `InputError` if no one circle can have all of these variants."""
    if Variant.COMPLETE_CIRCLE in variants and len(variants) > 1:
        raise InputError(f"`variants` has {Variant.COMPLETE_CIRCLE} and another. Give it alone, or leave it out.")
    for rates in RATES:
        together = [variant for variant in rates if variant in variants]
        if len(together) > 1:
            cause = f"`variants` has {together[0]} and {together[1]}, which would leave an artery without blood"
            raise InputError(f"{cause}. Leave one out.")


def variants_of(case: Case) -> tuple[Variant, ...]:
    """Return the links that a case's circle lacks, by its vessels' names. Only arteries that it has are judged."""
    joins = _joined_vessels(case)
    found = set()
    if {"L-ACA", "R-ACA"} <= joins.keys() and "Acom" not in joins and "R-ACA" not in joins["L-ACA"]:
        found.add(Variant.NO_ACOM)
    for side in SIDES:
        carotid, anterior, middle, posterior = (f"{side}-{artery}" for artery in ("ICA", "ACA", "MCA", "PCA"))
        if {carotid, anterior} <= joins.keys() and not {carotid, middle} & joins[anterior]:
            found.add(NO_A1[side])
        if not {carotid, posterior} <= joins.keys():
            continue
        if not {carotid, posterior} <= joins.get(f"{side}-Pcom", set()):
            found.add(NO_PCOM[side])
        elif not {"BA", "L-PCA", "R-PCA"} & (joins[posterior] - {posterior}):
            found.add(FETAL_PCA[side])
    return tuple(variant for variant in Variant if variant in found)


def _joined_vessels(case: Case) -> dict[str, set[str]]:
    """Return, for each vessel, the vessels with which it shares a point. It is one of them itself."""
    network, names = whole_network(case.trees + case.loose, case.connections)
    at_point = defaultdict(set)
    for first, second in network.edges.tolist():
        name = names[max(first, second)]
        at_point[first].add(name)
        at_point[second].add(name)
    joins: dict[str, set[str]] = {}
    for meeting in at_point.values():
        for name in meeting:
            joins.setdefault(name, set()).update(meeting)
    return joins
