"""The five metrics of Chen et al., with a grid that holds every point, a fixed step and exact transport."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import ot
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, jensenshannon

from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.case import Branch, Case, Tree
from PartVesselGen.Logic.vessels.graph import Network, network_of

SURFACE_POINTS, EDGE_POINTS, GRID, SPECTRUM_BINS, MAX_DEGREE = 2048, 500, 28, 200, 8
GRAPH_STEPS = 600
"""Graphs have nodes a fixed step apart: the real cohort's median length over this."""
MAX_GRAPH_NODES = 3000
KERNEL_WIDTHS = np.geomspace(0.0067, 2.5, 30)


def rows_along(trees: Sequence[Tree], count: int, by_area: bool = False) -> tuple[Floats, Floats]:
    """Evenly spread rows, and the direction at each."""
    steps = np.concatenate([np.stack([b.rows[:-1, :4], b.rows[1:, :4]], 1) for t in trees for b in t.branches])
    spans = steps[:, 1] - steps[:, 0]
    totals = np.cumsum(curves.norm(spans[:, :3]) * (steps[..., 3].mean(axis=1) if by_area else 1))
    places = np.interp((np.arange(count) + 0.5) / count * totals[-1], np.append(0, totals), np.arange(len(totals) + 1))
    which = places.astype(int)
    return steps[which, 0] + (places - which)[:, None] * spans[which], spans[which, :3]


@dataclass(frozen=True, eq=False)
class Shape:
    """A case as these metrics see it, centred and scaled so that its farthest surface point is at 1."""

    case: Case
    step_mm: float

    @cached_property
    def _surface_mm(self) -> Floats:
        rows, directions = rows_along(self.case.trees, SURFACE_POINTS, by_area=True)
        return (
            rows[:, :3]
            + rows[:, 3:] * curves.frames(directions, np.random.default_rng(0).normal(size=(len(rows), 3)))[:, 1]
        )

    def _normalised(self, points_mm: Floats) -> Floats:
        middle = self._surface_mm.mean(axis=0)
        return (points_mm - middle) / curves.norm(self._surface_mm - middle).max()

    @cached_property
    def surface(self) -> KDTree:
        return KDTree(self._normalised(self._surface_mm))

    @cached_property
    def edges(self) -> Floats:
        return self._normalised(rows_along(self.case.trees, EDGE_POINTS)[0][:, :3])

    @cached_property
    def histograms(self) -> tuple[Floats, Floats]:
        """Of the nodes' degrees, and of the normalised Laplacian's eigenvalues."""
        graphs = [self._graph(tree) for tree in self.case.trees]
        degrees = np.minimum(np.concatenate([graph.degrees for graph in graphs]), MAX_DEGREE)
        laplacians = (csgraph.laplacian((g.matrix() + g.matrix().T).toarray(), normed=True) for g in graphs)
        # Rounding decides the bin of the many eigenvalues that are exactly 0, 1 or 2.
        values = np.concatenate([np.linalg.eigvalsh(laplacian) for laplacian in laplacians]).round(8).clip(0, 2)
        spectrum = np.histogram(values, SPECTRUM_BINS, (0, 2))[0]
        return np.bincount(degrees, minlength=MAX_DEGREE + 1) / len(degrees), spectrum / len(values)

    def _graph(self, tree: Tree) -> Network:
        step = max(self.step_mm, tree.length_mm / MAX_GRAPH_NODES)
        return network_of(Tree(tuple(Branch(curves.resample_by_step(b.rows, step), b.parent) for b in tree.branches)))


def graph_step_mm(real: Sequence[Case]) -> float:
    return float(np.median([sum(tree.length_mm for tree in case.trees) for case in real])) / GRAPH_STEPS


def jsd(one: Sequence[Shape], other: Sequence[Shape]) -> float:
    grids = (
        np.histogramdd(np.concatenate([shape.surface.data for shape in cohort]), GRID, [(-1.001, 1.001)] * 3)[0].ravel()
        for cohort in (one, other)
    )
    return float(jensenshannon(*grids, base=2) ** 2)


def degree_and_spectrum_mmd(one: Sequence[Shape], other: Sequence[Shape]) -> tuple[float, float]:
    """Biased Gaussian MMD squared, the largest over the kernel widths."""
    signs = np.repeat([1 / len(one), -1 / len(other)], [len(one), len(other)])
    results = []
    for which in (0, 1):
        histograms = np.array([shape.histograms[which] for shape in (*one, *other)])
        distances = cdist(histograms, histograms, "sqeuclidean")
        results.append(max(float(signs @ np.exp(-distances / (2 * width**2)) @ signs) for width in KERNEL_WIDTHS))
    return results[0], results[1]


def cd(one: Shape, other: Shape) -> float:
    """The mean of the two directed mean squared distances."""
    return float(sum(np.mean(a.surface.query(b.surface.data)[0] ** 2) for a, b in ((one, other), (other, one)))) / 2


def gwd(one: Shape, other: Shape) -> float:
    return transport_cost(one.edges, other.edges)


def transport_cost(points: Floats, others: Floats) -> float:
    """The least mean squared distance over which the one set can be moved onto the other."""
    return float(ot.emd2([], [], cdist(points, others, "sqeuclidean"), numItermax=1_000_000))


def to_nearest(real: Sequence[Shape], others: Sequence[Shape]) -> tuple[float, float]:
    """The mean CD and GWD from each real case to the other case that is nearest by CD."""
    pairs = [(shape, min(others, key=lambda other: cd(shape, other))) for shape in real]
    return float(np.mean([cd(*pair) for pair in pairs])), float(np.mean([gwd(*pair) for pair in pairs]))
