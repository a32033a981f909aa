"""Slicer's `.seg.nrrd`: named segments, on one or more overlapping layers."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import to_volume
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.volume import LabelVolume


def is_segmentation(image: sitk.Image) -> bool:
    return bool(image.HasMetaDataKey("Segment0_ID") or image.HasMetaDataKey("Segment0_Name"))


def choose_segments(ids: Sequence[str], names: Sequence[str], wanted: Sequence[str], all_if_unsaid: bool) -> list[int]:
    """The places of the wanted segments. An ID means one; a name means all that have it, without regard to case."""
    listing = ", ".join(map(repr, names))
    if not wanted and len(names) > 1 and not all_if_unsaid:
        raise InputError(f"it has several segments: {listing}. Choose the vessels with --segment NAME.")
    known, chosen = [name.strip().casefold() for name in names], set()
    for name in wanted:
        found = [ids.index(name)] if name in ids else [i for i, k in enumerate(known) if k == name.strip().casefold()]
        if not found:
            raise InputError(f"it has no segment {name!r}. Choose from {listing}.")
        chosen.update(found)
    return sorted(chosen) or list(range(len(names)))


def chosen_segments(image: sitk.Image, wanted: Sequence[str], all_if_unsaid: bool) -> LabelVolume:
    """The wanted segments, each with its own label value."""
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    names: list[str] = []
    while f"Segment{len(names)}_Name" in fields:
        names.append(fields[f"Segment{len(names)}_Name"])
    ids = [fields.get(f"Segment{number}_ID", "") for number in range(len(names))]
    values = sitk.GetArrayViewFromImage(image)
    layers = values.reshape(*values.shape[:3], -1)
    labels = np.zeros(values.shape[:3], values.dtype)
    for number in choose_segments(ids, names, wanted, all_if_unsaid):
        # Older files give each segment a layer of its own, and no label value.
        layer = int(fields.get(f"Segment{number}_Layer", number))
        value = int(fields.get(f"Segment{number}_LabelValue", 1))
        labels[layers[..., layer] == value] = value
    return to_volume(image, labels)
