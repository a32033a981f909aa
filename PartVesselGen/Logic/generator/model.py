"""A trained generator and its file format: safetensors weights, with settings and a model card as JSON metadata."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.formats.json_values import check_format_version
from PartVesselGen.Logic.generator.dataset import Layouts
from PartVesselGen.Logic.generator.default.case_prior import SUMMARY_SIZE
from PartVesselGen.Logic.generator.default.recipe import DefaultRecipe
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.generator.model_header import MISMATCH, checked_header
from PartVesselGen.Logic.generator.paper.recipe import PaperRecipe
from PartVesselGen.Logic.generator.recipe import Recipe
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Case

FORMAT_VERSION = 2
MAX_SPAN_RATIO = 3.0
MAX_FILE_BYTES = 4_000_000_000
MAX_ZEROS = 8
"""More exact zeros than this, where a new network has none, are a hole that a failed copy left."""
_KEY = "PartVesselGen"


@dataclass(frozen=True, eq=False)
class Model:
    networks: Recipe
    settings: Settings
    layouts: Layouts
    card: dict[str, Any]
    """The model card: `anatomy`, `trained_on`, `validation`, `cohort` and `reference`. No case names or paths."""

    @property
    def is_simulated(self) -> bool:
        """Whether any case in the model's most recent training set was simulated."""
        return any("simulated" in origin for origin in self.card["trained_on"]["origins"])

    @property
    def cohort_note(self) -> str:
        """A note for users if the model was trained or pretrained on simulated cases; otherwise empty."""
        if self.is_simulated:
            return "simulated"
        return "real, after a simulated one" if "simulated" in str(self.card["trained_on"].get("started_from")) else ""

    @property
    def tree_latent_size(self) -> int:
        return self.settings.key_graph_latent + SUMMARY_SIZE * (self.settings.recipe == "default")

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the weights, which identifies the model without revealing a file name."""
        digest = hashlib.sha256()
        for _, weights in sorted(self.networks.state_dict().items()):
            digest.update(to_array(weights.float()).tobytes())
        return digest.hexdigest()[:12]


def check_compatible(model: Model, case: Case) -> None:
    """Raise `InputError` if the case's anatomy or size does not match the model's training cohort."""
    cohort = model.card["cohort"]
    if unknown := sorted({tree.kind.label for tree in case.trees} - cohort.keys()):
        raise InputError(
            f"it has trees of kind {', '.join(unknown)}, and the model knows {', '.join(cohort)}. "
            "Use a model of this anatomy, or rename the trees."
        )
    largest = max(case.trees, key=lambda tree: tree.span_mm)
    spans = cohort[largest.kind.label]["span_mm"]
    if not spans[0] / MAX_SPAN_RATIO < largest.span_mm < spans[-1] * MAX_SPAN_RATIO:
        raise InputError(f"it spans {largest.span_mm:.3g} mm, and the model's trees {spans[2]:.3g}. Check `units`.")


def build_networks(settings: Settings, layouts: Layouts) -> Recipe:
    return (PaperRecipe if settings.recipe == "paper" else DefaultRecipe)(settings, layouts)


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: dict[str, Any]) -> None:
    metadata = {_KEY: json.dumps({"format_version": FORMAT_VERSION} | header)}
    with atomic(path) as scratch:
        scratch.write_bytes(save({name: each.cpu().contiguous().clone() for name, each in tensors.items()}, metadata))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Return the tensors and JSON header of a model or checkpoint file."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise InputError(f"it has {size:,} bytes, and the limit for a model is {MAX_FILE_BYTES:,}. Check the file.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            # Cloned, because Windows cannot replace a file that is still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        version = int(header["format_version"])
    except (SafetensorError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError("it is not a PartVesselGen model, or is cut off. Copy or train it again.") from None
    check_format_version(version, FORMAT_VERSION)
    return tensors, header


def save_model(model: Model, path: Path) -> None:
    header = {"settings": asdict(model.settings), "layouts": asdict(model.layouts), "card": model.card}
    write_tensors(path, model.networks.state_dict(), header | {"fingerprint": model.fingerprint})


def is_checkpoint(path: Path) -> bool:
    with suppress(InputError, OSError):
        return "histories" in read_tensors(path)[1]
    return False


def load_model(source: str | os.PathLike[str]) -> Model:
    """Load a model file, or a shipped model by name. Loading never executes code from the file."""
    path = locate_model(source)
    with about(source):
        tensors, header = read_tensors(path)
        settings, layouts, card = checked_header(header, sum(tensor.numel() for tensor in tensors.values()))
        fresh = (networks := build_networks(settings, layouts)).state_dict()
        if {n: (t.shape, t.dtype) for n, t in fresh.items()} != {n: (t.shape, t.dtype) for n, t in tensors.items()}:
            raise InputError(MISMATCH)
        zeros = sum(int(((tensors[name] == 0) & (start != 0)).sum()) for name, start in fresh.items())
        networks.load_state_dict(tensors)
        model = Model(networks.eval(), settings, layouts, card)
        is_intact = header["fingerprint"] == model.fingerprint if "fingerprint" in header else zeros <= MAX_ZEROS
        if not (is_intact and all(tensor.isfinite().all() for tensor in tensors.values())):
            raise InputError("its weights are damaged. Copy or train it again.")
    return model
