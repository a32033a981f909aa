"""Which cases are of one person, and so belong on one side of any split."""

import re
from collections.abc import Sequence

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import Case


def subject_of(case: Case) -> str:
    """A variant is of its patient."""
    return subject_named(str(case.provenance.get("like", case.name)))


def subject_named(name: str) -> str:
    """Cases are of one subject if their names share a `sub-...` or differ by a letter after a number."""
    if bids := re.match(r"sub-[^_]+", name):
        return bids.group()
    return re.sub(r"(?<=\d)[a-z](?![a-z0-9])", "", name)


def split_by_subject(cases: Sequence[Case], share: float, seed: int) -> tuple[list[Case], list[Case]]:
    """The cases kept and about this share held out, with no subject in both."""
    subjects = sorted({subject_of(case) for case in cases})
    if len(subjects) < 2:
        raise InputError("at least two subjects are needed, so that one can be held out. Add more cases.")
    count = int(np.clip(round(share * len(subjects)), 1, len(subjects) - 1))
    held = set(np.random.default_rng(seed).permutation(subjects)[:count])
    return (
        [case for case in cases if subject_of(case) not in held],
        [case for case in cases if subject_of(case) in held],
    )
