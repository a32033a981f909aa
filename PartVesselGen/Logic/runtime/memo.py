"""Lets a caller that runs many commands keep costly results, such as a model and its samples, for the next."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Memo:
    """A cache of the `size` values that were used last. It lasts as long as its owner keeps it."""

    def __init__(self, size: int = 2) -> None:
        self._size = size
        self._last: dict[Hashable, Any] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value that is cached under `key`, or else call `compute` and cache its value.

        `key` must include everything that the value depends on.
        """
        value: Value = self._last[key] if key in self._last else compute()
        others = [item for item in self._last.items() if item[0] != key]
        self._last = dict([*others, (key, value)][-self._size :])
        return value
