"""Remembers what a function has worked out about a tree, a branch or a case, none of which ever changes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

Subject = TypeVar("Subject")
Result = TypeVar("Result")


def once_for_each(function: Callable[[Subject], Result]) -> Callable[[Subject], Result]:
    """Keep each result for as long as its argument lives. A result must neither be changed nor hold its argument."""
    results: WeakKeyDictionary[Subject, Result] = WeakKeyDictionary()

    @wraps(function)
    def remembering(subject: Subject) -> Result:
        if subject not in results:
            results[subject] = function(subject)
        return results[subject]

    return remembering
