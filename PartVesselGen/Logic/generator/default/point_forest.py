"""A batch of cases as forests of evenly spaced points, which is what stage 3's denoiser works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array, identity
from torch import Tensor

from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, KeyGraphBatch
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, curves

SPACING = 3.2
"""The distance between points, in normalised units. It is the unit of length of a forest."""
SCALES = 5
"""A point is linked to its ancestors 1, 2, 4... points upstream, this many times."""
ADJACENT_HOPS = 3
"""Points this near along the tree are not neighbours in space, or each vessel would crowd itself."""
TRAIT_NOISE = 0.25, 0.4, 0.4, 0.4, 0.4, 0.4, 0.8, 1.0, 0.4, 0.0, 0.0, 0.0, 0.0
"""For each trait, its noise in training, in standard deviations. Exact sizes would tell the network the subject."""
TRAITS = len(TRAIT_NOISE)


@dataclass(frozen=True, eq=False)
class Segments:
    """One case's segments, in normalised units and each tree's own frame. Parents come first, and a root is its own."""

    parents: Ints
    lines: Floats
    """For each node, the x, y, z and radius at `STEPS` + 1 even places along the segment that ends at it."""
    slots: Ints
    names: Ints
    given: Bools
    """Which segments stay where they are."""

    @classmethod
    def of(cls, batch: KeyGraphBatch, lines: Floats, span: slice = slice(0, None)) -> "Segments":
        parents = batch.parents[span] - span.start
        is_root = parents == np.arange(len(parents))
        return cls(parents, lines[span], batch.slots[batch.trees[span]], batch.names[span], is_root)

    @cached_property
    def lengths(self) -> Floats:
        return curves.norm(np.diff(self.lines[..., XYZ], axis=1)).sum(axis=1)

    @cached_property
    def counts(self) -> Ints:
        """How many points each segment has. It ends in its last, and a root has one."""
        return np.maximum(np.rint(self.lengths / SPACING), 1).astype(int)

    @cached_property
    def nodes(self) -> Ints:
        """For each point, the node whose segment it is on."""
        return np.repeat(np.arange(len(self.parents)), self.counts)

    @cached_property
    def fractions(self) -> Floats:
        return (np.arange(len(self.nodes)) + 1 - np.searchsorted(self.nodes, self.nodes)) / self.counts[self.nodes]

    @cached_property
    def point_parents(self) -> Ints:
        last, parents = np.cumsum(self.counts) - 1, np.arange(len(self.nodes)) - 1
        parents[last - self.counts + 1] = last[self.parents]
        return parents

    @cached_property
    def rows(self) -> Floats:
        """The x, y, z and radius of each point."""
        lower = np.minimum((place := self.fractions * STEPS).astype(int), STEPS - 1)
        before, after = self.lines[self.nodes, lower], self.lines[self.nodes, lower + 1]
        return before + (place - lower)[:, None] * (after - before)

    def through(self, points: Floats, detail: float) -> Floats:
        """Return the lines bent to pass through new points. They keep this much of their finer bends."""
        # The noise at the last step is large beside a very short segment, which therefore keeps its length.
        short, points = (np.cumsum(self.counts) - 1)[(self.lengths < SPACING / 2) & ~self.given], points.copy()
        for point, parent in zip(short, self.point_parents[short], strict=True):
            points[point] = points[parent] + self.lengths[self.nodes[point]] * curves.unit(
                points[point] - points[parent]
            )
        (old, old_chords), (new, chords) = self._spline(self.rows[:, XYZ]), self._spline(points)
        bends, before = self.lines[..., XYZ] - old, curves.unit(old_chords)
        # Two reflections make the least rotation from a stretch's old direction to its new one.
        for normal in (before, curves.unit(before + curves.unit(chords))):
            bends -= 2 * (bends * normal).sum(axis=2, keepdims=True) * normal
        return np.where(self.given[:, None, None], self.lines, np.dstack([new + detail * bends, self.lines[..., 3:]]))

    def _spline(self, points: Floats) -> tuple[Floats, Floats]:
        """Sample a Catmull-Rom spline through each segment's points, and give the chord that each sample is on."""
        counts, chords = self.counts[:, None], points - points[self.point_parents]
        rank = np.minimum((place := np.linspace(0, 1, STEPS + 1) * counts).astype(int), counts - 1)
        ends, t = np.cumsum(counts)[:, None] - counts + rank, (place - rank)[..., None]
        is_first, is_last, own = (rank == 0)[..., None], (rank == counts - 1)[..., None], chords[ends]
        before, after = (own - chords[ends - 1]) * ~is_first, (chords[(ends + 1) % len(chords)] - own) * ~is_last
        bend = (1 - t) * np.where(is_first, after, before) + t * np.where(is_last, before, after)
        return points[ends] - (1 - t) * (own + t * bend / 2), own


def point_arrays(case: Segments, families: Ints) -> dict[str, Floats]:
    """Describe a case's points by their positions, their links, and the traits that do not depend on where they lie."""
    nodes, parents, fractions, count = case.nodes, case.point_parents, case.fractions, len(case.nodes)
    lengths, is_root = case.lengths[nodes] / SPACING, parents == np.arange(count)
    steps, children = lengths / case.counts[nodes], np.bincount(parents[~is_root], minlength=count)
    roots, positions = np.flatnonzero(is_root)[np.cumsum(is_root) - 1], case.rows[:, XYZ] / SPACING
    links = np.column_stack([np.arange(count), parents])[~is_root].tolist()
    own, paths, reaches = steps.tolist(), steps.tolist(), curves.norm(positions - positions[roots]).tolist()
    fed, longest, tips = [0.0] * count, [0.0] * count, (1.0 * (children == 0)).tolist()
    for point, parent in links:
        paths[point] += paths[parent]
        reaches[point] = max(reaches[point], reaches[parent])
    for point, parent in reversed(links):
        fed[parent] += fed[point] + own[point]
        tips[parent] += tips[point]
        longest[parent] = max(longest[parent], longest[point] + own[point])
    forks, slots = (np.cumsum(case.counts) - 1)[case.parents[nodes]], case.slots[nodes]
    sizes = (
        steps,
        paths,
        *np.log1p(np.array([paths, fed, longest, lengths, np.take(fed, roots)])),
        np.log(case.rows[:, RADIUS]),
    )
    places = fractions, np.exp(-lengths * fractions), children == 0, children > 1
    return {
        "positions": positions,
        "parents": parents,
        "adjacent": _adjacent(parents),
        "traits": np.column_stack([*sizes, np.log(tips / np.take(tips, forks)), *places]),
        "families": families[slots],
        "names": case.names[nodes],
        "sides": np.where(families[slots] == slots, 1.0, -1.0),
        "weights": steps,
        "given": case.given[nodes],
        "nodes": nodes,
        "roots": roots,
        "reaches": np.array(reaches),
    }


def _adjacent(parents: Ints) -> Ints:
    """For each point, those within `ADJACENT_HOPS` of it. Rows are filled up with the point itself."""
    numbers = np.arange(len(parents))
    links = csr_array((np.ones(len(parents)), (numbers, parents)), shape=(len(parents),) * 2)
    reach = links = csr_array(links + links.T + identity(len(parents)))
    for _ in range(ADJACENT_HOPS - 1):
        reach = reach @ links
    counts = np.diff(reach.indptr)
    table = np.repeat(numbers[:, None], counts.max(), axis=1)
    table[np.arange(counts.max()) < counts[:, None]] = reach.indices
    return table


def padded(cases: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
    """Stack cases' arrays. A point that fills one up is a root of no weight, so it affects no other."""
    size, stacked = max(len(case["parents"]) for case in cases), {}
    for name, first in cases[0].items():
        shape = (len(cases), size, *np.max([case[name].shape for case in cases], axis=0)[1:])
        stacked[name] = np.zeros(shape, first.dtype)
        if name in ("parents", "adjacent"):
            stacked[name].swapaxes(1, -1)[:] = np.arange(size)
        for row, case in zip(stacked[name], cases, strict=True):
            row[tuple(map(slice, case[name].shape))] = case[name]
    return stacked | {"sizes": np.array([len(case["parents"]) for case in cases])}


class PointForest:
    """The tensors of `padded`, and the operations that mix values, one row for each point, along the trees."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.cases, self.size = tensors["parents"].shape
        self.adjacent = tensors["adjacent"]
        flat = {name: each.flatten(0, 1) for name, each in tensors.items() if each.dim() > 1}
        self.traits, self.families, self.names = flat["traits"], flat["families"], flat["names"]
        self.positions, self.given, self.weights = flat["positions"], flat["given"][:, None], flat["weights"][:, None]
        self.flips = torch.nn.functional.pad(flat["sides"][:, None], (0, 2), value=1.0)
        """What turns a position from its tree's frame, which may be mirrored, to the case's, and back."""
        offsets = self.size * torch.arange(self.cases, device=self.given.device)
        self.ancestors = [(tensors["parents"] + offsets[:, None]).flatten()]
        for _ in range(SCALES - 1):
            self.ancestors.append(self.ancestors[-1][self.ancestors[-1]])
        ones = torch.ones_like(self.weights)
        counts = [torch.zeros_like(ones).index_add_(0, each, ones) for each in self.ancestors]
        self._shares, self._are_last = [1 / each.clamp(min=1) for each in counts], [each == 0 for each in counts]

    def upstream(self, values: Tensor, scale: int) -> Tensor:
        return values.index_select(0, self.ancestors[scale])

    def downstream(self, values: Tensor, scale: int) -> Tensor:
        """The mean over the points that have each one as this ancestor, or zero near a tip."""
        return torch.zeros_like(values).index_add(0, self.ancestors[scale], values) * self._shares[scale].to(values)

    def smoothed(self, values: Tensor, scales: int = SCALES) -> list[Tensor]:
        """The values, and then the same smoothed along the trees at each scale (an a trous wavelet transform)."""
        found = [values]
        for scale in range(scales):
            below = self.downstream(values, scale) + values * self._are_last[scale]
            found.append(values := (self.upstream(values, scale) + 2 * values + below) / 4)
        return found

    def by_case(self, values: Tensor) -> Tensor:
        return values.unflatten(0, (self.cases, self.size))

    def by_point(self, values: Tensor) -> Tensor:
        return values[:, None].expand(-1, self.size, -1).flatten(0, 1)

    def mean(self, values: Tensor) -> Tensor:
        """The mean over the length of each case."""
        weights = self.by_case(self.weights)
        return (self.by_case(values) * weights).sum(1) / weights.sum(1)
