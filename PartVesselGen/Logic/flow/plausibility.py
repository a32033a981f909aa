"""Refuses pressures and inflows that no body has, and names the likely slip. Most of them would give a normal FFR."""

from collections.abc import Sequence

from PartVesselGen.Logic.findings.anatomy import Perfusion
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels import Floats

MAX_PRESSURE_MMHG = 1000.0
"""A higher pressure in any vessel was probably given in Pa or dyn/cm²."""
MAX_MEAN_ARTERIAL_MMHG = 200.0
MAX_VENOUS_MMHG = 30.0
"""Even a failing heart's right atrium stays under this, and a diastolic pressure lies above it."""
MIN_PERFUSION_MMHG = 25.0
"""The least difference between an organ's arterial and venous pressure. Any arterial pressure in kPa is less."""
REST_MARGIN = 1.25
"""Beds that conduct less than this many times what they do at rest are taken to be at rest."""
MAX_BED_FACTOR = 4.0
"""Beds cannot conduct this many times what they usually do at hyperaemia, when they are already fully dilated."""
MAX_BED_IMBALANCE = 2.5
"""The most by which the beds of one organ's trees differ in their dilation. Errors in calibre explain about 2."""


def check_pressures(inlet_mmhg: float | None, outlet_mmhg: float, perfusion: Perfusion | None) -> None:
    """Raise `InputError` unless these pressures can drive blood through vessels, or through this perfused organ."""
    for keyword, pressure in ("inlet_mmhg", inlet_mmhg), ("outlet_mmhg", outlet_mmhg):
        if pressure is not None and pressure > MAX_PRESSURE_MMHG:
            raise InputError(f"{pressure:g} is too high for a blood pressure. Give `{keyword}` in mmHg, not Pa.")
    if inlet_mmhg is None:
        return
    if perfusion:
        if outlet_mmhg > MAX_VENOUS_MMHG:
            raise InputError(
                f"{outlet_mmhg:g} mmHg is too high for the veins, and looks like a diastolic pressure. Leave "
                "`outlet_mmhg` out, and give `inlet_mmhg` the mean pressure: (systolic + 2 x diastolic) / 3."
            )
        if inlet_mmhg > MAX_MEAN_ARTERIAL_MMHG:
            cause = f"{inlet_mmhg:g} mmHg is too high for a mean aortic pressure"
            raise InputError(f"{cause}. Give `inlet_mmhg` the mean, not the systolic pressure.")
        if inlet_mmhg - outlet_mmhg < MIN_PERFUSION_MMHG:
            cause = f"{inlet_mmhg:g} is too low for a mean aortic pressure, with {outlet_mmhg:g} in the veins"
            raise InputError(f"{cause}. Give `inlet_mmhg` in mmHg, not kPa.")
    elif inlet_mmhg <= outlet_mmhg:
        raise InputError(f"the inlet has {inlet_mmhg:g} mmHg and the outlets {outlet_mmhg:g}. Raise `inlet_mmhg`.")


def check_hyperaemia(inflows_ml_s: Floats, bed_factors: Floats, trees: Sequence[str], perfusion: Perfusion) -> None:
    """Raise `InputError` unless an organ at hyperaemia can draw these inflows.

    The test is on the beds and not on the flow itself, so a flow that is low because of a stenosis passes.

    Args:
        inflows_ml_s: The flow into the whole organ, or into each of its trees.
        bed_factors: For each inflow, the conductance of the beds that draw it, over their usual one at hyperaemia.
        trees: The names of the trees.
        perfusion: The organ's constants.
    """
    is_per_tree = len(inflows_ml_s) > 1
    places = trees if is_per_tree else ["it"]
    flows = [f"{inflow:g} mL/s into {place}" for inflow, place in zip(inflows_ml_s, places, strict=True)]
    least = int(bed_factors.argmin())
    most = int(bed_factors.argmax())
    comma = " A comma separates the trees, so write a decimal with a point." if is_per_tree else ""
    if bed_factors[least] < REST_MARGIN * perfusion.hyperaemic_resistance:
        raise InputError(
            f"{flows[least]} is a resting flow or less for such arteries, and would hide a lesion.{comma} "
            "Give `inflow_ml_s` at hyperaemia and in mL/s, not L/min, or leave it out."
        )
    if bed_factors[most] > MAX_BED_FACTOR:
        raise InputError(
            f"{flows[most]} is far more than such arteries carry at hyperaemia.{comma} "
            "Give `inflow_ml_s` in mL/s, not mL/min."
        )
    imbalance = bed_factors[most] / bed_factors[least]
    if imbalance > MAX_BED_IMBALANCE:
        raise InputError(
            f"{flows[least]} and {flows[most]} do not fit their sizes: the second's beds would be {imbalance:.1f} "
            f"times as dilated.{comma} Give `inflow_ml_s` in the order {', '.join(trees)}, or as one total."
        )
