"""Runs the shipped labeller, which learned from simulated hearts alone. `tools/train_labeller.py` makes its weights.

The shipped weights learned from 3,500 hearts with every variant, which were deformed, cut short and given gaps,
contacts and stray pieces. Those hearts had at most one septal branch, and random twigs in place of the nodal ones. A
name's confidence is the network's own probability.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import softmax

from PartVesselGen.Logic.coronary.labeller_network import Logits, Weights, run_network
from PartVesselGen.Logic.coronary.sampled_vessels import Features, SampledVessels, features_of, padded_batch
from PartVesselGen.Logic.vessels import Floats

WEIGHTS_PATH = Path(__file__).resolve().parents[2] / "Resources" / "Labellers" / "coronary.npz"
"""Unlike the generator's models it is no safetensors file, as Slicer must read a heart before anything is installed."""


def run_labeller(vessels: SampledVessels, rotations: Sequence[Floats] | Floats) -> Logits:
    """Run the labeller on the vessels of an adult-sized heart, once under each of these orthogonal matrices."""
    return run_with_numpy([features_of(vessels.transformed(rotation)) for rotation in rotations])


def run_with_numpy(hearts: Sequence[Features]) -> Logits:
    return run_network(shipped_weights(), *padded_batch(hearts), softmax)


@cache
def shipped_weights() -> Weights:
    with np.load(WEIGHTS_PATH) as file:
        return {name: weight.astype(np.float32) for name, weight in file.items()}
