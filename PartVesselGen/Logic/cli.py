"""The command line. Its parser is built from the commands' fields."""

import argparse
import json
import logging
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import MISSING
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tqdm.contrib.logging import logging_redirect_tqdm

from PartVesselGen.Logic.commands import COMMANDS, command_class, command_title
from PartVesselGen.Logic.runtime import POSITIONAL, InputError, InternalError
from PartVesselGen.Logic.runtime.options import PYTHON_ONLY, Option, respell
from PartVesselGen.Logic.runtime.progress import ProgressPrinter

if TYPE_CHECKING:
    from PartVesselGen.Logic.commands.command import Command

DONE, SOME_FAILED, REFUSED, FAULT, STOPPED = 0, 1, 2, 70, 130


def main(argv: Sequence[str] | None = None, keywords: bool = False) -> int:
    """Run one command, and return the exit status. With `keywords`, messages keep Python's names for options."""
    arguments = parse(sys.argv[1:] if argv is None else argv)
    kind, as_json = arguments.pop("command"), arguments.pop("json", False)
    progress = ProgressPrinter(arguments.pop("progress", "bar") == "json")
    spell: Callable[[str], str] = str if keywords else partial(_with_flags, kind)
    log, handler = logging.getLogger("PartVesselGen"), logging.StreamHandler()
    handler.setFormatter(_Spelling(spell))
    log.setLevel(logging.INFO)
    log.handlers = [handler]
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(progress), logging_redirect_tqdm([log]):
            command = kind(**arguments, progress=progress)
            result = command.run(spell)
        data = command.to_json(result)
        # JSON has no NaN, so it becomes null.
        plain = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None) if as_json else None
        print(json.dumps(plain) if as_json else command.summary(result))
        return SOME_FAILED if data.get("failed") else DONE
    except KeyboardInterrupt:
        print("Stopped. Finished files are kept.", file=sys.stderr)
        return STOPPED
    except InputError as error:
        status, message = REFUSED, spell(str(error))
    except Exception as error:
        traceback.print_exc()
        fault = f"This is a fault in PartVesselGen, not in the input ({error!r}). Please report it."
        status, message = FAULT, str(error) if isinstance(error, InternalError) else fault
    finally:
        signal.signal(signal.SIGTERM, previous)
        log.handlers = []
    print(" ".join(message.splitlines()), file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message} | ({"fault": True} if status == FAULT else {})))
    return status


def parse(argv: Sequence[str]) -> dict[str, Any]:
    """Return the options that were given, and their command's class as `command`."""
    parser = _Parser(
        prog="partvesselgen",
        description="Extract, measure, learn and generate blood vessels. Research software, not a medical device.",
        epilog="Exit status: 0 done, 1 some cases failed, 2 bad input or usage, 70 a fault in the program.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        title = command_title(name)
        sub = commands.add_parser(name, help=title, description=title, argument_default=argparse.SUPPRESS)
        if name == next((word for word in argv if not word.startswith("-")), None):
            _add_options(sub, command_class(name))
    return vars(parser.parse_args(argv))


def _add_options(parser: argparse.ArgumentParser, kind: "type[Command[Any]]") -> None:
    parser.set_defaults(command=kind)
    groups: dict[str, Any] = {"": parser}
    for each in kind.options().values():
        owner = next(base for base in kind.__mro__ if each.name in vars(base).get("__annotations__", ()))
        if (heading := vars(owner).get("heading", "")) not in groups:
            groups[heading] = parser.add_argument_group(heading)
        _add_option(groups[heading], each, _with_flags(kind, each.description).replace("%", "%%"))
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument("--progress", choices=("bar", "json"), help="How progress goes to standard error.")


def _add_option(group: Any, each: Option, help: str) -> None:
    """Values stay text here. The command converts and checks them, as it does for Python."""
    if each.flag == POSITIONAL:
        group.add_argument(each.name, metavar=each.metavar, help=help, nargs="+" if each.repeat else None)
    elif each.kind is bool:
        group.add_argument(each.flag, dest=each.name, action="store_const", const=not each.default, help=help)
    elif each.flag != PYTHON_ONLY:
        usual = "MM" if each.name.endswith("_mm") else "N" if each.kind in (int, float) else each.name.upper()
        action, required = "append" if each.repeat else "store", each.required or each.default is MISSING
        group.add_argument(
            each.flag, dest=each.name, metavar=each.metavar or usual, action=action, required=required, help=help
        )


def _with_flags(kind: "type[Command[Any]]", message: str) -> str:
    """The message with the command's flags in place of its Python keywords."""
    options = (each for each in kind.options().values() if each.flag != PYTHON_ONLY)
    names = {each.name: each.metavar if each.flag == POSITIONAL else each.flag for each in options}
    return respell(message, ({"formats": "--format"} | names).get)


class _Spelling(logging.Formatter):
    def __init__(self, spell: Callable[[str], str]) -> None:
        super().__init__()
        self._spell = spell

    def format(self, record: logging.LogRecord) -> str:
        return self._spell(super().format(record))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # Otherwise `--root -12,3,40` is taken for an option.

    def error(self, message: str) -> NoReturn:
        self.exit(REFUSED, f"{self.prog}: {message}. See `{self.prog} --help`.\n")
