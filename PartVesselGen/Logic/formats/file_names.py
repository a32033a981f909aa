"""Turns arbitrary text, such as a node's name, into a safe file name."""

import re
from collections.abc import Collection

MAX_STEM_BYTES = 120
"""Longest stem, which leaves room for a number and a suffix within the 255 bytes that file systems allow."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def file_stem(text: str) -> str:
    """Return `text` as a file stem that is valid on every system and starts with neither a dot nor a dash."""
    stem = re.sub(r'[\x00-\x1f\\/:*?"<>|]', "_", text)
    stem = stem.encode(errors="replace")[:MAX_STEM_BYTES].decode(errors="ignore")
    stem = stem.lstrip(".- ").rstrip(". ") or "case"
    return f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem


def free_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, or if that is taken, the first free one of `name_2`, `name_3` and so on.

    `taken` holds case-folded names, as many file systems ignore case.
    """
    candidate = name
    number = 1
    while candidate.casefold() in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
