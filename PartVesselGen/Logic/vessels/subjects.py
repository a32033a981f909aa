"""Groups cases by subject, so that no person appears in both the training set and the held-out set."""

import re
from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels.case import Case


def subject_of(case: Case) -> str:
    """Return the id of the person whom a case is of. A case generated to resemble a patient has that patient's id."""
    return subject_named(str(case.provenance.get("like", case.name)))


def subject_named(name: str) -> str:
    """Return the person's id in a case name: its BIDS `sub-...` prefix, if it has one.

    Otherwise the id is the name without any single letter that follows a number, so `12a` and `12b` are both `12`.
    """
    bids_prefix = re.match(r"sub-[^_]+", name)
    if bids_prefix:
        return bids_prefix.group()
    return re.sub(r"(?<=\d)[a-z](?![a-z0-9])", "", name)


def split_by_subject(cases: Sequence[Case], share: float, seed: int) -> tuple[list[Case], list[Case]]:
    """Split cases into a training set and a held-out set that has about `share` of the subjects."""
    subjects = sorted({subject_of(case) for case in cases})
    if len(subjects) < 2:
        raise InputError("at least two subjects are needed, so that one can be held out. Add more cases.")
    count = int(np.clip(round(share * len(subjects)), 1, len(subjects) - 1))
    held_out_subjects = set(np.random.default_rng(seed).permutation(subjects)[:count])
    training = [case for case in cases if subject_of(case) not in held_out_subjects]
    held_out = [case for case in cases if subject_of(case) in held_out_subjects]
    return training, held_out
