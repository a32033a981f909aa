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

CARD, CARD_VERSION = "partvesselgen.json", 1
CHECKPOINTS = "checkpoint_final.pth", "checkpoint_best.pth"
MAX_PATCH_VOXELS = 20_000_000
_NETWORKS = {"PlainConvUNet", "ResidualEncoderUNet", "ResidualUNet"}
_ALLOWED_PLAN_VALUES = {
    "label_manager": "LabelManager",
    "preprocessor_name": "DefaultPreprocessor",
    "normalization_schemes": r"(ZScore|CT|No|RescaleTo01|RGBTo01)Normalization",
    **dict.fromkeys(
        ("resampling_fn_data", "resampling_fn_seg", "resampling_fn_probabilities"),
        "resample_data_or_seg_to_shape|resample_torch_fornnunet|resample_torch_simple|no_resampling_hack",
    ),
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
            plans, dataset = (json.loads((folder / name).read_bytes()) for name in ("plans.json", "dataset.json"))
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
    found = [path.parent for depth in range(3) for path in sorted(folder.glob("*/" * depth + "plans.json"))]
    if len(found) > 1 and folder not in found:
        raise InputError(f"it holds several models: {', '.join(path.name for path in found)}. Give one of them.")
    folder = found[0] if found else folder
    missing = [name for name in ("plans.json", "dataset.json", "fold_*") if not any(folder.glob(name))]
    if missing:
        raise InputError(
            f"it is not an nnU-Net model, as it has no {', '.join(missing)}. Give a trained model's folder."
        )
    return folder


def _checkpoint_files(folder: Path, folds: list[str] | None) -> list[Path]:
    files = {path.parent.name[5:]: path for name in CHECKPOINTS[::-1] for path in sorted(folder.glob(f"fold_*/{name}"))}
    if not files:
        raise InputError(f"none of its folds has {CHECKPOINTS[0]}. Finish its training.")
    if missing := [fold for fold in folds or () if fold not in files]:
        raise InputError(f"it has no fold {missing[0]}. Choose from {', '.join(files)}.")
    return [files[fold] for fold in folds or [fold for fold in files if fold.isdigit()] or files]


def _load_checkpoint(file: Path) -> dict[str, Any]:
    """Load a checkpoint with torch's restricted unpickler, allowing only tensors and NumPy numbers."""
    if torch.torch_version.TorchVersion(torch.__version__) < "2.7":
        raise InputError("this torch is too old to read checkpoints safely. Upgrade it to 2.7 or later.")
    # nnU-Net's checkpoints hold their training curves as NumPy scalars, whose module NumPy 2 renamed.
    constructors: tuple[Any, ...] = np.float32(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    allowed: list[Any] = [np.dtype, np.ndarray, *(type(np.dtype(code)) for code in "?bhilqefd")]
    allowed += [(f, f"numpy.{core}.multiarray.{f.__name__}") for f in constructors for core in ("core", "_core")]
    with about(file), torch.serialization.safe_globals(allowed):
        try:
            if zipfile.is_zipfile(file):  # torch does not verify the checksums that it writes.
                with zipfile.ZipFile(file) as archive:
                    if any(entry.CRC for entry in archive.infolist()) and archive.testzip():
                        raise pickle.UnpicklingError
            return dict(torch.load(file, "cpu", weights_only=True))
        except pickle.UnpicklingError:
            raise InputError(
                "it is damaged, or holds code as well as weights, which is never run. Get it again."
            ) from None
        except (EOFError, IndexError, KeyError, OSError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile):
            raise InputError("it is cut off, or not a checkpoint. Copy it again.") from None


def _build_model(plans: PlansManager, dataset: dict[str, Any], checkpoints: list[Any], simulated: bool) -> ModelFolder:
    """Check that the plans name only standard nnU-Net components, then build the network and load its weights."""
    first = checkpoints[0]
    configuration = plans.get_configuration(first["init_args"]["configuration"])
    if configuration.previous_stage_name:
        raise InputError("it is the second stage of a cascade. Use its 3d_fullres or 3d_lowres model.")
    for key, allowed in _ALLOWED_PLAN_VALUES.items():
        for name in np.ravel((plans.plans if key == "label_manager" else configuration.configuration).get(key, [])):
            _require_standard(re.fullmatch(allowed, name), name)
    architecture = configuration.configuration["architecture"]
    kind = architecture["network_class_name"].rpartition(".")[2]
    _require_standard(kind in _NETWORKS, architecture["network_class_name"])
    architecture["network_class_name"] = f"dynamic_network_architectures.architectures.unet.{kind}"
    for key in architecture["_kw_requires_import"]:
        if (name := architecture["arch_kwargs"][key]) is not None:
            layer = getattr(torch.nn, name.rpartition(".")[2], None)
            _require_standard(isinstance(layer, type) and issubclass(layer, torch.nn.Module), name)
            architecture["arch_kwargs"][key] = f"torch.nn.{name.rpartition('.')[2]}"
    sizes = _channel_count(dataset), plans.get_label_manager(dataset).num_segmentation_heads
    folds, trainer = [each["network_weights"] for each in checkpoints], _builtin_trainer(first["trainer_name"])
    _check_sizes(configuration, len(folds[0]))

    def build() -> Any:
        if trainer:
            return trainer.build_network_architecture(plans, configuration, *sizes, enable_deep_supervision=False)
        parts = (architecture[key] for key in ("network_class_name", "arch_kwargs", "_kw_requires_import"))
        return get_network_from_plans(*parts, *sizes, allow_init=False, deep_supervision=False)

    with torch.device("meta"):  # This takes no memory, however wide the plans say that the network is.
        shapes = {name: tensor.shape for name, tensor in build().state_dict().items()}
    if any({name: tensor.shape for name, tensor in weights.items()} != shapes for weights in folds):
        raise ValueError
    (network := build()).load_state_dict(folds[0])
    mirror_axes = first.get("inference_allowed_mirroring_axes")
    return ModelFolder(plans, configuration, dataset, network, folds, mirror_axes, simulated)


def _check_sizes(configuration: ConfigurationManager, tensors: int) -> None:
    """Refuse a patch or a depth that the plans cannot mean, before any memory is taken for it."""
    patch, arguments = configuration.patch_size, configuration.network_arch_init_kwargs
    if not (len(patch) in (2, 3) and all(type(side) is int and side > 0 for side in patch)):
        raise ValueError
    if math.prod(patch) > MAX_PATCH_VOXELS:
        raise InputError(f"its patch_size is {patch}, and the limit is {MAX_PATCH_VOXELS:,} voxels. Check plans.json.")
    depth = sum(np.sum(value, dtype=float) for key, value in arguments.items() if key.startswith("n_"))
    strides = np.prod([np.broadcast_to(stride, len(patch)) for stride in arguments["strides"]], axis=0)
    if depth > tensors or (patch % strides).any():
        raise ValueError


def _check_processing(model: ModelFolder) -> None:
    """Run nnU-Net's steps before and after the network on a tiny scan, so that any entry they lack shows now."""
    plans, configuration = model.plans, model.configuration
    if len(configuration.spacing) != len(configuration.patch_size) or not min(configuration.spacing) > 0:
        raise ValueError
    if [plans.transpose_forward[axis] for axis in plans.transpose_backward] != [0, 1, 2]:
        raise ValueError
    spacing = np.array([1.0, *configuration.spacing][-3:])[plans.transpose_backward] * 1.5
    scan = np.random.default_rng(0).uniform(1, 200, (model.channels, 4, 4, 4)).astype(np.float32)
    with nnunet_environment():
        data, _, properties = configuration.preprocessor_class(verbose=False).run_case_npy(
            scan, None, {"spacing": list(spacing)}, plans, configuration, model.dataset
        )
        manager = plans.get_label_manager(model.dataset)
        logits = torch.zeros(manager.num_segmentation_heads, *data.shape[1:])
        convert_predicted_logits_to_segmentation_with_correct_shape(
            logits, plans, configuration, manager, properties, False, torch.get_num_threads()
        )


def _channel_count(dataset: dict[str, Any]) -> int:
    return len(dataset.get("channel_names") or dataset["modality"])


def _require_standard(known: object, name: str) -> None:
    if not known:
        raise InputError(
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
