import csv
import json
from dataclasses import replace

import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import Tree
from Testing.shapes import case_of, line


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture
def tube(tmp_path):
    trees = (replace(Tree((line((0, y, 0), (20, y, 0), radius=1.5),)), name=n) for y, n in ((0, "../a"), (12, "..:A")))
    loose = (Tree((line((0, 30, 0), (5, 30, 0)),), name="bit"),)
    api.write_case(api.Case("tube", tuple(trees), loose), tmp_path / "tube.vtp")
    return tmp_path / "tube.vtp"


def test_folders_are_replaced_only_while_they_are_as_written(cli, tube, tmp_path):
    out = tmp_path / "out"
    command = "export", tube, "--out", out, "--format", "vtp,cfd,phantom", "--stenosis", "tree=../a,length=6"
    assert cli(*command)[0] == 0
    assert sorted(path.name for path in (out / "tube").iterdir()) == ["_A_2", "_a"]
    assert sorted(path.name for path in (out / "tube.phantom").iterdir()) == ["_A_2.stl", "_a.stl"]
    (row,) = table(out / "summary.csv")
    assert "Loose pieces left out of cfd" in row["warnings"] and row["origin"] == "derived from a patient"
    assert float(row["lesion_1_diameter_mm"]) == pytest.approx(1.5, abs=0.05)
    assert "skipped" in cli(*command)[1]
    assert "1 done" in cli("export", tube, "--out", out, "--format=cfd", "--edge=0.8")[1]
    status, output, errors = cli("measure", out, "--out", tmp_path / "m.csv")
    assert status == 0 and "subfolders" not in errors
    assert "1 done" in output

    (result := out / "tube" / "_a" / "pressure.txt").write_text("mine")
    status, _, errors = cli(*command, "--extension=2")
    assert status == 2 and "added to" in errors and result.read_text() == "mine"


def test_a_users_folder_is_not_replaced(cli, tube, tmp_path):
    (own := tmp_path / "out" / "tube").mkdir(parents=True)
    (own / "notes.txt").write_text("mine")
    status, _, errors = cli("export", tube, "--out", own.parent, "--format=vtp,cfd")
    assert status == 2 and "not made by this command" in errors and list(own.parent.iterdir()) == [own]
    with pytest.raises(api.InputError, match="already there"):
        api.write_case(tube, own, format="cfd")
    api.write_case(case_of(line((0, 0, 0), (9, 0, 0))), tmp_path / "one.cfd")
    assert (tmp_path / "one.cfd" / "tree-1" / "model.vtp").exists()


def test_a_case_gets_the_same_lesion_whatever_the_count_and_jobs(cli, tmp_path):
    command = "simulate", "--seed=3", "--stenosis=vessel=LAD/RCA,severity=40:70,at=10:40,eccentricity=0:1"
    assert cli(*command, "--count=2", "--out", tmp_path / "a")[0] == 0
    assert cli(*command, "--count=4", "--jobs=2", "--out", tmp_path / "b")[0] == 0
    few, more = (table(tmp_path / name / "manifest.csv") for name in "ab")
    assert few == more[:2] and len({row["lesion_1_severity_percent"] for row in more}) == 4


def test_a_failed_case_is_reported_and_leaves_no_file_not_even_an_earlier_one(cli, tmp_path):
    command = "simulate", "--count=4", "--out", tmp_path, "--json"
    lengths = [row["length_mm"] for row in api.measure(api.simulate(4)).vessels if row["vessel"] == "LAD"]
    assert cli(*command)[0] == 0
    assert cli(*command, "--stenosis=vessel=LAX")[0] == 2 and len(list(tmp_path.glob("*.vtp"))) == 4
    status, output, _ = cli(*command, f"--aneurysm=vessel=LAD,severity=20,length=4,at={min(lengths)}")
    failed = json.loads(output)["failed"]
    assert status == 1 and "runs past an end" in failed[f"{lengths.index(min(lengths)):04d}"]
    for row in table(tmp_path / "manifest.csv"):
        assert (row["status"] == "done") == (tmp_path / f"{row['case']}.vtp").exists() == (row["case"] not in failed)
        assert row["error"] == failed.get(row["case"], "")
