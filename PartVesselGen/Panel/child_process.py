"""Starts and stops the child process that runs the panel's commands. It is reused, which saves the time to import."""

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
"""How long a stopped command is given to remove a half-written file."""


class ChildProcess:
    """A Python process that runs one command after another. It starts with its first command."""

    def __init__(self, host: Host) -> None:
        self._python = host.python
        self.group = 0
        """The ID of the child's process group, or 0 if the child has not reported one."""
        self.has_ended = False
        self.has_failed = False
        """Whether Qt reported an error, such as a crash or a failure to start."""
        self.listener: Callable[[], None] | None = None
        """Called when the process prints or ends."""
        self.process = host.qt.QProcess()
        self.process.readyReadStandardOutput.connect(self._notify)
        self.process.readyReadStandardError.connect(self._notify)
        self.process.finished.connect(self._finish)
        self.process.errorOccurred.connect(self._fail)

    def run(self, arguments: Sequence[str]) -> None:
        """Send a command to the running process, or start the process with it."""
        if self.process.processId():
            self.process.write(f"{json.dumps(arguments)}\n".encode())
        else:
            self.process.start(self._python, [*python_arguments("PartVesselGen.Panel.child", "main"), *arguments])

    def stop(self) -> None:
        """End the process and its workers. Except on Windows, they first get GRACE_MS to clean up."""
        self.listener = None
        group = self.group  # `_finish` resets the attribute while this waits.
        if sys.platform == "win32":
            process_id = self.process.processId()
            if process_id:
                command = ["taskkill", "/F", "/T", "/PID", str(process_id)]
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
        self.has_ended = True
        self.has_failed = True
        self._notify()


class ProcessPool:
    """Keeps at most one idle child process for the next command."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._idle: ChildProcess | None = None

    def take(self) -> ChildProcess:
        """Return the idle process if it is still alive, or else a new one."""
        child = self._idle
        self._idle = None
        if child and not child.has_ended:
            return child
        return ChildProcess(self._host)

    def keep(self, child: ChildProcess) -> None:
        """Keep a process that has finished its command, and stop any other idle one."""
        self.close()
        child.listener = None
        self._idle = child

    def close(self) -> None:
        child = self._idle
        self._idle = None
        if child:
            child.stop()
