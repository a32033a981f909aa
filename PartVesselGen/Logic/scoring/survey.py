"""The one pass over every block. It counts voxels, and tells the later stages where there is work."""

from dataclasses import dataclass, field

import numpy as np

from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.blocks import BlockMap, Box, Voxels
from PartVesselGen.Logic.scoring.overlap import LEVELS, Counts, levels_of
from PartVesselGen.Logic.vessels.arrays import Bools, Ints

_CORE = (slice(1, -1),) * 3


@dataclass(frozen=True)
class Occupied:
    """Where one mask is."""

    near: list[Box] = field(default_factory=list)
    """The blocks that hold or touch vessel."""
    vessel: list[Box] = field(default_factory=list)
    """Tight around each block's vessel."""
    surface: list[Box] = field(default_factory=list)

    def add(self, other: "Occupied") -> None:
        self.near.extend(other.near)
        self.vessel.extend(other.vessel)
        self.surface.extend(other.surface)


@dataclass(frozen=True)
class Survey:
    counts: Counts
    predicted: Occupied
    reference: Occupied
    levels: Ints | None
    """For a probability map, the numbers of background and vessel voxels at each level."""


def survey(predicted: Voxels, reference: Voxels, edge: int, run: BlockMap) -> Survey:
    calls = [(predicted, reference, box) for box in blocks.tiles(blocks.whole(reference.shape), edge)]
    counts, sides, levels = np.zeros(4, np.int64), (Occupied(), Occupied()), None
    for own_counts, own_sides, own_levels in run(survey_block, calls, "Overlap"):
        counts += own_counts
        for side, own in zip(sides, own_sides, strict=True):
            side.add(own)
        if own_levels is not None:
            levels = np.zeros(2 * LEVELS, np.int64) if levels is None else levels
            np.add.at(levels, *own_levels)
    return Survey(Counts(*counts.tolist()), *sides, None if levels is None else levels.reshape(2, -1))


def survey_block(
    predicted: Voxels, reference: Voxels, box: Box
) -> tuple[tuple[int, ...], list[Occupied], tuple[Ints, Ints] | None]:
    values = blocks.read(predicted, blocks.grown(box, 1))
    masks = blocks.is_vessel(values), blocks.read_mask(reference, blocks.grown(box, 1))
    sides, (guess, truth) = [_occupied(mask, box) for mask in masks], (mask[_CORE] for mask in masks)
    guessed, true = (np.count_nonzero(m) if s.vessel else 0 for m, s in zip((guess, truth), sides, strict=True))
    found = np.count_nonzero(guess & truth) if guessed and true else 0
    counts = found, true - found, guessed - found, truth.size - true - guessed + found
    return tuple(map(int, counts)), sides, levels_of(values[_CORE], truth) if values.dtype.kind == "f" else None


def _occupied(mask: Bools, box: Box) -> Occupied:
    if not mask.any():
        return Occupied()
    if (tight := blocks.bounds(mask[_CORE])) is None:
        return Occupied([box])
    skin = blocks.bounds(blocks.surface(mask[blocks.cut(blocks.grown(tight, 1) + 1)]))
    return Occupied([box], [tight + box[0]], [] if skin is None else [skin + tight[0] + box[0]])
