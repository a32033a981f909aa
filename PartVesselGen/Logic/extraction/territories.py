"""Gives each voxel to its nearest skeleton point. The borders of these territories show false branches and loops."""

import numpy as np
from scipy.sparse import csgraph

from PartVesselGen.Logic.extraction.cross_sections import planes_across
from PartVesselGen.Logic.extraction.planar_sections import caliper_widths, planar_sections
from PartVesselGen.Logic.extraction.voxel_graph import VoxelGraph
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Bools, Floats, Ints, curves
from PartVesselGen.Logic.vessels.graph import RootedForest, component_labels

LOOP_DETOUR = 3.0
"""Adjacent voxels close a loop if the path between them along the skeleton is this many times the direct distance."""
WAIST_RATIO = 0.7
"""Two paths lie in one lumen where their territories meet at this fraction of the later path's radius from the wall."""
MIN_FLAT_RATIO, MIN_FLAT_VOXELS = 1.6, 9
"""A section is flat here if it is this many times as wide as its inscribed circle, and this many voxels wide."""
HEADING_NODES, CORNER_RADII = 12, 4
OWN_RADII = 12
"""A path that gets this many of its radii away from any shared lumen is a vessel."""
RAGGED_DIAGONALS = 2.5
"""The thin edge of a flat lumen is ragged over this many voxel diagonals."""
MAX_WIDTH_LENGTHS = 0.75
"""A vessel is at most this many times as wide as it is long. A path across a flat lumen has far wider sections."""


class Territories:
    """Skeleton points are called nodes here. They are numbered path by path, in the order of tracing."""

    def __init__(self, voxels: VoxelGraph, parents: dict[int, int]) -> None:
        self.voxels, self.nodes = voxels, np.array(list(parents))
        found = csgraph.dijkstra(voxels.adjacency, indices=self.nodes, min_only=True, return_predecessors=True)
        distances, self.onward, nearest = found
        numbers = np.zeros(len(nearest), dtype=np.int32)
        numbers[self.nodes] = np.arange(len(self.nodes))
        self.parents = numbers[list(parents.values())]
        self.points, self.radii = voxels.points_mm[self.nodes], voxels.depths_mm[self.nodes]
        self.along = RootedForest(self.parents, curves.norm(self.points - self.points[self.parents]))
        self.paths = np.cumsum(self.parents != np.arange(len(self.nodes)) - 1) - 1
        self.firsts = np.searchsorted(self.paths, np.arange(self.paths[-1] + 2))
        # Pairs of voxels whose nodes are close on one path are of no interest, and can be ruled out quickly.
        rank = (np.arange(len(self.nodes)) + 8 * self.paths).astype(np.int32)[owners := numbers[nearest.clip(0)]]
        apart = rank[voxels.adjacency.indices] > np.repeat(rank + 6, np.diff(voxels.adjacency.indptr))
        self.pairs = np.column_stack([voxels.edge_sources[apart], voxels.adjacency.indices[apart]])
        self.owners, self.distances = owners[self.pairs], distances[self.pairs].sum(axis=1)
        self.depths = voxels.depths_mm[self.pairs].min(axis=1)

    def false_voxels(self) -> set[int]:
        """Return the skeleton voxels of the childless paths that only cover more of an earlier path's flat lumen."""
        forks, (earlier, later) = self.parents[self.firsts[:-1]], self.owners.T
        shared, is_false = np.zeros(len(self.nodes), bool), np.zeros(len(forks), bool)
        is_deep = self.depths > WAIST_RATIO * self.radii[later]
        shared[later[is_deep & (self.paths[earlier] < self.paths[later])]] = True
        # Every branch shares its first stretch, inside its parent. One that hardly gets further counts as no child.
        beyond = curves.norm(self.points - self.points[forks[self.paths]]) - self.radii[forks[self.paths]]
        is_child = np.maximum.reduceat(beyond, self.firsts[:-1]) > self.voxels.volume.diagonal_mm
        is_child[self.paths[forks]] = True
        # Two short paths at a vessel's end may lead into the corners of a flat lumen.
        to_tips = self.along.to_root[self.firsts[1:] - 1][self.paths] - self.along.to_root
        is_corner = np.maximum(to_tips[forks], to_tips[self.firsts[:-1]]) < CORNER_RADII * self.radii[forks]
        doubtful = self.paths[shared & ((beyond > 0) | is_corner[self.paths])]
        for path in np.setdiff1d(doubtful, [*self.paths[forks[is_child]], *self._second_halves()]):
            nodes = np.arange(self.firsts[path], self.firsts[path + 1])
            is_false[path] = not self._is_vessel(nodes, shared[nodes]) and self._is_flat_around(forks[path])
        return set(self.nodes[(is_false | is_false[self.paths[forks]])[self.paths]].tolist())

    def _second_halves(self) -> Ints:
        """Return for each seed the earliest path that leaves it away from its first path, and so continues that."""
        forks, tips, roots = self.parents[self.firsts[:-1]], self.firsts[1:] - 1, self.along.roots[self.firsts[:-1]]
        reaches = np.minimum(self.firsts[:-1] + HEADING_NODES, tips)
        headings = curves.unit(self.points[reaches] - self.points[forks])
        at_seed = np.flatnonzero((self.along.to_root[forks] <= self.radii[roots]) & headings.any(axis=1))
        _, firsts, groups = np.unique(roots[at_seed], return_index=True, return_inverse=True)
        away = at_seed[(headings[at_seed] * headings[at_seed[firsts[groups]]]).sum(axis=1) < -0.5]
        return away[np.unique(roots[away], return_index=True)[1]]

    def _is_flat_around(self, node: int) -> bool:
        """Whether most sections of a node's path are flat, at a distance from it that clears a side branch's mouth.

        If that path is too short to tell, its parent is tried.
        """
        node = self._off_seed(node)
        first, stop = self.firsts[self.paths[node] + np.arange(2)]
        nodes = np.append(self.parents[first], np.arange(first, stop))
        rows = np.column_stack([self.points[nodes], self.radii[nodes]])
        arcs, voxel = curves.arc_lengths(rows), self.voxels.volume.voxel_mm
        places = arcs[node - first + 1] + (self.radii[node] + voxel) * np.array([-4, -3, -2, 2, 3, 4])
        places = places[(places > 0) & (places < arcs[-1])]
        if len(places) < 3 and self.paths[older := self._off_seed(nodes[0])] < self.paths[node]:
            return self._is_flat_around(older)
        diameters = 2 * curves.at(rows, places)[:, RADIUS] + voxel
        is_flat = self._widths(rows, places) > np.maximum(MIN_FLAT_RATIO * diameters, MIN_FLAT_VOXELS * voxel)
        return bool(is_flat.sum() >= max(2, len(places) / 2))

    def _off_seed(self, node: int) -> int:
        """A seed has no path of its own, so the start of the first path that leaves it stands for it."""
        return int(np.flatnonzero(self.parents == node)[1]) if self.parents[node] == node else node

    def _widths(self, rows: Floats, places: Floats) -> Floats:
        """The greatest widths of a path's sections at these arc lengths."""
        mask, middles = self.voxels.volume, curves.at(rows, places)
        reaches = 1.5 * (middles[:, RADIUS] + mask.diagonal_mm)
        ahead, behind = (curves.at(rows, places + way * reaches)[:, XYZ] for way in (1, -1))
        sections = planar_sections(mask, middles, planes_across(curves.unit(ahead - behind)))
        return np.array([caliper_widths(section.offsets_mm)[1] if section else np.inf for section in sections])

    def _is_vessel(self, nodes: Ints, shared: Bools) -> bool:
        """Whether a path, away from the nodes that share a lumen, has a section that is narrow for what lies beyond."""
        mask, rows = self.voxels.volume, np.column_stack([self.points[nodes], self.radii[nodes]])
        arcs, margins = curves.arc_lengths(rows), rows[:, RADIUS] + mask.diagonal_mm / 2
        clear = np.abs(arcs[:, None] - arcs[shared]).min(axis=1)
        if clear.max() > OWN_RADII * margins.max():
            return True
        lengths = arcs[-1] - arcs + rows[-1, RADIUS] + mask.diagonal_mm / 2
        own = np.flatnonzero(
            (clear > margins) & (arcs > arcs[shared][0]) & (lengths > RAGGED_DIAGONALS * mask.diagonal_mm)
        )
        own = own[np.unique(np.linspace(0, len(own) - 1, 5 * bool(len(own))).astype(int))]
        return bool((self._widths(rows, arcs[own]) < MAX_WIDTH_LENGTHS * lengths[own]).any())

    def loop_links(self) -> list[list[int]]:
        """Return voxel paths that close the mask's loops, which the tree-shaped TEASAR skeleton leaves open."""
        across = self.distances + self.radii[self.owners].sum(axis=1) + self.voxels.volume.diagonal_mm
        touching = np.flatnonzero(self.along.path_lengths(*self.owners.T) > LOOP_DETOUR * across)
        # Group the touching pairs into contact regions, and link each region once, at its widest point.
        (first, second), involved = self.owners[touching].T, np.zeros(len(self.nodes), dtype=bool)
        involved[first] = involved[second] = True
        involved[self.parents[involved]] = True
        runs = np.flatnonzero(involved & involved[self.parents])
        contacts = component_labels(np.append(first, runs), np.append(second, self.parents[runs]), len(self.nodes))
        widest, links = np.argsort(-self.depths[touching], kind="stable"), []
        for pair in self.pairs[touching[widest[np.unique(contacts[first[widest]], return_index=True)[1]]]].tolist():
            halves = [pair[:1], pair[1:]]
            for half in halves:
                while self.onward[half[-1]] >= 0:
                    half.append(int(self.onward[half[-1]]))
            links.append(halves[0][::-1] + halves[1])
        return links
