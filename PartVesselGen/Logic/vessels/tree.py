"""Rooted trees of vessels and their branches, in RAS and millimetres."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import (
    AREA,
    BRIDGED,
    COLUMNS,
    GREATEST_WIDTH,
    GROWN,
    JUNCTION,
    LEAST_WIDTH,
    MARK,
    RADIUS,
    SECTION,
    XYZ,
    Bools,
    Floats,
    mean_scale,
)
from PartVesselGen.Logic.vessels.kinds import Kind

MAX_PRINTED = 6


def make_rows(points_mm: Floats, radii_mm: Floats | float) -> Floats:
    """Return a centerline array for these points and radii, with no cross-sections, flags or end marks."""
    rows = np.zeros((len(points_mm), COLUMNS))
    rows[:, XYZ] = points_mm
    rows[:, RADIUS] = radii_mm
    rows[:, SECTION] = np.nan
    return rows


def scale_factors(scale: Floats | float) -> Floats:
    """Return the per-column multipliers that widen a centerline array by `scale`, a number or an (n, 1) array.

    Radii and widths get `scale`, areas its square, and positions and flags 1.
    """
    powers = np.zeros(COLUMNS)
    powers[[RADIUS, LEAST_WIDTH, GREATEST_WIDTH]] = 1
    powers[AREA] = 2
    return scale**powers


@dataclass(frozen=True, eq=False)
class Branch:
    """A polyline with radii, from a root or fork to a fork or tip. It starts where its parent ends.

    Args:
        rows: One row for each point. `points_mm`, `radii_mm`, `areas_mm2`, `widths_mm`, `bridged` and `grown` give
            its columns.
        parent: The parent's index among the tree's branches, or -1 at the root.
        name: The vessel that it is part of, such as LAD.

    Example:
        >>> left_main = api.simulate(1)[0]["left-coronary"].branches[0]
        >>> left_main.name, left_main.parent, left_main.points_mm.shape[1]
        ('LM', -1, 3)
    """

    rows: Floats
    parent: int = -1
    name: str = ""

    def __repr__(self) -> str:
        size = f"{self.length_mm:.1f} mm long, {2 * self.radii_mm.mean():.2f} mm wide, {len(self.rows)} points"
        return f"Branch of {self.name}: {size}" if self.name else f"Branch: {size}"

    @property
    def points_mm(self) -> Floats:
        return self.rows[:, XYZ]

    @property
    def radii_mm(self) -> Floats:
        return self.rows[:, RADIUS]

    @property
    def areas_mm2(self) -> Floats:
        """The lumen's cross-section; NaN where it was not measured."""
        return self.rows[:, AREA]

    @property
    def widths_mm(self) -> Floats:
        """The least and the greatest caliper width of each cross-section; NaN where it was not measured."""
        return self.rows[:, [LEAST_WIDTH, GREATEST_WIDTH]]

    @property
    def bridged(self) -> Bools:
        """Which points were interpolated across a gap in the mask."""
        return self.rows[:, BRIDGED] > 0

    @property
    def grown(self) -> Bools:
        """Which points a model added to the patient's, with `complete`."""
        return self.rows[:, GROWN] > 0

    @cached_property
    def arcs_mm(self) -> Floats:
        """Each point's distance from the branch's start, along the centerline."""
        return curves.arc_lengths(self.rows)

    @cached_property
    def length_mm(self) -> float:
        return float(self.arcs_mm[-1])

    @cached_property
    def volume_mm3(self) -> float:
        """The volume of a round tube with its radii. Its points lie closer together in an inserted lesion."""
        areas_mm2 = np.pi * self.radii_mm**2
        return float(np.diff(self.arcs_mm) @ (areas_mm2[:-1] + areas_mm2[1:]) / 2)


@dataclass(frozen=True, eq=False)
class Tree:
    """The branches that grow from one root. A fork may have any number of children.

    Args:
        branches: Every parent comes before its children.
        kind: Which artery it is, if that is known.
        name: Unique within its case, such as left-mca.

    Example:
        >>> tree = api.simulate(1)[0]["right-coronary"]
        >>> tree.kind.anatomy, len(tree.tips_mm) > len(tree.forks_mm)
        ('coronary', True)
    """

    branches: tuple[Branch, ...]
    kind: Kind = Kind.UNKNOWN
    name: str = ""

    def __repr__(self) -> str:
        vessels = list(dict.fromkeys(branch.name for branch in self.branches if branch.name))
        if len(vessels) > MAX_PRINTED:
            vessels = [*vessels[:MAX_PRINTED], "..."]
        branches = "1 branch" if len(self.branches) == 1 else f"{len(self.branches)} branches"
        tips = "1 tip" if len(self.tips) == 1 else f"{len(self.tips)} tips"
        text = f"Tree {self.name}: {branches}, {tips}, {self.length_mm:.0f} mm"
        return f"{text} ({', '.join(vessels)})" if vessels else text

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The children of each branch, and under -1 the branches that leave the root."""
        children: dict[int, list[int]] = {index: [] for index in range(-1, len(self.branches))}
        for index, branch in enumerate(self.branches):
            children[branch.parent].append(index)
        return children

    @cached_property
    def rows(self) -> Floats:
        return np.concatenate([branch.rows for branch in self.branches])

    @property
    def length_mm(self) -> float:
        return sum(branch.length_mm for branch in self.branches)

    @property
    def span_mm(self) -> float:
        """The longest side of its bounding box."""
        return float(max(np.ptp(coordinates) for coordinates in self.rows[:, XYZ].T))

    @property
    def has_gaps(self) -> bool:
        """Whether any of its points bridge a gap in the mask."""
        return bool(self.rows[:, BRIDGED].any())

    @property
    def root_mm(self) -> Floats:
        return self.branches[0].points_mm[0]

    @cached_property
    def tips(self) -> list[int]:
        """The branches that end freely, rather than at a fork or in a connection."""
        return [i for i, b in enumerate(self.branches) if not self.children[i] and b.rows[-1, MARK] != JUNCTION]

    @property
    def tips_mm(self) -> Floats:
        return np.array([self.branches[index].points_mm[-1] for index in self.tips]).reshape(-1, 3)

    @property
    def forks_mm(self) -> Floats:
        ends = [b.points_mm[-1] for i, b in enumerate(self.branches) if len(self.children[i]) > 1]
        return np.array(ends).reshape(-1, 3)

    def without_grown(self) -> "Tree":
        """Return the tree without the points that a model added, and without everything downstream of them."""
        branches: list[Branch] = []
        new_indices = {-1: -1}  # Old index to new, for the branches that are kept whole and so keep their children.
        for index, branch in enumerate(self.branches):
            own_points = int(np.append(branch.grown, True).argmax())  # How many come before the first grown point.
            if branch.parent not in new_indices or own_points < 2:
                continue
            if own_points == len(branch.rows):
                new_indices[index] = len(branches)
            branches.append(replace(branch, rows=branch.rows[:own_points], parent=new_indices[branch.parent]))
        return replace(self, branches=tuple(branches))

    def subtree_sums(self, values: Floats) -> Floats:
        """For each branch, the sum of a per-branch value over it and all that it feeds."""
        sums = np.array(values, dtype=float)
        for index in range(len(self.branches) - 1, -1, -1):
            if self.branches[index].parent >= 0:
                sums[self.branches[index].parent] += sums[index]
        return sums

    def transformed(self, matrix: Floats, shift_mm: Floats | float = 0.0) -> "Tree":
        """A copy under an affine transform: a 3 x 3 matrix, then a shift. Radii follow the matrix's mean scale."""
        factors = scale_factors(mean_scale(matrix))
        branches = []
        for branch in self.branches:
            rows = branch.rows * factors
            rows[:, XYZ] = branch.points_mm @ matrix.T + shift_mm
            branches.append(replace(branch, rows=rows))
        return replace(self, branches=tuple(branches))


def with_tree_names(trees: Sequence[Tree], stem: str = "tree") -> tuple[Tree, ...]:
    """Return the trees with unique names: each one's kind or, if that is unknown, the stem and a number."""
    counts = Counter(tree.kind for tree in trees)
    result = []
    for number, tree in enumerate(trees, 1):
        if tree.kind is Kind.UNKNOWN:
            name = f"{stem}-{number}"
        elif counts[tree.kind] == 1:
            name = tree.kind.label
        else:
            name = f"{tree.kind.label}-{number}"
        result.append(replace(tree, name=name))
    return tuple(result)
