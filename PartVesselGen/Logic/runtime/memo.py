"""Lets a caller that runs many commands keep one costly result from each for the next."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Memo:
    """Holds the last value that was asked for. Whoever makes it decides how long that value lives."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value of `compute`, unless the last call had the same `key`. That must name all it depends on."""
        kept = self._last
        if key not in kept:
            kept = {key: compute()}
            self._last = kept
        return kept[key]
