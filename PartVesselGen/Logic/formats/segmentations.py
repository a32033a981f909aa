"""Reads and writes Slicer's `.seg.nrrd` files, which hold named segments on one or more layers."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Ints


def is_segmentation(image: sitk.Image) -> bool:
    return bool(image.HasMetaDataKey("Segment0_ID") or image.HasMetaDataKey("Segment0_Name"))


def segment_indices(ids: Sequence[str], names: Sequence[str], wanted: Sequence[str], default_to_all: bool) -> list[int]:
    """Return the indices of the `wanted` segments, each given by its ID or by a case-insensitive name."""
    listing = ", ".join(map(repr, names))
    if not wanted and len(names) > 1 and not default_to_all:
        raise InputError(f"it has several segments: {listing}. Choose the vessels with `segments`.")
    known, chosen = [name.strip().casefold() for name in names], set()
    for name in wanted:
        found = [ids.index(name)] if name in ids else [i for i, k in enumerate(known) if k == name.strip().casefold()]
        if not found:
            raise InputError(f"it has no segment {name!r}. Choose from {listing}.")
        chosen.update(found)
    return sorted(chosen) or list(range(len(names)))


def segment_labels(image: sitk.Image, wanted: Sequence[str], default_to_all: bool) -> tuple[Ints, bool]:
    """Return the `wanted` segments as one label array, and whether their names mark them as simulated."""
    fields = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    names: list[str] = []
    while f"Segment{len(names)}_Name" in fields:
        names.append(fields[f"Segment{len(names)}_Name"])
    ids = [fields.get(f"Segment{number}_ID", "") for number in range(len(names))]
    values = sitk.GetArrayViewFromImage(image)
    layers = values.reshape(*values.shape[:3], -1)
    labels = np.zeros(values.shape[:3], values.dtype)
    for number in (chosen := segment_indices(ids, names, wanted, default_to_all)):
        # Older files give each segment a layer of its own, and no label value.
        layer = int(fields.get(f"Segment{number}_Layer", number))
        value = int(fields.get(f"Segment{number}_LabelValue", 1))
        labels[layers[..., layer] == value] = value
    return labels, named_simulated(names[number] for number in chosen)


def named_simulated(names: Iterable[str]) -> bool:
    """Return whether any name has "simulated" in parentheses, which is how this package marks simulated data."""
    return any(re.search(r"\(.*simulated.*\)", name) for name in names)
