"""One of the choices that make a node: what it sees, and how its values are read from and put into a forest."""

from abc import ABC, abstractmethod

import numpy as np

from PartVesselGen.Logic.generator.default.key_graph_batch import Forest
from PartVesselGen.Logic.generator.default.spatial_prior import Territory
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints


class Choice(ABC):
    size: int
    candidates, traits = 1, 0
    """How many values are drawn, of which one is taken according to `weigh`."""

    def applies(self, forest: Forest) -> Bools:
        return forest.depths > 0

    @abstractmethod
    def context(self, forest: Forest, nodes: Ints) -> Floats: ...

    @abstractmethod
    def read(self, forest: Forest, nodes: Ints) -> Floats: ...

    @abstractmethod
    def write(self, forest: Forest, nodes: Ints, values: Floats) -> None: ...

    def weigh(self, forest: Forest, nodes: Ints, candidates: Floats, territory: Territory) -> tuple[Floats, Floats]:
        """Each candidate's log weight for keeping to the territory, and its `traits`.

        Keeping inside favours small and crowded choices. So the weights are also tilted along each trait, until
        grown trees have the same mean traits as real ones.
        """
        return np.zeros(candidates.shape[:2]), np.zeros((*candidates.shape[:2], 0))
