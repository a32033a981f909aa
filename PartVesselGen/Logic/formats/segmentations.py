"""Slicer's `.seg.nrrd`: named segments, on one or more overlapping layers."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import to_volume
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.volume import LabelVolume


def is_segmentation(image: sitk.Image) -> bool:
    return bool(image.HasMetaDataKey("Segment0_ID") or image.HasMetaDataKey("Segment0_Name"))


def chosen_segments(image: sitk.Image, wanted: Sequence[str], all_if_unsaid: bool) -> LabelVolume:
    """The wanted segments, each with its own label value. Names are matched without regard to case."""
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    names: list[str] = []
    while f"Segment{len(names)}_Name" in fields:
        names.append(fields[f"Segment{len(names)}_Name"])
    listing = ", ".join(map(repr, names))
    if not wanted and len(names) > 1 and not all_if_unsaid:
        raise InputError(f"it has several segments: {listing}. Choose the vessels with --segment NAME.")
    known, chosen = [name.strip().casefold() for name in names], [name.strip().casefold() for name in wanted]
    for name, key in zip(wanted, chosen, strict=True):
        if key not in known:
            raise InputError(f"it has no segment {name!r}. Choose from {listing}.")
    values = sitk.GetArrayViewFromImage(image)
    layers = values.reshape(*values.shape[:3], -1)
    labels = np.zeros(values.shape[:3], values.dtype)
    for number, key in enumerate(known):
        if key in chosen or not chosen:
            # Older files give each segment a layer of its own, and no label value.
            layer = int(fields.get(f"Segment{number}_Layer", number))
            value = int(fields.get(f"Segment{number}_LabelValue", 1))
            labels[layers[..., layer] == value] = value
    return to_volume(image, labels)
