"""One command of the command line, run in a child process so that Slicer stays responsive."""

import json
import logging
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime import Progress
from PartVesselGen.Panel.child_process import ProcessPool

log = logging.getLogger(__name__)

CommandOutput = dict[str, Any]
"""What a command prints under --json."""

LARGE_COMMANDS = ("segment", "train", "train-segmenter")
"""Commands whose process is not reused, as it would hold on to gigabytes of memory."""
KEPT_LOG_LINES = 100


class Job:
    """Runs one command. The child writes its result to standard output, and its progress and log to standard error."""

    def __init__(
        self,
        processes: ProcessPool,
        progress: Progress,
        ended: Callable[[CommandOutput | str], None],
        preview: Callable[[CommandOutput], None] = lambda _: None,
    ) -> None:
        """`ended` is called once: with what the command printed, or else with the cause of its failure."""
        self._processes = processes
        self._progress = progress
        self._ended = ended
        self._preview = preview
        self._command = ""
        self._is_over = False
        self._stdout = b""
        self._partial_stderr_line = b""
        self._log_lines: deque[str] = deque(maxlen=KEPT_LOG_LINES)
        self._child = processes.take()
        self._child.listener = self._read
        self.process = self._child.process

    def start(self, arguments: Sequence[str], scratch: Path) -> None:
        """Run a command line, with `scratch` as its folder for temporary files."""
        self._command, *rest = arguments
        self._child.run([str(scratch), self._command, "--json", "--progress=json", *rest])

    def cancel(self) -> None:
        self._end("Cancelled.")

    def _read(self) -> None:
        """Read the child's new output, and end the job if its command is over."""
        stderr = bytes(self.process.readAllStandardError().data())
        if self._child.has_ended:
            stderr += b"\n"  # Its last line may be unfinished.
        self._handle_stderr(stderr)
        self._stdout += bytes(self.process.readAllStandardOutput().data())
        lines = self._stdout.decode(errors="replace").strip().split("\n")
        last_message = _parsed(lines[-1])
        cause = self._log_lines[-1] if self._log_lines else ""
        if self._child.has_failed:
            self._end(f"The job ended early: {self.process.errorString()}. {cause}")
        elif "waiting" in last_message:  # The command succeeded, and its result is the line before.
            result = _parsed(lines[-2]) if len(lines) > 1 else {}
            self._end(result, reuse_process=self._command not in LARGE_COMMANDS)
        elif self._child.has_ended:
            self._end(self._outcome(last_message, cause))

    def _handle_stderr(self, received: bytes) -> None:
        """Handle each complete line as progress, an early result, the child's process group, or a line of its log."""
        *lines, self._partial_stderr_line = (self._partial_stderr_line + received).split(b"\n")
        for raw_line in lines:
            line = raw_line.decode(errors="replace").rstrip()
            match _parsed(line):
                case {"progress": label, "done": done, "total": total}:
                    self._progress(label, done, total)
                case {"early": dict(result)}:
                    self._preview(result)
                case {"group": int(group)}:
                    self._child.group = group
                case _ if line:
                    self._log_lines.append(line)

    def _outcome(self, printed: CommandOutput, cause: str) -> CommandOutput | str:
        """Return the result of a process that has exited by itself, or a message that says why it failed."""
        status = self.process.exitCode()
        if "error" in printed and "fault" not in printed:
            return str(printed["error"])
        only_some_cases_failed = status == 1 and printed.get("failed")
        if printed and (status == 0 or only_some_cases_failed):
            return printed
        if any(line.startswith("Traceback") for line in self._log_lines):
            log.error("\n".join(self._log_lines))
            return f"The job met a fault: {cause}\nThe application log has the details. Please report it."
        return cause or "The job failed and gave no cause."

    def _end(self, outcome: CommandOutput | str, reuse_process: bool = False) -> None:
        """End the job, only once: keep or stop its process, and report the command's output or its error message."""
        if self._is_over:
            return
        self._is_over = True
        if reuse_process:
            self._processes.keep(self._child)
        else:
            self._child.stop()
        self._ended(outcome)


def _parsed(line: str) -> CommandOutput:
    """Return the JSON object on a line, or an empty one if the line is anything else."""
    try:
        return json.loads(line) if line.startswith("{") else {}
    except ValueError:
        return {}
