"""Which cases each fold trains on, and which it is judged on."""

from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError

SPLITS = ("all", "five-fold", "subjects", "half")
FOLDS = 5

Folds = dict[str, tuple[list[int], list[int]]]


def folds_of(split: str, subjects: Sequence[str], seed: int) -> Folds:
    """Cases by number, given each one's subject. For `half`, cases 2n and 2n + 1 are the halves of scan n."""
    if split == "all":
        return {"all": (list(range(len(subjects))), [])}
    if split == "half":
        return {"0": (list(range(0, 2 * len(subjects), 2)), list(range(1, 2 * len(subjects), 2)))}
    people = sorted(set(subjects))
    if len(people) < (least := FOLDS if split == "five-fold" else 2):
        raise InputError(
            f"`split={split}` needs {least} subjects, and there are {len(people)}. Add more, or use `split=half`."
        )
    groups = (
        np.array_split(np.random.default_rng(seed).permutation(people), FOLDS) if split == "five-fold" else zip(people)
    )
    held = (np.isin(subjects, list(group)) for group in groups)
    return {str(fold): (np.flatnonzero(~own).tolist(), np.flatnonzero(own).tolist()) for fold, own in enumerate(held)}
