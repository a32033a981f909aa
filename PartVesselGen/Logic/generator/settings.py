"""What can be chosen about a model and its training. Imports without torch."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from PartVesselGen.Logic.runtime.errors import InputError

RECIPES = ("default", "paper")
HEADS = 4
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
}


@dataclass(frozen=True)
class Settings:
    """The defaults suit a CPU; docs/generator.md gives the paper's values."""

    recipe: str = RECIPES[0]
    seed: int = 0
    validation_share: float = 0.15
    key_graph_width: int = 64
    key_graph_latent: int = 3
    key_graph_epochs: int = 8
    key_graph_batch: int = 16
    key_graph_learning_rate: float = 0.004
    segment_width: int = 48
    segment_latent: int = 20
    segment_layers: int = 1
    segment_points: int = 32
    """The longest sequence, in the paper's recipe alone."""
    segment_epochs: int = 14
    segment_batch: int = 256
    segment_learning_rate: float = 0.005

    @classmethod
    def of(cls, **chosen: Any) -> "Settings":
        """The chosen recipe's defaults, and then the other choices."""
        return cls(**(_PAPER_ON_A_CPU if chosen.get("recipe") == "paper" else {}) | chosen)

    def for_adapting(self, **chosen: Any) -> "Settings":
        """The same networks, with the usual epochs and a gentler learning rate."""
        for name, value in chosen.items():
            if name.endswith(("recipe", "width", "latent", "layers", "points")) and value != getattr(self, name):
                raise InputError(f"{name} is {getattr(self, name)} in the model to start from. Leave it out.")
        usual = asdict(Settings.of(recipe=self.recipe))
        rates = {name: value / 2 for name, value in usual.items() if name.endswith("learning_rate")}
        schedule = {name: value for name, value in usual.items() if name.endswith(("epochs", "batch", "share", "seed"))}
        return replace(self, **schedule | rates | chosen)

    def __post_init__(self) -> None:
        if self.recipe not in RECIPES:
            raise InputError(f"there is no recipe {self.recipe!r}. Choose from {', '.join(RECIPES)}.")
        for field in fields(self):
            if field.name not in ("recipe", "seed") and not 0 < getattr(self, field.name) < float("inf"):
                raise InputError(f"{field.name} is {getattr(self, field.name)}. Give a number above 0.")
        if self.seed < 0:
            raise InputError(f"the seed is {self.seed}. Give 0 or more.")
        if self.validation_share >= 1:
            raise InputError("validation_share leaves nothing to train on. Give a number below 1.")
        if self.segment_width % HEADS:
            raise InputError(f"segment_width is split among {HEADS} heads. Give a multiple of {HEADS}.")
        if self.segment_points < 8:
            raise InputError("segment_points is too few to show a bend. Give 8 or more.")
