"""The files of a comparison: writes them to its folder, and reads them back."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from PartVesselGen.Logic.comparison.reformats import read_reformats, write_reformats
from PartVesselGen.Logic.comparison.result import REPORT_VERSION, Comparison, upgraded_report
from PartVesselGen.Logic.formats.json_values import check_format_version
from PartVesselGen.Logic.formats.meshes import read_meshes, write_meshes
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.pipeline.loading import read_case
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.runtime import FilePath, InputError, about

SCENE, REFORMATS, PAGES = "scene.mrb", "reformats.npz", ("report.html", "report.json")
_CASES = "patient", "closest", "other", "twin", "stented"
FILES = *PAGES, *(f"{case}.{suffix}" for case in _CASES for suffix in ("vtp", "meshes")), REFORMATS, SCENE


def read_comparison(folder: FilePath) -> Comparison:
    """Read what `compare` wrote.

    Args:
        folder: The folder that was given as `out`.

    Returns:
        The `Comparison`, with its cases, their surfaces and the scan's reformats.

    Example:
        >>> written = api.compare(api.simulate(1)[0], out="report", count=8, write_scene=False)
        >>> api.read_comparison("report").report == written.report
        True
    """
    with about(path := Path(folder, "report.json")):
        try:
            report = json.loads(path.read_bytes())
            check_format_version(report["format_version"], REPORT_VERSION)
            report = upgraded_report(report)
            names = {"patient": report["patient"]["name"]}
            names |= {"closest": report["closest"][0]["case"]} if report["closest"] else {}
            names |= {key: report[key]["name"] for key in ("other", "twin") if report[key]}
            names |= {"stented": f"{names['patient']} stented"} if report["flow"] and report["flow"]["stents"] else {}
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            raise InputError("it is cut off, or not a report of `compare`. Compare again.") from None
    parts: dict[str, Any] = {"closest": None, "closest_meshes": [], "files": [Path(folder, name) for name in PAGES]}
    for case, name in names.items():
        parts[case] = replace(read_case(Path(folder, f"{case}.vtp")), name=name)
        parts[f"{case}_meshes"] = read_meshes(Path(folder, f"{case}.meshes"))
    with about(path := Path(folder, REFORMATS)):
        try:
            parts["reformats"] = read_reformats(report["scan"]["reformats"], path) if report["scan"] else []
        except (BadZipFile, EOFError, KeyError, ValueError):
            raise InputError("it is cut off or damaged. Compare again.") from None
    return Comparison(report, **parts)


def write_comparison(comparison: Comparison, folder: OutputFolder, with_scene: bool) -> None:
    from PartVesselGen.Logic.plotting.reports import report_page

    texts = report_page(comparison), json.dumps(comparison.report, indent=1, allow_nan=False)
    jobs: dict[str, tuple[Any, Any]] = {name: (_write_text, text) for name, text in zip(PAGES, texts, strict=True)}
    for name in (name for name in _CASES if getattr(comparison, name)):
        jobs[f"{name}.vtp"] = write_vtp, getattr(comparison, name)
        jobs[f"{name}.meshes"] = write_meshes, getattr(comparison, f"{name}_meshes")
    if comparison.reformats:
        jobs[REFORMATS] = write_reformats, comparison.reformats
    if with_scene:
        from PartVesselGen.Logic.scene.comparison import write_comparison_scene

        jobs[SCENE] = write_comparison_scene, comparison
    for name, (write, content) in jobs.items():
        with folder.staging.file(name) as path:
            write(content, path)
    for name in (name for name in FILES if name not in jobs):
        folder.remove(name)  # An earlier scene or scan must not stay beside another report.
    folder.publish(list(jobs))
    comparison.files = [folder.path / name for name in (*PAGES, *[SCENE] * with_scene)]


def _write_text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")
