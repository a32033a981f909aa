"""What users stored with release 0.3.0. The archive holds its output for the inputs of Testing/test_release_0_2.py."""

import tarfile
from pathlib import Path

import pytest

from PartVesselGen.Logic import api

EXTRACTED = "extract inputs --out extracted --method voxel --format vtp,swc"
NARROWED = (
    "extract inputs/lines.swc --out narrowed --method voxel --root 0,0,0 --max-gap 2 --spacing 0.5 --seed 3 "
    "--stenosis severity=40:60,length=6"
)


@pytest.fixture(autouse=True)
def stored(repository, tmp_path, monkeypatch):
    with tarfile.open(repository / "Testing" / "data" / "release-0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("command", "out"), [(EXTRACTED, "extracted"), (NARROWED, "narrowed")])
def test_finished_cases_are_skipped_until_an_option_changes(command, out, cli):
    summary = Path(out, "summary.csv")
    before = summary.read_bytes()
    status, printed, _ = cli(*command.split())
    assert status == 0 and "skipped" in printed and "done" not in printed and summary.read_bytes() == before
    status, printed, _ = cli(*command.split(), "--max-gap=1")
    assert status == 0 and "skipped" not in printed


@pytest.mark.parametrize(
    "command", ["simulate --format swc --out simulated", "export inputs/mask.nii.gz --out stores --format zarr"]
)
def test_a_command_replaces_its_own_results_without_overwrite(command, cli):
    assert cli(*command.split())[0] == 0


def test_a_saved_case_is_replaced_for_its_own_patient_alone():
    with pytest.raises(api.InputError, match="same patient"):
        api.simulate(1)[0].save("saved.vtp")
    api.read_case("narrowed/lines.vtp").save("saved.vtp")
