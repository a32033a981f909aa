"""What can be chosen about a model and its training. Imports without torch."""

from dataclasses import dataclass, fields

from PartVesselGen.Logic.runtime.errors import InputError

RECIPES = ("paper",)
HEADS = 4


@dataclass(frozen=True)
class Settings:
    """The defaults suit a CPU; docs/generator.md gives the paper's values."""

    recipe: str = RECIPES[0]
    seed: int = 0
    validation_share: float = 0.15
    key_graph_width: int = 128
    key_graph_latent: int = 32
    key_graph_epochs: int = 400
    key_graph_batch: int = 32
    key_graph_learning_rate: float = 0.002
    segment_width: int = 48
    segment_latent: int = 16
    segment_layers: int = 2
    segment_points: int = 32
    segment_epochs: int = 60
    segment_batch: int = 128
    segment_learning_rate: float = 0.002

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
