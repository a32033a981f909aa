"""Declares an option once, as a dataclass field. The Python function, the command line and the panel read it there."""

import difflib
import math
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Self, get_args

from PartVesselGen.Logic.runtime.errors import InputError, UnknownOptionError

FilePath = str | os.PathLike[str]
POSITIONAL = "positional"
"""The `flag` of an option that the command line takes by position."""
PYTHON_ONLY = "python only"
"""The `flag` of an option that the command line does not have."""
POSITIVE = math.ulp(0), math.inf
"""The `within` of an option that must be above 0. `math.ulp(0)` is the smallest positive float."""

_KIND_NAMES = {int: "a whole number", float: "a number", bool: "True or False", str: "text or a path"}


@dataclass(frozen=True)
class Option:
    """Everything that is known about one option."""

    help: str
    default: Any = MISSING
    flag: str = ""
    """The command-line flag, by default the field's name with dashes. It may also be POSITIONAL or PYTHON_ONLY."""
    metavar: str = ""
    within: tuple[float, float] | None = None
    """The least and greatest number allowed."""
    choices: Collection[str] = ()
    parse: Callable[[Any], Any] | None = None
    """Turns text or a Python value into the field's value. Numbers, truth values and text need none."""
    repeat: bool = False
    """Whether the command line takes it several times."""
    required: bool = False
    """Whether the command line needs it, though Python does not."""
    recorded: bool = True
    """Whether earlier work is done again if this option changes. Set it to False only if no file that a rerun keeps can
    depend on the option, as with the number of jobs."""
    name: str = ""
    takes_path: bool = False
    """Whether the field's annotation allows a path."""
    kind: type = object
    """The first type in the field's annotation, or `object` if that allows many, as for an input."""

    @property
    def description(self) -> str:
        """The help, followed by the choices, the range and the default."""
        sentences = [self.help] if self.help else []
        if self.choices:
            sentences.append(f"One of {', '.join(self.choices)}.")
        if self.within and self.within[1] < math.inf:
            sentences.append(f"From {self.within[0]:,} to {self.within[1]:,}.")
        has_default = self.default not in (MISSING, None, "", ())
        if has_default and self.kind is not bool and self.flag != PYTHON_ONLY:
            sentences.append(f"Default: {as_text(self.default)}.")
        return " ".join(sentences)

    def checked(self, given: Any) -> Any:
        """Return the value converted to the field's type, or raise `InputError` if it is not allowed."""
        if given is None and self.default is not MISSING:
            return self.default
        if hasattr(given, "tolist") and getattr(given, "ndim", 0) <= 2:
            given = given.tolist()  # From here on, a NumPy number, vector or table is one of Python's own.
        with suppress(_WrongTypeError):
            value = self._converted(given)
            parts = value if isinstance(value, tuple) else (value,)
            if all(map(self._allows, parts)):
                return value
        raise InputError(f"`{self.name}` is {as_text(given) or repr(given)}. {self._advice()}.", named=True)

    def _converted(self, value: Any) -> Any:
        """Return the value in the field's type, or raise `_WrongTypeError`."""
        try:
            if self.parse:
                return self.parse(value)
            if self.kind is float:
                return float(value)
            if self.kind is int:  # `int` would silently round a float down, so it is used only for text.
                return int(value) if isinstance(value, str) else operator.index(value)
            if self.kind is bool and value in (True, False):
                return bool(value)
        except InputError:
            raise
        except (TypeError, ValueError):
            raise _WrongTypeError from None
        if self.kind is bool:
            raise _WrongTypeError
        if self.kind is str and not isinstance(value, str | os.PathLike):
            raise _WrongTypeError
        return value

    def _allows(self, value: Any) -> bool:
        """Return whether a single value is in the range and among the choices."""
        if self.within:
            low, high = self.within
            if not low <= value <= high or value == math.inf:
                return False
        return not self.choices or value in self.choices

    def _advice(self) -> str:
        """Return a sentence, without its full stop, that says which values are allowed."""
        if self.choices:
            return f"Choose from {', '.join(self.choices)}"
        if self.parse and self.within:
            wanted = f"{self.metavar}, as numbers"
        elif self.parse and self.kind is str:
            wanted = self.metavar
        else:
            wanted = _KIND_NAMES.get(self.kind, self.metavar)
        if self.within is None:
            return f"Give {wanted}"
        if self.within == POSITIVE:
            return f"Give {wanted} above 0"
        low, high = self.within
        if high == math.inf:
            return f"Give {wanted} of {low:,} or more"
        return f"Give {wanted} from {low:,} to {high:,}"


class _WrongTypeError(Exception):
    """A value cannot be converted to its option's type."""


def option(help: str, default: Any = MISSING, **details: Any) -> Any:
    """Return a dataclass field that is an option. `details` are the attributes of `Option`."""
    return field(default=default, metadata={"option": Option(help, default, **details)})


@dataclass(frozen=True, eq=False)
class Options:
    """Base class of commands and of the option groups that they share. It converts and checks each field."""

    heading: ClassVar[str]
    """If a group sets this, its options are listed under it in the command line's help."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        # Only here can a keyword that was given be told from a default. `vars` gets past the frozen dataclass.
        check_keywords(keywords, cls.options())
        instance = super().__new__(cls)
        vars(instance)["_passed"] = {name for name, value in keywords.items() if value is not None}
        return instance

    def __post_init__(self) -> None:
        for name, declared in self.options().items():
            vars(self)[name] = declared.checked(getattr(self, name))

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """Return the options by name, positional parameters first."""
        by_name = {}
        for each in sorted(fields(cls), key=lambda each: each.kw_only is True):
            declared = each.metadata["option"]
            flag = declared.flag or "--" + each.name.replace("_", "-")
            takes_path = os.PathLike[str] in get_args(each.type)
            kind = _kind_of(each.type)
            by_name[each.name] = replace(declared, name=each.name, kind=kind, flag=flag, takes_path=takes_path)
        return by_name

    @classmethod
    def taken_from(cls, command: "Options") -> Self:
        """Return this option group with a command's values. Unlike the command, it can always be pickled."""
        return cls(**{name: getattr(command, name) for name in cls.options()})

    def passed(self) -> dict[str, Any]:
        """Return the options that the caller gave by keyword, even if equal to their defaults."""
        return {name: getattr(self, name) for name in self.options() if name in vars(self)["_passed"]}

    def changed(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        non_default = {}
        for name, declared in self.options().items():
            value = getattr(self, name)
            if value != declared.default:
                non_default[name] = value
        return non_default


def _kind_of(annotation: Any) -> Any:
    """Return the first type in an annotation such as `int | None`, or `object` for a union of more than three.

    Such a wide union is an input, which may be a path, a case or a node, and is not converted or type-checked.
    """
    types = get_args(annotation) or (annotation,)
    return object if len(types) > 3 else types[0]


def respell(message: str, spelling: Callable[[str], str | None]) -> str:
    """Replace each `keyword` or `keyword=value` in a message with an interface's own name for that option."""

    def spelled(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        name = spelling(keyword)
        if not name:
            return match[0]
        return f"{name} {value}" if value else name

    return re.sub(r"`(\w+)(?:=([^`]+))?`", spelled, message)


def as_text(value: Any) -> str:
    """Return a value as it is typed on the command line."""
    return ",".join(map(as_text, value)) if isinstance(value, tuple | list) else str(value)


def words(value: str | Iterable[Any]) -> tuple[str, ...]:
    """Parse a comma-separated list into lower-case items, without leading dots or repeats."""
    items = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(str(item).strip().lower().lstrip(".") for item in items))


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    """Return one name or several as a tuple. Text is not split at commas, as a name may contain them."""
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def numbers(count: int | None = None) -> Callable[[Any], tuple[float, ...]]:
    """Return a parser for comma-separated numbers. With `count`, a single number is repeated that many times."""

    def parse(value: Any) -> tuple[float, ...]:
        if isinstance(value, str):
            items: Iterable[Any] = value.split(",")
        elif isinstance(value, Iterable):
            items = value
        else:
            items = [value]
        parsed = tuple(map(float, items))
        if not count or len(parsed) in (0, count):
            return parsed
        if len(parsed) == 1:
            return parsed * count
        raise ValueError

    return parse


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Raise `UnknownOptionError` if a keyword is not known, and suggest the closest one that is."""
    unknown = set(given) - set(known)
    if unknown:
        name = min(unknown)
        closest = difflib.get_close_matches(name, known, 1)
        advice = f"Did you mean `{closest[0]}`?" if closest else f"Choose from {', '.join(known)}."
        raise UnknownOptionError(f"there is no keyword {name!r}. {advice}", named=True)
