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


def test_what_is_given_stays_and_its_cut_ends_grow_towards_what_was_hidden(whole, cli, tmp_path):
    replace(cut(whole), origin=api.Origin.EXTRACTED).save(tmp_path / "cut.vtp")
    arguments = "--complete", tmp_path / "cut.vtp", "--count", 2, "--out", tmp_path / "out"
    assert cli("generate", "--model", "cerebral", *arguments)[0] == 0
    given, first, second = (api.read_case(tmp_path / name) for name in ("cut.vtp", "out/0000.vtp", "out/0001.vtp"))
    assert first.origin is api.Origin.DERIVED and first.provenance["grown_mm"] != second.provenance["grown_mm"]
    for before, after in zip(given.trees, first.trees, strict=True):
        np.testing.assert_array_equal(after.rows[: len(before.rows)], before.rows)
        added = after.branches[len(before.branches) :]
        assert added and all(branch.grown[1:].all() and not branch.bridged.any() for branch in added)
    hidden = np.vstack([tree.rows[:, :3] for tree in whole.trees])
    away = [KDTree(np.vstack([t.rows[:, :3] for t in each.trees])).query(hidden)[0].mean() for each in (given, first)]
    assert away[1] < away[0] / 2 and len(touching_branches(first.trees)) == 0


def test_grown_points_count_in_no_measure(tmp_path):
    heart = api.add_lesion(api.simulate(1, seed=2)[0], "stenosis", vessel="RCA", severity=60, at=20)
    cut(heart).save(tmp_path / "cut.nii.gz", spacing_mm=0.5)
    patient = api.read_case(tmp_path / "cut.nii.gz", anatomy="coronary", method="voxel")
    (completed,) = api.generate("coronary", complete=patient)
    assert completed.provenance["grown_mm"] > 60
    completed = replace(completed, name=patient.name, origin=patient.origin)
    assert all(completed.to_pandas(table).equals(patient.to_pandas(table)) for table in ("branches", "vessels"))
    own, grown = (api.compare(each, count=8).report for each in (patient, completed))
    assert all(own[key] == grown[key] for key in ("vessels", "lesions", "measures"))


def test_a_completion_is_refused_with_the_options_of_a_free_sample(whole):
    with pytest.raises(api.InputError, match="`tips` does not work with `complete`"):
        api.generate("cerebral", complete=whole, tips=9)
    with pytest.raises(api.InputError, match="cerebral arteries"):
        api.generate("coronary", complete=whole)
