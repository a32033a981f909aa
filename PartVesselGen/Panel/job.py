"""One command of the command line, run in a child process so that Slicer stays responsive."""

import json
import logging
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime import Progress
from PartVesselGen.Panel.child_process import Children

log = logging.getLogger(__name__)

Printed = dict[str, Any]
"""What a command prints under --json."""

LARGE_COMMANDS = ("segment", "train", "train-segmenter")
"""Their processes are ended, as they would hold on to gigabytes of memory."""


class Job:
    def __init__(self, children: Children, progress: Progress, ended: Callable[[Printed | str], None]) -> None:
        """`ended` is called once: with what the command printed, or else with the cause of its failure."""
        self._children, self._progress, self._ended = children, progress, ended
        self._unread, self._output, self._over, self._command = b"", b"", False, ""
        self._lines: deque[str] = deque(maxlen=100)
        self._child = children.take()
        self._child.listener, self.process = self._read, self._child.process

    def start(self, arguments: Sequence[str], scratch: Path) -> None:
        self._command, *rest = arguments
        self._child.run([str(scratch), self._command, "--json", "--progress=json", *rest])

    def cancel(self) -> None:
        self._end("Cancelled.")

    def _read(self) -> None:
        self._take(bytes(self.process.readAllStandardError().data()) + b"\n" * self._child.has_ended)
        self._output += bytes(self.process.readAllStandardOutput().data())
        *_, before, last = ["", "", *self._output.decode(errors="replace").strip().split("\n")]
        cause = self._lines[-1] if self._lines else ""
        if self._child.has_failed:
            self._end(f"The job ended early: {self.process.errorString()}. {cause}")
        elif "waiting" in _parsed(last):
            self._end(_parsed(before), may_be_kept=self._command not in LARGE_COMMANDS)
        elif self._child.has_ended:
            self._end(self._outcome(_parsed(last), cause))

    def _take(self, received: bytes) -> None:
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in (raw.decode(errors="replace").rstrip() for raw in lines):
            match _parsed(line):
                case {"progress": label, "done": done, "total": total}:
                    self._progress(label, done, total)
                case {"group": int(group)}:
                    self._child.group = group
                case _ if line:
                    self._lines.append(line)

    def _outcome(self, printed: Printed, cause: str) -> Printed | str:
        """What to make of a process that has ended by itself."""
        status = self.process.exitCode()
        if "error" in printed and "fault" not in printed:
            return str(printed["error"])
        if printed and (status == 0 or (status == 1 and printed.get("failed"))):
            return printed
        if any(line.startswith("Traceback") for line in self._lines):
            log.error("\n".join(self._lines))
            return f"The job met a fault: {cause}\nThe application log has the details. Please report it."
        return cause or "The job failed and gave no cause."

    def _end(self, outcome: Printed | str, may_be_kept: bool = False) -> None:
        if self._over:
            return
        self._over = True
        if may_be_kept:
            self._children.keep(self._child)
        else:
            self._child.stop()
        self._ended(outcome)


def _parsed(line: str) -> Printed:
    try:
        return json.loads(line) if line.startswith("{") else {}
    except ValueError:
        return {}
