"""One person's vessels, real or generated. Everything is in RAS and millimetres."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, RADIUS, Bools, Floats
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.lesion import Lesion
from PartVesselGen.Logic.vessels.volume import RunLengthMask

MAX_SHOWN_PIECES, MAX_SHOWN_BRANCHES = 200, 2000


def make_rows(points_mm: Floats, radii_mm: Floats | float) -> Floats:
    """Rows with no lumen area and nothing bridged."""
    rows = np.zeros((len(points_mm), 6))
    rows[:, :3], rows[:, RADIUS], rows[:, AREA] = points_mm, radii_mm, np.nan
    return rows


@dataclass(frozen=True, eq=False)
class Branch:
    """A run of points from a root or fork to a fork or tip. It starts where its parent ends."""

    rows: Floats
    parent: int = -1
    """The parent's place in the tree's branches; -1 at the root."""
    name: str = ""
    """The vessel that it is part of, such as LAD."""

    @property
    def points_mm(self) -> Floats:
        return self.rows[:, :3]

    @property
    def radii_mm(self) -> Floats:
        return self.rows[:, RADIUS]

    @property
    def areas_mm2(self) -> Floats:
        """The lumen's cross-section; NaN where it was not measured."""
        return self.rows[:, AREA]

    @property
    def bridged(self) -> Bools:
        """Points drawn across a gap in the mask."""
        return self.rows[:, BRIDGED] > 0

    @cached_property
    def length_mm(self) -> float:
        return float(curves.arc_lengths(self.rows)[-1])


@dataclass(frozen=True, eq=False)
class Tree:
    """Branches from one root, parents first. A fork may have any number of children."""

    branches: tuple[Branch, ...]
    kind: Kind = Kind.UNKNOWN
    name: str = ""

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
        return float(np.ptp(self.rows[:, :3], axis=0).max())

    @property
    def root_mm(self) -> Floats:
        return self.branches[0].points_mm[0]

    @property
    def tips_mm(self) -> Floats:
        return np.array([b.points_mm[-1] for i, b in enumerate(self.branches) if not self.children[i]])

    @property
    def forks_mm(self) -> Floats:
        ends = [b.points_mm[-1] for i, b in enumerate(self.branches) if len(self.children[i]) > 1]
        return np.array(ends).reshape(-1, 3)

    def subtree_sums(self, values: Floats) -> Floats:
        """For each branch, the sum of a per-branch value over it and all that it feeds."""
        sums = np.array(values, dtype=float)
        for index in range(len(self.branches) - 1, -1, -1):
            if self.branches[index].parent >= 0:
                sums[self.branches[index].parent] += sums[index]
        return sums

    def transformed(self, matrix: Floats, shift_mm: Floats | float = 0.0) -> "Tree":
        """Moved by a 3 x 3 matrix and then a shift. Radii follow the matrix's mean scale."""
        scale = abs(np.linalg.det(matrix)) ** (1 / 3)
        branches = []
        for branch in self.branches:
            rows = branch.rows * [1, 1, 1, scale, scale**2, 1]
            rows[:, :3] = branch.points_mm @ matrix.T + shift_mm
            branches.append(replace(branch, rows=rows))
        return replace(self, branches=tuple(branches))


class Origin(StrEnum):
    IMPORTED = "imported"
    EXTRACTED = "extracted"
    GENERATED = "generated"
    SIMULATED = "simulated"
    GENERATED_FROM_SIMULATED = "generated from a simulated cohort"
    DERIVED = "derived from a patient"


@dataclass(frozen=True)
class Quality:
    """What extraction kept, mended and lost."""

    mask_covered: float | None = None
    """The share of the mask inside the centerlines' spheres, grown by one voxel diagonal."""
    pieces_bridged: int = 0
    pieces_dropped: int = 0
    loops_cut: int = 0
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    trees: tuple[Tree, ...]
    loose: tuple[Tree, ...] = ()
    """Pieces of vessel that belong to no tree."""
    origin: Origin = Origin.IMPORTED
    quality: Quality = Quality()
    provenance: dict[str, Any] = field(default_factory=dict)
    """How it was made: the method, or the model and seed. Plain JSON values, and never a path."""
    mask: RunLengthMask | None = None
    """The voxels that it was extracted from, which show the lumen's true shape."""
    lesions: tuple[Lesion, ...] = ()
    """Those that were put in. A patient's own disease is not listed."""

    @property
    def pieces(self) -> tuple[Tree, ...]:
        return self.trees + self.loose

    @property
    def is_network(self) -> bool:
        """Too large for a surface, a curve or a table row on screen for each of its parts."""
        return (
            len(self.pieces) > MAX_SHOWN_PIECES or sum(len(tree.branches) for tree in self.pieces) > MAX_SHOWN_BRANCHES
        )

    @property
    def anatomy(self) -> str:
        anatomies = {tree.kind.anatomy for tree in self.trees}
        return anatomies.pop() if len(anatomies) == 1 else "unknown"

    @property
    def centre_mm(self) -> Floats:
        """The mean of the trees' roots, by which cases from different scanners are lined up."""
        return np.mean([tree.root_mm for tree in self.trees], axis=0)

    def with_pieces(self, pieces: Sequence[Tree]) -> "Case":
        return replace(self, trees=tuple(pieces[: len(self.trees)]), loose=tuple(pieces[len(self.trees) :]))

    def warned(self, warning: str) -> "Case":
        return replace(self, quality=replace(self.quality, warnings=(*self.quality.warnings, warning)))

    def transformed(self, matrix: Floats, shift_mm: Floats | float = 0.0) -> "Case":
        moved = self.with_pieces([tree.transformed(matrix, shift_mm) for tree in self.pieces])
        lesions = tuple(lesion.transformed(matrix, shift_mm) for lesion in self.lesions)
        return replace(moved, mask=self.mask and self.mask.transformed(matrix, shift_mm), lesions=lesions)


def with_tree_names(trees: Sequence[Tree], stem: str = "tree") -> tuple[Tree, ...]:
    """The trees, each with a name of its own: its kind, or the stem and a number."""
    counts = Counter(tree.kind for tree in trees)
    result = []
    for number, tree in enumerate(trees, 1):
        if tree.kind is Kind.UNKNOWN:
            name = f"{stem}-{number}"
        else:
            name = tree.kind.label if counts[tree.kind] == 1 else f"{tree.kind.label}-{number}"
        result.append(replace(tree, name=name))
    return tuple(result)
