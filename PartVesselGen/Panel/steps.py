"""Work on the scene that would hold Slicer's window if it were done at once."""

from collections.abc import Callable, Sequence
from typing import Any

from PartVesselGen.Logic.runtime import Progress


class Steps:
    """Runs one step in each turn of the event loop. Like a `Job`, it reports progress and can be cancelled."""

    def __init__(
        self, qt: Any, steps: Sequence[Callable[[], None]], progress: Progress, ended: Callable[[bool], None]
    ) -> None:
        """`ended` is told whether all steps were done."""
        self._steps, self._progress, self._ended, self._done = steps, progress, ended, 0
        self._is_over = False
        self._timer = qt.QTimer()
        self._timer.timeout.connect(self._step)
        self._timer.start(0)

    def cancel(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._timer.stop()
            self._ended(self._done == len(self._steps))

    def _step(self) -> None:
        self._progress("Adding to the scene", self._done, len(self._steps))
        self._steps[self._done]()
        self._done += 1
        if self._done == len(self._steps):
            self.cancel()
