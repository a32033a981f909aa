"""One command object for each job. Its fields are its options.

A command's module imports its libraries, which takes a second or more, so each is imported only when it is asked for.
"""

import ast
from importlib import import_module, resources
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PartVesselGen.Logic.commands.command import Command

COMMANDS = {
    "demo": ("demo", "Demo"),
    "extract": ("extract", "Extract"),
    "measure": ("measure", "Measure"),
    "flow": ("flow", "Flow"),
    "export": ("extract", "Export"),
    "train": ("train", "Train"),
    "generate": ("generate", "Generate"),
    "simulate": ("generate", "Simulate"),
    "compare": ("compare", "Compare"),
    "evaluate": ("evaluate", "Evaluate"),
    "synthesize": ("synthesize", "Synthesize"),
    "train-segmenter": ("train_segmenter", "TrainSegmenter"),
    "segment": ("segment", "Segment"),
    "score": ("score", "Score"),
}
"""The module and the class of each command of the command line, in the order of its help."""


def command_class(name: str) -> "type[Command[Any]]":
    """Import and return the class of the command with this name."""
    module, class_name = COMMANDS[name]
    return getattr(import_module(f"{__name__}.{module}"), class_name)


def command_title(name: str) -> str:
    """Return the first line of a command's docstring, without importing the command."""
    module, class_name = COMMANDS[name]
    source = resources.files(__name__).joinpath(f"{module}.py").read_bytes()
    classes = {each.name: each for each in ast.parse(source).body if isinstance(each, ast.ClassDef)}
    docstring = ast.get_docstring(classes[class_name]) or ""
    return docstring.partition("\n")[0]
