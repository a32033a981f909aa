"""The shipped coronary model and its simulator, against published norms and real masks."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.common import coronary_masks, held_out_masks, show
from benchmarks.hearts_cut import cut
from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.percentiles import patient_percentiles
from PartVesselGen.Logic.coronary.simulator import SEXES
from PartVesselGen.Logic.evaluation.learned_classifier import learned_auc
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, auc
from PartVesselGen.Logic.measures.morphometry import fork_exponent
from PartVesselGen.Logic.measures.paths import named_path
from PartVesselGen.Logic.vessels import RADIUS, XYZ, curves

CASES = 600
_DIAMETERS = {"LM": (3.91, 4.35), "LAD": (3.24, 3.54), "LCx": (2.75, 3.18), "RCA": (3.26, 3.70)}
NORMS: dict[str, float] = {
    **{f"{name} diameter, {sex}, mm": each[n] for name, each in _DIAMETERS.items() for n, sex in enumerate(SEXES)},
    "LM length, mm": 10.5,
    "LAD-LCx angle, no ramus": 75,
    "LAD-LCx angle, ramus": 89,
    "ramus": 0.23,
    "right dominance": 0.842,
    "left dominance": 0.109,
    "fork exponent": 7 / 3,
}


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    cohorts = {"simulated": api.simulate(CASES, seed=1), "generated": api.generate("coronary", CASES)}
    values = {name: _norm_values(cases) for name, cases in cohorts.items()}
    table = [
        {"measure": key, "norm": norm} | {n: np.nanmean(v[key]) for n, v in values.items()}
        for key, norm in NORMS.items()
    ]
    show(f"The norms that the simulator was given, and the means of {CASES} cases", table)

    masks = {path: api.read_case(path, anatomy="coronary") for path in coronary_masks()}
    held = [masks[path] for path in held_out_masks()]
    groups = {"10 held out": held, "20 that set the simulator": [case for case in masks.values() if case not in held]}
    groups["all 30"] = list(masks.values())
    show(
        "Generated hearts against real masks",
        [{"masks": name} | _judged(cohorts["generated"][:100], real) for name, real in groups.items()],
    )
    show(
        "The median percentile of healthy people's diameters",
        [{"masks": name} | _percentiles(real) for name, real in groups.items()],
    )
    normal = [case for case in masks.values() if case.name.startswith("Normal")]
    show(
        "Traits",
        [
            {"cases": name} | _traits(cases)
            for name, cases in (("generated", cohorts["generated"]), ("Normal masks", normal))
        ],
    )


def _norm_values(cases: api.Cohort) -> dict[str, list[float]]:
    values = defaultdict(list)
    for case, row in zip(cases, cases.rows, strict=True):
        has_ramus = any(branch.name == "RI" for branch in case.trees[0].branches)
        found = {f"{name} diameter, {row['sex']}, mm": row[key] for name, key in zip(_DIAMETERS, _KEYS, strict=True)}
        found |= {
            "LM length, mm": row["lm_length_mm"],
            "ramus": has_ramus,
            "fork exponent": fork_exponent(case.trees[0]),
        }
        found[f"LAD-LCx angle, {'ramus' if has_ramus else 'no ramus'}"] = row["lad_lcx_angle_deg"]
        for name, value in (
            found | {f"{side} dominance": row["dominance"] == side for side in ("right", "left")}
        ).items():
            values[name].append(float(np.nan if value is None else value))
    return values


_KEYS = "lm_diameter_mm", "lad_proximal_diameter_mm", "lcx_proximal_diameter_mm", "rca_proximal_diameter_mm"


def _judged(generated: Sequence[api.Case], real: Sequence[api.Case]) -> dict[str, str]:
    row, random = {}, np.random.default_rng(0)
    for title, cohorts in (
        ("cut", [map(cut, each) for each in (generated, real)]),
        ("uncut", [iter(generated), iter(real)]),
    ):
        one, other = ([CaseFeatures.of(case, 1, random) for case in each] for each in cohorts)
        row[f"AUC, {title}"] = "{:.2f} ({:.2f} to {:.2f})".format(*auc(one, other, random))
        row[f"learned AUC, {title}"] = f"{learned_auc(one, other, random)[0]:.2f}"
    return row


def _percentiles(cases: Sequence[api.Case]) -> dict[str, float]:
    reference, found = api.Model("coronary").card["reference"], defaultdict(list)
    for case in (case for case in cases if case.name.startswith("Normal")):
        for row in patient_percentiles(case, reference, True):
            if row.percentile is not None and row.measure.endswith("diameter"):
                found[row.measure.split()[0]].append(row.percentile)
    found["the three arteries"] = [x for name in ("LAD", "LCx", "RCA") for x in found[name]]
    return {name: float(np.median(values)) for name, values in found.items()}


def _traits(cases: Sequence[api.Case]) -> dict[str, float | None]:
    paths = [named_path(case.trees[0], "LAD") for case in cases if any(b.name == "LAD" for b in case.trees[0].branches)]
    diameters = np.array([2 * np.median(curves.at(p.rows, p.start_mm + np.arange(10, 41.0))[:, RADIUS]) for p in paths])
    long = [
        curves.smooth(curves.resample_by_step(p.rows[:, XYZ], 0.5), 4) for p in paths if p.stop_mm - p.start_mm >= 120
    ]
    turns = [20 * curves.angle_deg(steps[1:], steps[:-1]).mean() for steps in (np.diff(line, axis=0) for line in long)]
    sound = [_is_sound(case) for case in cases if "dominance" in case.provenance]
    return {
        "LAD at 10 to 40 mm, median": float(np.median(diameters)),
        "under 2 mm, %": 100 * float(np.mean(diameters < 2)),
        "LAD of 120 mm or more, %": 100 * len(long) / len(paths),
        "its turning, degrees per cm": float(np.median(turns)),
        "one LM and the right PDA, %": 100 * float(np.mean(sound)) if sound else None,
    }


def _is_sound(case: api.Case) -> bool:
    names = [branch.name for tree in case.trees for branch in tree.branches]
    return names.count("LM") == 1 and {"L-PDA", "R-PDA"} & {*names} == {
        "L-PDA" if case.provenance["dominance"] == "left" else "R-PDA"
    }
