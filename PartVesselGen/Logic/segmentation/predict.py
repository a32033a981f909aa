"""A model's labels and vessel probabilities for one scan."""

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
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.segmentation.model_folder import ModelFolder
from PartVesselGen.Logic.segmentation.nnunet import hosted
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.volume import USE_ZARR_ADVICE

UNLIKE_SCALE = 8.0
MAX_SCORES = 2_000_000_000
"""nnU-Net holds several copies of a score for each class and voxel, on the model's grid."""
TILE_STEP = 0.5


def check_grid(model: ModelFolder, spacing_mm: Sequence[float] | Floats) -> Floats:
    """Refuse voxels unlike the model's, and give how many of the model's lie along each of the scan's."""
    own = np.array(spacing_mm)[model.plans.transpose_forward]
    wanted = np.append(own[: 3 - len(model.configuration.spacing)], model.configuration.spacing)
    if not 1 / UNLIKE_SCALE < np.prod(own / wanted) ** (1 / 3) < UNLIKE_SCALE:
        sizes = (" x ".join(f"{side:.3g}" for side in each[::-1]) for each in (own, wanted))
        raise InputError(
            "its voxels are {} mm, and the model's {}. Check its header, or use another model.".format(*sizes)
        )
    return (own / wanted)[model.plans.transpose_backward]


def fits_in_memory(model: ModelFolder, shape: Sequence[int], spacing_mm: Sequence[float]) -> bool:
    classes = model.plans.get_label_manager(model.dataset).num_segmentation_heads
    return bool(np.prod(np.maximum(check_grid(model, spacing_mm), 1) * shape) * classes <= MAX_SCORES)


def _predict(
    model: ModelFolder,
    channels: Floats,
    spacing_mm: Sequence[float],
    device: torch.device,
    mirror: bool = False,
    progress: Progress = silent,
) -> tuple[Ints, Floats]:
    """Axes are channel, slice, row and column. The folds' scores are averaged."""
    if not fits_in_memory(model, channels.shape[1:], spacing_mm):
        raise InputError("it is too large to segment in memory on this model's grid. " + USE_ZARR_ADVICE)
    plans, configuration = model.plans, model.configuration
    with hosted():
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
            scores = predictor.predict_logits_from_preprocessed_data(torch.from_numpy(data)).cpu().float()
        manager = predictor.label_manager
        labels, chances = convert_predicted_logits_to_segmentation_with_correct_shape(
            scores, plans, configuration, manager, properties, True, torch.get_num_threads()
        )
    return labels, chances.max(axis=0) if manager.has_regions else 1 - chances[0]


def predict_on_grid(
    model: ModelFolder, images: Sequence[sitk.Image], device: torch.device, mirror: bool, progress: Progress = silent
) -> list[sitk.Image]:
    """The labels and the probabilities, on the grid of the channels, whose axes are turned as in training."""
    if not all(same_grid(images[0], image) for image in images):
        raise InputError("its channels are on different grids. Resample them to one.")
    own = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(images[0].GetDirection())
    turned = [sitk.DICOMOrient(image, "RAS") for image in images] if model.reorients else images
    values = np.stack([sitk.GetArrayViewFromImage(image) for image in turned])
    results = [
        on_grid_of(turned[0], each)
        for each in _predict(model, values, turned[0].GetSpacing()[::-1], device, mirror, progress)
    ]
    results = [sitk.DICOMOrient(image, own) for image in results] if model.reorients else results
    for image in results:
        image.CopyInformation(images[0])
    return results


def without_small_pieces(labels: Ints, least_voxels: int) -> Ints:
    """Voxels that share a face, edge or corner are one piece, whatever their labels."""
    if least_voxels < 2:
        return labels
    pieces = ndimage.label(labels, np.ones((3, 3, 3)))[0]
    vessel, kept = np.nonzero(labels), labels.copy()
    kept[vessel] *= (np.bincount(pieces[vessel], minlength=1) >= least_voxels)[pieces[vessel]]
    return kept
