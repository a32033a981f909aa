"""What users stored with release 0.2.0. The archive holds its output for the synthetic shapes of Testing/shapes.py."""

import tarfile

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.scene.case_nodes import is_case_node
from PartVesselGen.Logic.scene.standalone import StandaloneScene

EXTRACTED = "extract inputs --out extracted --method voxel --format vtp,swc"
NARROWED = (
    "extract inputs/lines.swc --out narrowed --method voxel --root 0,0,0 --max-gap 2 --spacing 0.5 --seed 3 "
    "--stenosis severity=40:60,length=6"
)


@pytest.fixture(autouse=True)
def stored(repository, tmp_path, monkeypatch):
    with tarfile.open(repository / "Testing" / "data" / "release-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def rows_of(case):
    return np.concatenate([tree.rows for tree in case.pieces])


@pytest.mark.parametrize("command", [EXTRACTED, NARROWED])
def test_a_finished_folder_is_still_skipped_until_an_option_changes(command, cli, tmp_path):
    summary = tmp_path / command.split()[3] / "summary.csv"
    before = summary.read_bytes()
    for _ in range(2):
        status, printed, _ = cli(*command.split())
        assert status == 0 and "skipped" in printed and "done" not in printed and summary.read_bytes() == before
    status, printed, _ = cli(*command.split(), "--max-gap=1")
    assert status == 0 and "skipped" not in printed


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_model_gives_the_same_cases_and_may_replace_them(recipe):
    old = [api.read_case(f"{recipe}/000{number}.vtp") for number in range(2)]
    for before, after in zip(old, api.generate(f"{recipe}.safetensors", 2, 1, recipe), strict=True):
        np.testing.assert_allclose(rows_of(after), rows_of(before), atol=1e-4)
        assert after.provenance == before.provenance
    with pytest.raises(api.InputError, match="same patient or model"):
        api.generate("cerebral", 2, 1, "default" if recipe == "paper" else "paper")


def test_a_manifest_with_negative_numbers_is_still_known(cli, tmp_path):
    before = (tmp_path / "simulated" / "manifest.csv").read_bytes()
    status, *_ = cli("simulate", "--count=1", "--stenosis=vessel=LAD,severity=40:70", "--format=swc", "--out=simulated")
    assert status == 0 and b",-34." in before


@pytest.mark.parametrize(
    ("command", "file", "old", "new"),
    [
        (EXTRACTED, "extracted/summary.csv", b"imported", b"checked by me"),
        (EXTRACTED, "extracted/summary.csv", b",error", b",error,age"),
        ("generate --model paper.safetensors --count 2 --out paper", "paper/manifest.csv", b"done,,", b"done,ugly,"),
        ("generate --model paper.safetensors --count 2 --out paper", "paper/manifest.csv", b",error", b",error,age"),
    ],
)
def test_a_table_that_was_edited_is_kept(command, file, old, new, cli, tmp_path):
    (tmp_path / file).write_bytes(edited := (tmp_path / file).read_bytes().replace(old, new))
    assert cli(*command.split())[0] == 2 and (tmp_path / file).read_bytes() == edited


def test_a_report_opens_and_is_replaced_for_its_own_patient_alone():
    comparison = api.read_comparison("report")
    assert comparison.patient.name == "patient" and len(comparison.closest_meshes[0].triangles)
    with pytest.raises(api.InputError, match="same patient"):
        api.compare("default/0001.vtp", "default.safetensors", "report", count=2)
    again = api.compare("patient.vtp", "default.safetensors", "report", count=2, write_scene=False)
    assert again.report["closest"][0] == pytest.approx(comparison.report["closest"][0], abs=1e-4)


def test_a_case_opens_whole_from_its_file_and_from_a_scene():
    standalone = StandaloneScene()
    standalone.load("case.mrb")
    (node,) = filter(is_case_node, standalone.scene.GetNodes())
    from_file, from_scene = api.read_case("narrowed/lines.vtp"), api.read_case(node)
    np.testing.assert_allclose(rows_of(from_scene), rows_of(from_file))
    assert 40 < from_scene.lesions[0].severity_percent == from_file.lesions[0].severity_percent < 60
    assert api.read_case("extracted/mask.vtp").mask and api.read_case("stores/mask.ome.zarr").trees


def test_a_finished_case_that_it_misread_is_made_again(cli):
    assert api.read_case("misread/dendrite.vtp").trees[0].name == "left-mca"
    for word in "done", "skipped":
        assert word in cli("extract", "dendrite.swc", "--out=misread", "--method=voxel")[1]
    assert api.read_case("misread/dendrite.vtp").trees[0].name == "tree-1"
