"""The loop over cases that every command uses. A case that fails is recorded, and the others go on."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.sources import Node, Source
from PartVesselGen.Logic.runtime import FilePath, InputError, InternalError, Progress
from PartVesselGen.Logic.runtime.executor import Executor, guarded
from PartVesselGen.Logic.vessels import Case

Result = TypeVar("Result")
log = logging.getLogger(__name__)

MAX_LISTED = 10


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
    """Puts the caller's own names for options into a message."""
    command: str
    overwrite: bool
    at_exit: ExitStack
    """What is done when the command ends, even by an error or a stop."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause for each case that has failed so far."""

    def open_folder(self, path: FilePath, inputs: Iterable[Source] = (), command: str = "") -> OutputFolder:
        """An output folder that stays open until the command ends."""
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
        others_done: bool = False,
    ) -> list[Any]:
        """Run `job` on each source, then `finish` on its result, and return what `finish` gave, by case name.

        `job` runs wherever the executor puts it, unless `here` is set, and `finish` always in this process. `count` is
        for sources that are made on demand. If every case fails, and no `others_done`, the error is raised.
        """
        if count is None:
            count = len(sources := list(sources))

        def is_local(source: Source) -> bool:
            """A node cannot leave this process. Several files are read in children, as a reader may crash."""
            if here or isinstance(source.content, Node) or source.is_chunked:
                return True
            is_worth_a_child = count > 1 and (self.executor.jobs > 1 or not isinstance(source.content, Case))
            return not (self.executor.scheduler or is_worth_a_child)

        results: dict[str, Any] = {}
        failures = _Failures()
        self.progress(label, 0, count)
        try:
            for done, (source, future) in enumerate(self.executor.map_cases(job, sources, is_local), 1):
                try:
                    results[source.name] = guarded(finish, source, future.result())
                except (InputError, InternalError) as error:
                    self.failed[source.name] = self.spell(failures.add(source, error))
                if results or others_done:  # Until one case works, the refusal may be all there is to say.
                    failures.log_new_causes()
                self.progress(label, done, count)
            if failures.by_cause and not results and not others_done:
                raise failures.as_error()
        finally:
            failures.log_new_causes()
            failures.log_repeats()
        return [results[name] for name in sorted(results)]


class _Failures:
    """Groups failures by cause, so that one mistake in a thousand files is told once."""

    def __init__(self) -> None:
        self.by_cause: dict[str, list[tuple[str, str, Exception]]] = {}
        self._logged: set[str] = set()

    def add(self, source: Source, error: Exception) -> str:
        """Returns the message, which starts with the file or case."""
        message = str(error) if getattr(error, "named", False) else f"{source.title}: {error}"
        cause = message.removeprefix(source.title).partition(": ")[2] or message  # It may name an output instead.
        self.by_cause.setdefault(cause, []).append((source.name, message, error))
        return message

    def log_new_causes(self) -> None:
        for cause in [cause for cause in self.by_cause if cause not in self._logged]:
            _, message, error = self.by_cause[cause][0]
            log.error("%s", "".join([*getattr(error, "__notes__", ()), message]))
            self._logged.add(cause)

    def log_repeats(self) -> None:
        for first, *others in ([name for name, _, _ in group] for group in self.by_cause.values()):
            if others:
                listed = ", ".join(others[:MAX_LISTED]) + ", ..." * (len(others) > MAX_LISTED)
                log.error("%d more failed for the same cause as %s: %s", len(others), first, listed)

    def as_error(self) -> Exception:
        """The error for a run in which every case failed. A fault of ours is never passed off as bad input."""
        cause = max(self.by_cause, key=lambda cause: isinstance(self.by_cause[cause][0][2], InternalError))
        _, message, error = self.by_cause[cause][0]
        self._logged.add(cause)
        if isinstance(error, InternalError):
            error.args = (message,)
            return error
        return InputError(message, named=True)
