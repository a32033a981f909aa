"""The child process that runs the panel's commands. It waits for the next, which spares that the imports."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from PartVesselGen.Logic.runtime.subprocess_worker import python_arguments
from PartVesselGen.Panel.host import Host

GRACE_MS = 2000
"""For a stopped command to remove a half-written file."""


class ChildProcess:
    def __init__(self, host: Host) -> None:
        self._python = host.python
        self.group, self.has_ended, self.has_failed = 0, False, False
        self.listener: Callable[[], None] | None = None
        """Called when the process prints or ends."""
        self.process = host.qt.QProcess()
        self.process.readyReadStandardOutput.connect(self._notify)
        self.process.readyReadStandardError.connect(self._notify)
        self.process.finished.connect(self._finish)
        self.process.errorOccurred.connect(self._fail)

    def run(self, arguments: Sequence[str]) -> None:
        if self.process.processId():
            self.process.write(f"{json.dumps(arguments)}\n".encode())
        else:
            self.process.start(self._python, [*python_arguments("PartVesselGen.Panel.child", "main"), *arguments])

    def stop(self) -> None:
        self.listener, group = None, self.group
        if sys.platform == "win32":
            if number := self.process.processId():
                command = ["taskkill", "/F", "/T", "/PID", str(number)]
                subprocess.run(command, capture_output=True, creationflags=subprocess.CREATE_NO_WINDOW)
        elif group:
            with suppress(OSError):
                os.killpg(group, signal.SIGTERM)
                self.process.waitForFinished(GRACE_MS)
        self.process.kill()
        self.process.waitForFinished(GRACE_MS)
        if group:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        self.group = 0

    def _notify(self, *_: Any) -> None:
        if self.listener:
            self.listener()

    def _finish(self, *_: Any) -> None:
        self.has_ended = True
        self._notify()
        self.group = 0  # Its number may now be given to another process.

    def _fail(self, *_: Any) -> None:
        self.has_ended = self.has_failed = True
        self._notify()


class Children:
    """Keeps at most one process waiting."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._waiting: ChildProcess | None = None

    def take(self) -> ChildProcess:
        child, self._waiting = self._waiting, None
        return child if child and not child.has_ended else ChildProcess(self._host)

    def keep(self, child: ChildProcess) -> None:
        self.close()
        child.listener, self._waiting = None, child

    def close(self) -> None:
        child, self._waiting = self._waiting, None
        if child:
            child.stop()
