from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from benchmarks.completion import cut
from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels.collisions import touching_branches


@pytest.fixture(scope="module")
def whole():
    return api.generate("cerebral", seed=40)[0].transformed(np.eye(3), np.array([200.0, -30, 70]))


def points_mm(case):
    return np.vstack([tree.rows[:, :3] for tree in case.trees])


def mean_distance_mm(case, to):
    distances, _ = KDTree(points_mm(to)).query(points_mm(case))
    return distances.mean()


def test_what_is_given_stays_and_its_cut_ends_grow_towards_what_was_hidden(whole, cli, tmp_path):
    replace(cut(whole), origin=api.Origin.EXTRACTED).save(tmp_path / "cut.vtp")
    arguments = "--complete", tmp_path / "cut.vtp", "--count", 2, "--out", tmp_path / "out"
    assert cli("generate", "--model", "cerebral", *arguments)[0] == 0
    given, first, second = (api.read_case(tmp_path / name) for name in ("cut.vtp", "out/0000.vtp", "out/0001.vtp"))
    assert first.origin is api.Origin.DERIVED
    assert first.provenance["grown_mm"] != second.provenance["grown_mm"]
    for before, after in zip(given.trees, first.trees, strict=True):
        np.testing.assert_array_equal(after.rows[: len(before.rows)], before.rows)
        added = after.branches[len(before.branches) :]
        assert added
        assert all(branch.grown[1:].all() and not branch.bridged.any() for branch in added)
    assert mean_distance_mm(whole, to=first) < mean_distance_mm(whole, to=given) / 2
    assert len(touching_branches(first.trees)) == 0


def test_grown_points_count_in_no_measure(tmp_path):
    heart = api.add_lesion(api.simulate(1, seed=2)[0], "stenosis", vessel="RCA", severity=60, at=20)
    cut(heart).save(tmp_path / "cut.nii.gz", spacing_mm=0.5)
    patient = api.read_case(tmp_path / "cut.nii.gz", anatomy="coronary", method="voxel")
    (completed,) = api.generate("coronary", complete=patient)
    assert completed.provenance["grown_mm"] > 60
    completed = replace(completed, name=patient.name, origin=patient.origin)
    for table in ("branches", "vessels"):
        assert completed.to_pandas(table).equals(patient.to_pandas(table)), table
    patient_report = api.compare(patient, count=8).report
    completed_report = api.compare(completed, count=8).report
    for key in ("vessels", "lesions", "measures"):
        assert completed_report[key] == patient_report[key], key


def test_a_completion_is_refused_with_the_options_of_a_free_sample(whole):
    with pytest.raises(api.InputError, match="`tips` does not work with `complete`"):
        api.generate("cerebral", complete=whole, tips=9)
    with pytest.raises(api.InputError, match="cerebral arteries"):
        api.generate("coronary", complete=whole)
