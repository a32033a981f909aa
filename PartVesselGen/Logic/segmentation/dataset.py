"""The segmenter's training data: scans with their labels, and their split into folds."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import is_simulated
from PartVesselGen.Logic.formats.scans import on_grid_of, read_mask, read_scan, same_grid
from PartVesselGen.Logic.runtime import InputError

MAX_CLASSES = 100
KEPT_SHARE = 0.9
"""Labels on another grid must keep this share of their volume when they are resampled to their scan."""


class LabelledScans:
    """Scans and their labels, read on demand. With `halves`, items 2n and 2n + 1 are the halves of scan n."""

    def __init__(
        self,
        files: dict[str, tuple[Path, Path]],
        segments: Sequence[str],
        classes: bool,
        halves: bool,
        nifti_form: str | None = None,
    ) -> None:
        self.files, self._form = files, nifti_form
        self._segments, self._classes, self._parts = segments, classes, 1 + halves
        self.simulated = True
        """Whether all the scans read so far are simulated."""

    @property
    def said_to_be_ct(self) -> bool:
        """Whether the `dataset.json` of a folder in nnU-Net's layout says that the scans are CT."""
        try:
            described = next(iter(self.files.values()))[0].parent.with_name("dataset.json")
            return bool(json.loads(described.read_bytes())["channel_names"]["0"].upper() == "CT")
        except (AttributeError, KeyError, OSError, TypeError, ValueError):
            return False

    def __len__(self) -> int:
        return self._parts * len(self.files)

    def __iter__(self) -> Iterator[tuple[sitk.Image, sitk.Image]]:
        return (self[number] for number in range(len(self)))

    def name(self, number: int) -> str:
        return list(self.files)[number // self._parts]

    def __getitem__(self, number: int) -> tuple[sitk.Image, sitk.Image]:
        scan_file, mask_file = self.files[self.name(number)]
        scan, mask = read_scan(scan_file, self._form), read_mask(mask_file, self._segments, self._form)
        self.simulated &= is_simulated(scan)
        if not same_grid(scan, mask):
            before, mask = _volume(mask), sitk.Resample(mask, scan, interpolator=sitk.sitkNearestNeighbor)
            if _volume(mask) < KEPT_SHARE * before:
                raise InputError(f"{mask_file}: its labels lie outside their scan. Check both headers.")
        values = sitk.GetArrayViewFromImage(mask)
        if self._classes and values.max() > MAX_CLASSES:
            raise InputError(f"{mask_file}: it has label {values.max()}. Number them from 1, or leave out `classes`.")
        mask = on_grid_of(scan, (values if self._classes else values > 0).astype(np.uint8))
        part, depth = number % self._parts, scan.GetDepth()
        slices = slice(part * depth // self._parts, (part + 1) * depth // self._parts)
        if slices.stop - slices.start < 2:
            raise InputError(f"{scan_file}: it has too few slices for a 3D network. Give a volume.")
        return scan[:, :, slices], mask[:, :, slices]

    def digest(self, *settings: object) -> str:
        files = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for pair in self.files.values() for f in pair]
        return hashlib.sha256(
            ascii((files, self._segments, self._classes, settings, *filter(None, [self._form]))).encode()
        ).hexdigest()


def _volume(mask: sitk.Image) -> float:
    return float(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()))


SPLITS = ("all", "five-fold", "subjects", "half")
FOLDS = 5

Folds = dict[str, tuple[list[int], list[int]]]


def folds_of(split: str, subjects: Sequence[str], seed: int) -> Folds:
    """Return the training and validation case indices of each fold, given the subject of each case.

    With `split="half"`, cases 2n and 2n + 1 are the two halves of scan n.
    """
    if split == "all":
        return {"all": (list(range(len(subjects))), [])}
    if split == "half":
        return {"0": (list(range(0, 2 * len(subjects), 2)), list(range(1, 2 * len(subjects), 2)))}
    ids = sorted(set(subjects))
    if len(ids) < (needed := FOLDS if split == "five-fold" else 2):
        raise InputError(
            f"`split={split}` needs {needed} subjects, and there are {len(ids)}. Add more, or use `split=half`."
        )
    groups = np.array_split(np.random.default_rng(seed).permutation(ids), FOLDS) if split == "five-fold" else zip(ids)
    masks = (np.isin(subjects, list(group)) for group in groups)
    return {
        str(fold): (np.flatnonzero(~held).tolist(), np.flatnonzero(held).tolist()) for fold, held in enumerate(masks)
    }
