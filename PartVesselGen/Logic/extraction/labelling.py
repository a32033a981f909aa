"""Names the branches of extracted trees from a multi-label segmentation and its table of label names."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.labels import SCHEMES, Labels
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import LabelVolume, Tree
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


def named_from_labels(trees: tuple[Tree, ...], volume: LabelVolume, labels: Labels) -> tuple[Tree, ...]:
    indices = np.argwhere(volume.labels)
    search, values = KDTree(volume.to_mm(indices)), volume.labels[tuple(indices.T)]
    result = []
    for tree in trees:
        names = [""]
        for branch in tree.branches:
            found = [labels[value] or "" for value in values[search.query(branch.points_mm[1:])[1]].tolist()]
            min_run = MIN_RUN_RADII * np.median(branch.radii_mm) * len(found) / branch.length_mm
            names += _without_short_runs(found, float(min_run))
        result.append(tree_from_network(tree, network_of(tree), names))
    return tuple(result)


def _without_short_runs(names: list[str], min_run: float) -> list[str]:
    """Replace each run of names shorter than `min_run` with the name of the preceding (or first) long run."""
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    current = next((name for name, count in runs if count >= min_run), Counter(names).most_common(1)[0][0])
    result = []
    for name, count in runs:
        current = name if count >= min_run else current
        result += [current] * count
    return result
