"""The options by which a rerun tells whether earlier work can be kept.

Every option of a command counts, unless it is declared with `recorded=False`. A file that an option names counts by
its content.
"""

import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.pipeline.sources import Source, digest
from PartVesselGen.Logic.runtime.options import Options

RESULTS_VERSION = 6
"""Raise this when the same input and options give other results, so that reruns do not keep the old ones."""


def recorded_options(command: Options) -> dict[str, Any]:
    """Return a command's recorded options by name, with a `Path` for each text that names an existing file or folder.

    Options at their defaults are left out, so that adding an option does not make finished cases run again.
    """
    values = {}
    for name, value in command.changed().items():
        declared = command.options()[name]
        if declared.recorded:
            names_a_file = declared.takes_path and isinstance(value, str) and os.path.exists(value)  # noqa: PTH110
            values[name] = Path(value) if names_a_file else value
    return values


def options_digest(options: Mapping[str, Any]) -> str:
    """Return a digest of named values, in which a path, a case or an array counts by its content."""
    return digest(json.dumps([RESULTS_VERSION, _content_of(options)]))


def _content_of(value: Any) -> Any:
    """Return a value as JSON can hold it, with the keys of each mapping in a fixed order.

    A value whose content is unknown, such as a node, gets a random text, so that it never matches an earlier one.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_content_of(each) for each in value]
    if isinstance(value, Mapping):
        keys = sorted(value, key=lambda key: (isinstance(key, str), key))
        return {str(key): _content_of(value[key]) for key in keys}
    if is_dataclass(value):
        return _content_of({field.name: getattr(value, field.name) for field in fields(value) if field.compare})
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, str(value.dtype), digest(value.tobytes())]
    content = Source("", Path(value)).content_digest if isinstance(value, os.PathLike) else ""
    return content or uuid.uuid4().hex
