"""Any input as a case."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.extraction.extract import choose_method, extract_case
from PartVesselGen.Logic.extraction.filling import fill
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.labels import Labels, read_labels
from PartVesselGen.Logic.formats.reading import Reading, read_file
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import Source, case_name
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.editing import reroot
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.naming import with_vessel_names
from PartVesselGen.Logic.vessels.ostia import with_ostia

ANATOMIES = ("coronary",)


@dataclass(frozen=True)
class InputOptions:
    """How inputs are read, checked and with every default filled in."""

    reading: Reading
    method: str
    coronary: bool
    labels: Labels | None
    roots_mm: list[list[float]]
    max_gap_mm: float | None

    @classmethod
    def of(
        cls,
        *,
        method: str | None = None,
        anatomy: str | None = None,
        segments: str | Sequence[str] = (),
        labels: str | os.PathLike[str] | Mapping[int, str | None] | None = None,
        roots_mm: Sequence[Sequence[float]] = (),
        units: str | None = None,
        max_gap_mm: float | None = None,
        radius_mm: float | None = None,
        voxel_width: float | None = None,
    ) -> "InputOptions":
        """The keywords that every verb which reads vessels takes."""
        for name, value, choices in (("anatomy", anatomy, ANATOMIES), ("units", units, tuple(MM_PER_UNIT))):
            if value is not None and value not in choices:
                raise InputError(f"--{name} is {value!r}. Choose from {', '.join(choices)}.")
        for name, size in (("radius", radius_mm), ("voxel-width", voxel_width), ("max-gap", max_gap_mm or None)):
            if size is not None and not 0 < size < math.inf:
                raise InputError(f"--{name} is {size}. Give a length above 0.")
        if any(np.shape(root) != (3,) or not np.isfinite(root).all() for root in roots_mm):
            raise InputError("a root is not three numbers. Give each as R,A,S in mm.")
        names = (segments,) if isinstance(segments, str) else tuple(segments)
        reading = Reading(units, names, labels is not None, radius_mm, voxel_width)
        meanings = None if labels is None else read_labels(labels)
        roots = [[float(x) for x in root] for root in roots_mm]
        return cls(reading, choose_method(method), anatomy == "coronary", meanings, roots, max_gap_mm)


def load(source: Source, options: InputOptions) -> Case:
    """Coronary trees that are already known as such, as in a corrected case, stay as they are."""
    inlets = np.reshape(options.roots_mm, (-1, 3))
    with about(source.content if isinstance(source.content, Path) else source.name):
        content = read_file(source.content, options.reading) if isinstance(source.content, Path) else source.content
        if isinstance(content, Case):
            case = content
        else:
            case = extract_case(
                fill(content) if isinstance(content, Mesh) else content,
                options.method,
                coronary=options.coronary,
                labels=None if isinstance(content, Mesh) else options.labels,
                max_gap_mm=options.max_gap_mm,
                inlets_mm=inlets,
            )
        if options.coronary and case.anatomy == "cerebral":
            raise InputError("its trees are cerebral arteries. Read it without --anatomy coronary or a coronary model.")
        if options.coronary and not any(tree.kind.anatomy == "coronary" for tree in case.trees):
            case = with_ostia(case, inlets)
        for root in options.roots_mm:
            case = reroot(case, root)
        if options.coronary and "names" not in case.provenance:
            case = with_vessel_names(case)
    return replace(case, name=source.name)


def read_case(path: str | os.PathLike[str], **input_options: Any) -> Case:
    """Read one file. A label volume or surface is extracted."""
    return load(Source(case_name(Path(path)), Path(path)), InputOptions.of(**input_options))
