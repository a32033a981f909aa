"""One reading, and one lumen diameter, behind every table, report and export."""

import csv
import json
from collections import Counter
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.completion import cut
from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison import generated_anatomy
from PartVesselGen.Logic.comparison.report_json import contents_from_json, report_json
from PartVesselGen.Logic.findings import reading
from PartVesselGen.Logic.vessels import AREA, BRIDGED, RADIUS, MovedReference, Tree, curves
from Testing.shapes import case_of, cohort, fork, line


@pytest.fixture(scope="module")
def heart():
    specs = ["vessel=LAD,severity=65,length=8,at=14", "vessel=RCA,severity=55,length=8,at=30"]
    return api.simulate(1, seed=4, dominance="right", stenosis=specs)[0]


def with_rows_changed(case, change):
    """A copy in which `change` has edited the rows of each branch in place."""
    pieces = []
    for tree in case.pieces:
        branches = [replace(branch, rows=branch.rows.copy()) for branch in tree.branches]
        for branch in branches:
            change(branch)
        pieces.append(replace(tree, branches=tuple(branches)))
    return case.with_pieces(pieces)


def flattened(case, ratio):
    """The same cross-sectional areas, in lumens whose inscribed spheres are smaller by this ratio."""

    def flatten(branch):
        branch.rows[:, AREA] = np.pi * branch.radii_mm**2
        branch.rows[:, RADIUS] *= ratio

    return with_rows_changed(case, flatten)


def forget_areas(branch):
    branch.rows[:, AREA] = np.nan


def headings(folder):
    return {path.name: next(csv.reader(path.read_text().splitlines())) for path in folder.glob("*.csv")}


@pytest.mark.parametrize("command", [api.measure, api.flow])
def test_a_tables_columns_do_not_depend_on_its_rows(command, heart, tmp_path):
    stump = Tree((line((0, 0, 0), (25, 0, 0), radius=1.5),), api.Kind.LEFT_CORONARY)
    full = command(heart, tmp_path / "full" / "t.csv")
    sparse = command(case_of(stump), tmp_path / "sparse" / "t.csv")
    assert not sparse.lesions and full.lesions
    sparse_headings = headings(tmp_path / "sparse")
    assert "t.lesions.csv" in sparse_headings and sparse_headings.items() <= headings(tmp_path / "full").items()
    for table in full.names:
        columns = list(full.to_pandas(table).columns)
        assert list(sparse.to_pandas(table).columns) == columns
        assert all(list(row) == columns for row in getattr(full, table) + getattr(sparse, table))


def test_a_comparison_grades_each_vessel_once_and_reading_it_back_grades_none(heart, tmp_path, monkeypatch):
    graded = Counter()
    grade_vessel = reading.grade_vessel

    def counted(vessel, path, *arguments, **keywords):
        graded[path.tree, vessel] += 1
        return grade_vessel(vessel, path, *arguments, **keywords)

    monkeypatch.setattr(reading, "grade_vessel", counted)
    comparison = api.compare(heart, out=tmp_path, count=8, stents="LAD")
    own = {vessel for tree, vessel in graded if tree in comparison.patient.trees}
    assert own == set(comparison.graded_patient.vessels) and set(graded.values()) == {1}
    graded.clear()
    assert api.read_comparison(tmp_path).graded_stented.ffr and not graded
    with pytest.raises(FrozenInstanceError):
        comparison.twin = None


def test_a_stored_comparison_has_the_same_records_and_curves(heart, tmp_path):
    def open_gap(branch):
        if branch.name == "LCx":
            branch.rows[len(branch.rows) // 2 :][:8, BRIDGED] = 1

    patient = with_rows_changed(heart, open_gap)
    written = api.compare(patient, out=tmp_path, count=8, stents="all", references="RCA:30:10", against=heart)
    stored = api.read_comparison(tmp_path)
    assert report_json(stored.contents) == written.report == json.loads((tmp_path / "report.json").read_text())
    assert stored.contents.lesions == written.contents.lesions and repr(stored) == repr(written)
    assert report_json(contents_from_json(written.report)) == written.report
    for vessel, graded in written.graded_patient.vessels.items():
        again = stored.graded_patient.vessels[vessel]
        assert (again.lesions, again.unassessable) == (graded.lesions, graded.unassessable)
        np.testing.assert_array_equal(again.percents, graded.percents)
        np.testing.assert_array_equal(stored.graded_patient.ffr[vessel], written.graded_patient.ffr[vessel])
    (tmp_path / "patient.curves").write_bytes((tmp_path / "patient.curves").read_bytes()[:500])
    with pytest.raises(api.InputError, match=r"patient\.curves: it is cut off"):
        api.read_comparison(tmp_path)


def test_generated_cases_are_kept_for_the_next_patient(heart, monkeypatch):
    first = api.compare(heart, count=6, seed=11)
    monkeypatch.setattr(generated_anatomy, "sample_cases", None)
    assert api.compare(heart, count=6, seed=11).report == first.report


@given(st.floats(0.3, 0.8), st.floats(2, 8))
def test_a_flat_stretch_beside_a_fork_changes_neither_the_lesions_nor_the_flow(ratio, at_mm):
    def flatten_near_fork(branch):
        branch.rows[:, AREA] = np.pi * branch.radii_mm**2
        if branch.parent >= 0:
            branch.rows[np.abs(curves.arc_lengths(branch.rows) - at_mm) < 1, RADIUS] *= ratio

    round_case = case_of(fork())
    flat_case = with_rows_changed(round_case, flatten_near_fork)
    assert not api.measure(flat_case).lesions
    round_drop, flat_drop = (api.flow(case, inflow_ml_s=3).vessels[0]["drop_mmhg"] for case in (round_case, flat_case))
    assert flat_drop == pytest.approx(round_drop, rel=0.03)


def test_percentiles_and_tables_use_the_lumen_diameter_and_name_the_inscribed_one(heart):
    flat = flattened(heart, 0.8)
    round_report, flat_report = (api.compare(case, count=8).report for case in (heart, flat))
    for before, after in zip(round_report["measures"], flat_report["measures"], strict=True):
        if "diameter" in before["measure"]:
            assert after["value"] == pytest.approx(before["value"], rel=0.01)
    for table in ("branches", "trees"):
        for before, after in zip(heart.to_pandas(table).itertuples(), flat.to_pandas(table).itertuples(), strict=True):
            assert after.mean_diameter_mm == pytest.approx(before.mean_diameter_mm, rel=0.02)
            assert after.mean_inscribed_diameter_mm == pytest.approx(0.8 * before.mean_diameter_mm, rel=0.02)


def test_a_model_of_flat_lumens_keeps_their_lumen_diameters_and_still_meets_its_own_ranges(tmp_path):
    cases = [replace(flattened(case, 0.6), origin=api.Origin.EXTRACTED) for case in cohort(12)]
    sizes = {"key_graph_width": 16, "segment_width": 8, "segment_layers": 1, "refinement_width": 0}
    api.train(cases, tmp_path / "m.safetensors", key_graph_epochs=8, segment_epochs=2, device="cpu", **sizes)
    row = api.compare(cases[0], tmp_path / "m.safetensors", count=2).report["measures"][0]
    assert row["measure"] == "left-mca proximal diameter" and row["value"] == pytest.approx(row["median"], rel=0.1)
    centerlines = with_rows_changed(cases[0], forget_areas)
    inscribed = api.compare(centerlines, tmp_path / "m.safetensors", count=2).report["measures"][0]
    assert "inscribed" in inscribed["measure"] and inscribed["percentile"] == pytest.approx(row["percentile"], abs=2)
    usual_mm = api.generate(tmp_path / "m.safetensors").rows[0]["left_mca_proximal_diameter_mm"]
    assert usual_mm < 0.8 * row["low"]
    assert api.generate(tmp_path / "m.safetensors", where={"left_mca_proximal_diameter_mm": (None, 1.1 * usual_mm)})


@pytest.mark.parametrize("side_without_areas", ["patient", "cohort"])
def test_a_lumen_is_never_ranked_among_inscribed_diameters(side_without_areas):
    patient, *others = [replace(flattened(case, 0.7), origin=api.Origin.IMPORTED) for case in cohort(13)]
    expected = api.compare(patient, "none", cohort=others).report["measures"][0]
    if side_without_areas == "patient":
        patient = with_rows_changed(patient, forget_areas)
    else:
        others = [with_rows_changed(case, forget_areas) for case in others]
    report = api.compare(patient, "none", cohort=others).report
    row = report["measures"][0]
    assert "inscribed" in row["measure"] and "inscribed" not in expected["measure"]
    assert 5 < row["percentile"] < 95 and row["percentile"] == pytest.approx(expected["percentile"], abs=2)
    assert f"The {side_without_areas} has no measured cross-sections" in report["cohort"]["text"]


def test_a_main_artery_that_is_only_a_loose_piece_is_reported_as_interrupted(heart, tmp_path):
    right = heart["right-coronary"]
    patient = replace(heart, trees=(heart["left-coronary"],), loose=(replace(right, name="loose-1"),))
    text = repr(api.compare(patient, "none", out=tmp_path))
    assert "RCA in loose-1: interrupted (it is not joined to a tree" in text
    assert "RCA in loose-1: no figure (it is not joined to a tree)" in text
    assert repr(api.read_comparison(tmp_path)) == text


def test_a_stent_keeps_the_moved_references_of_other_lesions(heart):
    comparison = api.compare(heart, "none", stents="LAD", references=["LAD:14:3", "RCA:30:60"])
    assert comparison.stented.references == (MovedReference("RCA", 30, 60),)
    row = next(row for row in comparison.report["flow"]["vessels"] if row["vessel"] == "RCA")
    assert row["stented_ffr"] == pytest.approx(row["ffr"], abs=1e-6)


def test_an_aneurysm_on_a_side_branch_with_its_parents_name_belongs_to_that_branch():
    widened = api.simulate(1, seed=4, dominance="right", aneurysm="vessel=D1,severity=100,length=8,at=14")[0]
    left = widened["left-coronary"]
    renamed = [replace(branch, name="LAD") if branch.name == "D1" else branch for branch in left.branches]
    patient = widened.with_piece_replaced(left, replace(left, branches=tuple(renamed)))
    rows = api.measure(patient).vessels
    assert [row["vessel"] for row in rows if row["aneurysm_ratio"]] == ["LAD branch 1"]


def test_vessels_that_share_a_name_have_their_own_titles(tmp_path):
    trees = [
        Tree((replace(line((0, 20 * radius, 0), (50, 20 * radius, 0), radius=radius), name="ICA"),), name=side)
        for side, radius in (("left", 1), ("right", 2))
    ]
    patient = api.Case("carotids", tuple(trees))
    comparison = api.compare(patient, "none", out=tmp_path, against=patient)
    assert [part.name for part in comparison.contents.other.parts] == ["ICA", "ICA in right"]
    assert "ICA in right: complete" in repr(comparison) == repr(api.read_comparison(tmp_path))
    stents = api.flow(patient, inflow_ml_s=1, stents="vessel=ICA in right,from=10,to=20").stents
    assert [row["vessel"] for row in stents] == ["ICA in right"]


def test_a_solver_gets_the_same_branches_as_flow_without_those_that_were_grown(heart, tmp_path, caplog):
    (completed,) = api.generate("coronary", complete=cut(heart))
    completed.save(tmp_path / "case.svzerod")
    exported = 0
    for path in (tmp_path / "case.svzerod").iterdir():
        exported += sum(vessel["vessel_name"].endswith("_seg0") for vessel in json.loads(path.read_text())["vessels"])
    assert exported == len(api.flow(completed).branches) < sum(len(tree.branches) for tree in completed.trees)
    assert "grew on are left out" in caplog.text


def test_grown_and_bridged_points_have_a_flag_each_that_a_file_keeps(heart, tmp_path):
    (completed,) = api.generate("coronary", complete=cut(heart))
    joined = api.join(completed, "right-coronary", "left-coronary")
    joined.save(tmp_path / "case.vtp")
    for case in (joined, api.read_case(tmp_path / "case.vtp")):
        grown = np.concatenate([branch.grown for branch in case.trees[0].branches])
        bridged = np.concatenate([branch.bridged for branch in case.trees[0].branches])
        assert grown.any() and bridged.any() and not (grown & bridged).any()


def test_a_moved_reference_survives_a_file_and_no_edit(heart, tmp_path):
    patient = api.compare(heart, "none", references="LAD:14:3").patient
    patient.save(tmp_path / "case.vtp")
    stored = api.read_case(tmp_path / "case.vtp")
    assert stored.references == (MovedReference("LAD", 14, 3),) and "references" not in stored.provenance
    pruned = api.prune(stored, "right-coronary")
    assert (pruned.references, pruned.edits) == ((), ("prune",))


def test_trees_that_share_a_name_keep_their_own_findings():
    trees = [Tree((line((0, 20 * radius, 0), (50, 20 * radius, 0), radius=radius),)) for radius in (1, 2)]
    rows = api.measure(api.Case("twins", tuple(trees))).vessels
    assert [row["least_diameter_mm"] for row in rows] == pytest.approx([2, 4]) and rows[0]["tree"] != rows[1]["tree"]
