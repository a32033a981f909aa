"""Any input as a case."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.extraction.extract import choose_method, extract_case
from PartVesselGen.Logic.formats.reading import read_file
from PartVesselGen.Logic.runtime.errors import about
from PartVesselGen.Logic.verbs.inputs import Source, case_name
from PartVesselGen.Logic.vessels.case import Case


@dataclass(frozen=True)
class InputOptions:
    """How inputs are read. Every verb that reads vessels takes these."""

    method: str | None = None

    def __post_init__(self) -> None:
        choose_method(self.method)


def load(source: Source, options: InputOptions) -> Case:
    with about(source.content if isinstance(source.content, Path) else source.name):
        content = read_file(source.content) if isinstance(source.content, Path) else source.content
        case = content if isinstance(content, Case) else extract_case(content, options.method)
    return replace(case, name=source.name)


def read_case(path: str | os.PathLike[str], **input_options: Any) -> Case:
    """Read one file. A label volume is extracted."""
    return load(Source(case_name(Path(path)), Path(path)), InputOptions(**input_options))
