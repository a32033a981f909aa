"""Lets a caller that runs many commands keep one costly result from each for the next."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Memo:
    """A cache with a single entry: the most recently computed value. It lasts as long as its owner keeps it."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the cached value if the last call had the same `key`, or else call `compute` and cache its value.

        `key` must include everything that the value depends on.
        """
        kept = self._last
        if key not in kept:
            kept = {key: compute()}
            self._last = kept
        return kept[key]
