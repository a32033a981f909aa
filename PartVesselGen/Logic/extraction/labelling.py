"""Names the branches of extracted trees from a multi-label segmentation and its table of label names."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.labels import SCHEMES, Labels
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Branch, Case, Floats, Ints, LabelVolume, Tree
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING
from PartVesselGen.Logic.vessels.graph import network_of
from PartVesselGen.Logic.vessels.rewiring import tree_from_network

MIN_RUN_RADII = 4
"""Labels bleed across forks, so a vessel name counts within a branch only if it continues for this many radii."""


def vessels_only(volume: LabelVolume, labels: Labels) -> LabelVolume:
    """Check the volume's labels against the label table, and erase those that are not vessels."""
    present = np.unique(volume.labels[volume.labels > 0]).tolist()
    unknown = [value for value in present if value not in labels]
    if unknown:
        raise InputError(f"it has label {unknown[0]}, which `labels` does not list. Check the scheme.")
    if present == [1] and labels in SCHEMES.values():
        raise InputError("it is a binary mask, so the scheme would give every vessel one name. Leave out `labels`.")
    non_vessels = [value for value in present if labels[value] is None]
    if non_vessels == present:
        raise InputError("none of its labels is a vessel, according to `labels`. Check the scheme.")
    if not non_vessels:
        return volume
    vessel_labels = volume.labels.copy()
    vessel_labels[np.isin(volume.labels, non_vessels)] = 0
    return replace(volume, labels=vessel_labels).cropped_and_reoriented()


class NearestLabels:
    """Looks up the vessel name at any point, by the nearest labelled voxel."""

    def __init__(self, volume: LabelVolume, labels: Labels) -> None:
        indices = blocks.indices(volume.labels)
        self._volume = volume
        self._search = KDTree(volume.to_mm(indices), balanced_tree=False)
        self._voxel_values = volume.labels[tuple(indices.T)]
        self._known_values = np.unique(self._voxel_values)
        names = [labels[value] or "" for value in self._known_values]
        self.known_names, self._name_numbers = np.unique(names, return_inverse=True)

    def values(self, points_mm: Floats) -> Ints:
        """Return for each point the label of the nearest voxel that has one."""
        values = self._volume.labels_at(points_mm)
        is_background = values == 0
        _, nearest = self._search.query(points_mm[is_background])
        values[is_background] = self._voxel_values[nearest]
        return values

    def name_numbers(self, points_mm: Floats) -> Ints:
        """Return for each point the index of its vessel's name in `known_names`."""
        return self._name_numbers[np.searchsorted(self._known_values, self.values(points_mm))]

    def names(self, points_mm: Floats) -> list[str]:
        """Return the vessel name at each point."""
        return list(self.known_names[self.name_numbers(points_mm)].tolist())


def named_from_labels(case: Case, labels: NearestLabels) -> Case:
    """Name the branches of every piece. A connection gets one name."""
    pieces = [_named_tree(tree, labels) for tree in case.trees + case.loose]
    for connection in case.connections:
        name = _main_name(labels.names(connection.rows[:, XYZ]))
        pieces.append(replace(connection, branches=(Branch(connection.rows, name=name),)))
    return case.with_pieces(pieces)


def _named_tree(tree: Tree, labels: NearestLabels) -> Tree:
    """Return the tree with named branches. A branch is split where its name changes."""
    point_names = [""]  # The root needs none.
    for index, branch in enumerate(tree.branches):
        names = labels.names(branch.points_mm[1:])
        min_run_points = float(MIN_RUN_RADII * np.median(branch.radii_mm) * len(names) / branch.length_mm)
        point_names += _without_short_runs(names, min_run_points, is_terminal=not tree.children[index])
    return tree_from_network(tree, network_of(tree), point_names)


def _main_name(names: list[str]) -> str:
    """Return the most frequent of the vessel names along a line, or a communicating artery's in its middle half.

    Such an artery is so short that the vessels at its ends would outvote it.
    """
    quarter = len(names) // 4
    for name in names[quarter : len(names) - quarter]:
        if COMMUNICATING.search(name):
            return name
    return Counter(names).most_common(1)[0][0]


def _without_short_runs(names: list[str], min_run_points: float, is_terminal: bool) -> list[str]:
    """Replace each run of names shorter than `min_run_points` with the name of the preceding (or first) long run.

    A communicating artery may be of any length. At a tip, where no fork makes labels bleed, one radius is enough.
    """
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    long_names = [name for name, count in runs if count >= min_run_points]
    current = long_names[0] if long_names else _main_name(names)
    result = []
    for number, (name, count) in enumerate(runs):
        is_at_tip = is_terminal and number == len(runs) - 1
        needed_points = min_run_points / MIN_RUN_RADII if is_at_tip else min_run_points
        if count >= needed_points or COMMUNICATING.search(name):
            current = name
        result += [current] * count
    return result
