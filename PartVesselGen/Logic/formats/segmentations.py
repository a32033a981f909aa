"""Reads and writes Slicer's `.seg.nrrd` files, which hold named segments on one or more layers."""

import gzip
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.frames import LPS_RAS
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.arrays import Ints
from PartVesselGen.Logic.vessels.volume import LabelVolume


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


def write_segmentation(volume: LabelVolume, name: str, colour: Sequence[float], path: Path) -> None:
    """Write all labels as one segment. The header is built here so that equal volumes give identical files."""
    sizes = volume.labels.shape[::-1]
    *axes, origin = (
        f"({','.join(f'{x + 0:.10g}' for x in row * LPS_RAS)})" for row in (*volume.axes_mm[::-1], volume.origin_mm)
    )
    header = [
        "NRRD0004",
        "type: unsigned char",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {' '.join(map(str, sizes))}",
        f"space directions: {' '.join(axes)}",
        "kinds: domain domain domain",
        "encoding: gzip",
        f"space origin: {origin}",
        f"Segment0_Color:={' '.join(map(str, colour))}",
        f"Segment0_Extent:={' '.join(f'0 {size - 1}' for size in sizes)}",
        "Segment0_ID:=Segment_1",
        "Segment0_LabelValue:=1",
        "Segment0_Layer:=0",
        f"Segment0_Name:={name}",
        "Segmentation_ContainedRepresentationNames:=Binary labelmap|Closed surface|",
        "Segmentation_MasterRepresentation:=Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset:=0 0 0",
    ]
    path.write_bytes("\n".join([*header, "\n"]).encode() + gzip.compress((volume.labels > 0).tobytes(), mtime=0))
