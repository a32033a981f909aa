"""Chooses among the named segments of a Slicer `.seg.nrrd` or a DICOM SEG."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.formats.volume_file import StoredSegment, VolumeFile
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Ints, LabelVolume, Origin
from PartVesselGen.Logic.vessels.origin import origin_in
from PartVesselGen.Logic.vessels.volume import SegmentName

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
    values = distinct_values([segment.value for segment in chosen])
    labels = file.read_segments(chosen) if file.read_segments else _merged_layers(file, chosen, values)
    segment_names = [
        SegmentName(value, segment.name, segment.code, is_chosen=bool(wanted))
        for segment, value in zip(chosen, values, strict=True)
    ]
    origin = named_origin(segment.name for segment in chosen)
    return replace(file.grid, labels=labels, case_origin=origin, segment_names=segment_names)


def distinct_values(values: Sequence[int]) -> list[int]:
    """Return the segments' label values, or number them from 1 if two share one, as segments of two layers may."""
    if len(set(values)) == len(values):
        return list(values)
    return list(range(1, len(values) + 1))


def terminology_code(tags: str) -> tuple[str, ...]:
    """Return the scheme, value and meaning of the type in a Slicer segment's terminology entry, or nothing.

    An entry is `context~category~type~...`, with each code as `scheme^value^meaning`.
    """
    match = re.search(r"~[^~]*~([^~^]+)\^([^~^]+)\^([^~]*)~", tags)
    return match.groups() if match else ()


def _merged_layers(file: VolumeFile, segments: Sequence[StoredSegment], values: Sequence[int]) -> Ints:
    """Copy segments from their layers into one array, with the given values. Where they overlap, the later one wins."""
    labels = np.zeros(file.shape[:3], np.min_scalar_type(max(values)))
    for slices, slab in file.parts():
        if not slab.any():
            continue
        layers = slab.reshape(*slab.shape[:3], -1)
        for segment, value in zip(segments, values, strict=True):
            labels[slices][layers[..., segment.layer] == segment.value] = value
    return labels


def named_origin(names: Iterable[str]) -> Origin:
    """Return the case origin that segment or node names state in parentheses, as in `vessels (simulated)`."""
    notes = []
    for name in names:
        notes += re.findall(r"\(([^()]*)\)", name)
    origin_notes = [note for note in notes if note in list(Origin) or "simulated" in note]
    return origin_in(" ".join(origin_notes))
