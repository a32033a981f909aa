"""Names the branches of extracted trees from a multi-label segmentation and its table of label names."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.labels import SCHEMES, Labels
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import XYZ, Branch, Case, Floats, Ints, LabelVolume
from PartVesselGen.Logic.vessels.communicating import COMMUNICATING
from PartVesselGen.Logic.vessels.graph import network_of
from PartVesselGen.Logic.vessels.rewiring import tree_from_network

MIN_RUN_RADII = 4
"""Labels bleed across forks, so a name counts within a branch only if it continues for this many radii."""


def vessels_only(volume: LabelVolume, labels: Labels) -> LabelVolume:
    """Check the volume's labels against the label table, and erase those that are not vessels."""
    present = np.unique(volume.labels[volume.labels > 0]).tolist()
    if unknown := [value for value in present if value not in labels]:
        raise InputError(f"it has label {unknown[0]}, which `labels` does not list. Check the scheme.")
    if present == [1] and labels in SCHEMES.values():
        raise InputError("it is a binary mask, so the scheme would give every vessel one name. Leave out `labels`.")
    others = [value for value in present if labels[value] is None]
    if others == present:
        raise InputError("none of its labels is a vessel, according to `labels`. Check the scheme.")
    return replace(volume, labels=volume.labels * ~np.isin(volume.labels, others)).tidied() if others else volume


class NearestLabels:
    """Looks up the vessel name at any point, by the nearest labelled voxel."""

    def __init__(self, volume: LabelVolume, labels: Labels) -> None:
        self._volume, indices = volume, np.argwhere(volume.labels)
        self._search, self._values = KDTree(volume.to_mm(indices), balanced_tree=False), volume.labels[tuple(indices.T)]
        self._known = np.unique(self._values)
        self.known_names, self._numbers = np.unique([labels[value] or "" for value in self._known], return_inverse=True)

    def values(self, points_mm: Floats) -> Ints:
        values = self._volume.labels_at(points_mm)
        values[values == 0] = self._values[self._search.query(points_mm[values == 0])[1]]
        return values

    def name_numbers(self, points_mm: Floats) -> Ints:
        """Return for each point the index of its vessel's name in `known_names`."""
        return self._numbers[np.searchsorted(self._known, self.values(points_mm))]

    def names(self, points_mm: Floats) -> list[str]:
        return list(self.known_names[self.name_numbers(points_mm)].tolist())


def named_from_labels(case: Case, labels: NearestLabels) -> Case:
    """Name the branches of every piece. A connection gets one name."""
    result = []
    for tree in case.trees + case.loose:
        names = [""]
        for index, branch in enumerate(tree.branches):
            found = labels.names(branch.points_mm[1:])
            min_run = MIN_RUN_RADII * np.median(branch.radii_mm) * len(found) / branch.length_mm
            names += _without_short_runs(found, float(min_run), not tree.children[index])
        result.append(tree_from_network(tree, network_of(tree), names))
    for tree in case.connections:
        result.append(replace(tree, branches=(Branch(tree.rows, name=_main_name(labels.names(tree.rows[:, XYZ]))),)))
    return case.with_pieces(result)


def _main_name(names: list[str]) -> str:
    """The most frequent name. A communicating artery is so short that the vessels at its ends would outvote it."""
    middle = names[len(names) // 4 : len(names) - len(names) // 4]
    return next(filter(COMMUNICATING.search, middle), Counter(names).most_common(1)[0][0])


def _without_short_runs(names: list[str], min_run: float, is_terminal: bool) -> list[str]:
    """Replace each run of names shorter than `min_run` with the name of the preceding (or first) long run.

    A communicating artery may be of any length, and so may a vessel at a tip, where no fork makes labels bleed.
    """
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    last = len(runs) - 1 if is_terminal and runs[-1][1] >= min_run / MIN_RUN_RADII else None
    current = next((name for name, count in runs if count >= min_run), _main_name(names))
    result = []
    for number, (name, count) in enumerate(runs):
        current = name if count >= min_run or number == last or COMMUNICATING.search(name) else current
        result += [current] * count
    return result
