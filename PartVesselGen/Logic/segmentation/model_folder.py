"""Loads a trained nnU-Net model folder safely, without running code that its checkpoints or plans refer to."""

import json
import math
import pickle
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nnunetv2
import numpy as np
import torch
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.utilities.find_class_by_name import recursive_find_python_class
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from PartVesselGen.Logic.formats.json_values import check_format_version
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.segmentation.nnunet import nnunet_environment

CARD = "partvesselgen.json"
"""The model card, which says how a model was trained. A model from nnU-Net itself has none."""
CARD_VERSION = 1
CHECKPOINTS = ("checkpoint_final.pth", "checkpoint_best.pth")
"""The names of a fold's checkpoint, in order of preference."""
MAX_PATCH_VOXELS = 20_000_000
_ALLOWED_NETWORKS = {"PlainConvUNet", "ResidualEncoderUNet", "ResidualUNet"}
_RESAMPLERS = "resample_data_or_seg_to_shape|resample_torch_fornnunet|resample_torch_simple|no_resampling_hack"
_ALLOWED_PLAN_VALUES = {
    "label_manager": "LabelManager",
    "preprocessor_name": "DefaultPreprocessor",
    "normalization_schemes": r"(ZScore|CT|No|RescaleTo01|RGBTo01)Normalization",
    "resampling_fn_data": _RESAMPLERS,
    "resampling_fn_seg": _RESAMPLERS,
    "resampling_fn_probabilities": _RESAMPLERS,
}
"""Allow-list patterns for the plans entries whose values nnU-Net imports and calls."""


@dataclass(frozen=True, eq=False)
class ModelFolder:
    """A loaded nnU-Net model: its plans, dataset.json, network and one state dict per fold."""

    plans: PlansManager
    configuration: ConfigurationManager
    dataset: dict[str, Any]
    network: torch.nn.Module
    folds: list[dict[str, torch.Tensor]]
    mirror_axes: tuple[int, ...] | None
    simulated: bool
    """Whether the model was trained on synthetic scans only."""

    @property
    def channels(self) -> int:
        return _channel_count(self.dataset)

    @property
    def reorients(self) -> bool:
        """Whether the training images were reoriented to RAS, so that inputs must be too."""
        return "Reorient" in str(self.plans.plans.get("image_reader_writer"))


def open_folder(folder: Path, folds: list[str] | None = None) -> ModelFolder:
    """Load the given folds of the model in `folder`. The default is every numbered fold, or else `fold_all`."""
    with about(folder):
        folder = _find_model(folder)
        files = _checkpoint_files(folder, folds)
        checkpoints = [_load_checkpoint(file) for file in files]
        try:
            plans = json.loads((folder / "plans.json").read_bytes())
            dataset = json.loads((folder / "dataset.json").read_bytes())
            card = json.loads((folder / CARD).read_bytes()) if (folder / CARD).exists() else {}
            check_format_version(card.get("format_version", CARD_VERSION), CARD_VERSION)
            model = _build_model(PlansManager(plans), dataset, checkpoints, bool(card.get("simulated")))
            _check_processing(model)
            return model
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"its plans.json, dataset.json or weights lack {error}. Copy it whole again.") from None
        except (ArithmeticError, AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
            raise InputError(
                "its plans.json, dataset.json and weights do not make a standard nnU-Net. Copy the whole folder "
                "again; a network that needs its own trainer's code is not supported."
            ) from None


def _find_model(folder: Path) -> Path:
    """Return the folder that has plans.json. Downloaded models are often nested in dataset and trainer folders."""
    if not folder.is_dir():
        raise InputError("there is no such folder. Give an nnU-Net model folder.")
    candidates: list[Path] = []
    for pattern in ("plans.json", "*/plans.json", "*/*/plans.json"):
        candidates.extend(path.parent for path in sorted(folder.glob(pattern)))
    if len(candidates) > 1 and folder not in candidates:
        raise InputError(f"it holds several models: {', '.join(path.name for path in candidates)}. Give one of them.")
    if candidates:
        folder = candidates[0]
    missing = [name for name in ("plans.json", "dataset.json", "fold_*") if not any(folder.glob(name))]
    if missing:
        raise InputError(
            f"it is not an nnU-Net model, as it has no {', '.join(missing)}. Give a trained model's folder."
        )
    return folder


def _checkpoint_files(folder: Path, folds: list[str] | None) -> list[Path]:
    """Return the checkpoint of each of the `folds`. The default is every numbered fold, or else every fold."""
    files = {}
    for name in reversed(CHECKPOINTS):  # The preferred name comes last, and so replaces the other.
        for path in sorted(folder.glob(f"fold_*/{name}")):
            files[path.parent.name.removeprefix("fold_")] = path
    if not files:
        raise InputError(f"none of its folds has {CHECKPOINTS[0]}. Finish its training.")
    if not folds:
        numbered_folds = [fold for fold in files if fold.isdigit()]
        folds = numbered_folds or list(files)
    for fold in folds:
        if fold not in files:
            raise InputError(f"it has no fold {fold}. Choose from {', '.join(files)}.")
    return [files[fold] for fold in folds]


def _load_checkpoint(file: Path) -> dict[str, Any]:
    """Load a checkpoint with torch's restricted unpickler, allowing only tensors and NumPy numbers."""
    if torch.torch_version.TorchVersion(torch.__version__) < "2.7":
        raise InputError("this torch is too old to read checkpoints safely. Upgrade it to 2.7 or later.")
    with about(file), torch.serialization.safe_globals(_numpy_globals()):
        try:
            if _has_wrong_checksum(file):
                raise pickle.UnpicklingError
            return dict(torch.load(file, "cpu", weights_only=True))
        except pickle.UnpicklingError:
            raise InputError(
                "it is damaged, or holds code as well as weights, which is never run. Get it again."
            ) from None
        except (EOFError, IndexError, KeyError, OSError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile):
            raise InputError("it is cut off, or not a checkpoint. Copy it again.") from None


def _numpy_globals() -> list[Any]:
    """Return the globals needed to unpickle NumPy scalars and arrays, which nnU-Net's training curves consist of."""
    allowed: list[Any] = [np.dtype, np.ndarray]
    allowed.extend(type(np.dtype(code)) for code in "?bhilqefd")  # Boolean, signed integer and float dtypes.
    constructors: list[Any] = [np.float32(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
    for constructor in constructors:
        for module in ("numpy.core.multiarray", "numpy._core.multiarray"):  # NumPy 2 renamed it.
            allowed.append((constructor, f"{module}.{constructor.__name__}"))
    return allowed


def _has_wrong_checksum(file: Path) -> bool:
    """Return whether a checkpoint has checksums and fails them. torch does not verify the ones that it writes."""
    if not zipfile.is_zipfile(file):
        return False
    with zipfile.ZipFile(file) as archive:
        has_checksums = any(entry.CRC for entry in archive.infolist())
        return has_checksums and bool(archive.testzip())


def _build_model(plans: PlansManager, dataset: dict[str, Any], checkpoints: list[Any], simulated: bool) -> ModelFolder:
    """Check that the plans name only standard nnU-Net components, then build the network and load its weights."""
    first = checkpoints[0]
    configuration = plans.get_configuration(first["init_args"]["configuration"])
    if configuration.previous_stage_name:
        raise InputError("it is the second stage of a cascade. Use its 3d_fullres or 3d_lowres model.")
    _check_named_functions(plans, configuration)
    architecture = configuration.configuration["architecture"]
    _restrict_architecture(architecture)
    input_channels = _channel_count(dataset)
    output_channels = plans.get_label_manager(dataset).num_segmentation_heads
    folds = [checkpoint["network_weights"] for checkpoint in checkpoints]
    trainer = _builtin_trainer(first["trainer_name"])
    _check_sizes(configuration, tensor_count=len(folds[0]))

    def build_network() -> Any:
        if trainer:
            return trainer.build_network_architecture(
                plans, configuration, input_channels, output_channels, enable_deep_supervision=False
            )
        return get_network_from_plans(
            architecture["network_class_name"],
            architecture["arch_kwargs"],
            architecture["_kw_requires_import"],
            input_channels,
            output_channels,
            allow_init=False,
            deep_supervision=False,
        )

    with torch.device("meta"):  # This takes no memory, however wide the plans say that the network is.
        planned_shapes = _tensor_shapes(build_network().state_dict())
    if any(_tensor_shapes(weights) != planned_shapes for weights in folds):
        raise ValueError("the weights do not fit the planned network")
    network = build_network()
    network.load_state_dict(folds[0])
    mirror_axes = first.get("inference_allowed_mirroring_axes")
    return ModelFolder(plans, configuration, dataset, network, folds, mirror_axes, simulated)


def _tensor_shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _check_named_functions(plans: PlansManager, configuration: ConfigurationManager) -> None:
    """Refuse plans that name a preprocessor, normalisation, resampler or label manager that is not nnU-Net's own."""
    for key, pattern in _ALLOWED_PLAN_VALUES.items():
        section = plans.plans if key == "label_manager" else configuration.configuration
        for name in np.ravel(section.get(key, [])):
            if not re.fullmatch(pattern, name):
                raise _not_standard(name)


def _restrict_architecture(architecture: dict[str, Any]) -> None:
    """Refuse an unknown network or layer class, and rewrite each class path in place to a trusted module."""
    network_class = architecture["network_class_name"].rpartition(".")[2]
    if network_class not in _ALLOWED_NETWORKS:
        raise _not_standard(architecture["network_class_name"])
    architecture["network_class_name"] = f"dynamic_network_architectures.architectures.unet.{network_class}"
    for key in architecture["_kw_requires_import"]:
        name = architecture["arch_kwargs"][key]
        if name is None:
            continue
        layer_class = name.rpartition(".")[2]
        layer = getattr(torch.nn, layer_class, None)
        if not (isinstance(layer, type) and issubclass(layer, torch.nn.Module)):
            raise _not_standard(name)
        architecture["arch_kwargs"][key] = f"torch.nn.{layer_class}"


def _check_sizes(configuration: ConfigurationManager, tensor_count: int) -> None:
    """Refuse an impossible patch size or network depth, before any memory is taken for it."""
    patch = configuration.patch_size
    arguments = configuration.network_arch_init_kwargs
    if len(patch) not in (2, 3) or not all(type(side) is int and side > 0 for side in patch):
        raise ValueError("the patch size is not two or three positive integers")
    if math.prod(patch) > MAX_PATCH_VOXELS:
        raise InputError(f"its patch_size is {patch}, and the limit is {MAX_PATCH_VOXELS:,} voxels. Check plans.json.")
    # The arguments whose names start with n_ count the stages, blocks and convolutions.
    layer_count = sum(np.sum(value, dtype=float) for key, value in arguments.items() if key.startswith("n_"))
    total_strides = np.prod([np.broadcast_to(stride, len(patch)) for stride in arguments["strides"]], axis=0)
    if layer_count > tensor_count:
        raise ValueError("the network has more layers than the weights have tensors")
    if (patch % total_strides).any():
        raise ValueError("the patch size is no multiple of the network's strides")


def _check_processing(model: ModelFolder) -> None:
    """Run nnU-Net's pre- and postprocessing on a tiny scan, so that incomplete plans fail on loading."""
    plans = model.plans
    configuration = model.configuration
    if len(configuration.spacing) != len(configuration.patch_size) or not min(configuration.spacing) > 0:
        raise ValueError("the spacing is not a positive number for each axis of the patch")
    if [plans.transpose_forward[axis] for axis in plans.transpose_backward] != [0, 1, 2]:
        raise ValueError("the two transpositions do not undo each other")
    model_spacing = [1.0, *configuration.spacing][-3:]  # A 2D model has no spacing between slices.
    # A spacing other than the model's makes the resampling run too.
    spacing = np.array(model_spacing)[plans.transpose_backward] * 1.5
    scan = np.random.default_rng(0).uniform(1, 200, (model.channels, 4, 4, 4)).astype(np.float32)
    with nnunet_environment():
        data, _, properties = configuration.preprocessor_class(verbose=False).run_case_npy(
            scan, None, {"spacing": list(spacing)}, plans, configuration, model.dataset
        )
        label_manager = plans.get_label_manager(model.dataset)
        logits = torch.zeros(label_manager.num_segmentation_heads, *data.shape[1:])
        convert_predicted_logits_to_segmentation_with_correct_shape(
            logits, plans, configuration, label_manager, properties, False, torch.get_num_threads()
        )


def _channel_count(dataset: dict[str, Any]) -> int:
    return len(dataset.get("channel_names") or dataset["modality"])


def _not_standard(name: str) -> InputError:
    """Return the error for plans that name code which is not part of nnU-Net."""
    return InputError(
        f"its plans name {str(name)!r}, which is no standard part of nnU-Net and is not run. Use another model."
    )


def _builtin_trainer(name: str) -> Any:
    """Return nnU-Net's own trainer variant of this name, if any. Some variants build a different network."""
    if not re.fullmatch(r"nnUNet\w*Trainer\w+", name):
        return None
    root = nnunetv2.__path__[0]
    return recursive_find_python_class(
        str(Path(root, "training", "nnUNetTrainer")), name, "nnunetv2.training.nnUNetTrainer", root
    )
