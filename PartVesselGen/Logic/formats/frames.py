"""Patient frames and length units."""

import numpy as np

LPS_RAS = np.array([-1.0, -1.0, 1.0])
"""Multiply a point by this to go from either frame to the other."""

MM_PER_UNIT = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "um": 0.001}
