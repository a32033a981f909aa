"""The one error that users are meant to see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message is one line that gives the cause and what to do."""

    def __init__(self, message: str, named: bool = False) -> None:
        super().__init__(message)
        self.named = named


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Put a file's or case's name in front of any refusal raised inside."""
    try:
        yield
    except InputError as error:
        raise (error if error.named else InputError(f"{subject}: {error}", named=True)) from None
    except OSError as error:
        cause = f"{error.strerror or error}. Check the path and its permissions."
        raise InputError(f"{subject}: {cause}", named=True) from None
