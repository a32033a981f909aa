"""One command of the command line, run in a child process so that Slicer stays responsive."""

import json
import logging
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime import Progress
from PartVesselGen.Logic.runtime.subprocess_worker import python_arguments
from PartVesselGen.Panel.host import Host

log = logging.getLogger(__name__)

Printed = dict[str, Any]
"""What a command prints under --json."""

GRACE_MS = 2000
"""For a stopped command to remove a half-written file."""


class Job:
    def __init__(self, host: Host, progress: Progress, ended: Callable[[Printed | str], None]) -> None:
        """`ended` is called once: with what the command printed, or else with the cause of its failure."""
        self._python, self._progress, self._ended = host.python, progress, ended
        self._unread, self._over, self._group = b"", False, 0
        self._lines: deque[str] = deque(maxlen=100)
        self.process = host.qt.QProcess()
        self.process.readyReadStandardError.connect(self._read)
        self.process.finished.connect(self._finish)
        self.process.errorOccurred.connect(self._fail)

    def start(self, arguments: Sequence[str], scratch: Path) -> None:
        entry = python_arguments("PartVesselGen.Panel.child", "main")
        command, *rest = arguments
        self.process.start(self._python, [*entry, str(scratch), command, "--json", "--progress=json", *rest])

    def cancel(self) -> None:
        self._end("Cancelled.")

    def _read(self, *_: Any) -> None:
        self._take(self.process.readAllStandardError().data())

    def _take(self, received: bytes) -> None:
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in (raw.decode(errors="replace").rstrip() for raw in lines):
            match _parsed(line):
                case {"progress": label, "done": done, "total": total}:
                    self._progress(label, done, total)
                case {"group": int(group)}:
                    self._group = group
                case _ if line:
                    self._lines.append(line)

    def _last_line(self) -> str:
        self._read()
        self._take(b"\n")
        return self._lines[-1] if self._lines else ""

    def _finish(self, *_: Any) -> None:
        if self._over:
            return
        last, status = self._last_line(), self.process.exitCode()
        output = bytes(self.process.readAllStandardOutput().data()).decode(errors="replace")
        printed = _parsed(output.strip().rpartition("\n")[2])
        if "error" in printed and "fault" not in printed:
            self._end(printed["error"])
        elif printed and (status == 0 or (status == 1 and printed.get("failed"))):
            self._end(printed)
        elif any(line.startswith("Traceback") for line in self._lines):
            log.error("\n".join(self._lines))
            self._end(f"The job met a fault: {last}\nThe application log has the details. Please report it.")
        else:
            self._end(last or "The job failed and gave no cause.")

    def _fail(self, *_: Any) -> None:
        if not self._over:
            self._end(f"The job ended early: {self.process.errorString()}. {self._last_line()}")

    def _end(self, outcome: Printed | str) -> None:
        if not self._over:
            self._over = True
            self._stop()
            self._ended(outcome)

    def _stop(self) -> None:
        if sys.platform == "win32":
            if number := self.process.processId():
                command = ["taskkill", "/F", "/T", "/PID", str(number)]
                subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
        elif self._group:
            with suppress(OSError):
                os.killpg(self._group, signal.SIGTERM)
                self.process.waitForFinished(GRACE_MS)
        self.process.kill()
        self.process.waitForFinished(GRACE_MS)
        if self._group:
            with suppress(OSError):
                os.killpg(self._group, signal.SIGKILL)


def _parsed(line: str) -> Printed:
    try:
        return json.loads(line) if line.startswith("{") else {}
    except ValueError:
        return {}
