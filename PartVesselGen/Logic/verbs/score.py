"""`score`: a segmentation against a reference, for one pair or two folders."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.blocks import BlockMap, serial_map
from PartVesselGen.Logic.formats.chunked_volume import is_chunked, open_chunked, voxel_size
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.tables import write_table
from PartVesselGen.Logic.runtime.cluster import cluster, clustered
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.scoring.grids import ReorientedVolume, on_one_grid, overlay_of
from PartVesselGen.Logic.scoring.masks import ScoringInput, check_samples, mask_in_memory, read_scoring_input
from PartVesselGen.Logic.scoring.scores import BY_RADIUS, Scores, mean_scores, score_arrays, table_rows
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.inputs import Inputs, Node, Source, paths_of, scene_for
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.verbs.scans import find_volumes
from PartVesselGen.Logic.vessels.volume import LabelVolume

log = logging.getLogger(__name__)


@dataclass
class Scored(Report):
    scores: Scores = field(default_factory=dict)
    """The means over `cases`. NaN where a score is not defined."""
    undefined: dict[str, list[str]] = field(default_factory=dict)
    """For each mean that leaves cases out, those cases."""

    def as_json(self) -> Scores:
        return self.scores | {key: getattr(self, key) for key in ("cases", "failed", "undefined", "files")}


@clustered
def score(
    predicted: Inputs,
    reference: Inputs,
    out: str | os.PathLike[str] | None = None,
    *,
    tolerances_mm: float | Sequence[float] = (),
    segments: str | Sequence[str] = (),
    overlay: str | os.PathLike[str] | None = None,
    voxel_mm: float | Sequence[float] | None = None,
    scene: Any = None,
    progress: Progress = silent,
) -> Scored:
    """With `out`, write a row for each case. With a `scene`, or nodes as inputs, add a table and a pair's overlay."""
    tolerances = np.array(tolerances_mm, float).ravel().tolist()
    if wrong := [mm for mm in tolerances if not 0 <= mm < math.inf]:
        raise InputError(f"--tolerance is {wrong[0]:g}. Give a distance of 0 mm or more.")
    guesses, truths, result = find_volumes(predicted, "mask"), find_volumes(reference, "mask"), Scored()
    scene = scene_for(scene, guesses, truths)
    pairs = _pairs(guesses, truths, _is_folder(predicted) and _is_folder(reference), result.failed)
    if overlay is not None and len(pairs) > 1:
        raise InputError(f"--overlay shows one case, and there are {len(pairs)}. Give two files.")
    result.files = _checked_outputs(out, overlay, paths_of([*guesses, *truths]))
    scored: dict[str, Scores] = {}
    picture, wanted = None, [segments] if isinstance(segments, str) else segments
    for number, (name, pair) in enumerate(pairs.items()):
        if len(pairs) > 1:
            progress("Cases", number, len(pairs))
        try:
            run = serial_map(progress if len(pairs) == 1 else lambda *_, at=number: progress("Cases", at, len(pairs)))
            drawn = len(pairs) == 1 and (overlay is not None or scene is not None)
            scored[name], note, picture = _scored(pair, wanted, voxel_size(voxel_mm), tolerances, drawn, run)
        except InputError as error:
            if not scored and number == len(pairs) - 1:
                raise
            result.failed[name] = str(error)
            log.error("%s", error)
            continue
        note += " Both sides are the same file." * (
            len({path.resolve() for path in paths_of(pair)}) == 1 < len(paths_of(pair))
        )
        empty = (f"The {side} mask is empty." for side in ("predicted", "reference") if not scored[name][f"{side}_mm3"])
        if note := " ".join([note, *empty]).strip():
            log.warning("%s: %s", name, note)
        result.cases.append({"case": name} | scored[name] | {"note": note})
    if len(pairs) > 1:
        progress("Cases", len(pairs), len(pairs))
    result.scores, result.undefined = mean_scores(list(scored.values())), _undefined(scored)
    _write(result, out, overlay, picture)
    if scene is not None:
        from PartVesselGen.Logic.scene.scoring import add_score

        subject = next(iter(scored)) if len(scored) == 1 else f"{len(scored)} cases"
        result.nodes = add_score(scene, subject, result.as_json(), picture)
    return result


def _is_folder(inputs: Inputs) -> bool:
    return isinstance(inputs, str | os.PathLike) and Path(inputs).is_dir() and not is_chunked(Path(inputs))


def _pairs(
    guesses: list[Source], truths: list[Source], folders: bool, failed: dict[str, str]
) -> dict[str, tuple[Source, Source]]:
    """By name, but for one file or node on each side. A case without its partner goes into `failed`."""
    if len(guesses) == len(truths) == 1 and not folders:
        return {guesses[0].name: (guesses[0], truths[0])}
    known = {truth.name.casefold(): truth for truth in truths}
    pairs = {g.name: (g, known.pop(g.name.casefold())) for g in guesses if g.name.casefold() in known}
    if not pairs:
        raise InputError(
            f"no case is on both sides: one has {guesses[0].name!r}, and the other {truths[0].name!r}. "
            "Give each prediction the name of its reference."
        )
    alone = {guess.name: "reference" for guess in guesses if guess.name not in pairs}
    for name, lacking in (alone | {truth.name: "prediction" for truth in known.values()}).items():
        failed[name] = f"{name}: it has no {lacking}, and is not in the means. Add one of the same name."
        log.error("%s", failed[name])
    return pairs


def _checked_outputs(out: Any, overlay: Any, inputs: list[Path]) -> list[Path]:
    files = [Path(file) for file in (out, overlay) if file is not None]
    if out is not None and (Path(out).is_dir() or suffix_of(Path(out))):
        raise InputError(f"{out}: it is not a table's name. Give one for --out, such as scores.csv.")
    if overlay is not None and (Path(overlay).is_dir() or not Path(overlay).name.endswith((".nrrd", ".nii.gz"))):
        raise InputError(f"{overlay}: it is not a volume's name. Give one for --overlay, such as errors.nrrd.")
    protect(inputs, files)
    for file in files:
        check_replaceable(file.parent, [file.name])
    return files


def _scored(
    pair: tuple[Source, Source],
    wanted: Sequence[str],
    voxel_mm: Sequence[float] | None,
    tolerances: list[float],
    drawn: bool,
    run: BlockMap,
) -> tuple[Scores, str, LabelVolume | None]:
    """Two stored volumes on one grid are scored where they lie. Gives a note too, and the overlay if it is `drawn`."""
    one, other = (open_chunked(paths_of([s])[0], voxel_mm) if s.is_chunked else None for s in pair)
    if one and other and one.shares_grid(other) and not drawn:
        check_samples(one, True)
        check_samples(other, False)
        with cluster() as workers:
            first, second = (ReorientedVolume(stored, other.axes_mm) for stored in (one, other))
            return score_arrays(first, second, other.spacing_mm[second.order], tolerances, run=workers.map), "", None
    need = "An overlay" if drawn else "Scoring against a file or on another grid"
    masks = [
        mask_in_memory(stored, need, first) if stored else _mask(source, wanted, first)
        for source, stored, first in ((pair[0], one, True), (pair[1], other, False))
    ]
    guess, truth, note = _volumes(pair[0], masks, wanted)
    scores = score_arrays(guess.labels, truth.labels, truth.spacing_mm, tolerances, run=run)
    return scores, note, overlay_of(guess, truth) if drawn else None


def _volumes(guess: Source, masks: list[ScoringInput], wanted: Sequence[str]) -> tuple[LabelVolume, LabelVolume, str]:
    with about(guess.content if isinstance(guess.content, Path) else guess.name):
        if unknown := [name for name in wanted if not any(name in mask.segments for mask in masks)]:
            raise InputError(f"neither it nor its reference has a segment {unknown[0]!r}. Check --segment.")
        grid = masks[0].volume or masks[1].volume or LabelVolume(np.zeros((1, 1, 1)), np.eye(3), np.zeros(3))
        return on_one_grid(*(m.volume or replace(grid, labels=np.zeros(grid.labels.shape, np.uint8)) for m in masks))


def _mask(source: Source, wanted: Sequence[str], allow_probabilities: bool) -> ScoringInput:
    if isinstance(source.content, Path):
        return read_scoring_input(source.content, wanted, allow_probabilities)
    if not isinstance(source.content, Node):
        raise InputError(f"{source.name}: it is not a mask. Give a file, a segmentation node or a volume node.")
    from PartVesselGen.Logic.scene.scoring import mask_in

    return mask_in(source.content, wanted, allow_probabilities)


def _undefined(scored: dict[str, Scores]) -> dict[str, list[str]]:
    """An empty prediction has no distances, and leaving it out flatters their means."""
    keys = [key for key in next(iter(scored.values())) if key != BY_RADIUS]
    lacking = {key: [name for name, own in scored.items() if math.isnan(own[key])] for key in keys}
    return {key: names for key, names in lacking.items() if 0 < len(names) < len(scored)}


def _write(result: Scored, out: Any, overlay: Any, picture: LabelVolume | None) -> None:
    if out is not None:
        with replacing(Path(out).parent, [Path(out).name]) as paths:
            write_table(table_rows(result.cases), paths[Path(out).name])
    if overlay is not None and picture is not None:
        with replacing(Path(overlay).parent, [Path(overlay).name]) as paths:
            write_label_volume(picture, paths[Path(overlay).name])
