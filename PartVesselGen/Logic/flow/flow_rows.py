"""A solved flow, before and after any stents, as the rows of tables. docs/flow.md defines the columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np

from PartVesselGen.Logic.coronary.findings import Findings, title_of
from PartVesselGen.Logic.flow.boundary_conditions import FlowOptions, hyperaemic_outflows
from PartVesselGen.Logic.flow.haemodynamics import Haemodynamics
from PartVesselGen.Logic.flow.stents import ALL, WORST, StentSpec, with_stents
from PartVesselGen.Logic.formats.tables import Row
from PartVesselGen.Logic.measures.grading import GradedVessel
from PartVesselGen.Logic.vessels import Floats

BEYOND_MM, PULLBACK_STEP_MM = 20.0, 2.0
"""A lesion's FFR is read this far beyond its end."""
LOW_FLOW = 0.6
"""A given inflow under this share of the usual one at hyperaemia was probably measured at rest."""


class FlowRows:
    """The stented vessels keep the vascular beds that they had before."""

    def __init__(self, findings: Findings, options: FlowOptions, stents: Sequence[StentSpec] = ()) -> None:
        self.before = Haemodynamics(findings, options)
        stented, self._stents = with_stents(findings, stents)
        self.after = Haemodynamics(Findings(stented), boundary=self.before.boundary) if self._stents else self.before
        self._states = {"": self.before} | ({"stented_": self.after} if stents else {})
        self._options, self._specs = options, stents

    @property
    def warnings(self) -> list[str]:
        stented = {stent.vessel.casefold() for stent in self._stents} | ({WORST, ALL} if self._stents else set())
        spared = dict.fromkeys(spec.vessel for spec in self._specs if spec.vessel.casefold() not in stented)
        found = [f"{'It' if name in (WORST, ALL) else f'Its {name}'} has no lesion to stent." for name in spared]
        if (given := sum(self._options.inflow_ml_s)) and self.before.findings.case.anatomy == "coronary":
            usual = hyperaemic_outflows(self.before.network).sum()
            advice = f"such arteries carry about {usual:.2g} mL/s at hyperaemia. A resting flow makes the FFR too high."
            found += [f"The inflow is {given:g} mL/s, but {advice}"] * bool(given < LOW_FLOW * usual)
        return found

    @property
    def stents(self) -> list[Row]:
        return [asdict(stent) for stent in self._stents]

    @cached_property
    def vessels(self) -> list[Row]:
        """A row for each vessel that blood reaches, and then for each main artery that is not found."""
        rows = []
        for vessel in self.before.vessels:
            row: Row = {"tree": vessel.path.tree.name, "vessel": vessel.name}
            for prefix, flow, own in self.versions(vessel):
                figures, last = dict[str, Floats](), flow.last_point(own)
                if not (obstacle := flow.obstacle(own)):
                    start, end = flow.pressures_along(own)[:, [int(own.is_own.argmax()), last]].T
                    inflow = flow.branch_flows(own.path.tree, own.path.branch_at(own.path.start_mm + 1e-6), whole=False)
                    figures = {
                        "ffr": end / flow.aortic_mmhg,
                        "pressure_mmhg": end,
                        "drop_mmhg": start - end,
                        "flow_ml_s": inflow,
                    }
                row |= _ranged(prefix, figures, "ffr", "pressure_mmhg", "drop_mmhg", "flow_ml_s")
                row |= {
                    f"{prefix}read_at_mm": None if obstacle else float(own.distances_mm[last]),
                    f"{prefix}reason": obstacle,
                }
            rows.append(row)
        absent = self.before.findings.vessels[len(self.before.findings.graded) :]
        return rows + [
            dict.fromkeys(rows[0]) | {"tree": "", "vessel": row["vessel"], "reason": f"it is {row['state']}"}
            for row in absent
        ]

    @cached_property
    def lesions(self) -> list[Row]:
        rows = []
        for vessel in self.before.vessels:
            for lesion in vessel.lesions:
                at, start, stop = vessel.distances_mm[[lesion.throat, lesion.first, lesion.last]].tolist()
                row: Row = {"tree": vessel.path.tree.name, "vessel": vessel.name, "at_mm": at}
                row["stenosis_percent"] = float(vessel.percents[lesion.throat])
                for prefix, flow, own in self.versions(vessel):
                    last = float(
                        own.distances_mm[np.flatnonzero(np.isfinite(flow.pressures_along(own)[0])).max(initial=0)]
                    )
                    places = [start, min(stop, last), min(stop + BEYOND_MM, last)] if last > at else [math.nan] * 3
                    before, after, beyond = _at(flow, own, places).T
                    figures = {
                        "ffr": beyond / flow.aortic_mmhg,
                        "ffr_drop": (before - after) / flow.aortic_mmhg,
                        "drop_mmhg": before - after,
                    }
                    row |= _ranged(prefix, figures, *figures)
                if len(self._states) > 1:
                    row["stented"] = any(
                        s.vessel == title_of(vessel) and s.from_mm <= at <= s.to_mm for s in self._stents
                    )
                rows.append(row)
        return rows

    @cached_property
    def pullback(self) -> list[Row]:
        """Each vessel's pressure at even steps from its start, as far as it has one."""
        rows = []
        for vessel in self.before.vessels:
            distances = np.arange(0, vessel.distances_mm[self.before.last_point(vessel)], PULLBACK_STEP_MM).tolist()
            columns = {"at_mm": distances}
            for prefix, flow, own in self.versions(vessel):
                pressures = _at(flow, own, distances)
                ratios = pressures / flow.aortic_mmhg
                figures = {
                    "ffr": ratios[0],
                    "ffr_low": ratios.min(axis=0),
                    "ffr_high": ratios.max(axis=0),
                    "pressure_mmhg": pressures[0],
                }
                columns |= {
                    prefix + name: [x if x == x else None for x in values.tolist()] for name, values in figures.items()
                }
            key = {"tree": vessel.path.tree.name, "vessel": vessel.name}
            rows += [
                key | dict(zip(columns, row, strict=True))
                for row in zip(*columns.values(), strict=True)
                if row[-1] is not None
            ]
        return rows

    @cached_property
    def branches(self) -> list[Row]:
        rows = []
        for number, tree in enumerate(self.before.network.branches):
            for index, branch in enumerate(tree.branches):
                row: Row = {"tree": tree.name, "branch": index, "vessel": branch.name}
                for prefix, flow in self._states.items():
                    own = list(flow.network.branches)[number] if flow is not self.before else tree
                    start, end = flow.branch_pressures[own][index][:, [0, -1]].T
                    figures = {"flow_ml_s": flow.branch_flows(own, index), "start_mmhg": start, "end_mmhg": end}
                    row |= _ranged(prefix, figures, *figures)
                rows.append(row)
        return rows

    def versions(self, vessel: GradedVessel) -> Iterator[tuple[str, Haemodynamics, GradedVessel]]:
        """The vessel before and after the stents, with the prefix of each one's columns."""
        number = self.before.findings.graded.index(vessel)
        return ((prefix, flow, flow.findings.graded[number]) for prefix, flow in self._states.items())


def _at(flow: Haemodynamics, vessel: GradedVessel, distances_mm: Sequence[float]) -> Floats:
    return np.array([np.interp(distances_mm, vessel.distances_mm, row) for row in flow.pressures_along(vessel)])


def _ranged(prefix: str, figures: dict[str, Floats], *names: str) -> Row:
    """Each figure at the assumed flow, and its least and its greatest value over the range of flows."""
    row: Row = {}
    for name in names:
        values = figures[name].tolist() if name in figures else [math.nan]
        found = (values[0], min(values), max(values)) if math.isfinite(values[0]) else (None,) * 3
        row |= dict(zip((prefix + name, f"{prefix}{name}_low", f"{prefix}{name}_high"), found, strict=True))
    return row
