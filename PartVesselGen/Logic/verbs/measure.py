"""`measure`: tables of branches, trees and named vessels."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.measures.morphometry import measure_branches, measure_tree
from PartVesselGen.Logic.measures.stenosis import measure_vessel, vessel_names
from PartVesselGen.Logic.runtime.cluster import clustered
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.cohort import Report, for_each
from PartVesselGen.Logic.verbs.inputs import Inputs, Source, find_sources, paths_of, scene_for
from PartVesselGen.Logic.verbs.loading import InputOptions, load
from PartVesselGen.Logic.verbs.showing import table_nodes

log = logging.getLogger(__name__)


@dataclass
class Measures(Report):
    branches: list[Row] = field(default_factory=list)
    trees: list[Row] = field(default_factory=list)
    vessels: list[Row] = field(default_factory=list)


@clustered
def measure(
    inputs: Inputs,
    out: str | os.PathLike[str] | None = None,
    *,
    scene: Any = None,
    jobs: int = 1,
    progress: Progress = silent,
    **input_options: Any,
) -> Measures:
    """With `out`, write the branches there, and `<out>.trees.csv` and `<out>.vessels.csv` beside it.

    With a `scene` or a node among the inputs, the three tables are also added to that scene.
    """
    options, sources, result = InputOptions.of(**input_options), find_sources(inputs), Measures()
    scene = scene_for(scene, sources)
    if out is not None:
        if (path := Path(out)).is_dir():
            raise InputError(f"{path}: it is a folder. Give a file name for --out, such as branches.csv.")
        if path.exists() and suffix_of(path):
            raise InputError(f"{path}: it is a vessel file. Give a table's name for --out, such as branches.csv.")
        result.files = [path, path.with_suffix(".trees.csv"), path.with_suffix(".vessels.csv")]
        protect(paths_of(sources), result.files)
    finished = for_each(_measure, sources, (options,), result, jobs, progress, "Cases")
    for source, part in sorted(finished, key=lambda pair: pair[0].name):
        result.cases += part.cases
        result.branches += part.branches
        result.trees += part.trees
        result.vessels += part.vessels
        if part.cases[0]["warnings"]:
            log.warning("%s: %s", source.name, part.cases[0]["warnings"])
    for table, file in zip((result.branches, result.trees, result.vessels), result.files, strict=False):
        write_table(table, file)
    if scene is not None:
        subject = result.cases[0]["case"] if len(result.cases) == 1 else f"{len(result.cases)} cases"
        tables = {"branches": result.branches, "trees": result.trees, "vessels": result.vessels}
        result.nodes = table_nodes(scene, {f"{subject} {kind}": rows for kind, rows in tables.items()})
    return result


def _measure(source: Source, options: InputOptions) -> Measures:
    case = load(source, options)
    result = Measures(cases=[{"case": case.name, "warnings": " ".join(case.quality.warnings)}])
    for number, tree in enumerate(case.pieces):
        loose = number >= len(case.trees)
        key = {"case": case.name, "origin": str(case.origin), "tree": tree.name, "loose": loose}
        result.branches += [key | row for row in measure_branches(tree)]
        result.trees.append(key | measure_tree(tree))
        if not loose or any(branch.name for branch in tree.branches):
            result.vessels += [key | measure_vessel(tree, name) for name in vessel_names(tree)]
    return result
