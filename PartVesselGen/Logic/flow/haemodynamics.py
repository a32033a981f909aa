"""The solved flow of a case, and the pressure along each of its vessels."""

from functools import cached_property

import numpy as np

from PartVesselGen.Logic.coronary.arteries import INTERRUPTED, is_guess, missing_origin_mm
from PartVesselGen.Logic.coronary.findings import Findings
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions, boundary_conditions
from PartVesselGen.Logic.flow.flow_split import radius_beyond
from PartVesselGen.Logic.flow.losses import reynolds_number
from PartVesselGen.Logic.flow.network import flow_network
from PartVesselGen.Logic.flow.solver import Boundary, Solution, solve
from PartVesselGen.Logic.measures.grading import CORONARY_FLOOR_MM, NARROWINGS, GradedVessel
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Tree

NOTICE = "A research estimate, not checked against patients."
FLOW_FACTORS = 1.0, 0.75, 1.25
"""The flow is assumed, so each figure is also found with these multiples of it."""
MAX_REYNOLDS = 10_000
"""At an inlet. The mean flow of an aorta in hard exercise reaches about 6,000."""
MIN_READING_MM = 10.0
"""A side branch that is wide only at its mouth is read at its end, as its mouth has its parent's pressure."""


class Haemodynamics:
    """Its arrays have a row for each of the `FLOW_FACTORS`. They are NaN beyond a gap or a doubtful waist.

    With a `boundary` of the same vessels, such as that before a stent, the options are not used.
    """

    def __init__(
        self, findings: Findings, options: FlowOptions | None = None, boundary: Boundary | None = None
    ) -> None:
        self.findings, self.network = findings, flow_network(findings)
        self.boundary = boundary or boundary_conditions(findings.case, self.network, options or FlowOptions())
        self._along: dict[GradedVessel, Floats] = {}

    @cached_property
    def solutions(self) -> list[Solution]:
        nominal = solve(self.network, self.boundary)
        for tree in self.network.inlets:
            flow = abs(nominal.flows_ml_s[self.network.branches[tree][0].elements.start])
            if reynolds_number(flow, 2 * radius_beyond(tree, 0)) > MAX_REYNOLDS:
                cause = f"{flow:.3g} mL/s would enter {tree.name}, which is far beyond laminar flow"
                advice = "Give `inflow_ml_s` in mL/s or, beside `inlet_mmhg`, a higher `outlet_mmhg`"
                raise InputError(f"{cause}. {advice}.")
        return [nominal, *(solve(self.network, self.boundary.scaled(factor), nominal) for factor in FLOW_FACTORS[1:])]

    @property
    def aortic_mmhg(self) -> float:
        """What FFR is a share of. Only a heart has an FFR, so for other anatomy this is NaN."""
        return float(np.nanmax(self.boundary.pressures_mmhg)) if self.findings.case.anatomy == "coronary" else np.nan

    @cached_property
    def vessels(self) -> list[GradedVessel]:
        return [vessel for vessel in self.findings.graded if vessel.path.tree in self.network.branches]

    @cached_property
    def branch_pressures(self) -> dict[Tree, list[Floats]]:
        """The pressure at each point of each branch's lumen."""
        nodes, flows = (
            np.array([getattr(each, name) for each in self.solutions]) for name in ("pressures_mmhg", "flows_ml_s")
        )
        found: dict[Tree, list[Floats]] = {}
        for tree, branches in self.network.branches.items():
            is_lost, found[tree] = {-1: bool(is_guess(tree) or missing_origin_mm(self.findings.case, tree))}, []
            for index, branch in enumerate(branches):
                lumen, cuts = branch.lumen, branch.cuts_mm
                own = np.searchsorted(cuts[1:-1], lumen.distances_mm)
                linear, quadratic = (
                    x - np.interp(cuts, lumen.distances_mm, x)[own] for x in (lumen.resistances, lumen.expansions)
                )
                own_flows = flows[:, (elements := branch.elements.start + own)]
                pressures = (
                    nodes[:, self.network.ends[elements, 0]] - (linear + quadratic * np.abs(own_flows)) * own_flows
                )
                lost = np.logical_or.accumulate(lumen.is_suspect) | is_lost[tree.branches[index].parent]
                found[tree].append(np.where(lost, np.nan, pressures))
                is_lost[index] = bool(lost[-1])
        return found

    def branch_flows(self, tree: Tree, index: int, whole: bool = True) -> Floats:
        """The flow that enters a branch. It is NaN unless the `whole` branch has a pressure, or else its start."""
        flows = [each.flows_ml_s[self.network.branches[tree][index].elements.start] for each in self.solutions]
        return np.where(np.isnan(self.branch_pressures[tree][index][:, -1 if whole else 0]), np.nan, flows)

    def pressures_along(self, vessel: GradedVessel) -> Floats:
        """The pressure at each point of the vessel's profile. A heart has none beyond its `last_point`."""
        if vessel not in self._along:
            tree, path = vessel.path.tree, vessel.path.branch_ids
            starts = np.cumsum([0, *(tree.branches[index].length_mm for index in path)])
            lumens = (self.network.branches[tree][index].lumen for index in path)
            known = np.concatenate([start + lumen.distances_mm for start, lumen in zip(starts, lumens, strict=False)])
            pressures = np.hstack([self.branch_pressures[tree][index] for index in path])
            along = np.array([np.interp(vessel.path.profile.distances_mm, known, row) for row in pressures])
            along[:, self.last_point(vessel) + 1 :] = np.nan
            self._along[vessel] = along
        return self._along[vessel]

    def last_point(self, vessel: GradedVessel) -> int:
        """Where a vessel is read: at its end or, in a heart, where it is last assessable and 1.5 mm wide."""
        if self.findings.case.anatomy != "coronary":
            return int(np.flatnonzero(vessel.is_own)[-1])
        is_graded = vessel.is_own & np.isfinite(vessel.percents)
        is_wide = is_graded & (vessel.reference_mm >= CORONARY_FLOOR_MM)
        is_wide &= vessel.distances_mm[is_wide].max(initial=0) >= MIN_READING_MM
        for lesion in vessel.lesions:  # A lesion in a thinner part must not be left out.
            is_wide[lesion.last] = vessel.is_own[lesion.last]
        return int(np.flatnonzero(is_wide if is_wide.any() else is_graded).max(initial=vessel.is_own.argmax() - 1))

    def obstacle(self, vessel: GradedVessel) -> str:
        """Why the vessel as a whole has no figure, or an empty string."""
        row, is_heart = (
            self.findings.vessels[self.findings.graded.index(vessel)],
            self.findings.case.anatomy == "coronary",
        )
        if is_heart and row["state"] == INTERRUPTED:
            return str(row["reason"])
        if is_heart and (waist := next((span for span in vessel.unassessable if span.reason in NARROWINGS), None)):
            return waist.reason
        if is_heart and "stenosis_percent" not in row:
            return "too little of it is assessable"
        is_lost = np.isnan(self.pressures_along(vessel)[0, self.last_point(vessel)])
        return "it, or a vessel that feeds it, has a gap or a waist that is not assessable" * bool(is_lost)
