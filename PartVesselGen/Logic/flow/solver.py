"""Solves a hydraulic network for its pressures and flows, by Newton's method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from PartVesselGen.Logic.flow.network import FlowNetwork
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats

TOLERANCE, MAX_ITERATIONS = 1e-7, 100


@dataclass(frozen=True, eq=False)
class Boundary:
    """The boundary conditions, with a value for each node."""

    pressures_mmhg: Floats
    """NaN where the pressure is free."""
    inflows_ml_s: Floats
    conductances: Floats
    """In mL/s per mmHg, of the vascular bed that drains the node to `venous_mmhg`."""
    venous_mmhg: float

    def scaled(self, factor: float) -> "Boundary":
        """The conditions that draw `factor` times the flow through healthy vessels."""
        if self.conductances.any() or self.inflows_ml_s.any():
            return replace(self, inflows_ml_s=factor * self.inflows_ml_s, conductances=factor * self.conductances)
        return replace(self, pressures_mmhg=self.venous_mmhg + factor * (self.pressures_mmhg - self.venous_mmhg))


@dataclass(frozen=True, eq=False)
class Solution:
    pressures_mmhg: Floats
    flows_ml_s: Floats
    """In each element, from its start to its end."""


def solve(network: FlowNetwork, boundary: Boundary, near: Solution | None = None) -> Solution:
    """Each step linearises the elements at their last flows, and balances the nodes (the global gradient method)."""
    (starts, stops), count = network.ends.T, len(boundary.conductances)
    is_free, nodes = np.isnan(boundary.pressures_mmhg), np.arange(count)
    rows, columns = np.r_[starts, stops, starts, stops, nodes], np.r_[starts, stops, stops, starts, nodes]
    entries, places = np.unique(columns * count + rows, return_inverse=True)
    pattern = (
        (entries % count).astype(np.int32),
        np.searchsorted(entries, count * np.arange(count + 1)).astype(np.int32),
    )
    matrix = csc_array((np.zeros(len(entries)), *pattern), shape=(count, count))
    # The unknowns are pressures above the venous one. The row of a fixed node only repeats its value.
    fixed, diagonal = boundary.pressures_mmhg - boundary.venous_mmhg, np.where(is_free, boundary.conductances, 1)
    is_kept = is_free[rows] | (np.arange(len(rows)) >= 4 * len(starts))
    flows = near.flows_ml_s if near else np.zeros(len(starts))
    for _ in range(MAX_ITERATIONS):
        quadratic = network.expansions * np.abs(flows)
        slopes = 1 / (network.resistances + 2 * quadratic)
        offsets = slopes * quadratic * flows
        matrix.data[:] = np.bincount(places, np.concatenate([slopes, slopes, -slopes, -slopes, diagonal]) * is_kept)
        sources = boundary.inflows_ml_s + np.bincount(stops, offsets, count) - np.bincount(starts, offsets, count)
        pressures = splu(matrix).solve(np.where(is_free, sources, fixed))
        before, flows = flows, slopes * (pressures[starts] - pressures[stops]) + offsets
        # What the linear model leaves out of each loss is K times the square of the step.
        if (network.expansions * (flows - before) ** 2).sum() <= TOLERANCE * np.ptp(pressures):
            return Solution(pressures + boundary.venous_mmhg, flows)
    raise InputError("the flow does not converge. Check the units of the case, and the inflow or the pressures.")
