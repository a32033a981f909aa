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
from PartVesselGen.Logic.formats.chunked_mask import with_cached_foreground
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume, is_chunked, open_chunked
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.reading import suffix_of
from PartVesselGen.Logic.formats.tables import Row, write_table
from PartVesselGen.Logic.pipeline.discovery import find_sources
from PartVesselGen.Logic.pipeline.options import NiftiFormOption, SegmentOption, VoxelSizeOption
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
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
        """Return the mean scores at the top level, followed by `cases`, `failed`, `undefined` and `files`."""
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
        (),
        flag="--tolerance",
        metavar="MM",
        parse=numbers(),
        within=(0, math.inf),
        repeat=True,
    )
    overlay: FilePath | None = option("One pair's label volume: 1 found, 2 missed, 3 extra.", None, metavar="FILE.nrrd")
    scene: Any = scene_option()

    def summary(self, result: ScoreResult) -> str:
        lines = []
        if len(result.cases) > 1:
            lines.append(f"Means of {len(result.cases)} cases:")
        for key, value in table_rows([result.scores])[0].items():
            number = "-" if math.isnan(value) else f"{value:.5g}"
            line = f"{key:40}{number:>11}"
            if key in result.undefined:
                line += f"  without {', '.join(result.undefined[key])}"
            lines.append(line)
        if result.failed:
            lines.append(f"Not scored: {', '.join(result.failed)}.")
        lines += [f"See {file}." for file in result.files]
        return "\n".join(lines)

    def to_json(self, result: ScoreResult) -> dict[str, Any]:
        return result.as_json()

    def _execute(self, run: Run) -> ScoreResult:
        self._check_output_names()
        predictions = find_sources(self.predicted, "mask")
        references = find_sources(self.reference, "mask")
        inputs = predictions + references
        scene = scene_for(self.scene, *inputs)
        are_folders = _is_folder(self.predicted) and _is_folder(self.reference)
        if len(predictions) == len(references) == 1 and not are_folders:
            reference_of = {predictions[0]: references[0]}
        else:
            reference_of = _pair_by_name(predictions, references, run.failed)
        if self.overlay is not None and len(reference_of) > 1:
            raise InputError(f"`overlay` shows one case, and there are {len(reference_of)}. Give two files.")
        wants_overlay = len(reference_of) == 1 and (self.overlay is not None or scene is not None)
        table_file = _claim_file(run, self.out, inputs, predictions)
        overlay_file = _claim_file(run, self.overlay, inputs, predictions)

        def score_pair(prediction: Source) -> tuple[Row, LabelVolume | None]:
            return self._score_pair(run, prediction, reference_of[prediction], wants_overlay)

        rows_with_overlays = run.for_each("Cases", reference_of, score_pair, here=True)
        rows = [row for row, _ in rows_with_overlays]
        _, overlay = rows_with_overlays[0]  # It is None unless there is a single pair.
        files = []
        if table_file:
            with table_file.folder.writing(table_file.path.name) as staged:
                write_table(table_rows(rows), staged)
            files.append(table_file.path)
        if overlay_file:
            with overlay_file.folder.writing(overlay_file.path.name) as staged:
                write_label_volume(overlay, staged)
            files.append(overlay_file.path)

        scores_by_case = {row["case"]: _scores_in(row) for row in rows}
        result = ScoreResult(
            files=files,
            cases=rows,
            failed=run.failed,
            scores=mean_scores(list(scores_by_case.values())),
            undefined=_undefined(scores_by_case),
        )
        if scene is not None:
            from PartVesselGen.Logic.scene.scoring import add_score

            result.nodes = add_score(scene, cases_title(rows), result.as_json(), overlay)
        return result

    def _check_output_names(self) -> None:
        if self.out is not None and suffix_of(Path(self.out)):
            raise InputError(f"{self.out}: it is not a table's name. Give one for `out`, such as scores.csv.")
        if self.overlay is not None and not Path(self.overlay).name.endswith((".nrrd", ".nii.gz")):
            raise InputError(f"{self.overlay}: it is not a volume's name. Give one for `overlay`, such as errors.nrrd.")

    def _score_pair(
        self, run: Run, prediction: Source, reference: Source, wants_overlay: bool
    ) -> tuple[Row, LabelVolume | None]:
        """Return one pair's row, and its overlay if that is wanted."""
        predicted_store = self._open_store(prediction)
        reference_store = self._open_store(reference)
        overlay = None
        grid_note = ""
        if predicted_store and reference_store and predicted_store.shares_grid(reference_store) and not wants_overlay:
            scores = self._score_blockwise(run, predicted_store, reference_store)
        else:
            need = "An overlay" if wants_overlay else "Scoring against a file or on another grid"
            predicted_mask = self._read(prediction, predicted_store, need, allow_probabilities=True)
            reference_mask = self._read(reference, reference_store, need, allow_probabilities=False)
            with about(prediction.title):
                predicted, true, grid_note = self._on_one_grid(predicted_mask, reference_mask)
            scores = score_arrays(
                predicted.labels, true.labels, true.spacing_mm, list(self.tolerances_mm), run=serial_map(run.progress)
            )
            if wants_overlay:
                overlay = overlay_of(predicted, true)
        note = " ".join([grid_note, *_warnings(prediction, reference, scores)]).strip()
        if note:
            log.warning("%s: %s", prediction.name, note)
        return {"case": prediction.name, **scores, "note": note}, overlay

    def _open_store(self, source: Source) -> ChunkedVolume | None:
        return open_chunked(source.files[0], self.voxel_mm) if source.is_chunked else None

    def _score_blockwise(self, run: Run, prediction: ChunkedVolume, reference: ChunkedVolume) -> Scores:
        """Score two stores on one grid, without loading either whole."""
        check_samples(prediction, allow_probabilities=True)
        check_samples(reference, allow_probabilities=False)
        predicted = ReorientedVolume(with_cached_foreground(prediction), reference.axes_mm)
        true = ReorientedVolume(with_cached_foreground(reference), reference.axes_mm)
        spacing_mm = reference.spacing_mm[true.order]
        return score_arrays(predicted, true, spacing_mm, list(self.tolerances_mm), run=run.executor.map)

    def _read(self, source: Source, store: ChunkedVolume | None, need: str, allow_probabilities: bool) -> ScoringInput:
        """Read a mask into memory. `need` names what requires this, for the error if a store is too large."""
        if store:
            return mask_in_memory(store, need, allow_probabilities)
        if isinstance(source.content, Path):
            return read_scoring_input(source.content, self.segments, allow_probabilities, self.nifti_form)
        if not isinstance(source.content, Node):
            raise InputError("it is not a mask. Give a file, a segmentation node or a volume node.")
        from PartVesselGen.Logic.scene.scoring import mask_in

        return mask_in(source.content, self.segments, allow_probabilities)

    def _on_one_grid(self, predicted: ScoringInput, reference: ScoringInput) -> tuple[LabelVolume, LabelVolume, str]:
        """Return both masks on one grid, with a note for the user on any change of grid.

        An empty segmentation has no grid, and takes that of the other mask.
        """
        for name in self.segments:
            if name not in predicted.segments and name not in reference.segments:
                raise InputError(f"neither it nor its reference has a segment {name!r}. Check `segments`.")
        # If both segmentations are empty, any grid will do: here, a single voxel.
        grid = predicted.volume or reference.volume or LabelVolume(np.zeros((1, 1, 1)), np.eye(3), np.zeros(3))
        return on_one_grid(predicted.volume or _empty_like(grid), reference.volume or _empty_like(grid))


@dataclass(frozen=True)
class _ClaimedFile:
    """An output file, and the open folder in which it is claimed."""

    path: Path
    folder: OutputFolder


def _claim_file(
    run: Run, file: FilePath | None, inputs: list[Source], predictions: list[Source]
) -> _ClaimedFile | None:
    """Reserve an optional output file as a result for these predictions. Return None if no file was asked for."""
    if not file:
        return None
    path = Path(file)
    folder = run.open_folder(path.parent, inputs)
    folder.claim_files([path.name], cohort_subject(predictions))
    return _ClaimedFile(path, folder)


def _empty_like(grid: LabelVolume) -> LabelVolume:
    return replace(grid, labels=np.zeros(grid.labels.shape, np.uint8))


def _is_folder(inputs: Inputs) -> bool:
    return isinstance(inputs, str | os.PathLike) and Path(inputs).is_dir() and not is_chunked(Path(inputs))


def _pair_by_name(predictions: list[Source], references: list[Source], failed: dict[str, str]) -> dict[Source, Source]:
    """Return each prediction's reference. A case that is on one side only is added to `failed`."""
    unpaired_references = {reference.name.casefold(): reference for reference in references}
    pairs = {}
    missing_side = {}
    for prediction in predictions:
        key = prediction.name.casefold()
        if key in unpaired_references:
            pairs[prediction] = unpaired_references.pop(key)
        else:
            missing_side[prediction.name] = "reference"
    if not pairs:
        raise InputError(
            f"no case is on both sides: one has {predictions[0].name!r}, and the other {references[0].name!r}. "
            "Give each prediction the name of its reference."
        )
    for reference in unpaired_references.values():
        missing_side[reference.name] = "prediction"
    for name, side in missing_side.items():
        failed[name] = f"{name}: it has no {side}, and is not in the means. Add one of the same name."
        log.error("%s", failed[name])
    return pairs


def _warnings(prediction: Source, reference: Source, scores: Scores) -> list[str]:
    """Return a sentence for each sign that a pair is not what the user meant to score."""
    warnings = []
    if prediction.path_digest and prediction.path_digest == reference.path_digest:
        warnings.append("Both sides are the same file.")
    for side in ("predicted", "reference"):
        if not scores[f"{side}_mm3"]:
            warnings.append(f"The {side} mask is empty.")
    return warnings


def _scores_in(row: Row) -> Scores:
    return {key: value for key, value in row.items() if key not in ("case", "note")}


def _undefined(scores_by_case: dict[str, Scores]) -> dict[str, list[str]]:
    """Return the cases that each mean leaves out because their score is NaN, like an empty prediction's distances.

    A score that is NaN for no case, or for every case, is not listed.
    """
    first_scores = next(iter(scores_by_case.values()))
    undefined = {}
    for key in first_scores:
        if key == BY_RADIUS:
            continue
        names = [name for name, scores in scores_by_case.items() if math.isnan(scores[key])]
        if 0 < len(names) < len(scores_by_case):
            undefined[key] = names
    return undefined
