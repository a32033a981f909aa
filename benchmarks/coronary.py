"""The shipped coronary model and its simulator, against published norms and real masks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import coronary_masks, show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.measures.morphometry import branch_diameters, fork_diameters, fork_exponent
from PartVesselGen.Logic.vessels import Floats, curves

CASES, DRAWS = 600, 5
NORMS: dict[str, tuple[float, float | None]] = {
    "LM diameter, mm": (3.5, 0.8),
    "LM length, mm": (10.5, 5.3),
    "LAD-LCx angle, no ramus": (75, 23),
    "LAD-LCx angle, ramus": (89, 21),
    "proximal LAD / LM": (3.7 / 4.5, 0.4 / 4.5),
    "distal LAD / LM": (1.9 / 4.5, 0.4 / 4.5),
    "RCA / LM, right dominance": (3.9 / 4.5, 0.6 / 4.5),
    "RCA / LM, left dominance": (2.8 / 4.5, 0.5 / 4.5),
    "LCx / LM, right dominance": (3.4 / 4.5, 0.5 / 4.5),
    "LCx / LM, left dominance": (4.2 / 4.5, 0.6 / 4.5),
    "ramus": (0.42, None),
    "right dominance": (0.842, None),
    "left dominance": (0.109, None),
    "parent / sum of daughters": (0.678, None),
    "fork exponent": (7 / 3, None),
}


def run() -> None:
    cohorts = {"simulated": api.simulate(CASES, seed=1), "generated": api.generate("coronary", CASES)}
    values = {name: norm_values(cases) for name, cases in cohorts.items()}
    table = []
    for measure, (mean, spread) in NORMS.items():
        row = {"measure": measure, "norm": f"{mean:.3g}" + (f" +- {spread:.2g}" if spread else "")}
        row |= {
            name: f"{np.nanmean(v[measure]):.3g}" + (f" +- {np.std(v[measure]):.2g}" if spread else "")
            for name, v in values.items()
        }
        table.append(
            row | {"off by, SD": f"{(np.mean(values['generated'][measure]) - mean) / spread:+.2f}" if spread else ""}
        )
    show(f"Norms, over {CASES} cases", table)

    real = [_points(api.read_case(path, anatomy="coronary")) for path in coronary_masks()]
    made, others = [_points(case) for case in cohorts["generated"][: DRAWS * (len(real) - 1)]], len(real) - 1
    to_real = np.mean([np.min([_apart(case, x) for x in real if x is not case], axis=0) for case in real], axis=0)
    to_made = (
        np.array([[_apart(case, x) for x in made] for case in real])
        .reshape(len(real), DRAWS, others, 2)
        .min(axis=2)
        .mean(axis=(0, 1))
    )
    rows = zip(("Chamfer, both ways", "from the real case only"), to_made, to_real, strict=True)
    table = [
        {"distance": name, "to generated, mm": f"{a:.2f}", "to real, mm": f"{b:.2f}", "ratio": f"{a / b:.2f}"}
        for name, a, b in rows
    ]
    show(f"From a real case to the nearest of {others}, after a shift", table)


def norm_values(cases: Sequence[api.Case]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for case in cases:
        left, right = case.trees
        own = {name: [i for i, b in enumerate(left.branches) if b.name == name] for name in ("LM", "LAD", "LCx", "RI")}
        main, dominance = _diameter(left, own["LM"][0]), case.provenance["dominance"]
        lad, lcx = (left.branches[own[name][0]] for name in ("LAD", "LCx"))
        angle = curves.angle_deg(*(curves.start_direction(_whole(left, own[b.name]), 2 * main) for b in (lad, lcx)))
        found = {
            "LM diameter, mm": main,
            "LM length, mm": sum(left.branches[index].length_mm for index in own["LM"]),
            f"LAD-LCx angle, {'ramus' if own['RI'] else 'no ramus'}": angle,
            "proximal LAD / LM": _diameter(left, own["LAD"][0]) / main,
            "distal LAD / LM": 2 * curves.resample(_whole(left, own["LAD"]), 90)[60:, 3].mean() / main,
            f"RCA / LM, {dominance} dominance": _diameter(right, 0) / main,
            f"LCx / LM, {dominance} dominance": _diameter(left, own["LCx"][0]) / main,
            "ramus": bool(own["RI"]),
            "right dominance": dominance == "right",
            "left dominance": dominance == "left",
            "fork exponent": fork_exponent(left),
        }
        for name, value in found.items():
            values[name].append(float(value))
        forks = (fork for tree in case.trees for fork in fork_diameters(tree) if len(fork) == 3)
        values["parent / sum of daughters"] += [parent / (one + other) for parent, one, other in forks]
    return values


def _whole(tree: api.Tree, branches: list[int]) -> Floats:
    return np.concatenate([tree.branches[index].rows for index in branches])


def _diameter(tree: api.Tree, branch: int) -> float:
    """Over the first 10 mm."""
    distances, diameters = branch_diameters(tree, branch).T
    return float(np.median(diameters[distances < distances[0] + 10]))


def _points(case: api.Case) -> KDTree:
    lines = [curves.resample_by_step(branch.points_mm, 1.0) for tree in case.trees for branch in tree.branches]
    return KDTree(np.concatenate(lines) - case.centre_mm)


def _apart(real: KDTree, other: KDTree) -> tuple[float, float]:
    """The mean distance both ways and one way, after the shift that iterated closest points find."""
    shift, ours, theirs = np.zeros(3), real.data[::4], other.data[::4]
    for _ in range(12):
        there, back = other.data[other.query(ours + shift)[1]] - ours, theirs - real.data[real.query(theirs - shift)[1]]
        shift = (there.mean(axis=0) + back.mean(axis=0)) / 2
    there, back = other.query(real.data + shift)[0].mean(), real.query(other.data - shift)[0].mean()
    return (there + back) / 2, there
