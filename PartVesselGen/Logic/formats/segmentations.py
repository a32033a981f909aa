"""Chooses among the named segments of a Slicer `.seg.nrrd` or a DICOM SEG."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.formats.volume_file import StoredSegment, VolumeFile
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Ints, LabelVolume, Origin
from PartVesselGen.Logic.vessels.origin import origin_in

EMPTY = "the chosen segments are empty. Segment the vessels first."


def segment_indices(ids: Sequence[str], names: Sequence[str], wanted: Sequence[str], default_to_all: bool) -> list[int]:
    """Return the indices of the `wanted` segments, each given by its ID or by a case-insensitive name.

    If none is given, return all. With several segments that needs `default_to_all`, and is otherwise refused.
    """
    listing = ", ".join(map(repr, names))
    if not wanted and len(names) > 1 and not default_to_all:
        raise InputError(f"it has several segments: {listing}. Choose the vessels with `segments`.")
    folded_names = [name.strip().casefold() for name in names]
    chosen = set()
    for name in wanted:
        if name in ids:
            chosen.add(ids.index(name))
            continue
        matches = [index for index, folded in enumerate(folded_names) if folded == name.strip().casefold()]
        if not matches:
            raise InputError(f"it has no segment {name!r}. Choose from {listing}.")
        chosen.update(matches)
    return sorted(chosen) or list(range(len(names)))


def segment_labels(file: VolumeFile, wanted: Sequence[str], default_to_all: bool) -> LabelVolume:
    """Return the `wanted` segments as one label volume on the file's whole grid. It may be empty."""
    ids = [segment.id for segment in file.segments]
    names = [segment.name for segment in file.segments]
    chosen = [file.segments[index] for index in segment_indices(ids, names, wanted, default_to_all)]
    file.check_voxel_count()
    labels = file.read_segments(chosen) if file.read_segments else _merged_layers(file, chosen)
    return replace(file.grid, labels=labels, case_origin=named_origin(segment.name for segment in chosen))


def _merged_layers(file: VolumeFile, segments: Sequence[StoredSegment]) -> Ints:
    """Copy segments from their layers into one label array. Where they overlap, the later one wins."""
    labels = np.zeros(file.shape[:3], np.min_scalar_type(max(segment.value for segment in segments)))
    for slices, slab in file.parts():
        if not slab.any():
            continue
        layers = slab.reshape(*slab.shape[:3], -1)
        for segment in segments:
            labels[slices][layers[..., segment.layer] == segment.value] = segment.value
    return labels


def named_origin(names: Iterable[str]) -> Origin:
    """Return the case origin that segment or node names state in parentheses, as in `vessels (simulated)`."""
    notes = []
    for name in names:
        notes += re.findall(r"\(([^()]*)\)", name)
    origin_notes = [note for note in notes if note in list(Origin) or "simulated" in note]
    return origin_in(" ".join(origin_notes))
