"""Spreads work on the scene over several turns of the event loop, so that Slicer's window does not freeze."""

from collections.abc import Callable, Sequence
from typing import Any

from PartVesselGen.Logic.runtime import Progress


class Steps:
    """Runs one step in each turn of the event loop. Like a `Job`, it reports progress and can be cancelled."""

    def __init__(
        self, qt: Any, steps: Sequence[Callable[[], None]], progress: Progress, ended: Callable[[bool], None]
    ) -> None:
        """Start running `steps`. `ended` is called afterwards, with whether all of them were done."""
        self._steps = steps
        self._progress = progress
        self._ended = ended
        self._done_count = 0
        self._is_over = False
        self._timer = qt.QTimer()
        self._timer.timeout.connect(self._step)
        self._timer.start(0)

    def cancel(self) -> None:
        """Stop running steps, and call `ended` only once. This also ends a run whose steps are all done."""
        if not self._is_over:
            self._is_over = True
            self._timer.stop()
            self._ended(self._done_count == len(self._steps))

    def _step(self) -> None:
        self._progress("Adding to the scene", self._done_count, len(self._steps))
        self._steps[self._done_count]()
        self._done_count += 1
        if self._done_count == len(self._steps):
            self.cancel()
