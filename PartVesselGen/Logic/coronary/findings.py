"""The reading of a case: each vessel's state, its lesions and, for coronaries, the segments and the dominance.

The tables, the report and the panel all show these rows.
"""

from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any

from PartVesselGen.Logic.coronary import arteries
from PartVesselGen.Logic.coronary.arteries import COMPLETE, INTERRUPTED, MAIN_ARTERIES, NOT_FOUND
from PartVesselGen.Logic.coronary.joining import SPECK_MM
from PartVesselGen.Logic.coronary.segments import VESSEL_SEGMENTS, segment_masks, segment_row
from PartVesselGen.Logic.coronary.tracer import MIN_VESSEL_MM
from PartVesselGen.Logic.measures.grading import GradedVessel, grade_vessel
from PartVesselGen.Logic.measures.paths import named_path, offshoot_paths
from PartVesselGen.Logic.measures.stenosis import MAIN_PATH, vessel_names
from PartVesselGen.Logic.measures.vessel_rows import lesion_rows, vessel_row
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Case, MovedReference


@dataclass(frozen=True, eq=False)
class Findings:
    case: Case
    only: Collection[str] | None = None
    """To save time, the only vessels to grade, by their names or by those of their trees."""

    @cached_property
    def graded(self) -> list[GradedVessel]:
        """Every named vessel, and the main path of each tree without names. A loose piece needs a name."""
        case, found = self.case, []
        voxel_mm = case.voxel_mm
        loose, connections = set(case.loose), set(case.connections)
        is_coronary = case.anatomy == "coronary"
        for tree in case.pieces:
            names = vessel_names(tree)
            is_stray = tree in loose and (names == [MAIN_PATH] or (is_coronary and tree.length_mm < SPECK_MM))
            if not (is_stray or (tree in connections and case.is_large)):
                paths = [named_path(tree, n) for n in names if self.only is None or {n, tree.name} & {*self.only}]
                paths += [each for path in paths * is_coronary for each in offshoot_paths(path, MIN_VESSEL_MM)]
                found += [grade_vessel(path, voxel_mm, is_coronary) for path in paths]
        for title, *places in map(astuple, case.references):
            if (number := next((n for n, each in enumerate(found) if title_of(each) == title), None)) is None:
                raise InputError(f"there is no vessel {title!r}. Choose from {', '.join(map(title_of, found[:20]))}.")
            found[number] = found[number].with_reference(*places)
        return found

    @cached_property
    def main_vessels(self) -> list[GradedVessel]:
        """The main arteries of a heart, or else each tree's vessels."""
        own = [vessel for vessel in self.graded if vessel.path.tree in self.case.trees]
        main = [vessel for name in (*MAIN_ARTERIES, MAIN_PATH) for vessel in own if vessel.name == name]
        return main if self.case.anatomy == "coronary" and main else own

    @cached_property
    def vessels(self) -> list[dict[str, Any]]:
        """A row for each graded vessel, and then for each main artery that is not found."""
        rows = []
        for vessel in self.graded:
            row, causes = vessel_row(vessel), arteries.interruptions(self.case, vessel)
            if causes and not vessel.lesions and self.case.anatomy == "coronary":  # A low percent would read as normal.
                row = {key: value for key, value in row.items() if not key.startswith(("stenosis_", "reference_"))}
            state = {"state": INTERRUPTED if causes else COMPLETE, "reason": "; ".join(causes)}
            rows.append({"tree": vessel.path.tree.name, "vessel": vessel.name} | state | row)
        found = {vessel.name for vessel in self.graded} if self.case.anatomy == "coronary" else MAIN_ARTERIES
        absent = (name for name in MAIN_ARTERIES if name not in found)
        reason = "it may be part of the tree that has no names" * any(map(arteries.is_guess, self.case.trees))
        return rows + [{"tree": "", "vessel": name, "state": NOT_FOUND, "reason": reason} for name in absent]

    @cached_property
    def lesions(self) -> list[dict[str, Any]]:
        rows = []
        for vessel in self.graded:
            starts = {n: vessel.distances_mm[mask.argmax()] for n, mask in self._segments.get(vessel, {}).items()}
            for row in lesion_rows(vessel):
                segment = max((number for number, start in starts.items() if start <= row["at_mm"]), default=None)
                rows.append({"tree": vessel.path.tree.name} | row | {"segment": segment})
        return rows

    @cached_property
    def segments(self) -> list[dict[str, Any]]:
        rows = []
        for vessel, masks in self._segments.items():
            is_broken = bool(arteries.interruptions(self.case, vessel))
            for number, mask in masks.items():
                row = segment_row(vessel, number, mask) | {"dominance": self.dominance}
                if is_broken and not row["lesions"] and (row["bridged_mm"] or number == max(masks)):
                    row["stenosis_percent"] = None
                rows.append({"tree": vessel.path.tree.name} | row)
        return sorted(rows, key=lambda row: row["segment"])

    @cached_property
    def dominance(self) -> str | None:
        return arteries.dominance(self.case) if self.case.anatomy == "coronary" else None

    @cached_property
    def _segments(self) -> dict[GradedVessel, dict[int, Bools]]:
        """Of several pieces with one name, the segments are on that in a tree, or else on the longest."""
        named = [each for each in self.graded if each.name in VESSEL_SEGMENTS and self.case.anatomy == "coronary"]
        named.sort(key=lambda each: (each.path.tree in self.case.trees, each.path.stop_mm - each.path.start_mm))
        chosen = {vessel.name: vessel for vessel in named}
        whole = (v for v in chosen.values() if v.path.tree in self.case.trees or len(VESSEL_SEGMENTS[v.name]) == 1)
        return {vessel: segment_masks(self.case, vessel, chosen) for vessel in whole}


def title_of(vessel: GradedVessel | dict[str, Any]) -> str:
    """What users call a vessel, given itself or one of its rows. A main path goes by its tree's name."""
    name, tree = (
        (vessel["vessel"], vessel["tree"]) if isinstance(vessel, dict) else (vessel.name, vessel.path.tree.name)
    )
    return str(tree if name == MAIN_PATH else f"{name} in {tree}" if tree.startswith("loose-") else name)


def with_references(case: Case, references: Sequence[str]) -> Case:
    """Return the case with these moved references too. Raises `InputError` if one names no lesion."""
    if not references:
        return case
    case = replace(case, references=(*case.references, *map(MovedReference.parse, references)))
    _ = Findings(case).graded
    return case
