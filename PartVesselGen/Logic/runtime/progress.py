"""Progress callbacks: their type, and those that print to standard error. A callback stops the work by raising."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Progress = Callable[[str, float, float], None]
"""Called with a label, the amount done and the total."""
LOG_INTERVAL_S = 10
"""The least time between two lines of progress in a pipe or log."""
REFRESH_INTERVAL_S = 0.2
"""The least time between two updates of a bar, or two JSON lines."""
BAR_DELAY_S = 2.0
"""A new bar stays hidden for this long, so that an error that comes at once is the only line."""


@dataclass(frozen=True)
class EarlyResult:
    """A part of a command's result that is known well before the rest."""

    text: str
    """The start of the command's summary."""
    data: dict[str, Any]


Preview = Callable[[EarlyResult], None]


def silent(label: str, done: float, total: float) -> None:
    """Report nothing."""


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl+C and SIGTERM until the block ends."""
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread may set a handler.
        for stop in (signal.SIGINT, signal.SIGTERM):
            handler = signal.getsignal(stop)
            if callable(handler):
                handlers[stop] = handler
    received = []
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
        self._as_json = as_json
        self._printed_at_s = time.monotonic()
        self._bar: Any = None

    def __call__(self, label: str, done: float, total: float) -> None:
        waited_s = time.monotonic() - self._printed_at_s
        if self._as_json:
            if done in (0, total) or waited_s > REFRESH_INTERVAL_S:
                self._print(json.dumps({"progress": label, "done": done, "total": total}))
        elif os.isatty(2):
            self._draw(label, done, max(total, 1))
        elif waited_s > LOG_INTERVAL_S:
            line = f"{label}: {done / max(total, 1):.0%}"
            if total > 1:
                line += f", {done:.0f} of {total:.0f}"
            self._print(line)

    def preview(self, early: EarlyResult) -> None:
        """Pass an early result on to another program."""
        self._print(json.dumps({"early": early.data}))

    def _print(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)
        self._printed_at_s = time.monotonic()

    def _draw(self, label: str, done: float, total: float) -> None:
        """Update the bar. Another label or total starts a new one."""
        from tqdm import tqdm

        if self._bar is None or (self._bar.desc, self._bar.total) != (label, total):
            self.close()
            counter = " {n:.0f}/{total:.0f}" if total > 1 else ""
            self._bar = tqdm(
                desc=label,
                total=total,
                bar_format="{l_bar}{bar}|" + counter + " [{elapsed}<{remaining}]",
                mininterval=REFRESH_INTERVAL_S,
                delay=0.0 if done else BAR_DELAY_S,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
