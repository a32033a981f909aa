"""Measurements of vessels: the morphometry of branches and trees, and the lumen's profile along a path."""
