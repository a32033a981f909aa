"""Hearts made to order: rare ranges, variants that keep their lesions, and the healthy twin."""

import logging
from typing import Any

import numpy as np

from benchmarks.common import coronary_masks, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.matching import distances_in_place
from PartVesselGen.Logic.conditioning.measures import measured_values
from PartVesselGen.Logic.coronary.arteries import MAIN_ARTERIES

COUNT = 200
RARE = (
    ("lm_diameter_mm", 95),
    ("lad_lcx_angle_deg", 95),
    ("lad_lcx_angle_deg", 5),
    ("rca_tortuosity_over_40_mm", 95),
    ("left_coronary_length_mm", 5),
    ("left_coronary_side_branches", 95),
)
"""Each measure with the percentile beyond which its cases must lie."""


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    api.generate("coronary")
    free, seconds = timed(api.generate, "coronary", COUNT)
    values, table = [measured_values(case, dict(RARE)) for case in free], []
    for key, level in RARE:
        limit = float(np.percentile([each[key] for each in values], level, method="nearest"))
        low, high = (limit, np.inf) if level > 50 else (-np.inf, limit)
        cases, taken = timed(api.generate, "coronary", COUNT, where={key: (low, high)})
        met = sum(low <= measured_values(case, [key])[key] <= high for case in cases)
        row = {
            "where": f"{key} {'from' if level > 50 else 'up to'} {limit:.3g}",
            "met": met,
            "time over free": taken / seconds,
        }
        table.append(row | {"deformed": sum(case.provenance["deformed"] for case in cases)})
    show(f"{COUNT} hearts from the rarest 5%; as many free ones take {seconds:.1f} s", table)

    errors, distances, left = list[float](), list[float](), 0
    for patient in (api.read_case(path, anatomy="coronary") for path in coronary_masks()):
        own, (twin,) = _stenoses(patient), api.generate("coronary", like=patient, healthy=True)
        for variant in api.generate("coronary", 4, like=patient, variation=0.1) if own else ():
            errors += [abs(_stenoses(variant).get(name, 0) - percent) for name, percent in own.items()]
        distances.append(distances_in_place(patient, twin).chamfer_mm)
        left += len(_stenoses(twin))
    row = {"stenoses": len(errors), "within 5 points, %": 100 * np.mean(np.less_equal(errors, 5)), "worst": max(errors)}
    show("Each main artery's worst lesion in 4 variants at 0.1 of each mask", [row])
    show("The healthy twins", [{"Chamfer mm, mean": np.mean(distances), "worst": max(distances), "lesions left": left}])


def _stenoses(case: api.Case) -> dict[str, Any]:
    trees = {tree.name for tree in case.trees}
    rows = (row for row in api.measure(case).vessels if row["vessel"] in MAIN_ARTERIES and row["tree"] in trees)
    return {row["vessel"]: row["stenosis_percent"] for row in rows if row["lesions"]}
