"""The segmenter's training data: scans with their labels, and their split into folds."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.chunked_volume import stat_digest
from PartVesselGen.Logic.formats.images import is_simulated
from PartVesselGen.Logic.formats.scans import on_grid_of, read_mask, read_scan, same_grid
from PartVesselGen.Logic.runtime import InputError

MAX_CLASSES = 100
KEPT_SHARE = 0.9
"""Labels on another grid must keep this share of their volume when they are resampled to their scan."""
SPLITS = ("all", "five-fold", "subjects", "half")
FOLD_COUNT = 5

Folds = dict[str, tuple[list[int], list[int]]]
"""Maps each fold's name to the indices of its training cases and of its validation cases."""


class LabelledScans:
    """Scans and their labels, read on demand. With `halves`, items 2n and 2n + 1 are the halves of scan n.

    `files` maps each name to a scan file and a label file. With `classes`, label values are kept and not merged into 1.
    """

    def __init__(
        self,
        files: dict[str, tuple[Path, Path]],
        segments: Sequence[str],
        classes: bool,
        halves: bool,
        nifti_form: str | None = None,
        series: str | None = None,
    ) -> None:
        self.files = files
        self._segments = segments
        self._keeps_classes = classes
        self._parts_per_scan = 2 if halves else 1
        self._nifti_form = nifti_form
        self._series = series
        self.simulated = True
        """Whether all the scans read so far are simulated."""

    @property
    def is_declared_ct(self) -> bool:
        """Whether the `dataset.json` of a folder in nnU-Net's layout says that the scans are CT."""
        try:
            first_scan, _ = next(iter(self.files.values()))
            description = json.loads(first_scan.parent.with_name("dataset.json").read_bytes())
            return bool(description["channel_names"]["0"].upper() == "CT")
        except (AttributeError, KeyError, OSError, TypeError, ValueError):
            return False

    def __len__(self) -> int:
        return self._parts_per_scan * len(self.files)

    def __iter__(self) -> Iterator[tuple[sitk.Image, sitk.Image]]:
        return (self[number] for number in range(len(self)))

    def name(self, number: int) -> str:
        """Return the name of the scan that an item comes from."""
        return list(self.files)[number // self._parts_per_scan]

    def __getitem__(self, number: int) -> tuple[sitk.Image, sitk.Image]:
        scan_file, mask_file = self.files[self.name(number)]
        scan = read_scan(scan_file, self._nifti_form, self._series)
        mask = self._labels_on_grid(mask_file, scan)
        self.simulated = self.simulated and is_simulated(scan)
        part = number % self._parts_per_scan
        start = part * scan.GetDepth() // self._parts_per_scan
        stop = (part + 1) * scan.GetDepth() // self._parts_per_scan
        if stop - start < 2:
            raise InputError(f"{scan_file}: it has too few slices for a 3D network. Give a volume.")
        return scan[:, :, start:stop], mask[:, :, start:stop]

    def _labels_on_grid(self, mask_file: Path, scan: sitk.Image) -> sitk.Image:
        """Read labels onto their scan's grid. Unless the classes are kept, every label becomes 1."""
        mask = read_mask(mask_file, self._segments, self._nifti_form)
        if not same_grid(scan, mask):
            original_mm3 = _foreground_mm3(mask)
            mask = sitk.Resample(mask, scan, interpolator=sitk.sitkNearestNeighbor)
            if _foreground_mm3(mask) < KEPT_SHARE * original_mm3:
                raise InputError(f"{mask_file}: its labels lie outside their scan. Check both headers.")
        values = sitk.GetArrayViewFromImage(mask)
        if not self._keeps_classes:
            values = values > 0
        elif values.max() > MAX_CLASSES:
            raise InputError(f"{mask_file}: it has label {values.max()}. Number them from 1, or leave out `classes`.")
        return on_grid_of(scan, values.astype(np.uint8))

    def stamp(self) -> str:
        """Return a hash of the files' paths, sizes and times."""
        files: list[object] = []
        for pair in self.files.values():
            for path in pair:
                if path.is_dir():
                    files.append(stat_digest(path))
                status = path.stat()
                files.append((path.resolve(), status.st_size, status.st_mtime_ns))
        return hashlib.sha256(ascii(files).encode()).hexdigest()


def _foreground_mm3(mask: sitk.Image) -> float:
    return float(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()))


def folds_of(split: str, subjects: Sequence[str], seed: int) -> Folds:
    """Return the training and validation case indices of each fold, given each case's patient ID in `subjects`.

    With `split="half"`, cases 2n and 2n + 1 are the two halves of scan n.
    """
    if split == "all":
        return {"all": (list(range(len(subjects))), [])}
    if split == "half":
        first_halves = list(range(0, 2 * len(subjects), 2))
        second_halves = list(range(1, 2 * len(subjects), 2))
        return {"0": (first_halves, second_halves)}

    ids = sorted(set(subjects))
    needed = FOLD_COUNT if split == "five-fold" else 2
    if len(ids) < needed:
        raise InputError(
            f"`split={split}` needs {needed} subjects, and there are {len(ids)}. Add more, or use `split=half`."
        )
    if split == "five-fold":
        shuffled = np.random.default_rng(seed).permutation(ids)
        held_out_groups = [group.tolist() for group in np.array_split(shuffled, FOLD_COUNT)]
    else:
        held_out_groups = [[subject] for subject in ids]
    folds = {}
    for fold, group in enumerate(held_out_groups):
        is_held_out = np.isin(subjects, group)
        folds[str(fold)] = (np.flatnonzero(~is_held_out).tolist(), np.flatnonzero(is_held_out).tolist())
    return folds
