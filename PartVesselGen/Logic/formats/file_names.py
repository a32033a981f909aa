"""Users' text as part of a file's name."""

import re

MAX_BYTES = 120
"""Leaves room for a number and a suffix within the 255 that file systems allow."""
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


def file_stem(text: str) -> str:
    """Valid on every system, not hidden, and not taken for an option."""
    stem = re.sub(r'[\x00-\x1f\\/:*?"<>|]', "_", text).encode(errors="replace")[:MAX_BYTES].decode(errors="ignore")
    stem = stem.lstrip(".- ").rstrip(". ") or "case"
    return f"_{stem}" if _WINDOWS_DEVICE.match(stem) else stem
