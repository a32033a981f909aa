"""Runs the coronary labeller with torch, on the device that generates the hearts."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import torch

from PartVesselGen.Logic.coronary.labeller import shipped_weights
from PartVesselGen.Logic.coronary.labeller_network import Logits, run_network
from PartVesselGen.Logic.coronary.sampled_vessels import Features, padded_batch


@torch.no_grad()
def run_on_device(device: torch.device, hearts: Sequence[Features]) -> Logits:
    """Run the labeller on a batch of hearts, and return its outputs as NumPy arrays."""
    batch, is_node = padded_batch(hearts)
    arrays = batch.nodes, batch.pairs, batch.positions, is_node
    tensors: list[Any] = [torch.from_numpy(array).to(device) for array in arrays]
    softmax: Any = torch.softmax
    logits = run_network(_weights_on(device), Features(*tensors[:3]), tensors[3], softmax)
    return Logits(*(getattr(logits, field.name).cpu().numpy() for field in fields(Logits)))


@cache
def _weights_on(device: torch.device) -> dict[str, Any]:
    return {name: torch.from_numpy(weight).to(device) for name, weight in shipped_weights().items()}
