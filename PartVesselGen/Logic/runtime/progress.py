"""Progress callbacks: their type, and those that print to standard error. A callback stops the work by raising."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Progress = Callable[[str, float, float], None]
"""Called with a label, the amount done and the total."""
LOG_INTERVAL_S = 10


def silent(label: str, done: float, total: float) -> None:
    """Report nothing."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl+C and SIGTERM until the block ends."""
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers, received = {stop: signal.getsignal(stop) for stop in stops if callable(signal.getsignal(stop))}, []
    for stop in handlers:
        signal.signal(stop, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in received:
            signal.raise_signal(number)


class ProgressPrinter:
    """Prints a bar on a terminal, an occasional whole line into a pipe or log, or JSON lines for another program."""

    def __init__(self, as_json: bool = False) -> None:
        self._as_json, self._last = as_json, time.monotonic()
        self._bar: Any = None

    def __call__(self, label: str, done: float, total: float) -> None:
        waited = time.monotonic() - self._last
        if self._as_json:
            if done in (0, total) or waited > 0.2:
                self._print(json.dumps({"progress": label, "done": done, "total": total}))
        elif os.isatty(2):
            self._draw(label, done, max(total, 1))
        elif waited > LOG_INTERVAL_S:
            self._print(f"{label}: {done / max(total, 1):.0%}" + f", {done:.0f} of {total:.0f}" * (total > 1))

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self._last = time.monotonic()

    def _draw(self, label: str, done: float, total: float) -> None:
        from tqdm import tqdm

        if self._bar is None or (self._bar.desc, self._bar.total) != (label, total):
            self.close()
            delay = 0.0 if done else 2.0  # A refusal that comes at once should be the only line.
            layout = "{l_bar}{bar}|" + " {n:.0f}/{total:.0f}" * (total > 1) + " [{elapsed}<{remaining}]"
            self._bar = tqdm(desc=label, total=total, bar_format=layout, mininterval=0.2, delay=delay)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
