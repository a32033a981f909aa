"""The five metrics of Chen et al. (JSD, CD, Deg., Spec. and GWD), as defined in docs/evaluation.md."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist, jensenshannon

from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Branch, Case, Floats, Tree, curves
from PartVesselGen.Logic.vessels.graph import Network, network_of

SURFACE_POINTS = 2048
"""The size of the point cloud on a case's walls, for JSD and CD."""
EDGE_POINTS = 500
"""The size of the point cloud on a case's centerlines, for GWD."""
JSD_GRID_SIZE = 28
"""The number of voxels along each axis of the grid in which JSD bins the points."""
SPECTRUM_BINS = 200
MAX_DEGREE = 8
"""Nodes of a higher degree are counted in the last bin of the degree histogram."""
GRAPH_STEPS = 600
"""The graph metrics resample centerlines at a fixed step: the real cases' median total length divided by this."""
MAX_GRAPH_NODES = 3000
"""A tree that would have more nodes than this is resampled more coarsely."""
SHORTLISTED_CASES = 4
"""The exact CD is computed for only this many candidates: the nearest cases by an approximate CD."""
SHORTLIST_STRIDE = 16
"""The approximate CD subsamples the surface points with this stride."""
KERNEL_WIDTHS = np.geomspace(0.0067, 2.5, 30)
"""The widths of the Gaussian kernels over which an MMD is maximised."""


def sample_rows(trees: Sequence[Tree], count: int, by_area: bool = False) -> tuple[Floats, Floats]:
    """Return `count` rows of x, y, z and radius, evenly spaced by length or by wall area, and their tangents."""
    lines = [branch.rows[:, XYZR] for tree in trees for branch in tree.branches]
    # The axes are (edge, its two ends, xyz and radius).
    starts = np.concatenate([line[:-1] for line in lines])
    edges = np.stack([starts, np.concatenate([line[1:] for line in lines])], axis=1)
    differences = edges[:, 1] - edges[:, 0]
    weights = curves.norm(differences[:, XYZ])
    if by_area:
        weights = weights * edges[..., RADIUS].mean(axis=1)
    cumulative = np.cumsum(weights)
    targets = (np.arange(count) + 0.5) / count * cumulative[-1]
    # Each position is an edge's index plus the fraction of the way along that edge.
    positions = np.interp(targets, np.append(0, cumulative), np.arange(len(cumulative) + 1))
    indices = positions.astype(int)
    fractions = positions - indices
    return edges[indices, 0] + fractions[:, None] * differences[indices], differences[indices, XYZ]


@dataclass(frozen=True, eq=False)
class NormalisedCase:
    """A case as point clouds and graph histograms. Points are centred and scaled to fit in the unit sphere."""

    case: Case
    step_mm: float
    """The spacing of the nodes of its centerline graphs."""

    @cached_property
    def _surface_mm(self) -> Floats:
        """Points on the vessel walls, evenly spread by area, each at a random angle around its centerline."""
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
    def centerline_points(self) -> Floats:
        rows, _ = sample_rows(self.case.trees, EDGE_POINTS)
        return self._normalised(rows[:, XYZ])

    @cached_property
    def degree_histogram(self) -> Floats:
        """The normalised histogram of the node degrees of the centerline graphs."""
        degrees = np.minimum(np.concatenate([graph.degrees for graph in self._graphs]), MAX_DEGREE)
        return np.bincount(degrees, minlength=MAX_DEGREE + 1) / len(degrees)

    @cached_property
    def spectrum_histogram(self) -> Floats:
        """The normalised histogram of the eigenvalues of the centerline graphs' normalised Laplacians."""
        eigenvalues = np.concatenate([_laplacian_eigenvalues(graph) for graph in self._graphs])
        # Many eigenvalues are exactly 0, 1 or 2, on a bin's edge. Rounding stops numerical error choosing their bin.
        eigenvalues = eigenvalues.round(8).clip(0, 2)
        counts, _ = np.histogram(eigenvalues, SPECTRUM_BINS, (0, 2))
        return counts / len(eigenvalues)

    @cached_property
    def _graphs(self) -> list[Network]:
        graphs = []
        for tree in self.case.trees:
            step_mm = max(self.step_mm, tree.length_mm / MAX_GRAPH_NODES)
            branches = [Branch(curves.resample_by_step(each.rows, step_mm), each.parent) for each in tree.branches]
            graphs.append(network_of(Tree(tuple(branches))))
        return graphs


def _laplacian_eigenvalues(graph: Network) -> Floats:
    directed = graph.matrix()
    return np.linalg.eigvalsh(csgraph.laplacian((directed + directed.T).toarray(), normed=True))


def graph_step_mm(real: Sequence[Case]) -> float:
    """Return the spacing of graph nodes for all cases that are compared with these real ones."""
    total_lengths = [sum(tree.length_mm for tree in case.trees) for case in real]
    return float(np.median(total_lengths)) / GRAPH_STEPS


def jsd(one: Sequence[NormalisedCase], other: Sequence[NormalisedCase]) -> float:
    """Return the Jensen-Shannon divergence, in bits, between two cohorts' surface points binned on a voxel grid."""
    return float(jensenshannon(_voxel_counts(one), _voxel_counts(other), base=2) ** 2)


def _voxel_counts(cohort: Sequence[NormalisedCase]) -> Floats:
    points = np.concatenate([case.surface.data for case in cohort])
    counts, _ = np.histogramdd(points, JSD_GRID_SIZE, [(-1.001, 1.001)] * 3)
    return counts.ravel()


def degree_and_spectrum_mmd(one: Sequence[NormalisedCase], other: Sequence[NormalisedCase]) -> tuple[float, float]:
    """Return the biased squared MMD of the degree and of the spectrum histograms, maximised over Gaussian kernels."""
    degree = _max_mmd([case.degree_histogram for case in one], [case.degree_histogram for case in other])
    spectrum = _max_mmd([case.spectrum_histogram for case in one], [case.spectrum_histogram for case in other])
    return degree, spectrum


def _max_mmd(one: list[Floats], other: list[Floats]) -> float:
    """Return the largest biased squared MMD between two sets of histograms, over `KERNEL_WIDTHS`."""
    histograms = np.array(one + other)
    # With these signed weights w and the kernel matrix K, the squared MMD is w K w.
    weights = np.repeat([1 / len(one), -1 / len(other)], [len(one), len(other)])
    squared_distances = cdist(histograms, histograms, "sqeuclidean")
    return max(float(weights @ np.exp(-squared_distances / (2 * width**2)) @ weights) for width in KERNEL_WIDTHS)


def cd(one: NormalisedCase, other: NormalisedCase, stride: int = 1) -> float:
    """Return the Chamfer distance between two surfaces: the mean of the two directed mean squared distances."""
    return (_mean_squared_distance(other, one, stride) + _mean_squared_distance(one, other, stride)) / 2


def _mean_squared_distance(source: NormalisedCase, target: NormalisedCase, stride: int) -> float:
    """Return the mean squared distance from every `stride`th surface point of `source` to the surface of `target`."""
    distances, _ = target.surface.query(source.surface.data[::stride])
    return float(np.mean(distances**2))


def gwd(one: NormalisedCase, other: NormalisedCase) -> float:
    """Return the graph Wasserstein distance: the optimal transport cost between two cases' centerline points."""
    return transport_cost(one.centerline_points, other.centerline_points)


def transport_cost(points: Floats, others: Floats) -> float:
    """Return the exact optimal transport cost between two sets of equally many points, with squared Euclidean cost."""
    costs = cdist(points, others, "sqeuclidean")
    return float(costs[linear_sum_assignment(costs)].mean())


def to_nearest(real: Sequence[NormalisedCase], others: Sequence[NormalisedCase]) -> tuple[float, float]:
    """Return the mean CD and GWD from each real case to its nearest neighbour, by CD, in the other cohort."""
    cds = []
    gwds = []
    for case in real:
        shortlist = sorted(others, key=partial(cd, case, stride=SHORTLIST_STRIDE))[:SHORTLISTED_CASES]
        nearest = min(shortlist, key=partial(cd, case))
        cds.append(cd(case, nearest))
        gwds.append(gwd(case, nearest))
    return float(np.mean(cds)), float(np.mean(gwds))
