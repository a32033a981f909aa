"""The units and sides in which both stages work."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Layouts, Specimen
from PartVesselGen.Logic.generator.default.key_graph_batch import Forest, forest_of
from PartVesselGen.Logic.generator.default.spatial_prior import Territory
from PartVesselGen.Logic.generator.tensors import to_array
from PartVesselGen.Logic.vessels.arrays import Floats

BRANCH_UNITS = 30
"""The cohort's usual branch is this many units long, so that one set of constants suits vessels of any size."""
ENOUGH_BRANCHES, MAX_COPIES = 40_000, 40
TURN_RADIANS, STRETCH = 0.06, 0.06
"""A small cohort is learned by heart within seconds, so it is joined by copies that are turned and stretched."""
_FLIP = np.array([-1.0, 1.0, 1.0])


class Space(nn.Module):
    """A right cerebral artery is learned as the mirror image of the left one, which doubles the data for each."""

    unit_mm: Tensor
    normals: Tensor

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        slots = [tuple(slot) for slot in layouts.slots]
        mirrors = [(layouts.kind(slot).mirrored, *rest) for slot, (_, *rest) in enumerate(slots)]
        self.twins = np.array([slots.index(twin) if twin in slots else slot for slot, twin in enumerate(mirrors)])
        self.families = np.minimum(self.twins, np.arange(len(slots)))
        """For each slot, the one whose weights it uses."""
        self.territory = Territory(self.families)
        self.register_buffer("unit_mm", torch.ones(()))
        self.register_buffer("normals", torch.zeros(len(slots), 3))

    def fit(self, specimens: Sequence[Specimen]) -> None:
        trees = [pair for specimen in specimens for pair in specimen]
        lengths = np.array([branch.length_mm for _, tree in trees for branch in tree.branches])
        # Weighted by length, so that many short twigs do not set the scale.
        self.unit_mm.fill_(np.sqrt(lengths @ lengths / len(lengths)) / BRANCH_UNITS)
        for slot, family in enumerate(self.families):
            points = [tree.rows[:, :3] * self.scales(own) for own, tree in trees if self.families[own] == family]
            normal = np.linalg.eigh(np.cov(np.concatenate(points).T))[1][:, 0] if points else np.ones(3)
            self.normals[slot] = torch.tensor(normal)

    def scales(self, slot: int) -> Floats:
        """Multiply a point in mm by these to bring it into this space."""
        return (np.ones(3) if self.families[slot] == slot else _FLIP) / float(self.unit_mm)

    def forest(self, specimens: Sequence[Specimen], augmented: bool = False) -> tuple[Forest, Floats]:
        if augmented:
            specimens = [*specimens, *_copies(specimens)]
        trees = [(slot, tree.transformed(np.diag(self.scales(slot)))) for each in specimens for slot, tree in each]
        return forest_of(trees, to_array(self.normals).astype(float))


def _copies(specimens: Sequence[Specimen]) -> Iterator[Specimen]:
    random = np.random.default_rng(0)
    branches = sum(len(tree.branches) for specimen in specimens for _, tree in specimen)
    for specimen in list(specimens) * min(ENOUGH_BRANCHES // branches, MAX_COPIES):
        matrix = Rotation.from_rotvec(random.normal(0, TURN_RADIANS, 3)).as_matrix() * np.exp(
            random.normal(0, STRETCH, 3)
        )
        yield [(slot, tree.transformed(matrix)) for slot, tree in specimen]
