"""Solves a hydraulic network for its pressures and flows, by Newton's method."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array
from scipy.sparse.linalg import splu

from PartVesselGen.Logic.flow.network import FlowNetwork
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Bools, Floats, Ints

PRESSURE_TOLERANCE = 1e-7
"""The error in the pressures at which the iteration stops, as a share of their range."""
MAX_ITERATIONS = 100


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
        """Return the conditions that draw `factor` times the flow through healthy vessels."""
        if self.conductances.any() or self.inflows_ml_s.any():
            return replace(self, inflows_ml_s=factor * self.inflows_ml_s, conductances=factor * self.conductances)
        return replace(self, pressures_mmhg=self.venous_mmhg + factor * (self.pressures_mmhg - self.venous_mmhg))


@dataclass(frozen=True, eq=False)
class Solution:
    pressures_mmhg: Floats
    flows_ml_s: Floats
    """In each element, from its start to its end."""


def solve(network: FlowNetwork, boundary: Boundary, start: Solution | None = None) -> Solution:
    """Return the node pressures and element flows, by the global gradient method from `start` or from zero flow.

    Each step linearises the elements at their last flows, and balances the flow at each node. The unknowns are the
    pressures above the venous one.
    """
    starts, stops = network.ends.T
    node_count = len(boundary.conductances)
    is_free = np.isnan(boundary.pressures_mmhg)
    fixed_pressures = boundary.pressures_mmhg - boundary.venous_mmhg
    matrix = _NodeMatrix(starts, stops, is_free, boundary.conductances)
    flows = start.flows_ml_s if start else np.zeros(len(starts))
    for _ in range(MAX_ITERATIONS):
        # Near its last flow, an element's flow is slope * pressure drop + offset.
        expansion_resistances = network.expansions * np.abs(flows)
        slopes = 1 / (network.resistances + 2 * expansion_resistances)
        offsets = slopes * expansion_resistances * flows
        sources = boundary.inflows_ml_s + np.bincount(stops, offsets, node_count)
        sources -= np.bincount(starts, offsets, node_count)
        pressures = matrix.solve(slopes, np.where(is_free, sources, fixed_pressures))
        previous_flows = flows
        flows = slopes * (pressures[starts] - pressures[stops]) + offsets
        # What the linear model leaves out of each loss is K times the square of the step.
        if (network.expansions * (flows - previous_flows) ** 2).sum() <= PRESSURE_TOLERANCE * np.ptp(pressures):
            return Solution(pressures + boundary.venous_mmhg, flows)
    raise InputError("the flow does not converge. Check the units of the case, and the inflow or the pressures.")


class _NodeMatrix:
    """The sparse matrix that balances the flow at each node. Its pattern is built once, and filled at each step.

    Each element adds four terms and each node one. The row of a node with a fixed pressure only repeats that pressure.
    """

    def __init__(self, starts: Ints, stops: Ints, is_free: Bools, bed_conductances: Floats) -> None:
        count = len(is_free)
        nodes = np.arange(count)
        rows = np.concatenate([starts, stops, starts, stops, nodes])
        columns = np.concatenate([starts, stops, stops, starts, nodes])
        # Terms with the same row and column add up in one entry. Sorting by this flat index gives CSC order.
        entries, self._entry_of_term = np.unique(columns * count + rows, return_inverse=True)
        row_indices = (entries % count).astype(np.int32)
        column_starts = np.searchsorted(entries, count * np.arange(count + 1)).astype(np.int32)
        self._matrix = csc_array((np.zeros(len(entries)), row_indices, column_starts), shape=(count, count))
        self._node_terms = np.where(is_free, bed_conductances, 1)
        self._is_term_used = is_free[rows]
        # The last terms are the nodes' own diagonal ones, which a fixed node keeps too.
        self._is_term_used[-count:] = True

    def solve(self, slopes: Floats, right_side: Floats) -> Floats:
        """Fill the matrix from the elements' linearised conductances, and return the node pressures that solve it."""
        terms = np.concatenate([slopes, slopes, -slopes, -slopes, self._node_terms])
        self._matrix.data[:] = np.bincount(self._entry_of_term, np.where(self._is_term_used, terms, 0))
        return splu(self._matrix).solve(right_side)
