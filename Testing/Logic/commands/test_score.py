"""`score` on files and folders."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.vessels import LabelVolume
from tools.make_sample import write_segmentation

TRUTH = np.zeros((20, 24, 28), np.uint8)
TRUTH[3:17, 6:10, 8:12] = TRUTH[9:11, 6:20, 9:11] = 1
PREDICTED = np.roll(TRUTH, 1, axis=2)
PREDICTED[1, 22, 25] = 1


def volume(values):
    return LabelVolume(values, np.array([[0, 0, 1.5], [0, -0.5, 0], [-0.75, 0, 0]]), np.array([4.0, -8, 16]))


def write(name, values):
    Path(name).parent.mkdir(exist_ok=True)
    write_label_volume(values if isinstance(values, LabelVolume) else volume(values), Path(name))
    return name


@pytest.fixture(autouse=True)
def pair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write("predicted.nii.gz", PREDICTED), write("truth.nii.gz", TRUTH)


@pytest.fixture
def scores(cli):
    def run(*arguments, status=0):
        code, output, errors = cli("score", *arguments, "--json")
        assert code == status, errors
        return json.loads(output, parse_constant=pytest.fail)

    return run


def numbers(result):
    return {key: value for key, value in result.items() if key not in ("cases", "files")}


def test_a_pair_gives_scores_a_table_and_an_overlay_and_can_be_run_again(pair, scores):
    for _ in range(2):
        result = scores(*pair, "--tolerance", 0.75, "--out", "scores.csv", "--overlay", "errors.nrrd")
    found = (PREDICTED & TRUTH).sum()
    assert result["dice"] == pytest.approx(2 * found / (PREDICTED.sum() + TRUTH.sum()))
    assert result["nsd_0_voxels"] < result["nsd_0.75_mm"] < 1 and result["auc"] is None
    assert (result["pieces_error"], result["voxel_mm"], result["cases"][0]["note"]) == (1, 1.5, "")
    [row] = csv.DictReader(Path("scores.csv").read_text().splitlines())
    assert float(row["assd_mm"]) == pytest.approx(result["assd_mm"], rel=1e-5)
    overlay = sitk.Resample(
        sitk.ReadImage("errors.nrrd"), sitk.ReadImage(pair[1]), interpolator=sitk.sitkNearestNeighbor
    )
    assert (
        sitk.GetArrayFromImage(overlay) == np.select([PREDICTED & TRUTH > 0, TRUTH > 0, PREDICTED > 0], [1, 2, 3])
    ).all()


@pytest.mark.parametrize("side", [0, 1])
def test_turned_axes_and_a_cropped_segmentation_change_no_score(pair, scores, side):
    expected, files = numbers(scores(*pair)), list(pair)
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(pair[side]) * 255, "IRP"), "turned.nrrd")
    write_segmentation(
        volume((PREDICTED, TRUTH)[side]).cropped_and_reoriented(1), "Vessels", (1, 0, 0), Path("cropped.seg.nrrd")
    )
    for files[side] in ("turned.nrrd", "cropped.seg.nrrd"):
        result = scores(*files)
        assert numbers(result) == expected
        assert "voxel for voxel" in result["cases"][0]["note"]
    assert numbers(scores(*files, "--segment", "vessels")) == expected


def test_a_finer_grid_is_resampled_and_that_is_stated(pair, cli):
    coarse = volume(TRUTH)
    fine = LabelVolume(
        np.kron(TRUTH, np.ones((3, 3, 3), np.uint8)), coarse.axes_mm / 3, coarse.to_mm(np.full(3, -1 / 3))
    )
    status, output, errors = cli("score", write("fine.nrrd", fine), pair[1])
    assert status == 0 and output.split()[:2] == ["dice", "1"] and "resampled" in errors


def test_a_probability_map_has_an_auc_and_is_cut_at_a_half(pair, scores):
    result = scores(
        write("probabilities.nii.gz", np.float32(0.1) + np.float32(0.3) * (PREDICTED + 2 * TRUTH) / 1.0001), pair[1]
    )
    assert (result["auc"], result["dice"]) == (1, 1)


def test_folders_give_means_and_name_every_case_that_is_left_out(scores):
    for name, values in {"a": TRUTH, "empty": 0 * TRUTH, "lone": TRUTH, "cut": TRUTH}.items():
        write(f"predictions/{name}.nii.gz", values)
    for name in ("a.label", "empty", "forgotten", "cut"):
        write(f"truths/{name}.nrrd", TRUTH)
    Path("predictions/cut.nii.gz").write_bytes(b"short")
    result = scores("predictions", "truths", status=1)
    assert [(case["case"], case["hd95_mm"]) for case in result["cases"]] == [("a", 0), ("empty", None)]
    assert set(result["failed"]) == {"lone", "forgotten", "cut"}
    assert (result["dice"], result["hd95_mm"], result["undefined"]["hd95_mm"]) == (0.5, 0, ["empty"])
    assert {row["recall"] for row in result["recall_by_radius"]} == {0.5}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("scan.nrrd truth.nii.gz", "grey values"),
        ("predicted.nii.gz probabilities.nrrd", "grey values"),
        ("far.nrrd truth.nii.gz", "do not overlap"),
        ("absent.nrrd truth.nii.gz", "no such file"),
        ("one two", "no case is on both sides"),
        (". . --overlay new.nrrd", "shows one case"),
        ("predicted.nii.gz truth.nii.gz --tolerance -1", "--tolerance is -1"),
        ("predicted.nii.gz truth.nii.gz --segment aorta", "'aorta'"),
        ("predicted.nii.gz truth.nii.gz --overlay truth.nii.gz", "would replace this input"),
        ("predicted.nii.gz truth.nii.gz --overlay scan.nrrd", "not made by this command"),
        ("predicted.nii.gz truth.nii.gz --overlay errors.png", "not a volume's name"),
        ("predicted.nii.gz truth.nii.gz --out notes.csv", "not made by this command"),
        ("predicted.nii.gz truth.nii.gz --out one", "it is a folder"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_no_file_changes(cli, arguments, cause):
    write("scan.nrrd", np.random.default_rng(0).integers(1, 900, TRUTH.shape, np.int16))
    write("probabilities.nrrd", TRUTH * np.float32(0.5) + PREDICTED * np.float32(0.2))
    write("far.nrrd", replace(volume(TRUTH), origin_mm=np.full(3, 500.0)))
    write("one/a.nrrd", TRUTH), write("two/b.nrrd", TRUTH), Path("notes.csv").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    status, _, errors = cli("score", *arguments.split())
    assert status == 2 and cause in errors.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_case_of_centerlines_is_not_a_mask(pair):
    with pytest.raises(api.InputError, match="not a mask"):
        api.score(api.Case("case", ()), pair[1])
