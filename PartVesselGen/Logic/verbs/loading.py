"""Any input as a case."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.coronary.ostia import with_ostia
from PartVesselGen.Logic.editing.corrections import reroot
from PartVesselGen.Logic.extraction.blockwise import extract_blockwise
from PartVesselGen.Logic.extraction.pipeline import choose_method, extract_case
from PartVesselGen.Logic.extraction.voxelize import voxelize
from PartVesselGen.Logic.formats.chunked_volume import is_chunked, open_chunked, voxel_size
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.images import as_labels
from PartVesselGen.Logic.formats.labels import Labels, read_labels
from PartVesselGen.Logic.formats.reading import Reading, read_file
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.runtime.cluster import cluster
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.verbs.inputs import Input, Node, Source, source_of
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.mesh import Mesh
from PartVesselGen.Logic.vessels.volume import LabelVolume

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
    voxel_mm: tuple[float, ...] | None
    whole_for: str
    """An option that works only on a volume in memory, if one is given."""

    @classmethod
    def of(
        cls,
        *,
        method: str | None = None,
        anatomy: str | None = None,
        segments: str | Sequence[str] = (),
        labels: str | os.PathLike[str] | Mapping[int, str | None] | None = None,
        roots_mm: Sequence[Sequence[float]] | Node = (),
        units: str | None = None,
        max_gap_mm: float | None = None,
        radius_mm: float | None = None,
        voxel_width: float | None = None,
        voxel_mm: float | Sequence[float] | None = None,
    ) -> "InputOptions":
        """The keywords that every verb which reads vessels takes."""
        for name, value, choices in (("anatomy", anatomy, ANATOMIES), ("units", units, tuple(MM_PER_UNIT))):
            if value is not None and value not in choices:
                raise InputError(f"--{name} is {value!r}. Choose from {', '.join(choices)}.")
        for name, size in (("radius", radius_mm), ("voxel-width", voxel_width), ("max-gap", max_gap_mm or None)):
            if size is not None and not 0 < size < math.inf:
                raise InputError(f"--{name} is {size}. Give a length above 0.")
        roots_mm = points_of(roots_mm) if isinstance(roots_mm, Node) else roots_mm
        if any(np.shape(root) != (3,) or not np.isfinite(root).all() for root in roots_mm):
            raise InputError("a root is not three numbers. Give each as R,A,S in mm.")
        names = (segments,) if isinstance(segments, str) else tuple(segments)
        reading = Reading(units, names, labels is not None, radius_mm, voxel_width)
        meanings = None if labels is None else read_labels(labels)
        roots = [[float(x) for x in root] for root in roots_mm]
        given = {"--method vmtk": method == "vmtk", "--anatomy": anatomy, "--labels": meanings}
        whole_for = next((option for option, value in given.items() if value), "")
        return cls(
            reading,
            choose_method(method),
            anatomy == "coronary",
            meanings,
            roots,
            max_gap_mm,
            voxel_size(voxel_mm),
            whole_for,
        )


def load(source: Source, options: InputOptions) -> Case:
    """Coronary trees that are already known as such, as in a corrected case, stay as they are."""
    inlets = np.reshape(options.roots_mm, (-1, 3))
    with about(source.content if isinstance(source.content, Path) else source.name):
        content = _content(source.content, options)
        if isinstance(content, Case):
            case = content
        else:
            case = extract_case(
                voxelize(content) if isinstance(content, Mesh) else content,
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
    return replace(with_lesions_relocated(case), name=source.name)


def read_case(path: Input, **input_options: Any) -> Case:
    """Read one file or node. A label volume or surface is extracted."""
    return load(source_of(path), InputOptions.of(**input_options))


def as_case(item: Input) -> Case:
    return item if isinstance(item, Case) else read_case(item)


def points_of(point_list: Node) -> list[list[float]]:
    from PartVesselGen.Logic.scene.inputs import points_in

    return list(points_in(point_list).tolist())


def _stored(path: Path, options: InputOptions) -> Case | LabelVolume:
    if options.reading.segments or options.reading.units not in (None, "mm"):
        raise InputError("--segment and --units are for files. Leave them out; --voxel-size gives the scale.")
    volume = open_chunked(path, options.voxel_mm)
    if options.whole_for:
        whole = volume.whole(options.whole_for)
        return replace(whole, labels=as_labels(whole.labels)).tidied()
    with cluster() as workers:
        return extract_blockwise(volume, options.max_gap_mm, workers.map)


def _content(held: Path | Case | Node, options: InputOptions) -> Case | LabelVolume | Mesh:
    reading = options.reading
    if isinstance(held, Case):
        return held
    if isinstance(held, Path):
        if is_chunked(held):
            return _stored(held, options)
        if options.voxel_mm:
            raise InputError("a file's header gives its voxel size. Leave out --voxel-size; --units scales it.")
        return read_file(held, reading)
    from PartVesselGen.Logic.scene.inputs import content_of

    if reading.units not in (None, "mm"):
        raise InputError("a scene is in mm. Leave out --units, and put the node under a transform that scales it.")
    return content_of(held, reading.segments, all_segments=reading.all_segments, radius_mm=reading.radius_mm)
