"""Normalises trees for stages 1 and 2, by scaling and mirroring them, and augments small cohorts."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Layouts, SlottedCase
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch, batch_from_trees
from PartVesselGen.Logic.generator.default.spatial_prior import SpatialPrior
from PartVesselGen.Logic.generator.layers import to_array
from PartVesselGen.Logic.vessels import XYZ, Floats, Ints

BRANCH_UNITS = 30
"""The cohort's RMS branch length in normalised units. Fixing it lets one set of constants suit vessels of any size."""
TARGET_BRANCHES, MAX_COPIES = 40_000, 40
ROTATION_STD_RAD, LOG_SCALE_STD = 0.06, 0.06
"""Strength of the random rotation and scaling that augment a small cohort, which would otherwise be memorised."""
_FLIP = np.array([-1.0, 1.0, 1.0])


class Normalisation(nn.Module):
    """Scales trees to normalised units, and mirrors right cerebral arteries onto the left to double the data."""

    unit_mm: Tensor
    normals: Tensor

    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        slots = [tuple(slot) for slot in layouts.slots]
        mirrors = [(layouts.kind(slot).mirrored, *rest) for slot, (_, *rest) in enumerate(slots)]
        self.mirror_slots = np.array([slots.index(key) if key in slots else slot for slot, key in enumerate(mirrors)])
        self.families = np.minimum(self.mirror_slots, np.arange(len(slots)))
        """For each slot, the slot whose weights it uses. A slot and its mirror image are one family."""
        self.territory = SpatialPrior(self.families)
        self.register_buffer("unit_mm", torch.ones(()))
        self.register_buffer("normals", torch.zeros(len(slots), 3))

    def fit(self, cases: Sequence[SlottedCase]) -> None:
        """Set the length unit, and each slot's axis of least variance, from the training cases."""
        trees = [pair for case in cases for pair in case]
        lengths = np.array([branch.length_mm for _, tree in trees for branch in tree.branches])
        # The root mean square, so that many short branches do not set the scale.
        self.unit_mm.fill_(np.sqrt(lengths @ lengths / len(lengths)) / BRANCH_UNITS)
        for slot, family in enumerate(self.families):
            points = [tree.rows[:, XYZ] * self.scales(own) for own, tree in trees if self.families[own] == family]
            normal = np.linalg.eigh(np.cov(np.concatenate(points).T))[1][:, 0] if points else np.ones(3)
            self.normals[slot] = torch.tensor(normal)

    def scales(self, slot: int) -> Floats:
        """Return the factors that convert x, y and z from mm to normalised units. A mirrored slot negates x."""
        return (np.ones(3) if self.families[slot] == slot else _FLIP) / float(self.unit_mm)

    def to_mm(self, lines: Floats, slots: Ints) -> Floats:
        """Convert each line's rows of x, y, z and radius from normalised units, given its slot."""
        factors = np.array([[*(1 / self.scales(slot)), float(self.unit_mm)] for slot in range(len(self.families))])
        return lines * factors[slots, None]

    def to_batch(self, cases: Sequence[SlottedCase], augmented: bool = False) -> tuple[KeyGraphBatch, Floats]:
        """Normalise the cases, augment them if asked, and return their key graphs and segment centerlines."""
        if augmented:
            cases = [*cases, *_augmented_copies(cases)]
        trees = [(slot, tree.transformed(np.diag(self.scales(slot)))) for each in cases for slot, tree in each]
        return batch_from_trees(trees, to_array(self.normals).astype(float))


def _augmented_copies(cases: Sequence[SlottedCase]) -> Iterator[SlottedCase]:
    random = np.random.default_rng(0)
    branches = sum(len(tree.branches) for case in cases for _, tree in case)
    for case in list(cases) * min(TARGET_BRANCHES // branches, MAX_COPIES):
        rotation = Rotation.from_rotvec(random.normal(0, ROTATION_STD_RAD, 3)).as_matrix()
        matrix = rotation * np.exp(random.normal(0, LOG_SCALE_STD, 3))
        yield [(slot, tree.transformed(matrix)) for slot, tree in case]
