"""The hyperparameters of a model and of its training. Imports without torch."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from PartVesselGen.Logic.runtime import InputError, option
from PartVesselGen.Logic.runtime.options import POSITIVE, Options

RECIPES = ("default", "paper")
HEADS = 4
MAX_LAYERS, MAX_POINTS = 48, 1000
MAX_WEIGHTS = 25_000_000
"""For `least_weights`. The sizes of the paper come to a few million."""
_PAPER_ON_A_CPU: dict[str, Any] = {
    "key_graph_width": 128,
    "key_graph_latent": 32,
    "key_graph_epochs": 400,
    "key_graph_batch": 32,
    "key_graph_learning_rate": 0.002,
    "segment_width": 48,
    "segment_layers": 2,
    "segment_latent": 16,
    "segment_epochs": 60,
    "segment_batch": 128,
    "segment_learning_rate": 0.002,
    "refinement_width": 0,
}


_SIZE = 1, math.inf


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """The generator's hyperparameters.

    `train` takes each field as a keyword. The defaults are the default recipe's, and suit a CPU.

    Args:
        recipe: `default`, or `paper` for the networks of Chen et al.
        seed: For the initial weights, the batches and the validation split.
        validation_share: The share of subjects that is held out.
        key_graph_*: The size and schedule of stage 1, the recursive VAE.
        segment_*: The size and schedule of stage 2, the transformer VAE.
        refinement_*: The size and schedule of stage 3's diffusion model, in the default recipe alone.

    Example:
        >>> api.Settings.of(recipe="paper", segment_epochs=5).key_graph_width
        128
    """

    heading = "networks and training (the defaults shown are the default recipe's)"

    recipe: str = option("This package's improved networks, or those of the paper.", RECIPES[0], choices=RECIPES)
    seed: int = option("For the initial weights, the batches and the validation split.", 0, within=(0, math.inf))
    validation_share: float = option("The share of subjects that is held out.", 0.15, within=POSITIVE)
    key_graph_width: int = option("Stage 1's hidden size.", 64, within=_SIZE)
    key_graph_latent: int = option("Stage 1's latent size.", 3, within=_SIZE)
    key_graph_epochs: int = option("Stage 1's epochs.", 8, within=_SIZE)
    key_graph_batch: int = option("Stage 1's batch size.", 16, within=_SIZE)
    key_graph_learning_rate: float = option("Stage 1's learning rate.", 0.004, within=POSITIVE)
    segment_width: int = option("Stage 2's hidden size.", 48, within=_SIZE)
    segment_latent: int = option("Stage 2's latent size.", 20, within=_SIZE)
    segment_layers: int = option("Stage 2's transformer layers.", 1, within=_SIZE)
    segment_points: int = option("The longest sequence, in the paper's recipe alone.", 32, within=(8, math.inf))
    segment_epochs: int = option("Stage 2's epochs.", 14, within=_SIZE)
    segment_batch: int = option("Stage 2's batch size.", 256, within=_SIZE)
    segment_learning_rate: float = option("Stage 2's learning rate.", 0.005, within=POSITIVE)
    refinement_width: int = option("Stage 3's hidden size; 0 leaves the refinement out.", 64, within=(0, math.inf))
    refinement_epochs: int = option("Stage 3's epochs.", 16, within=_SIZE)
    refinement_batch: int = option("Stage 3's batch size, in brain-sized cases.", 1, within=_SIZE)
    refinement_learning_rate: float = option("Stage 3's learning rate.", 0.0015, within=POSITIVE)

    @classmethod
    def of(cls, **chosen: Any) -> "Settings":
        """Settings with these values, and the chosen recipe's defaults for the rest."""
        return cls(**(_PAPER_ON_A_CPU if chosen.get("recipe") == "paper" else {}) | chosen)

    def for_adapting(self, **chosen: Any) -> "Settings":
        """Settings for fine-tuning: the same networks, the default schedule and half the learning rates."""
        for name, value in chosen.items():
            is_size = name.endswith(("recipe", "width", "latent", "layers", "points"))
            if is_size and getattr(self, name) and value not in (0, getattr(self, name)):
                raise InputError(f"`{name}` is {getattr(self, name)} in the model to start from. Leave it out.")
        usual = asdict(Settings.of(recipe=self.recipe))
        rates = {name: value / 2 for name, value in usual.items() if name.endswith("learning_rate")}
        schedule = {name: value for name, value in usual.items() if name.endswith(("epochs", "batch", "share", "seed"))}
        if not self.refinement_width:  # It starts from nothing.
            rates |= {name: value for name, value in usual.items() if name.startswith("refinement")}
        return replace(self, **schedule | rates | chosen)

    @property
    def is_refined(self) -> bool:
        return self.recipe == "default" and self.refinement_width > 0

    @property
    def least_weights(self) -> int:
        """A lower bound on the networks' weights, which is known without building them."""
        stage1 = self.key_graph_width * (2 * self.key_graph_width + self.key_graph_latent)
        width, tokens = self.segment_width, self.segment_points * (self.recipe == "paper")
        prior = self.key_graph_latent**2 * (self.recipe == "default")
        return (
            stage1
            + prior
            + 64 * self.refinement_width**2 * self.is_refined
            + width * (self.segment_layers * (16 * width + 16) + self.segment_latent + tokens)
        )

    def check_size(self) -> None:
        if self.least_weights > MAX_WEIGHTS or self.segment_layers > MAX_LAYERS or self.segment_points > MAX_POINTS:
            limits = f"{MAX_WEIGHTS:,} weights, {MAX_LAYERS} layers or {MAX_POINTS:,} points"
            raise InputError(f"the networks would have over {limits}. Lower the widths, latents, layers or points.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_share >= 1:
            raise InputError("`validation_share` leaves nothing to train on. Give a number below 1.")
        if self.segment_width % HEADS:
            raise InputError(f"`segment_width` is split among {HEADS} attention heads. Give a multiple of {HEADS}.")
