"""One case's segments, as stages 1 and 2 hand them to stage 3, and the evenly spaced points that stage 3 moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.vessels import XYZ, Bools, Floats, Ints, curves

DIFFUSION_SPACING_UNITS = 3.2
"""The distance between the points that the diffusion model moves. This "point spacing" is its unit of length."""


@dataclass(frozen=True, eq=False)
class CaseSegments:
    """One case's segments, in normalised units and in each tree's own frame, which may be mirrored.

    The fields have one row for each key graph node, which stands for the segment that ends at it.
    """

    parents: Ints
    """Parents come before their children, and a root is its own parent."""
    lines: Floats
    """The x, y, z and radius at evenly spaced positions along the segment."""
    slots: Ints
    names: Ints
    """Indices into `VESSEL_NAMES`."""
    is_fixed: Bools
    """Which segments stay where they are: the roots, and in a completion all of the patient's own."""

    @classmethod
    def of(cls, batch: KeyGraphBatch, lines: Floats, span: slice = slice(0, None)) -> "CaseSegments":
        """Take the case whose nodes are this span of the batch. Only its roots are fixed."""
        parents = batch.parents[span] - span.start
        is_root = parents == np.arange(len(parents))
        return cls(parents, lines[span], batch.slots[batch.trees[span]], batch.names[span], is_root)

    @classmethod
    def concatenate(cls, trees: Sequence["CaseSegments"]) -> "CaseSegments":
        starts = np.cumsum([0, *(len(tree.parents) for tree in trees[:-1])])
        return cls(
            parents=np.concatenate([tree.parents + start for tree, start in zip(trees, starts, strict=True)]),
            lines=np.concatenate([tree.lines for tree in trees]),
            slots=np.concatenate([tree.slots for tree in trees]),
            names=np.concatenate([tree.names for tree in trees]),
            is_fixed=np.concatenate([tree.is_fixed for tree in trees]),
        )

    @cached_property
    def roots(self) -> Ints:
        return np.flatnonzero(self.parents == np.arange(len(self.parents)))

    def tree(self, number: int) -> "CaseSegments":
        """Return one of the case's trees on its own."""
        bounds = np.append(self.roots, len(self.parents))
        span = slice(bounds[number], bounds[number + 1])
        parents = self.parents[span] - span.start
        return CaseSegments(parents, self.lines[span], self.slots[span], self.names[span], self.is_fixed[span])

    def vessel_names(self) -> list[str]:
        return [VESSEL_NAMES[index] for index in self.names]

    @cached_property
    def lengths(self) -> Floats:
        return curves.norm(np.diff(self.lines[..., XYZ], axis=1)).sum(axis=1)

    @cached_property
    def point_counts(self) -> Ints:
        """How many points each segment has. Its start is its parent's last point, and a root has one point."""
        return np.maximum(np.rint(self.lengths / DIFFUSION_SPACING_UNITS), 1).astype(int)

    @cached_property
    def last_points(self) -> Ints:
        """For each segment, the index of the point at its end."""
        return np.cumsum(self.point_counts) - 1

    @cached_property
    def point_nodes(self) -> Ints:
        """For each point, the node whose segment it is on."""
        return np.repeat(np.arange(len(self.parents)), self.point_counts)

    @property
    def point_count(self) -> int:
        return len(self.point_nodes)

    @cached_property
    def point_fractions(self) -> Floats:
        """How far along its segment each point is, from above 0 to 1."""
        first_points = np.searchsorted(self.point_nodes, self.point_nodes)
        return (np.arange(self.point_count) + 1 - first_points) / self.point_counts[self.point_nodes]

    @cached_property
    def point_parents(self) -> Ints:
        """For each point, the next one upstream. A root is its own parent."""
        parents = np.arange(self.point_count) - 1
        first_points = self.last_points - self.point_counts + 1
        parents[first_points] = self.last_points[self.parents]
        return parents

    @cached_property
    def point_rows(self) -> Floats:
        """The x, y, z and radius of each point."""
        return self.rows_at(self.point_nodes, self.point_fractions)

    def rows_at(self, nodes: Ints, fractions: Floats) -> Floats:
        """Return the x, y, z and radius at these fractions of these nodes' segments."""
        step_count = self.lines.shape[1] - 1
        steps = fractions * step_count
        lower = np.minimum(steps.astype(int), step_count - 1)
        before = self.lines[nodes, lower]
        after = self.lines[nodes, lower + 1]
        return before + (steps - lower)[..., None] * (after - before)

    def resampled_lines(self, steps: int) -> Floats:
        old_steps = np.arange(self.lines.shape[1])
        weights = np.maximum(1 - np.abs(np.linspace(0, old_steps[-1], steps + 1)[:, None] - old_steps), 0)
        return weights @ self.lines

    def mirror_signs(self, families: Ints) -> Floats:
        """Return the factors that convert each node's x, y and z between its tree's frame and the case's.

        `families` is `Normalisation.families`.
        """
        return np.where((families[self.slots] != self.slots)[:, None], [-1.0, 1.0, 1.0], 1.0)
