"""Trains the coronary labeller on simulated hearts alone, and writes its weights into the package.

Run it as `python -m tools.train_labeller`. The defaults are those of the shipped weights.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional
from tqdm import tqdm, trange

from PartVesselGen.Logic.coronary.labeller import WEIGHTS_PATH
from PartVesselGen.Logic.coronary.labeller_network import HEADS, LAYERS, run_network
from PartVesselGen.Logic.coronary.pose import MIRROR
from PartVesselGen.Logic.coronary.sampled_vessels import Features, features_of, padded_batch
from PartVesselGen.Logic.coronary.territories import Territory
from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.generator.layers import HAS_BFLOAT16
from PartVesselGen.Logic.generator.muon import Muon
from PartVesselGen.Logic.vessels import Floats
from tools.labeller_hearts import NONE, Example, examples_of_heart

WIDTH = 64
BATCH_SIZE = 24
EXAMPLES_PER_HEART = 12
LEARNING_RATE = 3e-3
TURN_STD_DEG = 11.0
"""Hearts in scans are turned by about this much about each axis."""
MAX_USUAL_TURN_DEG = 50.0
"""Up to this turn a pose counts as usual. The search for a pose tries rotations that lie closer together."""
IGNORED = -100
"""The target that torch's cross entropy skips."""


@dataclass(frozen=True)
class Batch:
    features: Features
    is_node: torch.Tensor
    territories: torch.Tensor
    is_inlet: torch.Tensor
    feeders: torch.Tensor
    """For an inlet, its feeder's node number plus 1, or 0 if it has none."""
    is_usual_pose: torch.Tensor
    rotation_vectors: torch.Tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hearts", type=int, default=3500)
    parser.add_argument("--steps", type=int, default=16000)
    parser.add_argument("--seed", type=int, default=26)
    parser.add_argument("--out", type=Path, default=WEIGHTS_PATH)
    options = parser.parse_args()
    examples = []
    for number in trange(options.hearts, desc="Simulating"):
        examples += examples_of_heart(options.seed, number, EXAMPLES_PER_HEART)
    train(examples, options.steps, options.seed, options.out)


def train(examples: list[Example], steps: int, seed: int, out: Path) -> None:
    """Train from scratch, and write the weights every 1,000 steps and at the end."""
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    examples = sorted(examples, key=lambda example: len(example.territories))  # A batch needs little padding then.
    weights = _initial_weights(features_of(examples[0].vessels))
    hidden_matrices = [weight for weight in weights.values() if weight.ndim == 2 and min(weight.shape) >= WIDTH]
    optimiser = Muon(weights.values(), hidden_matrices)
    mean_losses = np.zeros(5)
    spread = len(examples) // 50 + 1
    progress = tqdm(range(1, steps + 1), desc="Training", mininterval=20)
    for step in progress:
        optimiser.zero_grad()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / 100, 1, 1.5 * (1 - step / steps))
        middle = random.integers(len(examples))
        similar = np.clip(middle + random.integers(-spread, spread, BATCH_SIZE), 0, len(examples) - 1)
        with torch.autocast("cpu", enabled=HAS_BFLOAT16):
            losses = _losses(weights, _batch([examples[index] for index in similar], random))
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimiser.step()
        mean_losses += 0.01 * (losses.detach().numpy() - mean_losses)
        progress.set_postfix_str(f"territory, inlet, feeder, pose, turn: {mean_losses.round(3)}", refresh=False)
        if step % 1000 == 0 or step == steps:
            halves: dict[str, Any] = {name: weight.detach().half().numpy() for name, weight in weights.items()}
            with atomic(out) as scratch:
                np.savez_compressed(scratch, **halves)


def _initial_weights(features: Features) -> dict[str, torch.Tensor]:
    shapes = {
        "embedding.in": (features.nodes.shape[1], 2 * WIDTH),
        "embedding.out": (2 * WIDTH, WIDTH),
        "territory": (WIDTH, len(Territory)),
        "inlet": (WIDTH, 1),
        "feeder.query": (WIDTH, 16),
        "feeder.key": (WIDTH, 16),
        "no_feeder": (WIDTH, 1),
        "pose.in": (WIDTH, WIDTH),
        "pose.out": (WIDTH, 4),
    }
    # The heads start out looking along the vessel, nearby in space, at their own piece, and everywhere.
    pair_biases = torch.zeros(HEADS, len(features.pairs))
    pair_biases[0, 3] = 8
    pair_biases[1, 0] = -3
    pair_biases[2, 2] = -1.5
    weights = {"feeder.pairs": torch.tensor([[-4.0, 1, 1, 0, 1.5, 1.5]])}
    for layer in range(LAYERS):
        weights[f"{layer}.pairs"] = pair_biases.clone()
        shapes |= {f"{layer}.{role}": (WIDTH, WIDTH) for role in ("query", "key", "value", "attended")}
        shapes[f"{layer}.offsets"] = (3 * HEADS, WIDTH)
        shapes[f"{layer}.perceptron.in"] = (WIDTH, 2 * WIDTH)
        shapes[f"{layer}.perceptron.out"] = (2 * WIDTH, WIDTH)
    for name, (inputs, outputs) in shapes.items():
        gain = 1.0 if name.endswith((".in", "embedding.out", "value")) else 0.35
        weights[f"{name}.weight"] = gain * torch.randn(inputs, outputs) / inputs**0.5
        weights[f"{name}.bias"] = torch.zeros(outputs)
    return {name: weight.requires_grad_() for name, weight in weights.items()}


def _batch(examples: list[Example], random: np.random.Generator) -> Batch:
    """Deform and turn each example afresh, and pad them to one size. Some are mirrored or turned far."""
    size = len(examples)
    count = max(len(example.territories) for example in examples)
    turns, is_usual = zip(*(_random_pose(random) for _ in examples), strict=True)
    features = []
    for example, turn in zip(examples, turns, strict=True):
        vessels = example.vessels
        scale = np.exp(random.normal(0, 0.1))
        radii_mm = vessels.radii_mm * scale * np.exp(random.normal(0, 0.05, len(vessels.radii_mm)))
        points_mm = scale * _deformed(vessels.points_mm, random) @ turn.T
        features.append(features_of(replace(vessels, points_mm=points_mm, radii_mm=radii_mm)))

    padded, is_node = padded_batch(features)
    is_inlet = np.zeros((size, count), np.float32)
    territories, feeders = np.full((2, size, count), IGNORED)
    rotation_vectors = np.zeros((size, 3), np.float32)
    for row, example in enumerate(examples):
        own = slice(len(example.territories))
        if is_usual[row]:
            territories[row, own] = example.territories
            is_inlet[row, own] = example.is_inlet
            feeders[row, own] = np.where(example.is_inlet, example.feeders - NONE, IGNORED)
            rotation_vectors[row] = Rotation.from_matrix(turns[row]).as_rotvec()
    tensors = map(torch.from_numpy, (is_node, territories, is_inlet, feeders, np.array(is_usual), rotation_vectors))
    return Batch(Features(*map(torch.from_numpy, vars(padded).values())), *tensors)  # type: ignore[arg-type]


def _random_pose(random: np.random.Generator) -> tuple[Floats, bool]:
    """Draw an orthogonal matrix, and return whether it leaves a heart in a usual pose."""
    roll = random.random()
    turn = Rotation.from_rotvec(random.normal(0, TURN_STD_DEG, 3), degrees=True)
    if roll < 0.72:
        return turn.as_matrix(), True
    if roll < 0.84:
        angle = np.radians(MAX_USUAL_TURN_DEG) * random.random() ** 0.5
        axis = random.normal(size=3)
        return Rotation.from_rotvec(angle * axis / np.linalg.norm(axis)).as_matrix(), True
    if roll < 0.88:
        return MIRROR @ turn.as_matrix(), False
    turn = Rotation.random(random_state=random)
    if roll < 0.95:
        return MIRROR @ turn.as_matrix(), False
    return turn.as_matrix(), bool(np.degrees(turn.magnitude()) < MAX_USUAL_TURN_DEG)


def _deformed(points_mm: Floats, random: np.random.Generator) -> Floats:
    """Apply a random stretch and a smooth warp, of a random strength."""
    strength = random.uniform(0.3, 1.5)
    strain = random.normal(0, 0.05 * strength, (3, 3))
    warp_mm = np.zeros_like(points_mm)
    for wavenumber, amplitude_mm in (0.03, 2.0), (0.09, 0.7):
        waves = np.sin(points_mm @ random.normal(0, wavenumber, (3, 8)) + random.uniform(0, 2 * np.pi, 8))
        warp_mm += waves @ random.normal(0, amplitude_mm * strength, (8, 3))
    return points_mm @ (np.eye(3) + strain + strain.T) + warp_mm + random.normal(0, 0.4 * strength, points_mm.shape)


def _losses(weights: dict[str, torch.Tensor], batch: Batch) -> torch.Tensor:
    logits = run_network(weights, batch.features, batch.is_node, torch.softmax)  # type: ignore[arg-type]
    is_labelled = batch.territories != IGNORED
    is_inlet = batch.feeders != IGNORED
    feeders = torch.cat([logits.no_feeder[is_inlet][:, None], logits.feeders[is_inlet]], dim=1)
    turn_errors = (logits.rotation_vectors - batch.rotation_vectors)[batch.is_usual_pose]
    inlets = torch.as_tensor(logits.inlets)
    usual_pose = torch.as_tensor(logits.usual_pose)
    losses = [
        functional.cross_entropy(logits.territories[is_labelled], batch.territories[is_labelled]),
        4 * functional.binary_cross_entropy_with_logits(inlets[is_labelled], batch.is_inlet[is_labelled]),
        0.25 * functional.cross_entropy(feeders, batch.feeders[is_inlet]),
        0.4 * functional.binary_cross_entropy_with_logits(usual_pose, batch.is_usual_pose.float()),
        turn_errors.square().sum(1).mean(),
    ]
    return torch.stack(losses)


if __name__ == "__main__":
    main()
