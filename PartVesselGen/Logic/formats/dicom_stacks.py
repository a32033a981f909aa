"""Groups DICOM frames into stacks: the slices of one series, in one plane and one cardiac phase, in spatial order."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from PartVesselGen.Logic.formats.dicom_frames import DicomFile, Frame, pixels_of
from PartVesselGen.Logic.vessels import Floats, curves

SAME_PLANE_PIXELS = 1e-3
"""Frames are parallel and of one pixel size if their axes differ by less than this fraction of a pixel."""


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel frames of one series and phase, in order along their normal."""

    frames: Sequence[Frame]
    phase: str = ""

    @property
    def file(self) -> DicomFile:
        """The first frame's file, which stands for the series."""
        return self.frames[0].file

    @property
    def normal(self) -> Floats:
        row_step_mm, column_step_mm = self.frames[0].axes_mm
        return curves.unit(np.cross(column_step_mm, row_step_mm))

    @property
    def heights_mm(self) -> list[float]:
        """Each frame's position along the normal, rounded so that frames in one place have the same."""
        positions_mm = np.array([frame.position_mm for frame in self.frames])
        return list((positions_mm @ self.normal).round(3).tolist())

    @property
    def slice_count(self) -> int:
        """The number of different positions."""
        return len(set(self.heights_mm))

    @property
    def repeats(self) -> int:
        """The greatest number of frames in one place. Above 1, the stack holds phases that nothing tells apart."""
        return max(Counter(self.heights_mm).values())


def stacks_of(frames: Iterable[Frame], min_slices: int) -> list[Stack]:
    """Return the stacks with at least `min_slices` positions, each slice once, whatever its file or folder."""
    stacks = []
    for series in _grouped(frames, _series_and_phase):
        for parallel in _by_plane(series):
            stack = Stack(parallel, parallel[0].phase)
            if stack.slice_count >= min_slices:
                in_order = [parallel[index] for index in np.argsort(stack.heights_mm, kind="stable")]
                stacks += _split_repeats(_without_copies(replace(stack, frames=in_order)))
    return [stack for stack in stacks if stack.slice_count >= min_slices]


def _series_and_phase(frame: Frame) -> Hashable:
    """Return what a stack's frames share. Some scanners state the phase only in the description."""
    file = frame.file
    return file.series_uid, file.description, file.shape, file.is_localiser, frame.phase


def _grouped(frames: Iterable[Frame], key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def _by_plane(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Group frames by orientation and pixel size, which parts a series from a localiser that is filed with it."""
    groups: list[list[Frame]] = []
    for frame in frames:
        tolerance_mm = SAME_PLANE_PIXELS * np.abs(frame.axes_mm).max()
        for group in groups:
            if np.abs(frame.axes_mm - group[0].axes_mm).max() < tolerance_mm:
                group.append(frame)
                break
        else:
            groups.append([frame])
    return groups


def _without_copies(stack: Stack) -> Stack:
    """Keep one of the frames that agree in position, timing and pixels. A slice sent twice may have a new UID."""
    height_of = dict(zip(stack.frames, stack.heights_mm, strict=True))
    alike = _grouped(stack.frames, lambda frame: (height_of[frame], frame.phase_hints))
    repeated = [frame for group in alike if len(group) > 1 for frame in group]
    repeated.sort(key=lambda frame: frame.file.path)  # Each file is then decoded once.
    digests = (hashlib.sha256(pixels.tobytes()).digest() for pixels in pixels_of(repeated))
    digest_of = dict(zip(repeated, digests, strict=True))
    copies = _grouped(stack.frames, lambda frame: (height_of[frame], frame.phase_hints, digest_of.get(frame)))
    return replace(stack, frames=[group[0] for group in copies])


def _split_repeats(stack: Stack) -> list[Stack]:
    """Split a stack that has several frames in one place into its phases. If nothing tells them apart, return it."""
    if stack.repeats == 1:
        return [stack]
    hints = zip(*(frame.phase_hints for frame in stack.frames), strict=True)
    for names in (*hints, _repeat_names(stack)):
        name_of = dict(zip(stack.frames, names, strict=True))
        phases = [
            Stack(frames, ":".join(filter(None, [stack.phase, name_of[frames[0]]])))
            for frames in _grouped(stack.frames, name_of.get)
        ]
        if len(phases) == stack.repeats and all(phase.repeats == 1 for phase in phases):
            return phases
    return [stack]


def _repeat_names(stack: Stack) -> list[str]:
    """Name each frame by its rank among the instance numbers at its position, as in `repeat2`.

    The names are empty unless every repeat is whole and is numbered in even steps, as only that rules out a mixture.
    """
    unnamed = [""] * len(stack.frames)
    if len(stack.frames) != stack.repeats * stack.slice_count:
        return unnamed
    numbers = np.reshape([frame.instance_number for frame in stack.frames], (stack.slice_count, stack.repeats))
    steps = np.diff(np.sort(numbers, axis=1), axis=0)
    if len(np.unique(numbers)) < numbers.size or (steps != steps[0]).any():
        return unnamed
    ranks = numbers.argsort(axis=1).argsort(axis=1)
    return [f"repeat{rank + 1}" for rank in ranks.ravel()]
