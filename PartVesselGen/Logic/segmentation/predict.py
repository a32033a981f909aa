"""Runs nnU-Net inference on one in-memory scan, giving labels and vessel probabilities."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import SimpleITK as sitk
import torch
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.inference.sliding_window_prediction import compute_steps_for_sliding_window
from scipy import ndimage

from PartVesselGen.Logic.formats.scans import on_grid_of, same_grid
from PartVesselGen.Logic.runtime import InputError, Progress, silent
from PartVesselGen.Logic.segmentation.model_folder import ModelFolder
from PartVesselGen.Logic.segmentation.nnunet import nnunet_environment
from PartVesselGen.Logic.vessels import Floats, Ints
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE

MAX_SPACING_RATIO = 8.0
MAX_LOGITS = 2_000_000_000
"""Limit on classes times voxels after resampling. nnU-Net keeps several copies of the logits in memory."""
TILE_STEP = 0.5


def check_grid(model: ModelFolder, spacing_mm: Sequence[float] | Floats) -> Floats:
    """Return the ratio of the scan's spacing to the model's on each axis, refusing a scan of a very different scale."""
    spacing = np.array(spacing_mm)[model.plans.transpose_forward]
    target = np.append(spacing[: 3 - len(model.configuration.spacing)], model.configuration.spacing)
    if not 1 / MAX_SPACING_RATIO < np.prod(spacing / target) ** (1 / 3) < MAX_SPACING_RATIO:
        sizes = (" x ".join(f"{side:.3g}" for side in each[::-1]) for each in (spacing, target))
        raise InputError(
            "its voxels are {} mm, and the model's {}. Check its header, or use another model.".format(*sizes)
        )
    return (spacing / target)[model.plans.transpose_backward]


def _predict(
    model: ModelFolder,
    channels: Floats,
    spacing_mm: Sequence[float],
    device: torch.device,
    mirror: bool = False,
    progress: Progress = silent,
) -> tuple[Ints, Floats]:
    """Return labels and vessel probabilities for a (channel, z, y, x) array, averaging the logits of all folds."""
    classes = model.plans.get_label_manager(model.dataset).num_segmentation_heads
    if np.prod(np.maximum(check_grid(model, spacing_mm), 1) * channels.shape[1:]) * classes > MAX_LOGITS:
        raise InputError("it is too large to segment in memory on this model's grid. " + USE_ZARR_ADVICE)
    plans, configuration = model.plans, model.configuration
    with nnunet_environment():
        predictor = nnUNetPredictor(TILE_STEP, use_mirroring=mirror, device=device, allow_tqdm=False)
        predictor.manual_initialization(
            model.network, plans, configuration, model.folds, model.dataset, "nnUNetTrainer", model.mirror_axes
        )
        data, _, properties = configuration.preprocessor_class(verbose=False).run_case_npy(
            channels, None, {"spacing": list(spacing_mm)}, plans, configuration, model.dataset
        )
        patch, done = [1, *configuration.patch_size][-3:], count(1)
        steps = compute_steps_for_sliding_window(np.maximum(data.shape[1:], patch), patch, TILE_STEP)
        tiles = np.prod([len(each) for each in steps[-len(configuration.patch_size) :]])
        tiles *= data.shape[1] if len(configuration.patch_size) == 2 else 1
        total = int(tiles) * len(model.folds) * 2 ** len((mirror and model.mirror_axes) or ())
        with model.network.register_forward_hook(lambda *_: progress("Segmenting", min(next(done), total), total)):
            logits = predictor.predict_logits_from_preprocessed_data(torch.from_numpy(data)).cpu().float()
        manager = predictor.label_manager
        labels, probabilities = convert_predicted_logits_to_segmentation_with_correct_shape(
            logits, plans, configuration, manager, properties, True, torch.get_num_threads()
        )
    return labels, probabilities.max(axis=0) if manager.has_regions else 1 - probabilities[0]


def predict_on_grid(
    model: ModelFolder, images: Sequence[sitk.Image], device: torch.device, mirror: bool, progress: Progress = silent
) -> list[sitk.Image]:
    """Segment a scan, given as one image per channel; return its labels and vessel probabilities on the same grid."""
    if not all(same_grid(images[0], image) for image in images):
        raise InputError("its channels are on different grids. Resample them to one.")
    orientation = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(images[0].GetDirection())
    oriented = [sitk.DICOMOrient(image, "RAS") for image in images] if model.reorients else images
    values = np.stack([sitk.GetArrayViewFromImage(image) for image in oriented])
    arrays = _predict(model, values, oriented[0].GetSpacing()[::-1], device, mirror, progress)
    results = [on_grid_of(oriented[0], array) for array in arrays]
    results = [sitk.DICOMOrient(image, orientation) for image in results] if model.reorients else results
    for image in results:
        image.CopyInformation(images[0])
    return results


def without_small_pieces(labels: Ints, least_voxels: int) -> Ints:
    """Remove 26-connected foreground components smaller than `least_voxels`, treating all labels as foreground."""
    if least_voxels < 2:
        return labels
    components = ndimage.label(labels, np.ones((3, 3, 3)))[0]
    vessel, kept = np.nonzero(labels), labels.copy()
    kept[vessel] *= (np.bincount(components[vessel], minlength=1) >= least_voxels)[components[vessel]]
    return kept
