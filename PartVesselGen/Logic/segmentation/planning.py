"""Runs nnU-Net's fingerprint extraction, experiment planning and preprocessing in the current process."""

import json
import logging
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.experiment_planning.experiment_planners.network_topology import get_pool_and_conv_props
from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIOWithReorient
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from PartVesselGen.Logic.runtime import InputError, Progress
from PartVesselGen.Logic.segmentation.model_folder import ModelFolder
from PartVesselGen.Logic.segmentation.nnunet import CONFIGURATION, nnunet_environment

log = logging.getLogger(__name__)

DATASET = "Dataset001_Vessels"
INTENSITY_SAMPLES = 10_000_000
AIR_HU = -800
SMALL_FEATURES, SMALL_VOXELS, SMALL_BATCH = 8, 32_000, 4
"""First-stage channels, patch voxels and batch size of the small network, which a CPU can train in minutes."""
_TOO_THIN = "the scans are too small or thin for a 3D network. Give volumes of 16 voxels a side or more."


def case_id(number: int) -> str:
    """Return a case's nnU-Net identifier. It is a number, so that no patient's name reaches the model."""
    return f"case_{number:04d}"


def nnunet_paths(work: Path) -> dict[str, Path]:
    return {name: work / name for name in ("raw", "preprocessed", "results")}


def prepare(
    pairs: Iterable[tuple[sitk.Image, sitk.Image]],
    count: int,
    work: Path,
    ct: bool,
    small: bool,
    start: ModelFolder | None,
    progress: Progress,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Plan and preprocess (scan, label) pairs in `work`, and return the contents of plans.json and dataset.json.

    When fine-tuning from the model `start`, its architecture, patch size and batch size are kept.
    """
    raw, preprocessed = (work / name / DATASET for name in ("raw", "preprocessed"))
    for folder in (raw / "imagesTr", raw / "labelsTr", preprocessed):
        folder.mkdir(parents=True, exist_ok=True)
    files, analyses, minima, labels = [], [], [], 1
    samples = INTENSITY_SAMPLES // max(count, 100)
    for number, (image, label) in enumerate(pairs):
        image_file = str(raw / "imagesTr" / f"{case_id(number)}_0000.nrrd")
        label_file = str(raw / "labelsTr" / f"{case_id(number)}.nrrd")
        files.append(([image_file], label_file))
        sitk.WriteImage(image, image_file)
        sitk.WriteImage(label, label_file, useCompression=True)
        minima.append(sitk.GetArrayViewFromImage(image).min())
        labels = max(labels, int(sitk.GetArrayViewFromImage(label).max()))
        analyses.append(DatasetFingerprintExtractor.analyze_case(*files[-1], SimpleITKIOWithReorient, samples))
        progress("Reading scans", number + 1, count)
    dataset = {
        "channel_names": {"0": "CT" if ct or np.median(minima) < AIR_HU else "intensity"},
        "labels": {"background": 0} | {"vessel" if labels == 1 else f"vessel {n}": n for n in range(1, labels + 1)},
        "numTraining": count,
        "file_ending": ".nrrd",
        "overwrite_image_reader_writer": SimpleITKIOWithReorient.__name__,
    }
    # Without an explicit file list, nnU-Net starts a process pool to find the files.
    listing = {case_id(number): {"images": images, "label": label} for number, (images, label) in enumerate(files)}
    (raw / "dataset.json").write_text(json.dumps(dataset | {"dataset": listing}))
    (preprocessed / "dataset_fingerprint.json").write_text(json.dumps(_fingerprint(analyses)))
    with nnunet_environment(**nnunet_paths(work), n_proc_DA="1"):
        plans = _plan(preprocessed, small, start)
        manager = PlansManager(plans)
        configuration = manager.get_configuration(CONFIGURATION)
        (cases := preprocessed / configuration.data_identifier).mkdir(exist_ok=True)
        for number, (images, label_file) in enumerate(files):
            DefaultPreprocessor(verbose=False).run_case_save(
                str(cases / case_id(number)), images, label_file, manager, configuration, dataset
            )
            progress("Preprocessing", number + 1, count)
    shutil.rmtree(raw)
    return plans, dataset | {"file_ending": ".nii.gz"}


def _fingerprint(analyses: list[Any]) -> dict[str, Any]:
    """Combine the per-case analyses into the contents of nnU-Net's dataset_fingerprint.json."""
    shapes, spacings, samples, _, relative_sizes = zip(*analyses, strict=True)
    if not len(values := np.concatenate([sample[0] for sample in samples])):
        raise InputError("every label volume is empty. Check the labels.")
    # These go into the model. nnU-Net does not use the extremes, each of which would be one patient's.
    percentiles = {"min": 0.5, "percentile_00_5": 0.5, "median": 50, "percentile_99_5": 99.5, "max": 99.5}
    intensities = {name: float(np.percentile(values, level)) for name, level in percentiles.items()}
    return {
        "spacings": np.array(spacings).tolist(),
        "shapes_after_crop": shapes,
        "foreground_intensity_properties_per_channel": {
            "0": intensities | {"mean": float(values.mean()), "std": float(values.std())}
        },
        "median_relative_size_after_cropping": float(np.median(relative_sizes)),
    }


def _plan(preprocessed: Path, small: bool, start: ModelFolder | None) -> dict[str, Any]:
    planner = ExperimentPlanner(DATASET)
    planner.lowres_creation_threshold = 0
    try:
        planner.plan_experiment()
        plans: dict[str, Any] = json.loads((preprocessed / "nnUNetPlans.json").read_bytes())
        plan = plans["configurations"][CONFIGURATION]
    except (AssertionError, IndexError, KeyError, ValueError):
        raise InputError(_TOO_THIN) from None
    if small:
        _use_small_network(plan)
    if start:
        if plan["normalization_schemes"] != start.configuration.normalization_schemes:
            log.warning("The model to start from normalised its scans in another way, so it will help less.")
        plan |= {key: start.configuration.configuration[key] for key in ("architecture", "patch_size", "batch_size")}
    if plan["architecture"]["arch_kwargs"]["n_stages"] < 3 or min(plan["patch_size"]) < 4:
        raise InputError(_TOO_THIN)
    return plans | {"configurations": {CONFIGURATION: plan}}


def _use_small_network(plan: dict[str, Any]) -> None:
    """Change the plan in place to a narrow U-Net with a small patch that is roughly cubic in millimetres."""
    sides = 1 / np.array(plan["spacing"])
    sides = np.minimum(sides * (SMALL_VOXELS / sides.prod()) ** (1 / 3), plan["median_image_size_in_voxels"])
    _, strides, kernels, patch, _ = get_pool_and_conv_props(plan["spacing"], np.maximum(sides, 8).astype(int), 4, 3)
    stages = len(strides)
    plan |= {"patch_size": np.array(patch).tolist(), "batch_size": SMALL_BATCH, "batch_dice": True}
    plan["architecture"]["arch_kwargs"] |= {
        "n_stages": stages,
        "features_per_stage": [SMALL_FEATURES * 2 ** min(stage, 3) for stage in range(stages)],
        "kernel_sizes": np.array(kernels).tolist(),
        "strides": np.array(strides).tolist(),
        "n_conv_per_stage": [2] * stages,
        "n_conv_per_stage_decoder": [1] * (stages - 1),
        # A small patch often holds no vessel, and instance normalisation would then raise its noise to full contrast.
        "norm_op": "torch.nn.BatchNorm3d",
    }
