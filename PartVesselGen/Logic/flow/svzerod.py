"""Writes a network as the input of SimVascular's svZeroDSolver, in its units of cm, g and s."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.flow.haemodynamics import NOTICE, Haemodynamics
from PartVesselGen.Logic.flow.losses import DENSITY_KG_M3, PA_PER_MMHG, VISCOSITY_PA_S
from PartVesselGen.Logic.vessels import Tree

DYN_CM2_PER_MMHG = 10 * PA_PER_MMHG


def write_svzerod(flow: Haemodynamics, pieces: list[Tree], path: Path) -> None:
    path.write_text(json.dumps(svzerod_model(flow, pieces), indent=1), encoding="utf-8")


def svzerod_model(flow: Haemodynamics, pieces: list[Tree]) -> dict[str, Any]:
    """The model of linked pieces. A condition must sit on a vessel's free end, so each gets a vessel without loss."""
    network, boundary, vessels, conditions = flow.network, flow.boundary, list[dict[str, Any]](), []
    junctions: dict[int, dict[str, list[int]]] = defaultdict(lambda: {"inlet_vessels": [], "outlet_vessels": []})

    def add(
        name: str, ends: tuple[int | None, int | None], length_mm: float = 0.0, r: float = 0.0, k: float = 0.0
    ) -> dict[str, Any]:
        for node, role in zip(ends, ("outlet_vessels", "inlet_vessels"), strict=True):
            if node is not None:
                junctions[node][role].append(len(vessels))
        values = {"R_poiseuille": r * DYN_CM2_PER_MMHG, "stenosis_coefficient": k * DYN_CM2_PER_MMHG}
        vessel = {"vessel_id": len(vessels), "vessel_name": name, "vessel_length": length_mm / 10}
        vessels.append(vessel := vessel | {"zero_d_element_type": "BloodVessel", "zero_d_element_values": values})
        return vessel

    for number, tree in enumerate(pieces):
        for index, branch in enumerate(network.branches[tree]):
            for segment, element in enumerate(np.r_[branch.elements]):
                name = f"tree{number}_" * bool(number) + f"branch{index}_seg{segment}"
                start, stop = network.ends[element].tolist()
                add(name, (start, stop), branch.cuts_mm[1], network.resistances[element], network.expansions[element])
    for node in sorted(junctions):
        pressure, is_inlet = boundary.pressures_mmhg[node] * DYN_CM2_PER_MMHG, node in network.inlets.values()
        if boundary.conductances[node]:
            kind = "RESISTANCE"
            values = {
                "R": DYN_CM2_PER_MMHG / boundary.conductances[node],
                "Pd": boundary.venous_mmhg * DYN_CM2_PER_MMHG,
            }
        elif np.isfinite(pressure):
            kind, values = "PRESSURE", {"P": [pressure] * 2, "t": [0.0, 1.0]}
        elif is_inlet or not all(junctions[node].values()):
            kind, values = "FLOW", {"Q": [boundary.inflows_ml_s[node]] * 2, "t": [0.0, 1.0]}
        else:
            continue
        is_source = is_inlet or (kind == "FLOW" and not junctions[node]["inlet_vessels"])
        name = f"{'inlet' if is_source else 'outlet' if node in network.outlets else 'side'}{node}"
        vessel = add(name, (None, node) if is_source else (node, None))
        vessel["boundary_conditions"] = {"inlet" if is_source else "outlet": name.upper()}
        conditions.append({"bc_name": name.upper(), "bc_type": kind, "bc_values": values})
    return {
        "description": {"case": flow.findings.case.name, "origin": str(flow.findings.case.origin), "notice": NOTICE},
        "simulation_parameters": {
            "number_of_cardiac_cycles": 1,
            "number_of_time_pts_per_cardiac_cycle": 2,
            "density": DENSITY_KG_M3 / 1000,
            "viscosity": 10 * VISCOSITY_PA_S,
            "absolute_tolerance": 1e-6,
            "maximum_nonlinear_iterations": 100,
        },
        "boundary_conditions": conditions,
        "junctions": [
            {"junction_name": f"J{node}", "junction_type": "NORMAL_JUNCTION"} | each for node, each in junctions.items()
        ],
        "vessels": vessels,
    }
