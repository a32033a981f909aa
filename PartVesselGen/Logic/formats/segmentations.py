"""Chooses among the named segments of a Slicer `.seg.nrrd` or a DICOM SEG."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.formats.volume_file import VolumeFile
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import LabelVolume, Origin
from PartVesselGen.Logic.vessels.origin import origin_in

EMPTY = "the chosen segments are empty. Segment the vessels first."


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


def segment_labels(file: VolumeFile, wanted: Sequence[str], default_to_all: bool) -> LabelVolume:
    """Return the `wanted` segments as one label volume on the file's whole grid. It may be empty."""
    ids, names = [each.id for each in file.segments], [each.name for each in file.segments]
    chosen = [file.segments[number] for number in segment_indices(ids, names, wanted, default_to_all)]
    file.check_voxel_count()
    if file.paint:
        labels = file.paint(chosen)
    else:
        labels = np.zeros(file.shape[:3], np.min_scalar_type(max(segment.value for segment in chosen)))
        for slices, slab in file.parts():
            for segment in chosen if slab.any() else ():
                labels[slices][slab.reshape(*slab.shape[:3], -1)[..., segment.layer] == segment.value] = segment.value
    return replace(file.grid, labels=labels, case_origin=named_origin(segment.name for segment in chosen))


def named_origin(names: Iterable[str]) -> Origin:
    """The origin that names give in parentheses, which is how this package marks segments and nodes."""
    notes = (note for name in names for note in re.findall(r"\(([^()]*)\)", name))
    return origin_in(" ".join(note for note in notes if note in list(Origin) or "simulated" in note))
