import csv
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.coronary.simulator import DOMINANCES
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.collisions import touching_branches


def vessel(tree, name):
    return np.concatenate([branch.points_mm for branch in tree.branches if branch.name == name])


def branch_names(case):
    return [branch.name for tree in case.trees for branch in tree.branches]


def assert_has_descending_artery_of(case, dominance):
    expected = "L-PDA" if dominance == "left" else "R-PDA"
    assert set(branch_names(case)) & {"L-PDA", "R-PDA"} == {expected}


def assert_is_a_heart(case):
    left, right = case.trees
    assert (left.name, right.name) == ("left-coronary", "right-coronary")
    assert (left.branches[0].name, right.branches[0].name) == ("LM", "RCA")
    assert right.root_mm[1] > left.root_mm[1] + 10
    assert vessel(left, "LAD")[-1, 1] > vessel(left, "LCx")[-1, 1] + 20
    assert vessel(right, "RCA")[:, 0].max() > vessel(left, "LAD")[:, 0].max() + 15
    assert len(touching_branches(case.trees)) == 0


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from(list(DOMINANCES)))
def test_a_simulated_case_is_a_heart_whose_descending_artery_follows_its_dominance(seed, dominance):
    (case,) = api.simulate(seed=seed, dominance=dominance)
    assert_is_a_heart(case)
    assert {"D1", "OM1"} <= set(branch_names(case))
    assert_has_descending_artery_of(case, dominance)


def test_generated_cases_are_hearts_of_the_dominance_that_was_asked_for():
    assert api.shipped_models()["coronary"].stat().st_size < 10e6
    lcx_over_rca = {}
    for dominance in DOMINANCES:
        ratios = []
        for case in api.generate("coronary", 8, dominance=dominance):
            assert_is_a_heart(case)
            assert branch_names(case).count("LM") == 1
            assert_has_descending_artery_of(case, dominance)
            left, right = case.trees
            ratios.append(len(vessel(left, "LCx")) / len(vessel(right, "RCA")))
        lcx_over_rca[dominance] = np.mean(ratios)
    assert lcx_over_rca["right"] < lcx_over_rca["balanced"] < lcx_over_rca["left"]


@pytest.mark.parametrize("make", [api.simulate, partial(api.generate, "coronary")])
def test_each_sex_has_its_published_left_main_and_an_lad_that_reaches_the_apex(make):
    for sex, diameter in (("female", 3.91), ("male", 4.35)):
        cases = make(32, sex=sex)
        assert np.mean([row["lm_diameter_mm"] for row in cases.rows]) == pytest.approx(diameter, abs=0.2)
        assert np.median([curves.arc_lengths(vessel(case.trees[0], "LAD"))[-1] for case in cases]) > 120
        assert {case.provenance["sex"] for case in cases} == {sex}


def test_a_patient_is_placed_among_those_of_the_same_sex():
    (patient,) = api.simulate(seed=1)
    female = api.compare(patient, sex="female", count=4).report
    male = api.compare(patient, sex="male", count=4).report
    assert female["measures"][0]["percentile"] > male["measures"][0]["percentile"]
    assert " female cases" in female["cohort"]["text"]
    with pytest.raises(api.InputError, match="Leave out `sex`"):
        api.compare(patient, "none", sex="male")


@pytest.mark.parametrize("tips", [2, 3, 4])
def test_a_left_tree_of_few_tips_still_has_its_two_arteries_and_none_of_the_rights(tips):
    for case in api.generate("coronary", 12, tips=tips):
        assert {"LAD", "LCx"} <= {b.name for b in case.trees[0].branches}
        assert not any(b.name.startswith(("RCA", "R-")) for b in case.trees[0].branches)


def test_everything_that_a_user_sees_says_simulated(cli, tmp_path):
    status, out, errors = cli(
        "generate", "--model", "coronary", "--format", "vtp,swc,stl,nii.gz,nrrd", "--out", tmp_path
    )
    (row,) = csv.DictReader((tmp_path / "manifest.csv").read_text().splitlines())
    headers = [(tmp_path / "0000.stl").read_bytes()[:80].decode(), (tmp_path / "0000.swc").read_text()]
    for name in ("0000.nii.gz", "0000.nrrd"):
        headers.append(sitk.ReadImage(tmp_path / name).GetMetaData("descrip"))
    measured = api.measure(tmp_path).vessels[0]["origin"]
    assert status == 0 and "SPACE=LPS" in headers[0]
    for text in (out, errors, row["origin"], measured, *headers, cli("generate", "--help")[1]):
        assert "simulated" in text


def test_the_model_implies_its_anatomy_for_a_patients_mask(tmp_path):
    (patient,) = api.simulate(seed=5)
    api.write_case(patient, tmp_path / "p.nii.gz", spacing_mm=0.4)
    (variant,) = api.generate("coronary", like=tmp_path / "p.nii.gz", variation=0, method="voxel")
    assert variant.provenance["model_cohort"] == "simulated"
    assert vessel(variant.trees[0], "LAD")[-1] == pytest.approx(vessel(patient.trees[0], "LAD")[-1], abs=4)


def test_adapting_starts_from_the_shipped_weights_and_takes_on_the_new_cohort(cli, tmp_path):
    api.export(
        [case.transformed(0.7 * np.eye(3)) for case in api.simulate(10, dominance="right")], tmp_path / "site", "swc"
    )
    brief = "--key-graph-epochs", 1, "--segment-epochs", 1, "--refinement-epochs", 1
    assert cli("train", tmp_path / "site", "--from", "coronary", "--out", tmp_path / "m", *brief)[0] == 0
    adapted = load_model(tmp_path / "m")
    adapted_weights = adapted.networks.segments.prior[0].weight.detach().ravel()
    shipped_weights = load_model("coronary").networks.segments.prior[0].weight.detach().ravel()
    assert np.corrcoef(adapted_weights, shipped_weights)[0, 1] > 0.95
    assert adapted.card["trained_on"]["started_from"]["origins"] == ["simulated"]

    def right_tree_height_mm(model):
        return np.mean([np.ptp(case.trees[1].rows[:, 2]) for case in api.generate(model, 12)])

    assert right_tree_height_mm(tmp_path / "m") / right_tree_height_mm("coronary") == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda out: api.train(api.simulate(2) + api.generate("cerebral"), out), "one anatomy"),
        (lambda out: api.generate("cerebral", dominance="left"), "dominance"),
        (lambda out: api.generate("coronary", like=api.generate("cerebral")[0]), "cerebral"),
        (lambda out: api.train(api.simulate(3), out, start="cerebral"), "left-coronary"),
        (lambda out: api.train(api.simulate(3), out, start="coronary", segment_width=8), "segment_width"),
    ],
)
def test_a_model_of_the_wrong_anatomy_or_size_is_refused(call, cause, tmp_path):
    with pytest.raises(api.InputError, match=cause):
        call(tmp_path / "m")
