"""What training and generation ask of a recipe."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Specimen
from PartVesselGen.Logic.vessels.arrays import Ints
from PartVesselGen.Logic.vessels.case import Tree

Examples = dict[str, Tensor]
"""A stage's data on its device. The entry `slots` has one row for each example."""

Drawn = tuple[list[Tree], dict[str, Any]]
"""A case's trees, and notes on their making for the manifest."""


class Stage(nn.Module, ABC):
    @abstractmethod
    def examples(self, specimens: Sequence[Specimen], training: bool) -> Examples:
        """The cases as this stage learns from them."""

    @abstractmethod
    def calibrate(self, examples: Examples) -> None:
        """Take scales and limits from the training examples."""

    def adapt(self, examples: Examples) -> None:
        """Take new limits from the examples, and keep the scales that the weights were learned with."""

    @abstractmethod
    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """The named terms, already weighted, for one batch."""


@dataclass(frozen=True)
class SampleRequest:
    """One case to generate. All its chance comes from `random`, so its batch makes no difference."""

    slots: list[int]
    random: np.random.Generator
    tips: int | None = None


class Recipe(nn.Module, ABC):
    key_graphs: Stage
    segments: Stage

    def inherit(self, other: "Recipe", slots: Ints) -> None:
        """Start from another model's weights. `slots` has, for each slot, the one of the other to start from."""
        own = self.state_dict()
        for name, values in other.state_dict().items():
            if name.endswith(("slot.weight", "normals")):
                own[name].copy_(values[slots])
            elif own[name].shape == values.shape:  # Whatever else has a row for each slot is fitted anew.
                own[name].copy_(values)

    def prepare(self, specimens: Sequence[Specimen], adapting: bool) -> None:
        """Take from the cases what the stages need before they learn. One that adapts keeps its scales."""

    def finish(self, specimens: Sequence[Specimen]) -> None:
        """Fit to all the cases whatever needs the trained stages."""

    @abstractmethod
    def generate(
        self, orders: Sequence[SampleRequest], like: Specimen | None = None, variation: float = 1.0
    ) -> list[Drawn]:
        """For each order, a tree for each of its slots. With `like`, the orders have that specimen's slots."""
