"""The solved flow of a case, and the pressure along each of its vessels."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property

import numpy as np

from PartVesselGen.Logic.coronary.arteries import is_unidentified
from PartVesselGen.Logic.findings.graded_vessel import GradedVessel
from PartVesselGen.Logic.findings.reading import Findings
from PartVesselGen.Logic.findings.reasons import NEVER_NORMAL, BreaksOff, Cause, Gaps, Reason
from PartVesselGen.Logic.findings.records import VesselId
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions, boundary_conditions
from PartVesselGen.Logic.flow.flow_split import radius_beyond
from PartVesselGen.Logic.flow.losses import reynolds_number
from PartVesselGen.Logic.flow.lumens import LumenBound
from PartVesselGen.Logic.flow.network import FlowNetwork, NetworkBranch, flow_network
from PartVesselGen.Logic.flow.solver import Boundary, Solution, solve
from PartVesselGen.Logic.flow.supply import BranchSupply
from PartVesselGen.Logic.measures.paths import VesselPath
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats, Kind, Tree

FLOW_FACTORS = 1.0, 0.75, 1.25
"""Multiples of the assumed flow, the nominal one first. Each result is computed at all of them, to give its range.

The lower flow goes with each lesion at the mild end of its own range, and the higher flow with the tight end."""
MAX_REYNOLDS = 10_000
"""The highest Reynolds number accepted at an inlet. An aorta's mean flow in hard exercise reaches about 6,000."""


class Haemodynamics:
    """A case's hydraulic network, which is solved on first use.

    Its arrays have a row for each of the `FLOW_FACTORS`. They are NaN beyond any stretch that may hide a lesion,
    unless a graft leads around it. If `boundary` is given, such as that of the same case before stenting, it is used in
    place of `options`. The `occluded` vessels are shut, which leaves the boundary as it is with them open.
    """

    def __init__(
        self,
        findings: Findings,
        options: FlowOptions | None = None,
        boundary: Boundary | None = None,
        occluded: Collection[VesselId] = (),
    ) -> None:
        self.findings = findings
        self.network = flow_network(findings)
        self.boundary = boundary or boundary_conditions(findings, self.network, options or FlowOptions())
        self.occluded = occluded
        if occluded:
            if not self.boundary.conductances.any():
                raise InputError("`occlude` needs vascular beds. Give one `inflow_ml_s`, and `inlet_mmhg` too.")
            self.network = flow_network(findings, occluded=occluded)
        self._pressures_along: dict[VesselId, Floats] = {}
        self.reading_point = cache(findings.anatomy.reading_point)

    @cached_property
    def networks(self) -> list[FlowNetwork]:
        """The network for each of the `FLOW_FACTORS`. They differ only in their lesions."""
        if not any(vessel.path_lesions and not vessel.evidence.is_exact for vessel in self.vessels.values()):
            return [self.network] * len(FLOW_FACTORS)
        return [self.network, *(flow_network(self.findings, bound, self.occluded) for bound in LumenBound)]

    @cached_property
    def solutions(self) -> list[Solution]:
        """The solution at each of the `FLOW_FACTORS`. Raises `InputError` if an inflow is far from laminar."""
        nominal = solve(self.network, self.boundary)
        for tree in self.network.inlets:
            inflows = {
                index: abs(nominal.flows_ml_s[self.network.branches[tree][index].elements.start])
                for index in tree.children[-1]
            }
            if any(reynolds_number(inflows[i], 2 * radius_beyond(tree, i)) > MAX_REYNOLDS for i in inflows):
                cause = f"{sum(inflows.values()):.3g} mL/s would enter {tree.name}, which is far beyond laminar flow"
                advice = "Give `inflow_ml_s` in mL/s, not mL/min or, beside `inlet_mmhg`, a higher `outlet_mmhg`"
                raise InputError(f"{cause}. {advice}.")
        others = zip(self.networks[1:], FLOW_FACTORS[1:], strict=True)
        return [nominal, *(solve(network, self.boundary.scaled(factor), nominal) for network, factor in others)]

    @cached_property
    def vessels(self) -> dict[VesselId, GradedVessel]:
        """The graded vessels that blood reaches."""
        graded = self.findings.graded.values()
        return {vessel.id: vessel for vessel in graded if vessel.path.tree in self.network.branches}

    @cached_property
    def branch_pressures(self) -> dict[Tree, list[Floats]]:
        """The pressure at each point of each branch's lumen."""
        by_tree: dict[Tree, list[Floats]] = {}
        for tree, supplies in self.network.supplies.items():
            by_tree[tree] = []
            for index, supply in enumerate(supplies):
                branches = [network.branches[tree][index] for network in self.networks]
                pressures = list(map(self._pressures_in, branches, self.solutions))
                by_tree[tree].append(np.where(supply.is_known, pressures, np.nan))
        return by_tree

    def _pressures_in(self, branch: NetworkBranch, solution: Solution) -> Floats:
        """Return the pressure at each point of a branch: that at its element's start node, less the loss from there."""
        elements, resistances, expansions = branch.within_elements
        flows = solution.flows_ml_s[elements]
        losses_mmhg = (resistances + expansions * np.abs(flows)) * flows
        return solution.pressures_mmhg[self.network.ends[elements, 0]] - losses_mmhg

    def inflows(self, tree: Tree, indices: Sequence[int]) -> Floats:
        """Return the flow that enters these sibling branches together, or NaN if the first's start has no pressure."""
        first_elements = [self.network.branches[tree][index].elements.start for index in indices]
        flows = [solution.flows_ml_s[first_elements].sum() for solution in self.solutions]
        return np.where(np.isnan(self.branch_pressures[tree][indices[0]][:, 0]), np.nan, flows)

    def pressures_along(self, vessel: GradedVessel) -> Floats:
        """Return the pressure at each point of a vessel's profile, up to the point at which it is read."""
        if vessel.id not in self._pressures_along:
            pressures = self._path_pressures(vessel.path, vessel.profile.distances_mm)
            pressures[:, self.reading_point(vessel) + 1 :] = np.nan
            self._pressures_along[vessel.id] = pressures
        return self._pressures_along[vessel.id]

    def _path_pressures(self, path: VesselPath, distances_mm: Floats) -> Floats:
        """Interpolate the pressures of a path's branches, at distances from the root."""
        branches = self.network.branches[path.tree]
        starts_mm = path.branch_starts_mm
        lumen_distances_mm = np.concatenate([starts_mm[i] + branches[i].lumen.distances_mm for i in path.branch_ids])
        values = np.hstack([self.branch_pressures[path.tree][index] for index in path.branch_ids])
        is_known = np.isfinite(values[0])
        pressures = np.full((len(FLOW_FACTORS), len(distances_mm)), np.nan)
        if is_known.any():
            # The margins keep rounding from deciding whether the point on either side of a gap has a pressure.
            known_shares = np.interp(distances_mm[:, None] + [-1e-6, 1e-6], lumen_distances_mm, is_known)
            is_reached = (known_shares == 1).any(axis=1)
            for row, known_pressures in zip(pressures, values[:, is_known], strict=True):
                row[is_reached] = np.interp(distances_mm[is_reached], lumen_distances_mm[is_known], known_pressures)
        return pressures

    def as_ffr(self, pressures_mmhg: Floats) -> Floats:
        """Return pressures divided by the inlet pressure, or NaN for an anatomy that has no FFR."""
        return pressures_mmhg / self._ffr_denominator_mmhg

    @cached_property
    def _ffr_denominator_mmhg(self) -> float:
        return float(np.nanmax(self.boundary.pressures_mmhg)) if self.findings.anatomy.perfusion else np.nan

    def why_no_figure(self, vessel: GradedVessel) -> list[Reason]:
        """Return why the vessel as a whole gets no pressure. The list is empty if it gets one."""
        anatomy = self.findings.anatomy
        if self._is_fed_by_anastomosis(vessel) and self.findings.case.anatomy != "brain":
            if vessel.path.tree.kind is Kind.GRAFT:  # It only fills backwards, from its artery.
                return self.findings.interruptions[vessel.id] or [Cause.BEYOND_POSSIBLE_LESION]
            return self._doubts_beyond_graft(vessel)
        if anatomy.interruption_hides_lesion:
            if self.findings.interruptions[vessel.id]:
                return self.findings.interruptions[vessel.id]
            for stretch in vessel.unassessable:
                if stretch.reason in NEVER_NORMAL:
                    return [stretch.reason]
            if self.findings.worst_point(vessel) is None:
                return [Cause.TOO_LITTLE_ASSESSABLE]
        if np.isnan(self.pressures_along(vessel)[0, self.reading_point(vessel)]):
            return [self.why_pressure_is_unknown(vessel.path.tree)]
        return []

    def notes_on_figure(self, vessel: GradedVessel) -> list[Reason]:
        """Return what a reader must know of the grafts or the circle that a vessel's pressure depends on."""
        if self.findings.case.anatomy == "brain":
            is_link = vessel.path.tree in self.findings.case.connections
            return [Cause.BY_WAY_OF_CIRCLE] if self._is_fed_by_anastomosis(vessel) and not is_link else []
        supply, _ = self._supply_where_read(vessel)
        return [Cause.BY_WAY_OF_GRAFT, *supply.notes] if self._is_fed_by_anastomosis(vessel) else list(supply.notes)

    def _supply_where_read(self, vessel: GradedVessel) -> tuple[BranchSupply, int]:
        """Return the supply of the branch in which a vessel's pressure is read, and that place's point in its lumen."""
        path = vessel.path
        distance_mm = vessel.profile.distances_mm[self.reading_point(vessel)]
        index = path.branch_at(distance_mm - 1e-6)
        lumen_mm = path.branch_starts_mm[index] + self.network.branches[path.tree][index].lumen.distances_mm
        return self.network.supplies[path.tree][index], int(np.abs(lumen_mm - distance_mm).argmin())

    def _is_fed_by_anastomosis(self, vessel: GradedVessel) -> bool:
        """Whether a vessel's pressure is known only by way of an anastomosis, at the place where it is read."""
        supply, point = self._supply_where_read(vessel)
        return bool(supply.is_known[point] and not supply.is_direct[point])

    def _doubts_beyond_graft(self, vessel: GradedVessel) -> list[Reason]:
        """Return why an artery that a graft feeds gets no pressure. What the graft leads around does not count."""
        reading_point = self.reading_point(vessel)
        for reason in self.findings.interruptions[vessel.id]:
            is_gap_beyond = isinstance(reason, Gaps) and reason.starts_mm[-1] > vessel.distances_mm[reading_point]
            if is_gap_beyond or isinstance(reason, BreaksOff):
                return [reason]
        for stretch in vessel.unassessable:
            if stretch.reason in NEVER_NORMAL and stretch.last > reading_point:
                return [stretch.reason]
        return [] if vessel.is_graded.any() else [Cause.TOO_LITTLE_ASSESSABLE]

    def why_pressure_is_unknown(self, tree: Tree) -> Cause:
        """Return why some of a tree's `branch_pressures` are NaN."""
        if is_unidentified(tree):
            return Cause.TOO_INCOMPLETE_TO_NAME
        if not self.findings.anatomy_for(tree).has_known_origin(tree):
            return Cause.FEEDING_ORIGIN_MISSING
        return Cause.BEYOND_POSSIBLE_LESION
