"""Reads the `.finished` and `.written` records of release 0.2.0, so that its results are still known and skipped."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.formats.chunked_volume import is_chunked
from PartVesselGen.Logic.formats.frames import scale_to_mm
from PartVesselGen.Logic.formats.reading import Reading, read_file, suffix_of
from PartVesselGen.Logic.formats.swc import has_foreign_types
from PartVesselGen.Logic.formats.tables import Row, table_text
from PartVesselGen.Logic.formats.volumes import VOLUME_SUFFIXES, open_volume
from PartVesselGen.Logic.pipeline.records import MANIFEST, MODEL_MARK, SUMMARY, Record
from PartVesselGen.Logic.pipeline.sources import Subject, case_identity, digest, file_digest
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Case, Origin

_UNREADABLE = OSError, ValueError, LookupError, TypeError, AttributeError, csv.Error
_ZARR_METADATA = ".zattrs", "zarr.json", "0/.zattrs", "0/zarr.json"
_ORIGINS_READ = Origin.EXTRACTED, Origin.SIMULATED
_UNKNOWN: Subject = [[]]
_MANIFEST_COLUMN = re.compile(
    r"case|origin|model(_cohort)?|seed|number|like|variation|dominance|names|trees|tips|length_mm|lesions"
    r"|lesion_\d+_\w+|status|warnings|error|redraw_rate|touching|attempts|latent_size"
)
_OPTIONS = (
    "_Making(reading=InputOptions(reading=Reading(units={units!a}, segments={segments!a}, all_segments={named}, "
    "radius_mm={radius_mm}, voxel_width={voxel_width}), method={method!a}, coronary={coronary}, labels={labels!a}, "
    "roots_mm={roots}, max_gap_mm={max_gap_mm}, voxel_mm={voxel_mm}, whole_for={whole_for!a}), "
    "disease=Disease(orders={lesions}, seed={seed}))"
)
_SIZES = (
    "Sizes(spacing_mm={spacing_mm}, extension_diameters={extension_diameters}, edge_radii={edge_radii}, "
    "wall_mm={wall_mm})"
)


def migrate(folder: Path) -> Iterator[Record]:
    manifest, rows = _table(folder / MANIFEST), {}
    model = manifest[0].get("model", "simulator") if manifest else ""
    generating = "simulate" if model == "simulator" else "generate"
    made_by = [[MODEL_MARK + model]] + _UNKNOWN * any("like" in row for row in manifest)
    for path in sorted(folder.glob(".finished/*.json")):
        with suppress(*_UNREADABLE):
            entry = json.loads(path.read_bytes())
            rows[path.stem] = entry["row"]
            for suffix, old in entry["files"].items():
                name = path.stem if suffix == "cfd" else f"{path.stem}.{suffix}"
                record = Record(name, generating, made_by, path.stem, digest=old["written"], row=entry["row"])
                if "place" in old:
                    subject = [list(filter(None, (old["place"], old["content"])))]
                    made = old["place"], old["content"], old["settings"], old["case"]
                    record = Record(name, "extract", subject, path.stem, *made, old["written"], entry["row"])
                yield record
    # These two tables had no digest. They count as unchanged if they say no more than the records do.
    with suppress(*_UNREADABLE):
        if rows and _is_summary_of(_table(folder / SUMMARY), rows):
            yield Record(SUMMARY, "extract", [], digest=file_digest(folder / SUMMARY))
    if rows and _is_manifest_of(manifest, rows):
        yield Record(MANIFEST, generating, made_by, digest=file_digest(folder / MANIFEST))
    with suppress(*_UNREADABLE):
        written = json.loads((folder / ".written").read_bytes())
        patient = _compared_patient(folder) if "report.json" in written else _UNKNOWN
        for name, value in written.items():
            if source := written.get(f"{name}/source"):  # A store may be from `segment` or from `export`.
                yield Record(name, "segment" if name.endswith(".nii.gz") else "", [[source]], digest=value)
            elif re.match(r"(imagesTr|labelsTr)/|dataset\.json$|manifest\.csv$", name):
                yield Record(name, "synthesize", made_by, digest=value)
            elif re.match(r"(report|patient|closest)\.(html|json|vtp|meshes)$|scene\.mrb$", name):
                yield Record(name, "compare", patient, digest=value)
            elif not name.endswith("/source"):
                yield Record(name, "score", _UNKNOWN, digest=value)


def earlier_digests(
    options: dict[str, Any], changed: dict[str, Any], method: str | None, version: int
) -> tuple[str, ...]:
    """What 0.2.0 recorded as `settings` and `case_settings` for these options of `extract`, if it had them all."""
    if any(f"{{{name}" not in _OPTIONS + _SIZES for name in changed.keys() - {"anatomy", "roots_mm"}):
        return ()
    given = {"--method vmtk": method == "vmtk", "--anatomy": options["anatomy"]}
    case = _OPTIONS.format(
        **options | {"lesions": ascii(options["lesions"]).replace("LesionSpec(", "Order(")},
        named=options["labels"] is not None,
        coronary=options["anatomy"] == "coronary",
        roots=list(map(list, options["roots_mm"])),
        whole_for=next((flag for flag, value in (given | {"--labels": options["labels"]}).items() if value), ""),
    )
    return digest(f"({version}, {case}, {_SIZES.format(**options)})"), digest(case)


def was_misread(path: Path, row: Row) -> bool:
    """Whether 0.2.0 may have given this input's vessels a wrong place, kind or shape, so that its results are not kept.

    `row` is the case's summary. It lost a surface's openings, cut every loop, and warned of a flat lumen.
    """
    if row.get("loops_cut") or "cover only" in str(row.get("warnings")):
        return True
    try:
        if is_chunked(path):
            return any(b'"orientation"' in file.read_bytes() for name in _ZARR_METADATA for file in path.glob(name))
        if (suffix := suffix_of(path)) == ".swc":
            return has_foreign_types(path)
        if suffix in VOLUME_SUFFIXES:
            file = open_volume(path)
            return file.grid.is_sheared or scale_to_mm(file.unit) != 1 or file.grid.case_origin not in _ORIGINS_READ
        return suffix == ".mrk.json" or not isinstance(read_file(path, Reading("mm", radius_mm=1)), Case)
    except (InputError, OSError):
        return True


def _table(path: Path) -> list[Row]:
    """The rows, if the file is laid out exactly as this package writes tables."""
    with suppress(*_UNREADABLE):
        text = path.read_bytes().decode()
        csv.writer(rewritten := io.StringIO()).writerows(cells := list(csv.reader(text.splitlines(True))))
        if rewritten.getvalue() == text:
            return [dict(zip(cells[0], row, strict=True)) for row in cells[1:]]
    return []


def _is_summary_of(table: list[Row], rows: dict[str, Row]) -> bool:
    recorded = {row["case"]: row for row in csv.DictReader(table_text([*rows.values()], ["error"]).splitlines(True))}
    columns = next(iter(recorded.values())).keys()
    cells = ((row["case"], key, cell) for row in table if row.get("status") != "failed" for key, cell in row.items())
    return bool(table) and table[0].keys() <= columns and all(recorded[case][key] == cell for case, key, cell in cells)


def _is_manifest_of(table: list[Row], rows: dict[str, Row]) -> bool:
    done = [row for row in table if row.get("status") != "failed"]
    is_plain = all(row.get("status") == "done" and not (row.get("warnings") or row.get("error")) for row in done)
    listed = {row.get("case") for row in table} >= {name for name, row in rows.items() if row["status"] == "generated"}
    return bool(table) and is_plain and listed and all(map(_MANIFEST_COLUMN.fullmatch, table[0]))


def _compared_patient(folder: Path) -> Subject:
    with suppress(*_UNREADABLE):
        if isinstance(case := read_file(folder / "patient.vtp", Reading()), Case):
            return [case_identity(case)]
    return _UNKNOWN
