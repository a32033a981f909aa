"""How long work reports. A callback stops the work by raising."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called with a label, the amount done and the total."""


def silent(label: str, done: float, total: float) -> None:
    """Report nothing."""
