"""The command line. Its parser is built from the commands' fields."""

import argparse
import json
import logging
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import MISSING
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tqdm.contrib.logging import logging_redirect_tqdm

from PartVesselGen.Logic.commands import COMMANDS, command_class, command_title
from PartVesselGen.Logic.runtime import POSITIONAL, InputError, InternalError
from PartVesselGen.Logic.runtime.memo import Memo
from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Option, respell
from PartVesselGen.Logic.runtime.own_process import collect_garbage_seldom
from PartVesselGen.Logic.runtime.progress import EarlyResult, ProgressPrinter

if TYPE_CHECKING:
    from PartVesselGen.Logic.commands.command import Command

# The exit statuses.
DONE = 0
SOME_FAILED = 1
REFUSED = 2
"""Bad input or usage."""
FAULT = 70
"""A bug in this package. It is EX_SOFTWARE of sysexits.h."""
STOPPED = 130
"""The status that a shell reports after Ctrl+C."""


def main(argv: Sequence[str] | None = None, keywords: bool = False, memo: Memo | None = None) -> int:
    """Run one command, and return the exit status.

    With `keywords`, messages keep Python's names for options. A caller that runs several commands passes one `memo`.
    """
    if argv is None:
        argv = sys.argv[1:]
        collect_garbage_seldom()
    arguments = parse(argv)
    command_type = arguments.pop("command")
    as_json = arguments.pop("json", False)
    is_for_program = arguments.pop("progress", "bar") == "json"
    progress = ProgressPrinter(as_json=is_for_program)
    printed_early: list[str] = []

    def print_early(early: EarlyResult) -> None:
        progress.close()
        printed_early.append(early.text)
        print(early.text, end="", flush=True)

    preview = None if as_json else print_early
    spell: Callable[[str], str] = str if keywords else partial(_with_flags, command_type)
    try:
        with _stopping_on_sigterm(), _logging_to_stderr(spell):
            with closing(progress):
                command = command_type(**arguments, progress=progress)
                result = command.run(spell, memo, progress.preview if is_for_program else preview)
            data = command.to_json(result)
            print(_strict_json(data) if as_json else command.summary(result).removeprefix("".join(printed_early)))
        return SOME_FAILED if data.get("failed") else DONE
    except KeyboardInterrupt:
        print("Stopped. Finished files are kept.", file=sys.stderr)
        return STOPPED
    except InputError as error:
        _print_error(spell(str(error)), as_json)
        return REFUSED
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, InternalError):
            message = str(error)
        else:
            message = f"This is a fault in PartVesselGen, not in the input ({error!r}). Please report it."
        _print_error(message, as_json, is_fault=True)
        return FAULT


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Make SIGTERM raise `KeyboardInterrupt`, so that the command cleans up as it does after Ctrl+C."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _logging_to_stderr(spell: Callable[[str], str]) -> Iterator[None]:
    """Print the package's log to standard error without breaking the progress bar."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SpellingFormatter(spell))
    log = logging.getLogger("PartVesselGen")
    log.setLevel(logging.INFO)
    log.handlers = [handler]
    try:
        with logging_redirect_tqdm([log]):
            yield
    finally:
        log.handlers = []


def _strict_json(data: dict[str, Any]) -> str:
    """Return the data as JSON text, with null in place of NaN and infinity, which JSON does not have."""
    lenient = json.dumps(data, default=str)
    return json.dumps(json.loads(lenient, parse_constant=lambda _: None))


def _print_error(message: str, as_json: bool, is_fault: bool = False) -> None:
    """Print a message as one line on standard error and, with `as_json`, also as JSON on standard output."""
    print(" ".join(message.splitlines()), file=sys.stderr)
    if as_json:
        data: dict[str, Any] = {"error": message}
        if is_fault:
            data["fault"] = True
        print(json.dumps(data))


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """Return the options that were given, and their command's class as `command`."""
    parser = _Parser(
        prog="partvesselgen",
        description="Extract, measure, learn and generate blood vessels. Research software, not a medical device.",
        epilog="Exit status: 0 done, 1 some cases failed, 2 bad input or usage, 70 a fault in the program.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = next((word for word in argv if not word.startswith("-")), None)
    for name in COMMANDS:
        title = command_title(name)
        subparser = commands.add_parser(name, help=title, description=title, argument_default=argparse.SUPPRESS)
        if name == chosen:  # Importing a command is slow, so the others get no options.
            _add_options(subparser, command_class(name))
    return vars(parser.parse_args(argv))


def _add_options(parser: argparse.ArgumentParser, command_type: "type[Command[Any]]") -> None:
    """Add an argument for each of a command's options, and those that every command line has."""
    parser.set_defaults(command=command_type)
    groups: dict[str, Any] = {"": parser}
    for option in command_type.options().values():
        heading = _heading_of(command_type, option)
        if heading not in groups:
            groups[heading] = parser.add_argument_group(heading)
        help = _with_flags(command_type, option.description).replace("%", "%%")
        _add_option(groups[heading], option, help)
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument("--progress", choices=("bar", "json"), help="How progress goes to standard error.")


def _heading_of(command_type: "type[Command[Any]]", option: Option) -> str:
    """Return the `heading` of the class that declares an option, or "" if that class sets none itself."""
    owner = next(base for base in command_type.__mro__ if option.name in vars(base).get("__annotations__", ()))
    return str(vars(owner).get("heading", ""))


def _add_option(group: Any, option: Option, help: str) -> None:
    """Add one argument. Its value stays text: the command converts and checks it, as it does for Python."""
    if option.flag == POSITIONAL:
        group.add_argument(option.name, metavar=option.metavar, help=help, nargs="+" if option.repeat else None)
    elif option.kind is bool:
        group.add_argument(option.flag, dest=option.name, action="store_const", const=not option.default, help=help)
    elif option.flag != PYTHON_ONLY:
        group.add_argument(
            option.flag,
            dest=option.name,
            metavar=_metavar_of(option),
            action="append" if option.repeat else "store",
            required=option.required or option.default is MISSING,
            help=help,
        )


def _metavar_of(option: Option) -> str:
    """Return the placeholder for a flag's value in the help."""
    if option.metavar:
        return option.metavar
    if option.name.endswith("_mm"):
        return "MM"
    if option.kind in (int, float):
        return "N"
    return option.name.upper()


def _with_flags(command_type: "type[Command[Any]]", message: str) -> str:
    """Return the message with the command's flags in place of its Python keywords."""
    spellings = {"formats": "--format"}  # Any command may advise running `export` with this option.
    for option in command_type.options().values():
        if option.flag == POSITIONAL:
            spellings[option.name] = option.metavar
        elif option.flag != PYTHON_ONLY:
            spellings[option.name] = option.flag
    return respell(message, spellings.get)


class _SpellingFormatter(logging.Formatter):
    """Passes each log message through `spell`, which puts in the interface's own names for options."""

    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self._spell = spell

    def format(self, record: logging.LogRecord) -> str:
        return self._spell(super().format(record))


class _Parser(argparse.ArgumentParser):
    """A parser that reports bad usage in one line, and accepts values that start with a minus sign."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Otherwise `--root -12,3,40` is taken for an option.

    def error(self, message: str) -> NoReturn:
        self.exit(REFUSED, f"{self.prog}: {message}. See `{self.prog} --help`.\n")
