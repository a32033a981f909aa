"""One command of the command line, run in a child process so that Slicer stays responsive."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from PartVesselGen.Logic.runtime.progress import Progress
from PartVesselGen.Logic.runtime.worker import python_arguments
from PartVesselGen.Panel.host import Host


class Job:
    def __init__(
        self, host: Host, arguments: Sequence[str], progress: Progress, ended: Callable[[str | None], None]
    ) -> None:
        """`ended` is called once: with None if the command succeeded, or else with the cause."""
        self._progress, self._ended = progress, ended
        self._unread, self._last_line, self._over = b"", "", False
        self.process = host.qt.QProcess()
        self.process.readyReadStandardError.connect(self._read)
        self.process.finished.connect(self._finish)
        self.process.errorOccurred.connect(self._fail)
        self._command = [*python_arguments("PartVesselGen.Logic.cli.main", "main"), *arguments, "--progress=json"]
        self._python = host.python

    def start(self) -> None:
        self.process.start(self._python, self._command)

    def cancel(self) -> None:
        self._end("Cancelled.")

    def _read(self, *_: Any) -> None:
        self._take(self.process.readAllStandardError().data())

    def _take(self, received: bytes) -> None:
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in (raw.decode(errors="replace").strip() for raw in lines):
            if line.startswith('{"progress"') and line.endswith("}"):
                report = json.loads(line)
                self._progress(report["progress"], report["done"], report["total"])
            elif line:
                self._last_line = line

    def _finish(self, *_: Any) -> None:
        self._read()
        self._take(b"\n")
        self._end(None if self.process.exitCode() == 0 else self._last_line or "The job failed and gave no cause.")

    def _fail(self, *_: Any) -> None:
        self._take(b"\n")
        self._end(f"The job ended early: {self.process.errorString()}. {self._last_line}")

    def _end(self, cause: str | None) -> None:
        if not self._over:
            self._over = True
            self.process.kill()
            self.process.waitForFinished(5000)
            self._ended(cause)
