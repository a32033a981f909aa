"""A segmenter whose model card has format 1 must keep working.

`Testing/data/segmenter-card-1` holds the JSON files that release 0.3.0 wrote after ten training steps on two synthetic
CT scans, with `split="half"`. Do not regenerate them. The weights are too large to store, so the tests make their own.
"""

import json
import shutil
from pathlib import Path

import pytest
import SimpleITK as sitk
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans

from PartVesselGen.Logic import api
from PartVesselGen.Logic.segmentation.model_folder import open_folder
from PartVesselGen.Logic.segmentation.training import save_checkpoint
from Testing.shapes import write_scans

STORED = Path(__file__).parents[2] / "data" / "segmenter-card-1"


def read_json(path):
    return json.loads(path.read_bytes())


def field_types(fields):
    return {name: type(value) for name, value in fields.items()}


@pytest.fixture
def stored_model(tmp_path):
    """Return a copy of the stored model, with weights that label every voxel as vessel."""
    folder = shutil.copytree(STORED, tmp_path / "model")
    architecture = read_json(folder / "plans.json")["configurations"]["3d_fullres"]["architecture"]
    network = get_network_from_plans(
        architecture["network_class_name"],
        architecture["arch_kwargs"],
        architecture["_kw_requires_import"],
        input_channels=1,
        output_channels=2,
    )
    weights = {name: torch.zeros_like(tensor) for name, tensor in network.state_dict().items()}
    for name, tensor in weights.items():
        if "seg_layers" in name and name.endswith("bias"):
            tensor[1] = 5
    checkpoint = {
        "network_weights": weights,
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": "3d_fullres"},
        "inference_allowed_mirroring_axes": (0, 1, 2),
        "steps": 10,
    }
    save_checkpoint(checkpoint, folder / "fold_0" / "checkpoint_final.pth")
    return folder


def test_a_stored_model_opens_with_its_card_plans_and_labels(stored_model):
    model = open_folder(stored_model)
    assert model.simulated
    assert model.reorients
    assert model.channels == 1
    assert len(model.folds) == 1
    assert model.dataset == read_json(STORED / "dataset.json")
    assert model.plans.plans == read_json(STORED / "plans.json")
    assert model.configuration.patch_size == [16, 32, 32]
    assert model.configuration.normalization_schemes == ["CTNormalization"]


def test_a_stored_model_segments_a_scan_and_says_that_it_learned_from_simulated_ones(stored_model, tmp_path):
    write_scans(tmp_path / "images", tmp_path / "labels", ["a"], side=16)
    report = api.segment(tmp_path / "images", stored_model, tmp_path / "out")
    assert report.cases[0]["model_simulated"] is True
    assert report.cases[0]["vessel_voxels"] == 16**3
    assert sitk.ReadImage(tmp_path / "out" / "a.nii.gz").GetSize() == (16, 16, 16)
    for stored_file in STORED.iterdir():
        assert (stored_model / stored_file.name).read_bytes() == stored_file.read_bytes()


def test_a_new_card_has_the_format_and_the_fields_of_the_stored_one(segmenter):
    stored = read_json(STORED / "partvesselgen.json")
    new = read_json(segmenter.model / "partvesselgen.json")
    assert new["format_version"] == stored["format_version"] == 1
    assert field_types(new) == field_types(stored)
    assert field_types(new["folds"]["all"]) == field_types(stored["folds"]["0"])
