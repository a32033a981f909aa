"""`score`: a segmentation against a reference, for one pair or two folders."""

import logging
import math
import os
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.commands.command import ClusterCommand, cases_title
from PartVesselGen.Logic.commands.options import out_option, scene_option
from PartVesselGen.Logic.formats.blocks import serial_map
from PartVesselGen.Logic.formats.chunked_volume import is_chunked, open_chunked
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.options import NiftiFormOption, SegmentOption, VoxelSizeOption
from PartVesselGen.Logic.pipeline.run import Report, Run
from PartVesselGen.Logic.pipeline.sources import Inputs, Node, Source, cohort_subject, scene_for
from PartVesselGen.Logic.runtime import POSITIONAL, FilePath, InputError, about, option
from PartVesselGen.Logic.runtime.options import numbers
from PartVesselGen.Logic.scoring.grids import ReorientedVolume, on_one_grid, overlay_of
from PartVesselGen.Logic.scoring.masks import ScoringInput, check_samples, mask_in_memory, read_scoring_input
from PartVesselGen.Logic.scoring.scores import BY_RADIUS, Scores, mean_scores, score_arrays, table_rows
from PartVesselGen.Logic.vessels import LabelVolume

log = logging.getLogger(__name__)


@dataclass(repr=False)
class ScoreResult(Report):
    """A `Report` whose `cases` have each pair's scores. docs/score.md defines them.

    Args:
        scores: The means over `cases`, with NaN where a score is not defined.
        undefined: For each mean that leaves cases out, those cases.

    Example:
        >>> api.ScoreResult(scores={"dice": 0.9}).as_json()["dice"]
        0.9
    """

    scores: Scores = field(default_factory=dict)
    undefined: dict[str, list[str]] = field(default_factory=dict)

    def as_json(self) -> Scores:
        """The mean scores at the top level, followed by `cases`, `failed`, `undefined` and `files`."""
        return self.scores | {key: getattr(self, key) for key in ("cases", "failed", "undefined", "files")}


@dataclass(frozen=True, eq=False)
class Score(SegmentOption, NiftiFormOption, VoxelSizeOption, ClusterCommand[ScoreResult]):
    """Score segmentations against reference labels.

    Returns:
        The `ScoreResult`. With a scene, its `nodes` are a table and, for one pair, an overlay.

    Example:
        >>> api.write_case(api.simulate(1)[0], "heart.nrrd", spacing_mm=1.0)
        >>> api.score("heart.nrrd", "heart.nrrd").scores["dice"]
        1.0
    """

    name = "score"

    predicted: Inputs = option("A mask, a probability map or a folder of them.", flag=POSITIONAL, metavar="PREDICTED")
    reference: Inputs = option("A mask, or a folder of masks of the same names.", flag=POSITIONAL, metavar="REFERENCE")
    out: FilePath | None = out_option("A table with a row for each case.", metavar="TABLE.csv", required=False)
    _: KW_ONLY
    tolerances_mm: Any = option(
        "Further tolerances for NSD, besides 0 and 1 voxel.",
        (), flag="--tolerance", metavar="MM", parse=numbers(), within=(0, math.inf), repeat=True,
    )  # fmt: skip
    overlay: FilePath | None = option("One pair's label volume: 1 found, 2 missed, 3 extra.", None, metavar="FILE.nrrd")
    scene: Any = scene_option()

    def summary(self, result: ScoreResult) -> str:
        lines = [f"Means of {len(result.cases)} cases:"] * (len(result.cases) > 1)
        for key, value in table_rows([result.scores])[0].items():
            without = f"  without {', '.join(result.undefined[key])}" if key in result.undefined else ""
            lines.append(f"{key:40}{'-' if math.isnan(value) else format(value, '.5g'):>11}{without}")
        lines += [f"Not scored: {', '.join(result.failed)}."] * bool(result.failed)
        return "\n".join([*lines, *(f"See {file}." for file in result.files)])

    def to_json(self, result: ScoreResult) -> dict[str, Any]:
        return result.as_json()

    def _execute(self, run: Run) -> ScoreResult:
        if self.out is not None and suffix_of(Path(self.out)):
            raise InputError(f"{self.out}: it is not a table's name. Give one for `out`, such as scores.csv.")
        if self.overlay is not None and not Path(self.overlay).name.endswith((".nrrd", ".nii.gz")):
            raise InputError(f"{self.overlay}: it is not a volume's name. Give one for `overlay`, such as errors.nrrd.")
        predictions, references = find_sources(self.predicted, "mask"), find_sources(self.reference, "mask")
        scene, inputs = scene_for(self.scene, *predictions, *references), predictions + references
        pairs = _pairs(predictions, references, all(map(_is_folder, (self.predicted, self.reference))), run.failed)
        if self.overlay is not None and len(pairs) > 1:
            raise InputError(f"`overlay` shows one case, and there are {len(pairs)}. Give two files.")
        drawn = len(pairs) == 1 and (self.overlay is not None or scene is not None)
        outputs = {}
        for kind, path in ((kind, Path(p)) for kind, p in (("table", self.out), ("overlay", self.overlay)) if p):
            folder = run.open_folder(path.parent, inputs)
            folder.claim_files([path.name], cohort_subject(predictions))
            outputs[kind] = folder, path
        done = run.for_each("Cases", pairs, lambda each: self._score(run, each, pairs[each], drawn), here=True)
        rows, overlay = [row for row, _ in done], done[0][1]
        for kind, (folder, path) in outputs.items():
            with folder.writing(path.name) as staged:
                write_table(table_rows(rows), staged) if kind == "table" else write_label_volume(overlay, staged)
        scored = {row["case"]: {key: row[key] for key in row if key not in ("case", "note")} for row in rows}
        files = [path for _, path in outputs.values()]
        result = ScoreResult(files, rows, run.failed, [], mean_scores(list(scored.values())), _undefined(scored))
        if scene is not None:
            from PartVesselGen.Logic.scene.scoring import add_score

            result.nodes = add_score(scene, cases_title(rows), result.as_json(), overlay)
        return result

    def _score(self, run: Run, prediction: Source, reference: Source, drawn: bool) -> tuple[Row, LabelVolume | None]:
        """One pair's row, and its overlay if that is `drawn`. Two stores on one grid are scored block by block."""
        pair, overlay, note, tolerances = (prediction, reference), None, "", list(self.tolerances_mm)
        one, other = (open_chunked(each.files[0], self.voxel_mm) if each.is_chunked else None for each in pair)
        if one and other and one.shares_grid(other) and not drawn:
            check_samples(one, True)
            check_samples(other, False)
            first, second = (ReorientedVolume(volume, other.axes_mm) for volume in (one, other))
            scores = score_arrays(first, second, other.spacing_mm[second.order], tolerances, run=run.executor.map)
        else:
            need = "An overlay" if drawn else "Scoring against a file or on another grid"
            masks = [
                mask_in_memory(chunked, need, is_first) if chunked else self._read(source, is_first)
                for source, chunked, is_first in ((prediction, one, True), (reference, other, False))
            ]
            with about(prediction.title):
                found, true, note = self._on_one_grid(masks)
            scores = score_arrays(found.labels, true.labels, true.spacing_mm, tolerances, run=serial_map(run.progress))
            overlay = overlay_of(found, true) if drawn else None
        is_same = bool(prediction.path_digest) and prediction.path_digest == reference.path_digest
        empty = (f"The {side} mask is empty." for side in ("predicted", "reference") if not scores[f"{side}_mm3"])
        if note := " ".join([note, *["Both sides are the same file."] * is_same, *empty]).strip():
            log.warning("%s: %s", prediction.name, note)
        return {"case": prediction.name} | scores | {"note": note}, overlay

    def _read(self, source: Source, allow_probabilities: bool) -> ScoringInput:
        if isinstance(source.content, Path):
            return read_scoring_input(source.content, self.segments, allow_probabilities, self.nifti_form)
        if not isinstance(source.content, Node):
            raise InputError("it is not a mask. Give a file, a segmentation node or a volume node.")
        from PartVesselGen.Logic.scene.scoring import mask_in

        return mask_in(source.content, self.segments, allow_probabilities)

    def _on_one_grid(self, masks: list[ScoringInput]) -> tuple[LabelVolume, LabelVolume, str]:
        if unknown := [name for name in self.segments if not any(name in mask.segments for mask in masks)]:
            raise InputError(f"neither it nor its reference has a segment {unknown[0]!r}. Check `segments`.")
        grid = masks[0].volume or masks[1].volume or LabelVolume(np.zeros((1, 1, 1)), np.eye(3), np.zeros(3))
        return on_one_grid(*(m.volume or replace(grid, labels=np.zeros(grid.labels.shape, np.uint8)) for m in masks))


def _is_folder(inputs: Inputs) -> bool:
    return isinstance(inputs, str | os.PathLike) and Path(inputs).is_dir() and not is_chunked(Path(inputs))


def _pairs(
    predictions: list[Source], references: list[Source], folders: bool, failed: dict[str, str]
) -> dict[Source, Source]:
    """Each prediction's reference, by name unless there is one file on each side. The unpaired go into `failed`."""
    if len(predictions) == len(references) == 1 and not folders:
        return {predictions[0]: references[0]}
    known = {reference.name.casefold(): reference for reference in references}
    pairs = {each: known.pop(each.name.casefold()) for each in predictions if each.name.casefold() in known}
    if not pairs:
        raise InputError(
            f"no case is on both sides: one has {predictions[0].name!r}, and the other {references[0].name!r}. "
            "Give each prediction the name of its reference."
        )
    alone = {each.name: "reference" for each in predictions if each not in pairs}
    for name, lacking in (alone | {each.name: "prediction" for each in known.values()}).items():
        failed[name] = f"{name}: it has no {lacking}, and is not in the means. Add one of the same name."
        log.error("%s", failed[name])
    return pairs


def _undefined(scored: dict[str, Scores]) -> dict[str, list[str]]:
    """The cases that each mean leaves out. An empty prediction has no distances, which flatters their means."""
    keys = [key for key in next(iter(scored.values())) if key != BY_RADIUS]
    lacking = {key: [name for name, own in scored.items() if math.isnan(own[key])] for key in keys}
    return {key: names for key, names in lacking.items() if 0 < len(names) < len(scored)}
