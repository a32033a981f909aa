"""What makes a comparison quick: the findings come first, and the shipped model's samples are stored."""

import json

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.artery_norms import artery_norms
from PartVesselGen.Logic.comparison.model_samples import STORED_COUNT, STORED_SEED, stored_samples
from PartVesselGen.Logic.generator.model import load_model
from PartVesselGen.Logic.generator.sampling import SamplingOptions, sample_cases

QUICK = "--method=voxel", "--count=4"


@pytest.mark.parametrize("sex", [None, "female", "male"])
def test_the_stored_samples_are_those_that_the_shipped_model_gives(sex):
    model = load_model("coronary")
    stored = stored_samples(model.fingerprint, sex, STORED_SEED, range(STORED_COUNT))
    assert stored, "Run `python -m tools.store_samples`."
    fresh = sample_cases(model, 2, STORED_SEED, SamplingOptions(sex=sex), "cpu", first=STORED_COUNT - 2)
    for kept, made in zip(stored.cases[-2:], fresh, strict=True):
        assert (kept.name, kept.origin, kept.provenance) == (made.name, made.origin, made.provenance)
        for one, other in zip(kept.trees, made.trees, strict=True):
            assert [each.name for each in one.branches] == [each.name for each in other.branches]
            np.testing.assert_allclose(one.rows, other.rows, atol=0.01)


def test_the_stored_norms_are_those_of_the_stored_samples():
    stored = stored_samples(load_model("coronary").fingerprint, None, STORED_SEED, range(STORED_COUNT))
    fresh = artery_norms(stored.cases)
    assert stored.norms.arteries.keys() == fresh.arteries.keys()
    for name, norm in fresh.arteries.items():
        np.testing.assert_allclose(stored.norms.arteries[name].diameters_mm, norm.diameters_mm, atol=0.01)


def test_another_seed_or_model_has_no_stored_samples():
    assert stored_samples(load_model("coronary").fingerprint, None, STORED_SEED + 1, range(4)) is None
    assert stored_samples(load_model("cerebral").fingerprint, None, STORED_SEED, range(4)) is None


def test_a_program_gets_the_reports_findings_before_it_is_written(cli, tmp_path):
    status, _, errors = cli("compare", api.SAMPLE, *QUICK, "--out", tmp_path, "--json", "--progress=json")
    lines = [json.loads(line) for line in errors.splitlines() if line.startswith("{")]
    (early,) = (line for line in lines if "early" in line)
    report = json.loads((tmp_path / "report.json").read_text())
    assert status == 0 and report["lesions"] and early is not lines[-1]
    for key in "lesions", "flow":
        assert early["early"][key] == report[key]


def test_the_findings_are_printed_once(cli, tmp_path):
    status, printed, _ = cli("compare", api.SAMPLE, *QUICK, "--out", tmp_path)
    assert status == 0 and printed.count(printed.splitlines()[0]) == 1
    assert "LAD" in printed and printed.splitlines()[-1].startswith("Open ")
