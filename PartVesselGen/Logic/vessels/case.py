"""One person's vessels, real or generated. Everything is in RAS and millimetres."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from PartVesselGen.Logic.runtime import FilePath
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, BRIDGED, RADIUS, XYZ, Bools, Floats
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.lesion import Lesion
from PartVesselGen.Logic.vessels.origin import Origin
from PartVesselGen.Logic.vessels.volume import RunLengthMask

MAX_SHOWN_PIECES, MAX_SHOWN_BRANCHES, MAX_PRINTED = 200, 2000, 6


def make_rows(points_mm: Floats, radii_mm: Floats | float) -> Floats:
    """Branch rows for these points and radii, with no lumen area and nothing bridged."""
    rows = np.zeros((len(points_mm), 6))
    rows[:, XYZ], rows[:, RADIUS], rows[:, AREA] = points_mm, radii_mm, np.nan
    return rows


@dataclass(frozen=True, eq=False)
class Branch:
    """A polyline with radii, from a root or fork to a fork or tip. It starts where its parent ends.

    Args:
        rows: One row for each point. `points_mm`, `radii_mm`, `areas_mm2` and `bridged` give its columns.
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
        return f"Branch{f' of {self.name}' * bool(self.name)}: {size}"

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
    def bridged(self) -> Bools:
        """Which points were interpolated across a gap in the mask."""
        return self.rows[:, BRIDGED] > 0

    @cached_property
    def length_mm(self) -> float:
        return float(curves.arc_lengths(self.rows)[-1])

    @property
    def volume_mm3(self) -> float:
        """The lumen's volume, from the branch's length and its points' mean cross-section."""
        return np.pi * self.length_mm * float(np.mean(self.radii_mm**2))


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
        named = f" ({', '.join(vessels[:MAX_PRINTED])}{', ...' * (len(vessels) > MAX_PRINTED)})" * bool(vessels)
        size = f"{len(self.branches)} branches, {len(self.tips_mm)} tips, {self.length_mm:.0f} mm"
        return f"Tree {self.name}: {size}{named}"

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
        return float(np.ptp(self.rows[:, XYZ], axis=0).max())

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
        """A copy under an affine transform: a 3 x 3 matrix, then a shift. Radii follow the matrix's mean scale."""
        scale = abs(np.linalg.det(matrix)) ** (1 / 3)
        branches = []
        for branch in self.branches:
            rows = branch.rows * [1, 1, 1, scale, scale**2, 1]
            rows[:, XYZ] = branch.points_mm @ matrix.T + shift_mm
            branches.append(replace(branch, rows=rows))
        return replace(self, branches=tuple(branches))


@dataclass(frozen=True)
class Quality:
    """The quality record of an extraction: what it covered, repaired and dropped."""

    mask_covered: float | None = None
    """The share of the mask inside the centerlines' spheres, grown by one voxel diagonal."""
    pieces_bridged: int = 0
    pieces_dropped: int = 0
    loops_cut: int = 0
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Case:
    """One person's vessels, real or generated, in RAS and millimetres. `case[name]` gives one tree.

    Args:
        name: It becomes the name of the case's files.
        trees: The rooted trees.
        loose: Pieces of vessel that belong to no tree.
        origin: Whether it was extracted, generated, simulated and so on.
        quality: What extraction covered, repaired and dropped, with any warnings.
        provenance: How it was made: the method, or the model and seed. Plain JSON values, and never a path.
        mask: The voxels that it was extracted from, which show the lumen's true shape.
        lesions: Those that were inserted. A patient's own disease is not listed.

    Example:
        >>> (brain,) = api.generate("cerebral", seed=7)
        >>> brain["left-mca"].kind is api.Kind.LEFT_MCA
        True
    """

    name: str
    trees: tuple[Tree, ...]
    loose: tuple[Tree, ...] = ()
    origin: Origin = Origin.IMPORTED
    quality: Quality = Quality()
    provenance: dict[str, Any] = field(default_factory=dict)
    mask: RunLengthMask | None = None
    lesions: tuple[Lesion, ...] = ()

    def __repr__(self) -> str:
        counts = {"trees": self.trees, "loose": self.loose, "lesions": self.lesions, "warnings": self.quality.warnings}
        told = ", ".join(f"{what}: {len(items)}" for what, items in counts.items() if items)
        trees = [f"  {tree!r}" for tree in self.trees[:MAX_PRINTED]] + ["  ..."] * (len(self.trees) > MAX_PRINTED)
        return "\n".join([f"Case {self.name} ({self.origin}), {told}", *trees])

    def __getitem__(self, name: str) -> Tree:
        """The tree or loose piece of this name."""
        if (tree := next((tree for tree in self.pieces if tree.name == name), None)) is None:
            raise KeyError(f"there is no tree {name!r}. Choose from {', '.join(t.name for t in self.pieces[:20])}.")
        return tree

    def __contains__(self, name: object) -> bool:
        return any(tree.name == name for tree in self.pieces)

    __iter__ = None  # Otherwise Python would take a case for a sequence, as it has `__getitem__`.

    def to_pandas(self, table: str = "branches") -> Any:
        """Measure the case.

        Args:
            table: `branches`, `trees` or `vessels`, with the columns of docs/measures.md.

        Returns:
            A `pandas.DataFrame`.

        Example:
            >>> api.simulate(1)[0].to_pandas("vessels")["vessel"][0]
            'LM'
        """
        from PartVesselGen.Logic.measures.tables import data_frame, table_rows

        return data_frame(table, lambda: table_rows(self, table))

    def to_networkx(self) -> Any:
        """Convert the case to a graph of its roots, forks and tips, with an edge for each branch.

        Returns:
            A `networkx.DiGraph` that points away from the roots. Node `(tree, n)` is the end of branch n, and
            `(tree, -1)` the root. Nodes have `case`, `tree`, `position_mm` and `radius_mm`. Edges have `branch`,
            `vessel`, `length_mm`, `points_mm` and `radii_mm`.

        Example:
            >>> api.simulate(1)[0].to_networkx().edges[("left-coronary", -1), ("left-coronary", 0)]["vessel"]
            'LM'
        """
        import networkx

        graph = networkx.DiGraph(name=self.name, origin=str(self.origin))
        for number, tree in enumerate(self.pieces):
            key = tree.name or number
            for index, row in enumerate([tree.rows[0], *(branch.rows[-1] for branch in tree.branches)], -1):
                place = {"position_mm": tuple(row[XYZ].tolist()), "radius_mm": float(row[RADIUS])}
                graph.add_node((key, index), case=self.name, tree=tree.name, **place)
            for index, branch in enumerate(tree.branches):
                shape = {"length_mm": branch.length_mm, "points_mm": branch.points_mm, "radii_mm": branch.radii_mm}
                graph.add_edge((key, branch.parent), (key, index), branch=index, vessel=branch.name, **shape)
        return graph

    def to_polydata(self) -> Any:
        """Convert the centerlines for VTK, VMTK or PyVista.

        Returns:
            A `vtkPolyData` in RAS and mm, with one polyline for each branch and the arrays of a `vtp` file.

        Example:
            >>> api.simulate(1)[0].to_polydata().GetPointData().GetScalars().GetName()
            'MaximumInscribedSphereRadius'
        """
        from PartVesselGen.Logic.formats.vtp import case_to_polydata

        return case_to_polydata(self, np.ones(3))

    def plot(self, views: str | Sequence[str] = ("front", "left", "above")) -> Any:
        """Draw the case as shaded tubes. It needs no display and no OpenGL.

        Args:
            views: Any of `front`, `left` and `above`.

        Returns:
            A matplotlib `Figure`, which a notebook shows and `savefig` writes.

        Example:
            >>> api.simulate(1)[0].plot("front").savefig("heart.png")
        """
        from PartVesselGen.Logic.plotting.render import figure_of

        return figure_of([self], [views] if isinstance(views, str) else views)

    def save(self, path: FilePath, **options: Any) -> None:
        """Write the case to a file, as `write_case` does.

        Args:
            path: Its ending chooses the format. A `.vtp` file keeps the whole case.
            **options: Those of `write_case`, such as `spacing_mm` or `overwrite`.

        Returns:
            None.

        Example:
            >>> api.simulate(1)[0].save("heart.vtp")
        """
        from PartVesselGen.Logic.pipeline.writing import write_case

        write_case(self, path, **options)

    @property
    def pieces(self) -> tuple[Tree, ...]:
        """The trees, followed by the loose pieces."""
        return self.trees + self.loose

    @property
    def is_network(self) -> bool:
        """Whether it has too many parts for each to get a surface, a curve and a table row on screen."""
        branches = sum(len(tree.branches) for tree in self.pieces)
        return len(self.pieces) > MAX_SHOWN_PIECES or branches > MAX_SHOWN_BRANCHES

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
    """The trees with unique names: each one's kind or, if that is unknown, the stem and a number."""
    counts = Counter(tree.kind for tree in trees)
    result = []
    for number, tree in enumerate(trees, 1):
        if tree.kind is Kind.UNKNOWN:
            name = f"{stem}-{number}"
        else:
            name = tree.kind.label if counts[tree.kind] == 1 else f"{tree.kind.label}-{number}"
        result.append(replace(tree, name=name))
    return tuple(result)
