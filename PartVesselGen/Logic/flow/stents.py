"""Parses `stent`, and restores the stretches that it names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.editing.lesion_spec import spec_fields
from PartVesselGen.Logic.editing.restoring import restored
from PartVesselGen.Logic.measures.grading import GradedVessel, Span
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Case

KEYS = "vessel", "at", "length", "from", "to"
WORST, ALL = "worst", "all"


@dataclass(frozen=True)
class StentSpec:
    """A vessel, `WORST` or `ALL`, with a lesion's place or a stretch in mm from the vessel's start."""

    vessel: str
    at_mm: float | None = None
    stretch_mm: tuple[float, float] | None = None


@dataclass(frozen=True)
class Stent:
    vessel: str
    from_mm: float
    to_mm: float


def stent_spec(given: Any) -> StentSpec:
    """Parse a vessel's name, or KEY=VALUE pairs as text or as a mapping."""
    with about("`stents`"):
        fields = {"vessel": given.strip()} if isinstance(given, str) and "=" not in given else spec_fields(given)
        if unknown := [key for key in fields if key not in KEYS]:
            raise InputError(f"there is no key {unknown[0]!r}. Choose from {', '.join(KEYS)}.")
        vessel = str(fields.pop("vessel", ""))
        try:
            sizes = {key: float(value) for key, value in fields.items()}
        except (TypeError, ValueError):
            sizes = {"unfit": 0}
        if sizes.keys() == {"at", "length"}:
            sizes = {"from": sizes["at"] - sizes["length"] / 2, "to": sizes["at"] + sizes["length"] / 2}
        if vessel and sizes.keys() <= {"at"} and not (sizes and vessel in (WORST, ALL)):
            return StentSpec(vessel, sizes.get("at"))
        if vessel not in ("", WORST, ALL) and sizes.keys() == {"from", "to"} and sizes["from"] < sizes["to"]:
            return StentSpec(vessel, stretch_mm=(sizes["from"], sizes["to"]))
        raise InputError(
            f"{given!r} names no place. Write LAD, vessel=LAD,at=14, vessel=LAD,from=10,to=28, {WORST} or {ALL}."
        )


def with_stents(findings: Findings, specs: Sequence[StentSpec]) -> tuple[Case, list[Stent]]:
    """The case with the stents in it, and where they are. A vessel that has no lesion gets none."""
    stents = list(dict.fromkeys(stent for spec in specs for stent in _placed(findings, spec)))
    titles = list(map(title_of, findings.graded))
    for title in dict.fromkeys(stent.vessel for stent in stents):
        stretches = [(stent.from_mm, stent.to_mm) for stent in stents if stent.vessel == title]
        findings = Findings(restored(findings.case, findings.graded[titles.index(title)], stretches))
    return findings.case, stents


def _placed(findings: Findings, spec: StentSpec) -> list[Stent]:
    vessels = [each for each in findings.graded if each.path.tree not in findings.case.loose]
    if spec.vessel not in (WORST, ALL):
        if not (named := [each for each in vessels if title_of(each).casefold() == spec.vessel.casefold()][:1]):
            raise InputError(
                f"there is no vessel {spec.vessel!r} to stent. Choose from {', '.join(map(title_of, vessels[:20]))}."
            )
        vessels = named
    if spec.stretch_mm:
        (vessel,), (start, stop) = vessels, spec.stretch_mm
        if not (vessel.distances_mm[0] - 1 <= start and 0 < stop <= vessel.distances_mm[-1] + 1):
            raise InputError(
                f"the stent runs past an end of {title_of(vessel)}. Put it from 0 to {vessel.distances_mm[-1]:.0f} mm."
            )
        return [Stent(title_of(vessel), start, stop)]
    lesions = [(vessel, span) for vessel in vessels for span in vessel.lesions]
    if spec.at_mm is not None:
        return [_over(vessels[0], vessels[0].lesion_at(spec.at_mm))]
    lesions.sort(key=lambda pair: -pair[0].percents[pair[1].throat])
    return [_over(*pair) for pair in (lesions if spec.vessel == ALL else lesions[:1])]


def _over(vessel: GradedVessel, lesion: Span) -> Stent:
    return Stent(title_of(vessel), *vessel.distances_mm[[lesion.first, lesion.last]].tolist())
