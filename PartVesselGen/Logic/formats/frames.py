"""Conversion factors between the LPS and RAS coordinate systems, and between length units."""

import numpy as np

LPS_RAS = np.array([-1.0, -1.0, 1.0])
"""Multiply a point by this to convert it from LPS to RAS, or from RAS to LPS."""

MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001}
