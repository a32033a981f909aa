"""Steady pressures and flows along a case's centerlines, and the same problem for other solvers."""
