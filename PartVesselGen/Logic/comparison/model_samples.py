"""A model's unconditional samples, which serve one patient after another.

The shipped heart model's default ones come with the package. `tools/store_samples.py` writes them.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.comparison.artery_norms import ArteryNorm, ArteryNorms, artery_norms
from PartVesselGen.Logic.vessels import (
    RADIUS,
    XYZ,
    XYZR,
    Branch,
    Case,
    Floats,
    Kind,
    NameSource,
    Origin,
    Tree,
    make_rows,
)

STORED_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Models"
STORED_COUNT = 64
STORED_SEED = 0


@dataclass(frozen=True, eq=False)
class ModelSamples:
    cases: tuple[Case, ...]
    stored_norms: ArteryNorms | None = None

    @cached_property
    def norms(self) -> ArteryNorms:
        return self.stored_norms or artery_norms(self.cases)

    def in_form(self, to_patient: Floats) -> Sequence[Case]:
        """Return the cases with the patient's side and size."""
        if np.array_equal(to_patient, np.eye(3)):
            return self.cases
        return [case.transformed(to_patient) for case in self.cases]


def stored_path(fingerprint: str, sex: str | None) -> Path:
    return STORED_FOLDER / f"samples-{fingerprint[:12]}-{sex or 'any'}.npz"


def stored_samples(fingerprint: str, sex: str | None, seed: int, numbers: range) -> ModelSamples | None:
    """Return these cases of the model with this fingerprint, or None if they do not come with the package."""
    path = stored_path(fingerprint, sex)
    if seed != STORED_SEED or numbers.stop > STORED_COUNT or not path.is_file():
        return None
    with np.load(path) as file:
        arrays = dict(file)
    spheres = arrays["spheres"]
    lines = iter(np.split(make_rows(spheres[:, XYZ], spheres[:, RADIUS]), np.cumsum(arrays["point_counts"])))
    cases = []
    for name, origin, name_source, provenance, stored_trees in json.loads(arrays["cases"].item()):
        trees = []
        for tree_name, kind, branches in stored_trees:
            trees.append(Tree(tuple(Branch(next(lines), *branch) for branch in branches), Kind(kind), tree_name))
        cases.append(
            Case(name, tuple(trees), origin=Origin(origin), name_source=NameSource(name_source), provenance=provenance)
        )
    if len(numbers) < STORED_COUNT:
        return ModelSamples(tuple(cases[numbers.start : numbers.stop]))
    arteries = {
        name: ArteryNorm(KDTree(arrays[f"{name}.course"]), arrays[f"{name}.distances"], arrays[f"{name}.diameters"])
        for name in arrays["arteries"].tolist()
    }
    return ModelSamples(tuple(cases), ArteryNorms(arteries, arrays["left_ostia_apart_mm"]))


def store_samples(samples: ModelSamples, path: Path) -> None:
    """Write generated cases that have only trees and a provenance, and their norms."""
    branches = [branch for case in samples.cases for tree in case.trees for branch in tree.branches]
    cases = []
    for case in samples.cases:
        trees = [(tree.name, tree.kind, [(each.parent, each.name) for each in tree.branches]) for tree in case.trees]
        cases.append((case.name, case.origin, case.name_source, case.provenance, trees))
    arrays = {
        "spheres": np.concatenate([branch.rows[:, XYZR] for branch in branches], dtype=np.float32),
        "point_counts": np.array([len(branch.rows) for branch in branches]),
        "cases": np.array(json.dumps(cases).encode()),
        "arteries": np.array(list(samples.norms.arteries)),
        "left_ostia_apart_mm": samples.norms.left_ostia_apart_mm,
    }
    for name, norm in samples.norms.arteries.items():
        arrays[f"{name}.course"] = norm.usual_course.data
        arrays[f"{name}.distances"] = norm.greatest_distances_mm
        arrays[f"{name}.diameters"] = norm.diameters_mm
    np.savez_compressed(path, allow_pickle=False, **arrays)
