"""Scans paired with their labels, for training."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from PartVesselGen.Logic.formats.images import is_simulated
from PartVesselGen.Logic.formats.scans import on_grid_of, read_mask, read_scan, same_grid
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.verbs.inputs import Inputs
from PartVesselGen.Logic.verbs.scans import by_case, find_volumes

MAX_CLASSES = 100
KEPT_SHARE = 0.9
"""Labels on another grid must keep this share of their volume on their scan's."""


class LabelledScans:
    """Read when asked for. With `halves`, items 2n and 2n + 1 are the first and last slices of scan n."""

    def __init__(self, images: Inputs, labels: Inputs, segments: Sequence[str], classes: bool, halves: bool) -> None:
        scans = {name: own.content for name, (own,) in by_case(find_volumes(images, "scan")).items()}
        masks = {mask.name: mask.content for mask in find_volumes(labels, "mask")}
        if len(scans) == len(masks) == 1:
            masks = dict(zip(scans, masks.values(), strict=True))
        if lone := sorted(scans.keys() ^ masks.keys()):
            lack = "labels" if lone[0] in scans else "scan"
            raise InputError(f"{lone[0]}: it has no {lack}. Give each scan and its labels the same name.")
        self.files: dict[str, tuple[Path, Path]] = {}
        for name, scan in scans.items():
            if not isinstance(scan, Path) or not isinstance(mask := masks[name], Path):
                raise InputError(f"{name}: training reads files. Save the scans and labels to two folders.")
            if scan.samefile(mask):
                raise InputError(f"{scan}: it is given as both a scan and its labels. Give two folders.")
            self.files[name] = scan, mask
        self._segments, self._classes, self._parts = segments, classes, 1 + halves
        self.simulated = True
        """Whether all scans that have been read are."""

    @property
    def said_to_be_ct(self) -> bool:
        """By the `dataset.json` of a folder in nnU-Net's layout."""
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
        scan, mask = read_scan(scan_file), read_mask(mask_file, self._segments)
        self.simulated &= is_simulated(scan)
        if not same_grid(scan, mask):
            before, mask = _volume(mask), sitk.Resample(mask, scan, interpolator=sitk.sitkNearestNeighbor)
            if _volume(mask) < KEPT_SHARE * before:
                raise InputError(f"{mask_file}: its labels lie outside their scan. Check both headers.")
        values = sitk.GetArrayViewFromImage(mask)
        if self._classes and values.max() > MAX_CLASSES:
            raise InputError(f"{mask_file}: it has label {values.max()}. Number them from 1, or leave out --classes.")
        mask = on_grid_of(scan, (values if self._classes else values > 0).astype(np.uint8))
        part, depth = number % self._parts, scan.GetDepth()
        slices = slice(part * depth // self._parts, (part + 1) * depth // self._parts)
        if slices.stop - slices.start < 2:
            raise InputError(f"{scan_file}: it has too few slices for a 3D network. Give a volume.")
        return scan[:, :, slices], mask[:, :, slices]

    def digest(self, *settings: object) -> str:
        files = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for pair in self.files.values() for f in pair]
        return hashlib.sha256(ascii((files, self._segments, self._classes, settings)).encode()).hexdigest()


def _volume(mask: sitk.Image) -> float:
    return float(np.count_nonzero(sitk.GetArrayViewFromImage(mask)) * np.prod(mask.GetSpacing()))
