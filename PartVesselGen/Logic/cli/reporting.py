"""Progress on standard error: a bar for people, or JSON lines for the panel."""

import json
import os
import sys
import time
from typing import Any

from tqdm import tqdm


class Bars:
    """One bar at a time, and a new one when the label or the total changes."""

    def __init__(self) -> None:
        self._bar: Any = None

    def __call__(self, label: str, done: float, total: float) -> None:
        total = max(total, 1)
        if self._bar is None or (self._bar.desc, self._bar.total) != (label, total):
            self.close()
            delay = 0.0 if done else 2.0  # A refusal that comes at once should be the only line.
            counts = "" if total == 1 else " {n:.0f}/{total:.0f}"
            layout = "{l_bar}{bar}|" + counts + " [{elapsed}<{remaining}]"
            interval = 0.2 if os.isatty(2) else 10
            self._bar = tqdm(desc=label, total=total, bar_format=layout, mininterval=interval, delay=delay)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class JsonLines:
    def __init__(self) -> None:
        self._last = 0.0

    def __call__(self, label: str, done: float, total: float) -> None:
        if done in (0, total) or time.monotonic() - self._last > 0.2:
            print(json.dumps({"progress": label, "done": done, "total": total}), file=sys.stderr, flush=True)
            self._last = time.monotonic()

    def close(self) -> None:
        """Nothing is left open."""
