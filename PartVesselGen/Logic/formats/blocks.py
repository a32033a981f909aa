"""Volumes of any size as blocks, and the one call through which all work on them goes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any, Protocol

import numpy as np

from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.vessels.arrays import Bools, Floats, Ints

EDGE = 128
"""Of a block, in voxels. With its halo and working arrays it takes a few hundred MB at most."""
THRESHOLD = 0.5

Box = Ints
"""Two rows: the first index on each axis, and one past the last."""
BlockMap = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]], str], Iterable[Any]]
"""Given a function, each call's arguments and a label, it gives the results in order."""


class Voxels(Protocol):
    """Whole numbers are labels, and floats are probabilities."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


def serial_map(progress: Progress = silent) -> BlockMap:
    def run(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]], label: str) -> Iterator[Any]:
        for done, arguments in enumerate(calls, 1):
            result = function(*arguments)
            progress(label, done, len(calls))
            yield result

    return run


def tiles(box: Box, edge: int) -> list[Box]:
    starts = product(*(range(low, high, edge) for low, high in box.T))
    return [np.array([start, np.minimum(np.add(start, edge), box[1])]) for start in starts]


def whole(shape: Sequence[int]) -> Box:
    return np.array([(0, 0, 0), shape])


def grown(box: Box, margin: int | Ints) -> Box:
    return np.array([box[0] - margin, box[1] + margin])


def common(one: Box, other: Box) -> Box:
    return np.array([np.maximum(one[0], other[0]), np.minimum(one[1], other[1])])


def around(boxes: Sequence[Box]) -> Box:
    return np.array([np.min(boxes, axis=0)[0], np.max(boxes, axis=0)[1]])


def cut(box: Box) -> tuple[slice, ...]:
    return tuple(slice(low, high) for low, high in box.T.tolist())


def read(voxels: Voxels, box: Box) -> Floats:
    """With zeros where the box leaves the volume."""
    held = common(box, whole(voxels.shape))
    values = np.asarray(voxels[cut(held)])
    return values if (held == box).all() else np.pad(values, np.abs(held - box).T)


def is_vessel(values: Floats) -> Bools:
    return values >= THRESHOLD if values.dtype.kind == "f" else values > 0


def read_mask(voxels: Voxels, box: Box) -> Bools:
    return is_vessel(read(voxels, box))


def bounds(mask: Bools) -> Box | None:
    planes = np.flatnonzero(mask.any(axis=(1, 2)))
    if not len(planes):
        return None
    plan = mask[planes[0] : planes[-1] + 1].any(axis=0)
    spans = planes, np.flatnonzero(plan.any(axis=1)), np.flatnonzero(plan.any(axis=0))
    return np.array([[span[0] for span in spans], [span[-1] + 1 for span in spans]])


def indices(mask: Bools) -> Ints:
    """As `np.argwhere`, and many times faster on a sparse mask."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask), mask.shape))


def surface(mask: Bools) -> Bools:
    """The voxels with a face on the background. The mask's outermost layer only gives context, and is left off."""
    middle, ends = slice(1, -1), (slice(None, -2), slice(2, None))
    buried = mask[middle, middle, middle].copy()
    for end in ends:
        buried &= mask[end, middle, middle] & mask[middle, end, middle] & mask[middle, middle, end]
    return mask[middle, middle, middle] ^ buried
