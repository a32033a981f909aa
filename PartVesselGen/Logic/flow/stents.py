"""Virtual stenting: parses the `stents` option, and widens the stretches that it names to their reference diameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PartVesselGen.Logic.editing.lesion_spec import spec_fields
from PartVesselGen.Logic.editing.restoring import restored
from PartVesselGen.Logic.findings.graded_vessel import PLACE_TOLERANCE_MM, GradedVessel, Narrowing
from PartVesselGen.Logic.findings.reading import Findings, list_titles
from PartVesselGen.Logic.flow.records import Stent
from PartVesselGen.Logic.runtime import InputError, about

KEYS = "vessel", "at", "length", "from", "to"
WORST = "worst"
ALL = "all"


@dataclass(frozen=True)
class StentSpec:
    """Where the user wants a stent: in a named vessel, at the `WORST` lesion or at `ALL` lesions.

    In a named vessel, `at_mm` may pick a lesion or `stretch_mm` give the extent, both in mm from the vessel's start.
    """

    vessel: str
    at_mm: float | None = None
    stretch_mm: tuple[float, float] | None = None

    @property
    def names_vessel(self) -> bool:
        return self.vessel not in ("", WORST, ALL)


def stent_spec(given: Any) -> StentSpec:
    """Parse a vessel's name, or KEY=VALUE pairs as text or as a mapping."""
    with about("`stents`"):
        is_name = isinstance(given, str) and "=" not in given
        fields = {"vessel": given.strip()} if is_name else spec_fields(given)
        for key in fields:
            if key not in KEYS:
                raise InputError(f"there is no key {key!r}. Choose from {', '.join(KEYS)}.")
        spec = _spec_from_fields(fields)
        if spec is None:
            examples = f"LAD, vessel=LAD,at=14, vessel=LAD,from=10,to=28, {WORST} or {ALL}"
            raise InputError(f"{given!r} names no place. Write {examples}.")
        return spec


def _spec_from_fields(fields: dict[str, Any]) -> StentSpec | None:
    """Return the place that these fields name, or None if they name none."""
    vessel = str(fields.get("vessel", ""))
    try:
        sizes = {key: float(value) for key, value in fields.items() if key != "vessel"}
    except (TypeError, ValueError):
        return None
    if not sizes:
        return StentSpec(vessel) if vessel else None
    if not StentSpec(vessel).names_vessel:
        return None
    if sizes.keys() == {"at"}:
        return StentSpec(vessel, at_mm=sizes["at"])
    if sizes.keys() == {"at", "length"}:
        sizes = {"from": sizes["at"] - sizes["length"] / 2, "to": sizes["at"] + sizes["length"] / 2}
    if sizes.keys() == {"from", "to"} and sizes["from"] < sizes["to"]:
        return StentSpec(vessel, stretch_mm=(sizes["from"], sizes["to"]))
    return None


def place_stents(findings: Findings, specs: Sequence[StentSpec]) -> list[Stent]:
    """Return where the stents lie, each once. A vessel that has no lesion gets none."""
    return list(dict.fromkeys(stent for spec in specs for stent in _placed(findings, spec)))


def unplaced_warnings(specs: Sequence[StentSpec], stents: Sequence[Stent]) -> list[str]:
    """Say which of the stents that were asked for had no lesion to go to."""
    stented = {stent.vessel.title.casefold() for stent in stents}
    warnings = []
    for spec in {spec.vessel: spec for spec in specs}.values():
        if spec.names_vessel and spec.vessel.casefold() not in stented:
            warnings.append(f"Its {spec.vessel} has no lesion to stent.")
        elif not stents:
            warnings.append("It has no lesion to stent.")
    return warnings


def with_stents(findings: Findings, stents: Sequence[Stent]) -> Findings:
    """Return the reading of the case with the stents in it. Each vessel is widened to its reference in turn."""
    for vessel in dict.fromkeys(stent.vessel for stent in stents):
        stretches_mm = [(stent.from_mm, stent.to_mm) for stent in stents if stent.vessel == vessel]
        findings = findings.after_change(restored(findings.case, findings.graded[vessel], stretches_mm))
    return findings


def _placed(findings: Findings, spec: StentSpec) -> list[Stent]:
    """Return the stents that one spec asks for. If it gives only a vessel, that vessel's worst lesion is stented."""
    vessels = [vessel for vessel in findings.graded.values() if not vessel.id.is_loose]
    if spec.vessel not in (WORST, ALL):
        vessels = [_vessel_titled(spec.vessel, vessels)]
    if spec.stretch_mm:
        return [_over_stretch(vessels[0], *spec.stretch_mm)]
    if spec.at_mm is not None:
        return [_over_lesion(vessels[0], vessels[0].lesion_at(spec.at_mm))]
    lesions = [(vessel, lesion) for vessel in vessels for lesion in vessel.lesions]
    lesions.sort(key=lambda pair: -pair[0].percents[pair[1].throat])
    chosen = lesions if spec.vessel == ALL else lesions[:1]
    return [_over_lesion(vessel, lesion) for vessel, lesion in chosen]


def _vessel_titled(title: str, vessels: Sequence[GradedVessel]) -> GradedVessel:
    for vessel in vessels:
        if vessel.id.title.casefold() == title.casefold():
            return vessel
    choices = list_titles(vessel.id for vessel in vessels)
    raise InputError(f"there is no vessel {title!r} to stent. Choose from {choices}.")


def _over_stretch(vessel: GradedVessel, start_mm: float, stop_mm: float) -> Stent:
    root_mm, tip_mm = vessel.distances_mm[[0, -1]]
    if not (root_mm - PLACE_TOLERANCE_MM <= start_mm and 0 < stop_mm <= tip_mm + PLACE_TOLERANCE_MM):
        raise InputError(f"the stent runs past an end of {vessel.id.title}. Put it from 0 to {tip_mm:.0f} mm.")
    return Stent(vessel.id, start_mm, stop_mm)


def _over_lesion(vessel: GradedVessel, lesion: Narrowing) -> Stent:
    return Stent(vessel.id, *vessel.extent_mm(lesion))
