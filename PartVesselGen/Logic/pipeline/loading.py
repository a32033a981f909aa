"""Loads any input as a case, and extracts its centerlines if it is a mask or a surface."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.coronary.naming import with_vessel_names
from PartVesselGen.Logic.coronary.ostia import with_ostia
from PartVesselGen.Logic.editing.corrections import with_roots, without_connections
from PartVesselGen.Logic.extraction.aorta import centerlines_without_aorta
from PartVesselGen.Logic.extraction.blockwise import extract_blockwise
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.formats.chunked_volume import is_chunked, open_chunked
from PartVesselGen.Logic.formats.label_values import as_labels
from PartVesselGen.Logic.formats.reading import Reading, read_file
from PartVesselGen.Logic.measures.paths import with_lesions_relocated
from PartVesselGen.Logic.pipeline.discovery import source_of
from PartVesselGen.Logic.pipeline.options import ReadOptions
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.sources import Input, Node, Source
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.vessels import Case, LabelVolume, Mesh

log = logging.getLogger(__name__)


def read_case(path: Input, **input_options: Any) -> Case:
    """Read one case. A label volume or a surface is extracted.

    Args:
        path: A file, an OME-Zarr store, a folder of TIFF slices, or an MRML node.
        **input_options: The input options of `extract`, such as `anatomy`, `method` and `units`.

    Returns:
        The case, named after its file or node.

    Example:
        >>> case = api.read_case(api.SAMPLE, anatomy="coronary", method="voxel")
        >>> [tree.name for tree in case.trees]
        ['left-coronary', 'right-coronary']
    """
    with Executor() as executor:
        return load(source_of(path), ReadOptions(**input_options), executor)


def as_case(item: Input) -> Case:
    return item if isinstance(item, Case) else read_case(item)


def load(source: Source, options: ReadOptions, executor: Executor) -> Case:
    """Read a source, then root and name its trees. Trees that are already known as coronary stay as they are."""
    inlets, coronary = np.reshape(options.roots_mm, (-1, 3)), options.anatomy == "coronary"
    with about(source.title):
        case = _content(source.content, options, executor)
        if not isinstance(case, Case):
            method, labels, gap = options.method, options.label_names, options.max_gap_mm
            case = extract_case(case, method, coronary=coronary, labels=labels, max_gap_mm=gap, inlets_mm=inlets)
        if coronary and case.anatomy == "cerebral":
            raise InputError("its trees are cerebral arteries. Read it without `anatomy=coronary` or a coronary model.")
        if coronary and not any(tree.kind.anatomy == "coronary" for tree in case.trees):
            case, ostia = centerlines_without_aorta(case)
            case = with_ostia(without_connections(case), np.concatenate([ostia, inlets]), options.max_gap_mm)
        case = with_roots(case, options.roots_mm)
        if coronary and case.name_source is None and "names" not in case.provenance:
            case = with_vessel_names(case)
    return replace(with_lesions_relocated(case), name=source.name)


def load_cohort(sources: Sequence[Source], options: ReadOptions, run: Run) -> list[Case]:
    """The cases that can be read, sorted by name, for a job that uses their trees and not their loose pieces."""
    job = partial(load, options=options, executor=run.executor)
    cases = run.for_each("Reading cases", sources, job, here=all(isinstance(s.content, Case) for s in sources))
    if loose := sum(len(case.loose) for case in cases):
        log.warning("%d loose pieces belong to no tree, and are left out.", loose)
    for warning, count in Counter(warning for case in cases for warning in case.quality.warnings).most_common(5):
        log.warning("%d of the cases: %s", count, warning)
    return cases


def _content(held: Path | Case | Node, options: ReadOptions, executor: Executor) -> Case | LabelVolume | Mesh:
    segments, all_segments = tuple(options.segments), options.labels is not None
    if isinstance(held, Case):
        return held
    if isinstance(held, Path):
        if is_chunked(held):
            return _chunked_content(held, options, executor)
        if options.voxel_mm:
            raise InputError("a file's header gives its voxel size. Leave out `voxel_mm`; `units` scales it.")
        given = options.radius_mm, options.voxel_width, options.nifti_form
        return read_file(held, Reading(options.units, segments, all_segments, *given))
    from PartVesselGen.Logic.scene.inputs import content_of

    if options.units not in (None, "mm"):
        raise InputError("a scene is in mm. Leave out `units`, and put the node under a transform that scales it.")
    return content_of(held, segments, all_segments=all_segments, radius_mm=options.radius_mm)


def _chunked_content(path: Path, options: ReadOptions, executor: Executor) -> Case | LabelVolume:
    """Extracted block by block, unless an option needs the whole volume in memory."""
    if options.segments or options.units not in (None, "mm"):
        raise InputError("`segments` and `units` are for files. Leave them out; `voxel_mm` gives the scale.")
    volume = open_chunked(path, options.voxel_mm)
    needs = {"`method=vmtk`": options.method == "vmtk", "`anatomy`": options.anatomy, "`labels`": options.label_names}
    if need := next((name for name, given in needs.items() if given), None):
        whole = volume.whole(need)
        return replace(whole, labels=as_labels(whole.labels)).tidied()
    return extract_blockwise(volume, options.max_gap_mm, executor.map)
