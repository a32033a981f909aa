"""What every command is: a frozen dataclass of options, which can run itself and describe its result."""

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
from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Options, as_text

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class _Stopped(BaseException):
    """Carries the exception of a progress callback past the handlers that would take it for a failed case."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Command(Options, ABC, Generic[Result]):
    """A job with its options. The first line of a subclass's docstring is its help on the command line."""

    name: ClassVar[str]

    overwrite: bool = option("Replace files that are in the way, even edited ones or another patient's.", False)
    progress: Progress = option(
        "Called with a label, the amount done and the total. It stops the work by raising.", silent, flag=PYTHON_ONLY
    )

    def run(self, spell: Callable[[str], str] = str) -> Result:
        """Do the job. `spell` puts an interface's own names for options into the messages that are kept."""
        try:
            with self._executor() as executor, ExitStack() as at_exit:
                result = self._execute(run := Run(executor, self._report, spell, self.name, self.overwrite, at_exit))
                executor.keep_cache = bool(run.failed)
                return result
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(OUT_OF_MEMORY) from None
        except _Stopped as stopped:
            raise stopped.args[0] from None

    @abstractmethod
    def _execute(self, run: Run) -> Result: ...

    def summary(self, result: Any) -> str:
        """What the command line prints for people."""
        return f"Cases: {count_cases(result)}. See {', '.join(map(str, result.files))}."

    def to_json(self, result: Any) -> dict[str, Any]:
        """What the command line prints for programs."""
        return {key: value for key, value in vars(result).items() if key != "nodes"}

    def as_arguments(self) -> list[str]:
        """The command line that does the same, in a form in which no text of the user's is taken for an option."""
        flags, positional, given = list[str](), list[str](), self.passed() | self.changed()
        for name, each in self.options().items():
            if name not in given or each.flag == PYTHON_ONLY:
                continue
            if each.flag == POSITIONAL:
                positional += map(str, given[name] if isinstance(given[name], list | tuple) else [given[name]])
            elif each.kind is bool:
                flags += [each.flag] * (given[name] != each.default)
            elif given[name] != ():
                flags += [f"{each.flag}={as_text(value)}" for value in (given[name] if each.repeat else [given[name]])]
        return [self.name, *flags, *["--"] * bool(positional), *positional]

    def _executor(self) -> Executor:
        return Executor(progress=self._report)

    def _report(self, label: str, done: float, total: float) -> None:
        try:
            self.progress(label, done, total)
        except Exception as error:
            raise _Stopped(error) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterCommand(Command[Result]):
    """A command that can work on a large volume block by block."""

    heading = "where the work runs"

    scheduler: str | None = option("Your Dask cluster, to run blocks and cases there.", None, metavar="ADDRESS")
    workers: int | None = option(
        "Processes for a volume's blocks. By default, one for each core, up to 8.", None, within=(1, math.inf)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scheduler and self.workers:
            raise InputError("`workers` is for this machine. Leave it out, or leave out `scheduler`.")

    def _executor(self) -> Executor:
        return Executor(1, self.scheduler, self.workers, self._report)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParallelCommand(ClusterCommand[Result]):
    """A command that can also work on several cases at a time."""

    heading = ClusterCommand.heading

    jobs: int = option("Cases to work on at a time.", 1, within=(1, math.inf))

    def _executor(self) -> Executor:
        return Executor(self.jobs, self.scheduler, self.workers, self._report)


def cases_title(rows: list[dict[str, Any]]) -> str:
    """What to call a node that is about these cases."""
    return str(rows[0]["case"]) if len(rows) == 1 else f"{len(rows)} cases"


def count_cases(result: Any) -> str:
    skipped = sum(row.get("status") == "skipped" for row in result.cases)
    counts = {"done": len(result.cases) - skipped, "skipped as finished": skipped, "failed": len(result.failed)}
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def as_function(command: Callable[Parameters, Command[Result]]) -> Callable[Parameters, Result]:
    """The command as a Python function, whose signature and `Args` come from its fields."""
    described: Any = command

    def function(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        return command(*arguments, **keywords).run()

    lines = (f"{name}: {each.description}" for name, each in described.options().items())
    args = "\n".join(textwrap.fill(line, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines)
    function.__doc__ = inspect.cleandoc(described.__doc__).replace("Returns:", f"Args:\n{args}\n\nReturns:", 1)
    function.__name__ = function.__qualname__ = described.name.replace("-", "_")
    described.__init__.__qualname__ = function.__name__  # Python names it in the error for a missing argument.
    function.__module__ = "PartVesselGen.Logic.api"
    parameters = list(inspect.signature(described.__init__).parameters.values())[1:]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function
