"""What is scored: a mask or a probability map on its whole grid, which may be empty."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume
from PartVesselGen.Logic.formats.images import as_labels, volume_on_grid
from PartVesselGen.Logic.formats.scans import read_volume
from PartVesselGen.Logic.formats.segmentations import is_segmentation, segment_labels
from PartVesselGen.Logic.runtime.errors import about
from PartVesselGen.Logic.vessels.arrays import Floats
from PartVesselGen.Logic.vessels.volume import LabelVolume

OVERSHOOT = 1e-3
"""Averaging and resampling leave probabilities this far outside 0 to 1."""


@dataclass(frozen=True)
class ScoringInput:
    volume: LabelVolume | None
    """None for an empty segmentation, which has no grid to speak of."""
    segments: Sequence[str] = ()
    """Those of the wanted names that it has."""


def read_scoring_input(path: Path, wanted: Sequence[str], allow_probabilities: bool) -> ScoringInput:
    image = read_volume(path)
    with about(path):
        if not is_segmentation(image):
            values = checked_values(sitk.GetArrayFromImage(image), allow_probabilities)
            return ScoringInput(volume_on_grid(image, values))
        keys = [key for key in image.GetMetaDataKeys() if key.startswith("Segment")]
        ids, names = ([image.GetMetaData(key) for key in keys if key.endswith(end)] for end in ("_ID", "_Name"))
        own = own_segments(wanted, ids, names)
        labels, simulated = segment_labels(image, own, False)
        return ScoringInput(
            replace(volume_on_grid(image, as_labels(labels, True)), simulated=simulated) if labels.any() else None, own
        )


def mask_in_memory(stored: ChunkedVolume, need: str, allow_probabilities: bool) -> ScoringInput:
    with about(stored.path):
        volume = stored.whole(need)
        return ScoringInput(replace(volume, labels=checked_values(volume.labels, allow_probabilities)))


def check_samples(stored: ChunkedVolume, allow_probabilities: bool) -> None:
    """Refuse a scan that is given as a mask, from a few small blocks along its diagonal."""
    for share in (0.25, 0.5, 0.75):
        middle = (share * np.array(stored.shape)).astype(int)
        with about(stored.path):
            checked_values(
                blocks.read(stored, blocks.grown(np.array([middle, middle]), np.array([4, 32, 32]))),
                allow_probabilities,
            )


def own_segments(wanted: Sequence[str], ids: Sequence[str], names: Sequence[str]) -> Sequence[str]:
    """The two sides may call their vessels differently, so each takes the names that it has."""
    known = {name.strip().casefold() for name in names}
    own = [name for name in wanted if name in ids or name.strip().casefold() in known]
    return own if own or len(names) == 1 else wanted


def checked_values(values: Floats, allow_probabilities: bool) -> Floats:
    """Floats for a probability map, and whole numbers for labels."""
    if allow_probabilities and values.dtype.kind == "f" and values.ndim == 3:
        values = np.nan_to_num(values) if np.isnan(values.min()) else values
        if values.min() >= -OVERSHOOT and values.max() <= 1 + OVERSHOOT and ((values > 0) & (values < 1)).any():
            return values
    return as_labels(values, may_be_empty=True)
