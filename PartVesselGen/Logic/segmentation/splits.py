"""Splits cases into training and validation sets, keeping each subject's cases together."""

from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError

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
