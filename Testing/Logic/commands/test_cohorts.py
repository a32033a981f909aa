import csv
import json

import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from Testing.shapes import case_of, fork, line, mask_of


def tube(path, length):
    path.parent.mkdir(parents=True, exist_ok=True)
    api.write_case(case_of(line((0, 0, 0), (length, 0, 0))), path)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def statuses(report):
    return {row["case"]: row["status"] for row in report.cases}


def test_one_bad_case_does_not_stop_the_rest(cli, tmp_path):
    for name in "ac":
        write_label_volume(mask_of(fork()), tmp_path / f"{name}.nii.gz")
    (tmp_path / "b.nii.gz").write_bytes(b"no")
    status, out, errors = cli("extract", tmp_path, "--out", tmp_path / "out", "--jobs", 2, "--json")
    assert status == 1 and list(json.loads(out)["failed"]) == ["b"] and "Traceback" not in errors
    rows = table(tmp_path / "out" / "summary.csv")
    assert [(row["status"], row["method"]) for row in rows] == [("done", "vmtk"), ("failed", ""), ("done", "vmtk")]
    assert float(rows[0]["mask_covered"]) > 0.99 and "cut off" in rows[1]["error"]


def test_a_rerun_skips_only_what_is_unchanged(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    for name in "abc":
        tube(source / f"{name}.swc", 10)
    api.extract(source, out)
    tube(source / "b.swc", 20)
    (out / "c.vtp").unlink()
    assert statuses(api.extract(source, out)) == {"a": "skipped", "b": "done", "c": "done"}
    assert [row["length_mm"] for row in table(out / "summary.csv")] == ["10", "20", "10"]
    assert set(statuses(api.extract(source, out, units="cm")).values()) == {"done"}
    assert set(statuses(api.extract(source, out, "vtp,swc", units="cm")).values()) == {"done"}


def test_inputs_of_one_name_never_overwrite_each_other_in_one_run_or_in_two(tmp_path):
    for folder, length in (("x", 10), ("y", 20)):
        tube(tmp_path / "in" / folder / "a.swc", length)
        for _ in range(2):
            api.extract(tmp_path / "in" / folder, tmp_path / "apart")
    api.extract(tmp_path / "in", tmp_path / "together")
    for out, wanted in (("apart", {"a": 10, "a_2": 20}), ("together", {"x_a": 10, "y_a": 20})):
        assert {row["case"]: row["length_mm"] for row in api.measure(tmp_path / out).trees} == wanted


def test_results_beside_their_inputs_are_not_taken_for_inputs(tmp_path):
    tube(tmp_path / "a.swc", 10)
    api.extract(tmp_path, tmp_path)
    assert statuses(api.extract(tmp_path, tmp_path)) == {"a": "skipped"}


@pytest.mark.parametrize(
    ("mask", "others"),
    [
        ("7.label.nii.gz", ["7.img.nii.gz", "._7.label.nii.gz"]),
        ("1-200/7.label.nii.gz", ["1-200/7.img.nii.gz"]),
        ("segmentations/7.coronary.nii.gz", ["centerlines/7.coronary_left_centerline.vtk"]),
    ],
)
def test_imagecas_folders_are_read_as_they_come(mask, others, tmp_path):
    for name in (mask, *others):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"not a mask")
    write_label_volume(mask_of(fork()), tmp_path / mask)
    result = api.measure(tmp_path, method="voxel")
    assert [row["case"] for row in result.trees] == ["7"] and not result.failed


def test_measure_writes_three_tables_in_which_a_name_stays_text(cli, tmp_path):
    api.write_case(case_of(fork()), tmp_path / "=1+1, é.swc")
    status, out, _ = cli("measure", tmp_path, "--out", tmp_path / "t.csv", "--json")
    assert status == 0 and json.loads(out)["branches"][1]["fork_angle_deg"] is None
    assert [(row["case"], row["length_mm"]) for row in table(tmp_path / "t.csv")] == [
        ("'=1+1, é", x) for x in ("20", "25", "25")
    ]
    assert table(tmp_path / "t.trees.csv")[0]["tips"] == "2"
    assert table(tmp_path / "t.vessels.csv")[0]["vessel"] == "main path"


def test_a_rerun_spares_a_corrected_result_and_a_file_of_the_users_own(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    for name in "abc":
        tube(source / f"{name}.swc", 10)
    api.extract(source, out)
    case_of(line((0, 0, 0), (7, 0, 0))).save(out / "a.vtp", overwrite=True)
    tube(out / "b.swc", 8)
    assert set(statuses(api.extract(source, out)).values()) == {"skipped"}
    with pytest.raises(api.InputError, match=r"a\.vtp: it was changed"):
        api.extract(source, out, "vtp,swc")
    with pytest.raises(api.InputError, match=r"b\.swc: it was made by write_case"):
        api.extract(source / "b.swc", out, "swc")
    assert [api.read_case(out / name).trees[0].length_mm for name in ("a.vtp", "b.swc")] == [7, 8]


def test_a_growing_cohort_counts_each_patient_once(tmp_path):
    for patient in ("p1", "p2"):
        tube(tmp_path / patient / "label.swc", 10 + int(patient[1]))
        api.extract(tmp_path, tmp_path / "results")
    api.export(tmp_path / "results", tmp_path / "results", "swc")
    api.extract(tmp_path, tmp_path / "results", "vtp,swc")
    assert len(table(tmp_path / "results" / "summary.csv")) == len(api.measure(tmp_path).cases) == 2


def test_a_case_that_fails_on_a_rerun_is_no_longer_listed_as_done(cli, tmp_path):
    tube(tmp_path / "a.swc", 10)
    api.extract(tmp_path / "a.swc", tmp_path / "out")
    (tmp_path / "a.swc").write_text("1 2")
    assert cli("extract", tmp_path / "a.swc", "--out", tmp_path / "out")[0] == 2
    assert table(tmp_path / "out" / "summary.csv")[0]["status"] == "failed"
