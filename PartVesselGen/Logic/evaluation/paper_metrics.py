"""The five metrics of Chen et al. (JSD, CD, Deg., Spec. and GWD), as defined in docs/evaluation.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, jensenshannon

from PartVesselGen.Logic.vessels import RADIUS, XYZ, Branch, Case, Floats, Tree, curves
from PartVesselGen.Logic.vessels.graph import Network, network_of

SURFACE_POINTS, EDGE_POINTS, GRID, SPECTRUM_BINS, MAX_DEGREE = 2048, 500, 28, 200, 8
GRAPH_STEPS = 600
"""The graph metrics resample centerlines at a fixed step: the real cases' median total length divided by this."""
MAX_GRAPH_NODES = 3000
SHORTLIST, SHORTLIST_STRIDE = 4, 16
"""The nearest case is sought among this many, which are chosen by every so many surface points."""
KERNEL_WIDTHS = np.geomspace(0.0067, 2.5, 30)


def sample_rows(trees: Sequence[Tree], count: int, by_area: bool = False) -> tuple[Floats, Floats]:
    """Return `count` rows of x, y, z and radius, evenly spaced by length or by wall area, and their tangents."""
    steps = np.concatenate([np.stack([b.rows[:-1, :4], b.rows[1:, :4]], 1) for t in trees for b in t.branches])
    spans = steps[:, 1] - steps[:, 0]
    totals = np.cumsum(curves.norm(spans[:, XYZ]) * (steps[..., RADIUS].mean(axis=1) if by_area else 1))
    targets = (np.arange(count) + 0.5) / count * totals[-1]
    positions = np.interp(targets, np.append(0, totals), np.arange(len(totals) + 1))
    which = positions.astype(int)
    return steps[which, 0] + (positions - which)[:, None] * spans[which], spans[which, XYZ]


@dataclass(frozen=True, eq=False)
class NormalisedCase:
    """A case as point clouds and graph histograms. Points are centred and scaled to fit in the unit sphere."""

    case: Case
    step_mm: float

    @cached_property
    def _surface_mm(self) -> Floats:
        rows, directions = sample_rows(self.case.trees, SURFACE_POINTS, by_area=True)
        normals = curves.frames(directions, np.random.default_rng(0).normal(size=(len(rows), 3)))[:, 1]
        return rows[:, XYZ] + rows[:, RADIUS, None] * normals

    def _normalised(self, points_mm: Floats) -> Floats:
        centroid = self._surface_mm.mean(axis=0)
        return (points_mm - centroid) / curves.norm(self._surface_mm - centroid).max()

    @cached_property
    def surface(self) -> KDTree:
        return KDTree(self._normalised(self._surface_mm))

    @cached_property
    def edges(self) -> Floats:
        return self._normalised(sample_rows(self.case.trees, EDGE_POINTS)[0][:, XYZ])

    @cached_property
    def histograms(self) -> tuple[Floats, Floats]:
        """Histograms of the centerline graph's node degrees and of its normalised Laplacian's eigenvalues."""
        graphs = [self._graph(tree) for tree in self.case.trees]
        degrees = np.minimum(np.concatenate([graph.degrees for graph in graphs]), MAX_DEGREE)
        laplacians = (csgraph.laplacian((g.matrix() + g.matrix().T).toarray(), normed=True) for g in graphs)
        # Many eigenvalues are exactly 0, 1 or 2, on a bin's edge. Rounding stops numerical error choosing their bin.
        values = np.concatenate([np.linalg.eigvalsh(laplacian) for laplacian in laplacians]).round(8).clip(0, 2)
        spectrum = np.histogram(values, SPECTRUM_BINS, (0, 2))[0]
        return np.bincount(degrees, minlength=MAX_DEGREE + 1) / len(degrees), spectrum / len(values)

    def _graph(self, tree: Tree) -> Network:
        step = max(self.step_mm, tree.length_mm / MAX_GRAPH_NODES)
        return network_of(Tree(tuple(Branch(curves.resample_by_step(b.rows, step), b.parent) for b in tree.branches)))


def graph_step_mm(real: Sequence[Case]) -> float:
    return float(np.median([sum(tree.length_mm for tree in case.trees) for case in real])) / GRAPH_STEPS


def jsd(one: Sequence[NormalisedCase], other: Sequence[NormalisedCase]) -> float:
    """Return the Jensen-Shannon divergence, in bits, between two cohorts' surface points binned on a voxel grid."""
    clouds = (np.concatenate([case.surface.data for case in cohort]) for cohort in (one, other))
    grids = (np.histogramdd(points, GRID, [(-1.001, 1.001)] * 3)[0].ravel() for points in clouds)
    return float(jensenshannon(*grids, base=2) ** 2)


def degree_and_spectrum_mmd(one: Sequence[NormalisedCase], other: Sequence[NormalisedCase]) -> tuple[float, float]:
    """Return the biased squared MMD of the degree and of the spectrum histograms, maximised over Gaussian kernels."""
    signs = np.repeat([1 / len(one), -1 / len(other)], [len(one), len(other)])
    results = []
    for which in (0, 1):
        histograms = np.array([case.histograms[which] for case in (*one, *other)])
        distances = cdist(histograms, histograms, "sqeuclidean")
        results.append(max(float(signs @ np.exp(-distances / (2 * width**2)) @ signs) for width in KERNEL_WIDTHS))
    return results[0], results[1]


def cd(one: NormalisedCase, other: NormalisedCase, stride: int = 1) -> float:
    """Return the Chamfer distance between two surfaces: the mean of the two directed mean squared distances."""
    directions = (one.surface, other.surface), (other.surface, one.surface)
    return float(sum(np.mean(target.query(source.data[::stride])[0] ** 2) for target, source in directions)) / 2


def gwd(one: NormalisedCase, other: NormalisedCase) -> float:
    """Return the graph Wasserstein distance: the optimal transport cost between two cases' centerline points."""
    return transport_cost(one.edges, other.edges)


def transport_cost(points: Floats, others: Floats) -> float:
    """Return the exact optimal transport cost between two sets of equally many points, with squared Euclidean cost."""
    costs = cdist(points, others, "sqeuclidean")
    return float(costs[linear_sum_assignment(costs)].mean())


def to_nearest(real: Sequence[NormalisedCase], others: Sequence[NormalisedCase]) -> tuple[float, float]:
    """Return the mean CD and GWD from each real case to its nearest neighbour, by CD, in the other cohort."""
    pairs = []
    for case in real:
        shortlist = sorted(others, key=partial(cd, case, stride=SHORTLIST_STRIDE))[:SHORTLIST]
        pairs.append((case, min(shortlist, key=partial(cd, case))))
    return float(np.mean([cd(*pair) for pair in pairs])), float(np.mean([gwd(*pair) for pair in pairs]))
