"""Tells a corrected segmentation from another patient's, by whether its vessels still run where they did.

A result's record keeps a few centerline points of its patient, called landmarks. Whether a changed file still holds
the same patient is known only once it is read, so that refusal comes after extraction.
"""

from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Case, Floats

LANDMARKS = 64
MIN_SHARED = 0.2
"""The share of the landmarks that the same patient's vessels pass through. Of 30 real hearts, no two share more than
0.11, and each keeps over 0.26 if its larger tree is removed."""

Landmarks = list[list[float]]
"""The R, A, S and radius of each landmark, in mm."""


def centerline_steps(case: Case) -> Floats:
    """Return the R, A, S and radius at both ends of each step along a case's centerlines, as an (n, 2, 4) array."""
    lines = [branch.rows[:, XYZR] for piece in case.pieces for branch in piece.branches]
    return np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])


def landmarks_of(steps: Floats) -> Landmarks:
    """Return points that are evenly spread over the length of these `centerline_steps`."""
    lengths_mm = np.linalg.norm(steps[:, 1, XYZ] - steps[:, 0, XYZ], axis=1)
    ends_mm = np.cumsum(lengths_mm)
    places_mm = (np.arange(LANDMARKS) + 0.5) / LANDMARKS * ends_mm[-1]
    chosen = np.searchsorted(ends_mm, places_mm)
    shares_left = (ends_mm[chosen] - places_mm) / lengths_mm[chosen]
    starts, ends = steps[chosen, 0], steps[chosen, 1]
    return list((ends + shares_left[:, None] * (starts - ends)).round(5).tolist())


def stored_landmarks(path: Path) -> Landmarks:
    """Return the landmarks of the case in a file."""
    case = read_file(path, FileOptions())
    return landmarks_of(centerline_steps(case)) if isinstance(case, Case) else []


def shared_landmarks(landmarks: Landmarks, steps: Floats) -> float:
    """Return the share of the landmarks whose lumen one of these `centerline_steps` passes through."""
    points = np.array(landmarks)
    _, nearest = KDTree(steps[:, :, XYZ].mean(axis=1)).query(points[:, XYZ])
    starts = steps[nearest, 0][:, XYZ]
    directions = steps[nearest, 1][:, XYZ] - starts
    offsets = points[:, XYZ] - starts
    squared_lengths = np.maximum((directions**2).sum(axis=1), np.finfo(float).eps)
    along = np.clip((offsets * directions).sum(axis=1) / squared_lengths, 0, 1)
    distances_mm = np.linalg.norm(offsets - along[:, None] * directions, axis=1)
    return float(np.mean(distances_mm <= points[:, RADIUS]))
