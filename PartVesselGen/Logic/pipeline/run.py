"""The loop over cases that every command uses. A case that fails is recorded, and the others go on."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.sources import Node, Source
from PartVesselGen.Logic.runtime import FilePath, InputError, InternalError, Progress
from PartVesselGen.Logic.runtime.executor import Executor, guarded
from PartVesselGen.Logic.runtime.memo import Memo
from PartVesselGen.Logic.runtime.progress import Preview
from PartVesselGen.Logic.vessels import Case

Result = TypeVar("Result")
log = logging.getLogger(__name__)

MAX_LISTED = 10
"""The most case names in one message."""


def listed_cases(names: Sequence[str]) -> str:
    return ", ".join([*names[:MAX_LISTED], "..."] if len(names) > MAX_LISTED else names)


@dataclass(repr=False)
class Report:
    """What a command did.

    Args:
        files: The files that it wrote, the main one first.
        cases: One row for each case that is done.
        failed: The cause for each case that is not.
        nodes: What it added to the scene, if an input was a node or a scene was given.

    Example:
        >>> report = api.extract(api.simulate(2), "centerlines")
        >>> report
        Report(files: 3, cases: 2)
        >>> [row["status"] for row in report.cases], report.failed
        (['done', 'done'], {})
    """

    files: list[Path] = field(default_factory=list)
    cases: list[dict[str, Any]] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    nodes: list[Any] = field(default_factory=list)

    def __repr__(self) -> str:
        sizes = (f"{name}: {len(value)}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(sizes)})"


@dataclass
class Run:
    """What a command works with while it runs."""

    executor: Executor
    progress: Progress
    spell: Callable[[str], str]
    """Rewrites the option names in a message as the caller's interface spells them, such as `--max-gap`."""
    command: str
    overwrite: bool
    at_exit: ExitStack
    """What is done when the command ends, even by an error or a stop."""
    memo: Memo
    """The caller's cache of a costly result, which may outlive the command."""
    preview: Preview | None = None
    """Takes an early result, if the caller can show one."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause for each case that has failed so far."""

    def open_folder(self, path: FilePath, inputs: Iterable[Source] = (), command: str = "") -> OutputFolder:
        """Open an output folder, which stays open until the command ends."""
        return self.at_exit.enter_context(OutputFolder(path, command or self.command, self.overwrite, inputs))

    def for_each(
        self,
        label: str,
        sources: Iterable[Source],
        job: Callable[[Source], Result],
        finish: Callable[[Source, Result], Any] = lambda _, result: result,
        *,
        count: int | None = None,
        here: bool = False,
        apart: bool = False,
        others_done: bool = False,
    ) -> list[Any]:
        """Run `job` on each source, then `finish` on its result, and list the outcomes, sorted by case name.

        A case that fails is added to `failed`. If every case fails, the error is raised.

        Args:
            label: What the progress is shown as.
            sources: The cases.
            job: The work on one case. It runs wherever the executor puts it.
            finish: Takes a source and its job's result. It always runs in this process.
            count: The number of sources, if they are made on demand.
            here: Run `job` in this process too.
            apart: Run `job` in a child even for a single file, so that this process outlives a reader's crash.
            others_done: The command has finished other cases, so no error is raised even if all of these fail.
        """
        if count is None:
            sources = list(sources)
            count = len(sources)

        def is_local(source: Source) -> bool:
            return here or self._runs_in_this_process(source, is_alone=count <= 1 and not apart)

        results: dict[str, Any] = {}
        failures = _Failures()
        self.progress(label, 0, count)
        try:
            for done, (source, future) in enumerate(self.executor.map_cases(job, sources, is_local), 1):
                try:
                    results[source.name] = guarded(finish, source, future.result())
                except (InputError, InternalError) as error:
                    message = failures.add(source, error)
                    self.failed[source.name] = self.spell(message)
                # Logging waits until a case succeeds: if all fail, an error is raised and would be shown twice.
                if results or others_done:
                    failures.log_new_causes()
                self.progress(label, done, count)
            if failures.by_cause and not results and not others_done:
                raise failures.as_error()
        finally:
            failures.log_new_causes()
            failures.log_repeats()
        return [results[name] for name in sorted(results)]

    def _runs_in_this_process(self, source: Source, is_alone: bool) -> bool:
        """Return True if the job for a source runs in this process, not in a child or on a cluster."""
        if any(isinstance(each.content, Node) for each in source.and_scans):
            return True  # A node cannot leave this process.
        if source.is_chunked:  # Its blocks go to the workers instead.
            return True
        if self.executor.scheduler:
            return False
        if is_alone:
            return True
        # Files are read in child processes even with one job, so that a reader's crash fails only one case.
        return self.executor.jobs <= 1 and isinstance(source.content, Case)


@dataclass(frozen=True)
class _Failure:
    case: str
    message: str
    error: Exception


class _Failures:
    """Groups failures by cause, so that one mistake in a thousand files is told once."""

    def __init__(self) -> None:
        self.by_cause: dict[str, list[_Failure]] = {}
        self._logged: set[str] = set()

    def add(self, source: Source, error: Exception) -> str:
        """Record a failure, and return its message, which starts with the file or case."""
        message = str(error) if getattr(error, "named", False) else f"{source.title}: {error}"
        # The cause follows the first name in the message, which may be that of an output and not of the source.
        cause = message.removeprefix(source.title).partition(": ")[2] or message
        self.by_cause.setdefault(cause, []).append(_Failure(source.name, message, error))
        return message

    def log_new_causes(self) -> None:
        """Log the first failure of each cause that is not logged yet, after its traceback if it has one."""
        for cause, failures in self.by_cause.items():
            if cause not in self._logged:
                first = failures[0]
                notes = "".join(getattr(first.error, "__notes__", ()))
                log.error("%s", notes + first.message)
                self._logged.add(cause)

    def log_repeats(self) -> None:
        """Log, for each cause, which further cases failed for it."""
        for first, *others in self.by_cause.values():
            if others:
                listed = listed_cases([failure.case for failure in others])
                log.error("%d more failed for the same cause as %s: %s", len(others), first.case, listed)

    def as_error(self) -> Exception:
        """Return the error to raise when every case failed: the first `InternalError`, or else the first failure.

        A bug is thus never reported as bad input. The chosen cause is marked as logged, so that it is shown only once.
        """
        for cause, (first, *_) in self.by_cause.items():
            if isinstance(first.error, InternalError):
                self._logged.add(cause)
                first.error.args = (first.message,)
                return first.error
        cause, (first, *_) = next(iter(self.by_cause.items()))
        self._logged.add(cause)
        return InputError(first.message, named=True)
