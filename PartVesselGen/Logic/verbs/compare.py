"""`compare`: one patient against a cohort, and the closest generated anatomy."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PartVesselGen.Logic.comparison.percentiles import patient_percentiles
from PartVesselGen.Logic.comparison.result import REPORT_VERSION, Comparison, patient_record, vessel_rows
from PartVesselGen.Logic.formats.atomic import protect
from PartVesselGen.Logic.formats.meshes import read_meshes, write_meshes
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.verbs.generate import open_model, options_for
from PartVesselGen.Logic.verbs.inputs import Input, Inputs, find_sources, paths_of, scene_for
from PartVesselGen.Logic.verbs.loading import load, read_case
from PartVesselGen.Logic.verbs.numbered import check_numbers
from PartVesselGen.Logic.verbs.owned import check_replaceable, replacing
from PartVesselGen.Logic.verbs.peers import model_cohort, own_cohort
from PartVesselGen.Logic.verbs.writing import has_mrml
from PartVesselGen.Logic.vessels.case import Case

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)

CANDIDATES, CLOSEST = 64, 5
SCENE = "scene.mrb"
_CASES = "patient", "closest"
_FILES = ["report.html", "report.json", *(f"{case}.{suffix}" for case in _CASES for suffix in ("vtp", "meshes"))]


def compare(
    patient: Input,
    model: str | os.PathLike[str] = "coronary",
    out: str | os.PathLike[str] | None = None,
    *,
    cohort: Inputs | None = None,
    count: int = CANDIDATES,
    seed: int | None = None,
    write_scene: bool = True,
    device: str | None = None,
    jobs: int = 1,
    scene: Any = None,
    progress: Progress = silent,
    **input_options: Any,
) -> Comparison:
    """Place a patient in the model's training cohort, or in `cohort`, and find the closest of `count` generated cases.

    `out` gets the report and a scene file. With a `scene`, or a node for the patient, the results are added there.
    """
    check_numbers(count, seed or 0)
    sources, peers = find_sources(patient), [] if cohort is None else find_sources(cohort)
    if len(sources) > 1:
        raise InputError(f"{patient}: it holds {len(sources)} cases. Compare one at a time.")
    (source,), scene = sources, scene_for(scene, sources)
    names = [*_FILES, *([SCENE] if write_scene and has_mrml() else [])]
    if out is not None:
        protect([locate_model(model), *paths_of([source, *peers])], (Path(out, name) for name in names))
        check_replaceable(Path(out), names)
        if SCENE not in names and Path(out, SCENE).exists():
            raise InputError(f"{Path(out, SCENE)}: it would be left beside another report. Move it away.")

    from PartVesselGen.Logic.comparison.matching import check_plausible, closest_cases
    from PartVesselGen.Logic.generator.model import check_compatible

    progress("Extracting", 0, 1)
    opened = open_model(model)
    case = load(source, options_for(opened, input_options))
    with about(paths_of(sources)[0] if paths_of(sources) else source.name):
        check_compatible(opened, case)
        candidates = _candidates(opened, case, count, seed, device, progress)
        progress("Aligning", 0, 1)
        matches = closest_cases(case, candidates, CLOSEST)
        stated = "anatomy" in input_options or case.provenance.get("names") in ("labels", "user")
        try:
            check_plausible(case, matches, stated)
        except InputError:
            if count >= CANDIDATES or not matches:
                raise
            # A few cases may all be unlike a true coronary.
            check_plausible(
                case, closest_cases(case, _candidates(opened, case, CANDIDATES, seed, device, progress), 1), stated
            )
    title = Path(model).name
    if cohort is None:
        reference, described = model_cohort(opened, title, candidates)
    else:
        options = options_for(opened, {key: value for key, value in input_options.items() if key != "roots_mm"})
        name = Path(cohort).resolve().name if isinstance(cohort, str | os.PathLike) else "Your cases"
        reference, described = own_cohort(peers, case, name, opened, options, jobs, progress)
    progress("Measuring", 0, 1)
    best = matches[0].case
    report: dict[str, Any] = {
        "format_version": REPORT_VERSION,
        "patient": patient_record(case),
        "cohort": described,
        "measures": patient_percentiles(case, reference, described["simulated"]),
        "vessels": vessel_rows(case),
        "generated": {"model": title, "origin": str(best.origin), "count": count, "seed": best.provenance["seed"]},
        "closest": [
            {"case": m.case.name, "chamfer_mm": m.chamfer_mm, "hausdorff_mm": m.hausdorff_mm, "gwd_mm": m.gwd_mm}
            for m in matches
        ],
    }
    own, other = ([tree_surface(tree) for tree in each.pieces] for each in (case, best))
    result = Comparison(report, case, best, own, other)
    for warning in report["patient"]["warnings"]:
        log.warning("%s: %s", case.name, warning)
    if out is not None:
        progress("Writing the report", 0, 1)
        _write(result, Path(out), names)
    if scene is not None:
        from PartVesselGen.Logic.scene.comparison import add_comparison

        result.nodes = add_comparison(scene, result)
    return result


def read_comparison(folder: str | os.PathLike[str]) -> Comparison:
    """What `compare` wrote to a folder."""
    with about(path := Path(folder, "report.json")):
        try:
            report = json.loads(path.read_bytes())
            version, names = report["format_version"], (report["patient"]["name"], report["closest"][0]["case"])
        except (KeyError, TypeError, ValueError):
            raise InputError("it is cut off, or not a report of `compare`. Compare again.") from None
        if version > REPORT_VERSION:
            raise InputError(f"it has format version {version}, from a later release. Upgrade PartVesselGen.")
    patient, best = (replace(read_case(Path(folder, f"{c}.vtp")), name=n) for c, n in zip(_CASES, names, strict=True))
    own, other = (read_meshes(Path(folder, f"{case}.meshes")) for case in _CASES)
    return Comparison(report, patient, best, own, other, [Path(folder, name) for name in _FILES[:2]])


def _candidates(
    model: "Model", patient: Case, count: int, seed: int | None, device: str | None, progress: Progress
) -> list[Case]:
    """By default a case that this model generated is sought among those of its own seed and of numbers near its own."""
    from PartVesselGen.Logic.generator.sampling import sample_cases

    own = patient.provenance if seed is None and patient.provenance.get("model") == model.fingerprint else {}
    seed, first = own.get("seed", seed or 0), own.get("number", 0) // count * count
    cases: list[Case] = []
    progress("Generating", 0, count)
    for case in sample_cases(model, count, seed, device=device, first=first):
        cases.append(case)
        progress("Generating", len(cases), count)
    return cases


def _write(comparison: Comparison, folder: Path, names: list[str]) -> None:
    from PartVesselGen.Logic.plotting.comparison_report import report_page

    with replacing(folder, names) as paths:
        paths["report.html"].write_text(report_page(comparison), encoding="utf-8", errors="replace")
        paths["report.json"].write_text(json.dumps(comparison.report, indent=1, allow_nan=False), encoding="utf-8")
        for name in _CASES:
            write_vtp(getattr(comparison, name), paths[f"{name}.vtp"])
            write_meshes(getattr(comparison, f"{name}_meshes"), paths[f"{name}.meshes"])
        if SCENE in names:
            from PartVesselGen.Logic.scene.comparison import write_comparison_scene

            write_comparison_scene(comparison, paths[SCENE])
    comparison.files = [folder / name for name in names if name.partition(".")[0] not in _CASES]
