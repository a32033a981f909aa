"""Time against the amount of vessel: one real mask, and ten of it side by side."""

from dataclasses import replace

import numpy as np

from benchmarks.common import DATA, read_mask, show, timed
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case


def run() -> None:
    one = read_mask(DATA / "coronary-masks" / "Normal_11.nii.gz")
    ten = replace(one, labels=np.tile(one.labels, (5, 2, 1)), image_corners=None)
    table = []
    for method in METHODS:
        small, large = (min(timed(extract_case, volume, method)[1] for _ in range(3)) for volume in (one, ten))
        table.append({"method": method, "one, s": small, "ten, s": large, "ratio": large / small})
    show("Ten times the vessel", table)
