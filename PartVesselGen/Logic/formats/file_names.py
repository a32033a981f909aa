"""Turns arbitrary text, such as a node's name, into a safe file name."""

import re
from collections.abc import Collection

MAX_BYTES = 120
"""Longest stem, which leaves room for a number and a suffix within the 255 bytes that file systems allow."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def file_stem(text: str) -> str:
    """Return `text` as a file stem that is valid on every system and starts with neither a dot nor a dash."""
    stem = re.sub(r'[\x00-\x1f\\/:*?"<>|]', "_", text).encode(errors="replace")[:MAX_BYTES].decode(errors="ignore")
    stem = stem.lstrip(".- ").rstrip(". ") or "case"
    return f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem


def free_name(name: str, taken: Collection[str]) -> str:
    """The name or, if that is taken, the name and a number. `taken` is case-folded, as many file systems are."""
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate.casefold() not in taken)
