"""What the panel needs from the program around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Host:
    """The services of desktop Slicer, or of a stand-in for it, that the panel uses."""

    qt: Any
    """A namespace of Qt classes: PythonQt's in Slicer. The panel uses only calls that PySide6 has too."""
    scene: Any
    load_ui: Callable[[str], Any]
    python: str
    """The interpreter for child processes."""
    ensure_packages: Callable[[str], None]
    """Offers to install what a command lacks, and raises if that is declined or fails."""
    render: Callable[[], None]
    """Draws all views again."""
    ask_where_to_save: Callable[[str], str]
    """Takes a suggested file name, and returns the path that the user chooses, or "" if they cancel."""
    open_file: Callable[[str], None]
