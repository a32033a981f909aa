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
POSITIONAL, PYTHON_ONLY = "positional", "python only"
POSITIVE = math.ulp(0), math.inf


@dataclass(frozen=True)
class Option:
    """Everything that is known about one option."""

    help: str
    default: Any = MISSING
    flag: str = ""
    """By default the field's name with dashes. Or POSITIONAL, or PYTHON_ONLY."""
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
    name: str = ""
    kind: type = object
    """The first type in the field's annotation, or `object` if that allows many, as for an input."""

    @property
    def description(self) -> str:
        """The help, followed by the choices, the range and the default."""
        parts = [self.help, f"One of {', '.join(self.choices)}." * bool(self.choices)]
        if self.within and self.within[1] < math.inf:
            parts.append(f"From {self.within[0]:,} to {self.within[1]:,}.")
        if self.default not in (MISSING, None, "", ()) and self.kind is not bool and self.flag != PYTHON_ONLY:
            parts.append(f"Default: {as_text(self.default)}.")
        return " ".join(filter(None, parts))

    def checked(self, given: Any) -> Any:
        """The value converted to the field's type. Raises `InputError` if it is not allowed."""
        if given is None and self.default is not MISSING:
            return self.default
        with suppress(_Unfit):
            value = self._converted(given)
            parts = value if isinstance(value, tuple) else (value,)
            if self.within and not all(self.within[0] <= x <= self.within[1] and x != math.inf for x in parts):
                raise _Unfit
            if not self.choices or all(part in self.choices for part in parts):
                return value
        raise InputError(f"`{self.name}` is {as_text(given) or repr(given)}. {self._advice}.", named=True)

    def _converted(self, value: Any) -> Any:
        try:
            if self.parse:
                return self.parse(value)
            if self.kind in (int, float):
                return self.kind(value) if self.kind is float or isinstance(value, str) else operator.index(value)
        except InputError:
            raise
        except (TypeError, ValueError):
            raise _Unfit from None
        if self.kind is bool and value not in (True, False):
            raise _Unfit
        if self.kind is str and not isinstance(value, str | os.PathLike):
            raise _Unfit
        return value

    @property
    def _advice(self) -> str:
        if self.choices:
            return f"Choose from {', '.join(self.choices)}"
        wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "text or a path"}
        what = self.metavar if self.parse and self.kind is str else wanted.get(self.kind, self.metavar)
        what = f"{self.metavar}, as numbers" if self.parse and self.within else what
        if self.within is None or self.within == POSITIVE:
            return f"Give {what}" + " above 0" * bool(self.within)
        low, high = self.within
        return f"Give {what} of {low:,} or more" if high == math.inf else f"Give {what} from {low:,} to {high:,}"


class _Unfit(Exception):
    """A value of the wrong type or out of range."""


def option(help: str, default: Any = MISSING, **details: Any) -> Any:
    """A dataclass field that is an option. `details` are the attributes of `Option`."""
    return field(default=default, metadata={"option": Option(help, default, **details)})


@dataclass(frozen=True, eq=False)
class Options:
    """Base class of commands and of the option groups that they share. It converts and checks each field."""

    heading: ClassVar[str]
    """If a group sets this, its options are listed under it in the command line's help."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        check_keywords(keywords, cls.options())
        made = super().__new__(cls)
        vars(made)["_passed"] = {name for name, value in keywords.items() if value is not None}
        return made

    def __post_init__(self) -> None:
        vars(self).update({name: each.checked(getattr(self, name)) for name, each in self.options().items()})

    @classmethod
    @cache
    def options(cls) -> dict[str, Option]:
        """The options by name, positional parameters first."""
        found = {}
        for each in sorted(fields(cls), key=lambda each: each.kw_only is True):
            declared, types = each.metadata["option"], get_args(each.type) or (each.type,)
            kind = object if len(types) > 3 else types[0]
            flag = declared.flag or "--" + each.name.replace("_", "-")
            found[each.name] = replace(declared, name=each.name, kind=kind, flag=flag)
        return found

    @classmethod
    def taken_from(cls, command: "Options") -> Self:
        """This group's share of a command's options, which unlike the command can be sent to another process."""
        return cls(**{name: getattr(command, name) for name in cls.options()})

    def passed(self) -> dict[str, Any]:
        """The options that the caller gave by keyword, even if equal to their defaults."""
        return {name: getattr(self, name) for name in self.options() if name in vars(self)["_passed"]}

    def changed(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: value for name, each in self.options().items() if (value := getattr(self, name)) != each.default}


def respell(message: str, spelling: Callable[[str], str | None]) -> str:
    """Replace each `keyword` or `keyword=value` in a message with an interface's own name for that option."""

    def spelled(match: re.Match[str]) -> str:
        name = spelling(match[1])
        return " ".join(filter(None, (name, match[2]))) if name else match[0]

    return re.sub(r"`(\w+)(?:=([^`]+))?`", spelled, message)


def as_text(value: Any) -> str:
    """A value as it is typed on the command line."""
    return ",".join(map(as_text, value)) if isinstance(value, tuple | list) else str(value)


def words(value: str | Iterable[Any]) -> tuple[str, ...]:
    """Parses a comma-separated list: lower case, and each item once."""
    items = value.split(",") if isinstance(value, str) else value
    return tuple(dict.fromkeys(str(item).strip().lower().lstrip(".") for item in items))


def names(value: str | Iterable[str]) -> tuple[str, ...]:
    """Parses one name or several, which may contain commas."""
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def numbers(count: int | None = None) -> Callable[[Any], tuple[float, ...]]:
    """A parser for comma-separated numbers. If `count` are expected, a single number stands for all of them."""

    def parse(value: Any) -> tuple[float, ...]:
        items = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
        found = tuple(map(float, items))
        if count and len(found) not in (0, 1, count):
            raise ValueError
        return found * count if count and len(found) == 1 else found

    return parse


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    for name in sorted(set(given) - set(known)):
        guess = difflib.get_close_matches(name, known, 1)
        advice = f"Did you mean `{guess[0]}`?" if guess else f"Choose from {', '.join(known)}."
        raise UnknownOptionError(f"there is no keyword {name!r}. {advice}", named=True)
