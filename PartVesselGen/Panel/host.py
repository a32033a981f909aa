"""What the panel needs from the program around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Host:
    qt: Any
    """A namespace of Qt classes: PythonQt's in Slicer. The panel uses only calls that PySide6 has too."""
    scene: Any
    load_ui: Callable[[str], Any]
    python: str
    """The interpreter for child processes."""
    ensure_packages: Callable[[], bool]
    """Offers to install what is missing, and says whether all is there."""
    show_result: Callable[[], None]
