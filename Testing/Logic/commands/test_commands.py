import json

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from Testing.shapes import case_of, farthest, fork, mask_of, points_of


def test_demo_writes_everything_and_says_what_to_open(cli, tmp_path):
    status, out, _ = cli("demo", "--out", tmp_path)
    assert status == 0 and str(tmp_path / "vessels.png") in out and str(tmp_path / "scene.mrb") in out
    assert {"0000.vtp", "0000.stl", "manifest.csv", "vessels.png"} <= {path.name for path in tmp_path.iterdir()}
    standalone = StandaloneScene()
    standalone.load(tmp_path / "scene.mrb")
    for tree in api.read_case(tmp_path / "0000.vtp").trees:
        bounds = np.reshape(standalone.scene.GetFirstNodeByName(f"0000 {tree.name}").GetPolyData().GetBounds(), (3, 2))
        assert bounds[:, 0] == pytest.approx((tree.rows[:, :3] - tree.rows[:, 3:4]).min(axis=0), abs=0.5)


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd"])
def test_an_exported_mask_is_extracted_in_the_same_place(suffix, cli, tmp_path):
    api.write_case(case_of(fork()), tmp_path / "a.swc")
    assert (
        cli("export", tmp_path / "a.swc", "--out", tmp_path / "b", "--format", f"{suffix},png", "--spacing", 0.4)[0]
        == 0
    )
    status, out, _ = cli("extract", tmp_path / "b", "--out", tmp_path / "c", "--json")
    assert status == 0 and json.loads(out)["cases"][0]["case"] == "a"
    assert farthest(points_of(*api.read_case(tmp_path / "c" / "a.vtp").trees), points_of(fork())) < 1


@pytest.mark.parametrize("damage", ["missing", "empty", "cut off", "noise"])
@pytest.mark.parametrize("name", ["a.nii.gz", "a.nii", "a.nrrd", "a.mha", "a.vtp", "a.safetensors"])
def test_a_bad_file_gets_one_line_status_2_and_no_output(name, damage, cli, tmp_path):
    path, out = tmp_path / name, tmp_path / "out"
    if name == "a.vtp":
        api.write_case(case_of(fork()), path)
    elif name == "a.safetensors":
        path.write_bytes(api.shipped_models()["cerebral"].read_bytes())
    else:
        write_label_volume(mask_of(fork()), path)
    whole = path.read_bytes()
    path.write_bytes({"cut off": whole[: len(whole) * 3 // 4], "noise": b"noise\xff" * 99}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    status, _, errors = cli(*(["generate", "--model"] if name == "a.safetensors" else ["extract"]), path, "--out", out)
    assert status == 2 and errors.count("\n") == 1 and errors.startswith(str(path)), errors
    assert not out.exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["generate", "--model", "cerebral", "--count", "0"],
        ["generate", "--model", "cerebral", "--seed", "-1"],
        ["generate", "--model", "cerebral", "--format", "obj"],
        ["generate", "--model", "cerebral", "--device", "cuda:99"],
        ["generate", "--model", "cerebral", "--count", "many"],
        ["train", ".", "--minutes", "0"],
        ["train", ".", "--segment-width", "7"],
    ],
)
def test_bad_usage_gets_one_line_and_status_2(arguments, cli, tmp_path):
    status, _, errors = cli(*arguments, "--out", tmp_path / "out")
    assert status == 2 and errors.count("\n") == 1 and not (tmp_path / "out").exists()


def test_an_input_is_never_overwritten(cli, tmp_path):
    api.write_case(case_of(fork()), tmp_path / "a.swc")
    before = (tmp_path / "a.swc").read_bytes()
    assert cli("export", tmp_path, "--out", tmp_path, "--format", "swc")[0] == 2
    assert cli("train", tmp_path, "--out", tmp_path / "a.swc")[0] == 2
    assert (tmp_path / "a.swc").read_bytes() == before


@pytest.mark.parametrize("command", [("generate", "--model", "coronary"), ("simulate",)])
def test_new_cases_replace_only_those_of_an_earlier_run_and_never_mix_with_them(command, cli, tmp_path):
    assert [cli(*command, "--count", count, "--out", tmp_path)[0] for count in (1, 2, 1)] == [0, 0, 2]
    assert cli(*command, "--count", 2, "--format", "swc", "--out", tmp_path)[0] == 2
    (tmp_path / "0001.vtp").write_text("mine")
    assert cli(*command, "--count", 2, "--out", tmp_path)[0] == 2 and (tmp_path / "0001.vtp").read_text() == "mine"


def test_a_mistyped_out_does_not_cost_a_mask_and_the_device_is_printed(cli, tmp_path):
    api.simulate(2, out=tmp_path / "cases")
    (tmp_path / "a.nii.gz").write_text("mine")
    for command in ("train", "measure"):
        assert cli(command, tmp_path / "cases", "--out", tmp_path / "a.nii.gz")[0] == 2
    assert (tmp_path / "a.nii.gz").read_text() == "mine"
    brief = "--recipe", "paper", "--key-graph-epochs", 1, "--segment-epochs", 1, "--device", "cpu"
    assert "Device: cpu" in cli("train", tmp_path / "cases", "--out", tmp_path / "m", *brief)[2]
