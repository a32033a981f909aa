"""The base of every command: a frozen dataclass of options that can run itself and describe its result."""

import inspect
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.runtime import POSITIONAL, InputError, Progress, option, silent
from PartVesselGen.Logic.runtime.errors import OUT_OF_MEMORY, is_out_of_memory
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.runtime.memo import Memo
from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Option, Options, as_text
from PartVesselGen.Logic.runtime.progress import Preview

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class _Stopped(BaseException):
    """Wraps an exception from the progress callback, so that no `except Exception` records it as a failed case."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Command(Options, ABC, Generic[Result]):
    """A job with its options. The first line of a subclass's docstring is its help on the command line."""

    name: ClassVar[str]

    overwrite: bool = option(
        "Replace files that are in the way, even edited ones or another patient's.", False, recorded=False
    )
    progress: Progress = option(
        "Called with a label, the amount done and the total. It stops the work by raising.",
        silent,
        flag=PYTHON_ONLY,
        recorded=False,
    )

    def run(
        self, spell: Callable[[str], str] = str, memo: Memo | None = None, preview: Preview | None = None
    ) -> Result:
        """Do the job.

        Args:
            spell: Rewrites the option names in each failed case's message as the caller's interface spells them.
            memo: A cache for a costly result that a later command could use again.
            preview: Takes any part of the result that is known early.
        """
        try:
            with self._executor() as executor, ExitStack() as at_exit:
                memo = memo or Memo()
                run = Run(executor, self._report_progress, spell, self.name, self.overwrite, at_exit, memo, preview)
                result = self._execute(run)
                executor.keep_cache = bool(run.failed)  # A rerun of the failed cases resumes from their blocks.
                return result
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(OUT_OF_MEMORY) from None
        except _Stopped as stopped:
            raise stopped.args[0] from None

    @abstractmethod
    def _execute(self, run: Run) -> Result:
        """Do the command's own work."""

    def summary(self, result: Any) -> str:
        """Return the text that the command line prints for people."""
        return f"Cases: {count_cases(result)}. See {', '.join(map(str, result.files))}."

    def to_json(self, result: Any) -> dict[str, Any]:
        """Return the data that the command line prints as JSON."""
        return {key: value for key, value in vars(result).items() if key != "nodes"}

    def as_arguments(self) -> list[str]:
        """Return the equivalent command line, using `--flag=value` and `--` so that no value is parsed as an option."""
        stated_values = self.passed() | self.changed()
        flags: list[str] = []
        positional: list[str] = []
        for name, declared in self.options().items():
            if name not in stated_values or declared.flag == PYTHON_ONLY:
                continue
            value = stated_values[name]
            if declared.flag != POSITIONAL:
                flags += _as_flags(declared, value)
            elif isinstance(value, list | tuple):
                positional += map(str, value)
            else:
                positional.append(str(value))
        if positional:
            return [self.name, *flags, "--", *positional]
        return [self.name, *flags]

    def _executor(self) -> Executor:
        return Executor(progress=self._report_progress)

    def _report_progress(self, label: str, done: float, total: float) -> None:
        try:
            self.progress(label, done, total)
        except Exception as error:
            raise _Stopped(error) from None


def _as_flags(declared: Option, value: Any) -> list[str]:
    """Return the arguments that give an option this value on the command line."""
    if declared.kind is bool:
        return [] if value == declared.default else [declared.flag]
    if value == ():
        return []
    values = value if declared.repeat else [value]
    return [f"{declared.flag}={as_text(each)}" for each in values]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterCommand(Command[Result]):
    """A command that can work on a large volume block by block."""

    heading = "where the work runs"

    scheduler: str | None = option(
        "Your Dask cluster, to run blocks and cases there.", None, metavar="ADDRESS", recorded=False
    )
    workers: int | None = option(
        "Processes for a volume's blocks. By default, one for each core, up to 8.",
        None,
        within=(1, math.inf),
        recorded=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler and self.workers:
            raise InputError("`workers` is for this machine. Leave it out, or leave out `scheduler`.")

    def _executor(self) -> Executor:
        return Executor(scheduler=self.scheduler, workers=self.workers, progress=self._report_progress)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParallelCommand(ClusterCommand[Result]):
    """A command that can also work on several cases at a time."""

    heading = ClusterCommand.heading

    jobs: int = option("Cases to work on at a time.", 1, within=(1, math.inf), recorded=False)

    def _executor(self) -> Executor:
        return Executor(self.jobs, self.scheduler, self.workers, self._report_progress)


def cases_title(rows: list[dict[str, Any]]) -> str:
    """Return the title for a node of results: the case's name if there is one row, or else a count like "3 cases"."""
    return str(rows[0]["case"]) if len(rows) == 1 else f"{len(rows)} cases"


def count_cases(result: Any) -> str:
    """Return a text such as "3 done, 1 failed" for a `Report`."""
    skipped = sum(row.get("status") == "skipped" for row in result.cases)
    counts = {"done": len(result.cases) - skipped, "skipped as finished": skipped, "failed": len(result.failed)}
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def as_function(command: Callable[Parameters, Command[Result]]) -> Callable[Parameters, Result]:
    """Return the command as a Python function, whose signature and `Args` come from its fields."""
    command_type: Any = command
    memo = Memo()

    def function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return command(*arguments, **keywords).run(memo=memo)

    name = command_type.name.replace("-", "_")
    function.__name__ = name
    function.__qualname__ = name
    function.__module__ = "PartVesselGen.Logic.api"
    function.__doc__ = _docstring_with_args(command_type)
    command_type.__init__.__qualname__ = name  # Python names it in the error for a missing argument.
    _self, *parameters = inspect.signature(command_type.__init__).parameters.values()
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _docstring_with_args(command_type: Any) -> str:
    """Return a command's docstring with an `Args` section, made from its options, before `Returns`."""
    wrapper = textwrap.TextWrapper(116, initial_indent=" " * 4, subsequent_indent=" " * 8)
    args = "\n".join(wrapper.fill(f"{name}: {each.description}") for name, each in command_type.options().items())
    return inspect.cleandoc(command_type.__doc__).replace("Returns:", f"Args:\n{args}\n\nReturns:", 1)
