"""Both recipes on four cohorts, judged on subjects that neither has seen; and variants of those subjects."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import DATA, show
from PartVesselGen.Logic import api
from PartVesselGen.Logic.evaluation.realism import CaseFeatures, chamfer_mm, nearest_distances
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.subjects import subject_of

COHORTS: dict[str, tuple[str, dict[str, Any]]] = {
    "BraVa": ("brava", {}),
    "VascuSynth": ("vascusynth/cohort", {}),
    # These files hold no radii, so nothing that depends on radius is informative for them.
    "Aneurisk": ("aneurisk/centerlines", {"radius_mm": 0.5}),
    "Coronary masks": ("coronary-masks", {"anatomy": "coronary"}),
}
COLUMNS = ("auc", "ks", "novelty", "copies", "touching", "jsd", "cd", "deg", "spec", "gwd")
GENERATED, ENDLESS = 48, 10**6


def held_out(name: str) -> tuple[list[api.Case], list[api.Case]]:
    """Every fourth subject by name is for testing. VascuSynth's are its groups, which each have every size."""
    folder, options = COHORTS[name]
    cases = [api.read_case(path, **options) for path in sorted((DATA / folder).iterdir())]
    keys = [case.name.partition("_bif")[0] if name == "VascuSynth" else subject_of(case) for case in cases]
    tested = np.isin(keys, sorted(set(keys))[3::4])
    return [case for case, test in zip(cases, tested, strict=True) if not test], [
        cases[i] for i in np.flatnonzero(tested)
    ]


def run(names: Sequence[str] = tuple(COHORTS)) -> None:
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            training, test = held_out(name)
            models = {recipe: Path(folder, f"{name}-{recipe}") for recipe in ("default", "paper")}
            api.train(training, models["default"], minutes=10)
            minutes = _seconds(models["default"]) / 60
            api.train(
                training,
                models["paper"],
                recipe="paper",
                minutes=minutes,
                key_graph_epochs=ENDLESS,
                segment_epochs=ENDLESS,
            )
            for recipe, model in models.items():
                made = api.generate(model, max(GENERATED, len(training)))
                verdict = api.evaluate(made, test, train=training, model=model)
                table.append(
                    {"cohort": name, "cases": recipe, "training s": round(_seconds(model))} | _row(verdict.same_size)
                )
                if (name, recipe) == ("BraVa", "default"):
                    show(f"BraVa, default recipe: all {GENERATED} generated cases", [_row(verdict.scores)])
                    _variants(model, training, test)
            table.append({"cohort": name, "cases": "real", "training s": None} | _row(verdict.real_vs_real))
    show("As many generated as training cases, against the test subjects", table)


def _seconds(model: Path) -> float:
    return float(sum(stage["seconds"] for stage in load_model(model).card["validation"].values()))


def _row(scores: dict[str, float]) -> dict[str, Any]:
    interval = "{auc:.2f} ({auc_low:.2f} to {auc_high:.2f})".format(**scores)
    return {key: scores[key] for key in COLUMNS} | {"auc": interval}


def _variants(model: Path, training: list[api.Case], test: list[api.Case]) -> None:
    def points(tree: api.Tree) -> KDTree:
        return KDTree(np.concatenate([curves.resample_by_step(branch.points_mm, 0.5) for branch in tree.branches]))

    table = []
    for variation in (0, 0.1, 0.25, 0.5, 0.75, 1):
        distances, sizes = [], []
        for patient in test:
            (variant,) = api.generate(model, like=patient, variation=variation)
            originals = {tree.kind: tree for tree in patient.trees}
            distances += [chamfer_mm(points(tree), points(originals[tree.kind])) for tree in variant.trees]
            sizes.append(variant.provenance["latent_size"])
        row = {"variation": variation, "Chamfer mm": np.mean(distances), "worst tree": max(distances)}
        table.append(row | {"latent numbers": round(np.mean(sizes))})
    unseen, known = (
        [CaseFeatures.of(case, 1, np.random.default_rng(0)) for case in cases] for cases in (test, training)
    )
    numbers = np.mean([4 * sum(len(tree.rows) - len(tree.branches) + 1 for tree in case.trees) for case in test])
    nearest = nearest_distances(unseen, known).mean()
    show(
        f"--like; the nearest training tree is {nearest:.1f} mm away, and a case's file has {numbers:.0f} numbers",
        table,
    )
