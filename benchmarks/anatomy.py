"""Roots and vessel names found from binary coronary masks, against the masks' model-made labels."""

from collections import Counter
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from benchmarks.common import coronary_masks, read_mask, show
from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.vessels import Kind, curves

OSTIAL_LABELS = {Kind.LEFT_CORONARY: 5, Kind.RIGHT_CORONARY: 1}
VESSELS = ("LM", "LAD", "LCx", "RCA")


def run() -> None:
    table = []
    for method in METHODS:
        roots = 0
        lengths: Counter[tuple[str | None, str | None]] = Counter()
        for path in coronary_masks():
            volume = read_mask(path)
            indices = np.argwhere(volume.labels)
            search, values = KDTree(volume.to_mm(indices)), volume.labels[tuple(indices.T)]
            binary = replace(volume, labels=np.minimum(volume.labels, 1))
            for tree in with_vessel_names(extract_case(binary, method, coronary=True)).trees:
                roots += values[search.query(tree.root_mm)[1]] == OSTIAL_LABELS[tree.kind]
                for branch in tree.branches:
                    steps = np.diff(curves.arc_lengths(branch.rows)) * ~branch.bridged[1:]
                    for value, step in zip(values[search.query(branch.points_mm[1:])[1]], steps, strict=True):
                        lengths[branch.name, SCHEMES["scct"][value]] += step
        row = {"method": method, "roots right %": 100 * roots / (2 * len(coronary_masks()))}
        for label, names in {**{name: (name,) for name in VESSELS}, "all four": VESSELS}.items():
            agreed = sum(lengths[name, name] for name in names)
            named, labelled = (sum(mm for key, mm in lengths.items() if key[side] in names) for side in (0, 1))
            row[f"{label} %"] = f"{100 * agreed / named:.0f} / {100 * agreed / labelled:.0f}"
        table.append(row)
    show("Coronary anatomy; agreement as a share of the named length / of the labelled length in the trees", table)
