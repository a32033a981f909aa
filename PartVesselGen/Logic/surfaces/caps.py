"""Cuts the rounded ends off a closed surface, and closes each opening with a flat face."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.surfaces.checks import SurfaceFault
from PartVesselGen.Logic.surfaces.ends import End
from PartVesselGen.Logic.surfaces.half_edges import edges_of
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints
from PartVesselGen.Logic.vessels.mesh import INLET, WALL, Mesh

DOME_RADII = 4.0
"""What lies beyond a cap's plane must end within this reach, or it is more than that vessel's end."""


def capped(mesh: Mesh, ends: list[End]) -> tuple[Mesh, Ints]:
    """The mesh, and each triangle's face."""
    _, pairs, _ = edges_of(mesh.triangles)
    owners = _domes(mesh.points_mm, pairs, ends)
    normals, centres = (np.array([getattr(end, name) for end in ends]) for name in ("normal", "centre_mm"))
    cut = pairs[(owners[pairs] >= 0).sum(axis=1) == 1]
    cap, count = owners[cut].max(axis=1), len(owners)
    heights = np.einsum("nei,ni->ne", mesh.points_mm[cut] - centres[cap, None], normals[cap])
    shares = (heights[:, :1] / (heights[:, :1] - heights[:, 1:])).clip(0.02, 0.98)
    rims = mesh.points_mm[cut[:, 0]] * (1 - shares) + mesh.points_mm[cut[:, 1]] * shares
    rim_at = csr_array((np.repeat(count + np.arange(len(cut)), 2), (cut.ravel(), cut[:, ::-1].ravel())), (count, count))
    middles = np.column_stack([np.bincount(cap, axis) for axis in rims.T]) / np.bincount(cap)[:, None]

    gone = owners[mesh.triangles] >= 0
    walls, fans = [mesh.triangles[~gone.any(axis=1)]], []
    for lost in (1, 2):
        # Each is turned to begin at the corner that is alone on its side.
        crossing = gone.sum(axis=1) == lost
        turns = (gone[crossing] == (lost == 1)).argmax(axis=1)[:, None] + np.arange(3)
        a, b, c = np.take_along_axis(mesh.triangles[crossing], turns % 3, axis=1).T
        ab, ca = rim_at[a, b], rim_at[c, a]
        kept = [(ab, b, c), (ab, c, ca)] if lost == 1 else [(a, ab, ca)]
        walls += [np.column_stack(corners) for corners in kept]
        side = (ab, ca) if lost == 1 else (ca, ab)
        fans.append(np.column_stack([*side, count + len(cut) + cap[ab - count]]))
    wall, fan = np.concatenate(walls), np.concatenate(fans)
    whole = Mesh(np.vstack([mesh.points_mm, rims, middles]), np.vstack([wall, fan]))
    faces = np.append(np.full(len(wall), WALL), fan[:, 2] - count - len(cut) + INLET)
    return whole.part(np.append(owners < 0, np.ones(len(rims) + len(middles), bool))), faces


def _domes(points: Floats, pairs: Ints, ends: list[End]) -> Ints:
    """For each point the end whose plane it lies beyond, or -1."""
    owners = np.full(len(points), -1)
    links = csr_array((np.ones(pairs.size, bool), (pairs.ravel(), pairs[:, ::-1].ravel())), (len(points),) * 2)
    search, spacing = KDTree(points), float(curves.norm(points[pairs[:, 0]] - points[pairs[:, 1]]).max())
    for number, end in enumerate(ends):
        front = np.array([search.query(end.centre_mm + end.radius_mm * end.normal)[1]])
        while len(front := front[((points[front] - end.centre_mm) @ end.normal > 0) & (owners[front] != number)]):
            far = curves.norm(points[front] - end.centre_mm) > DOME_RADII * end.radius_mm + spacing
            if far.any() or (owners[front] >= 0).any():
                raise SurfaceFault("cannot be capped, as an end runs into another vessel", end.centre_mm)
            owners[front] = number
            front = np.unique(links[front].indices)
        if number not in owners:
            raise SurfaceFault("does not reach an end", end.centre_mm)
    return owners
