"""Places cutting planes at a tree's inlet and outlets, and replaces the surface's rounded ends with flat caps there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.surfaces.checks import SurfaceError
from PartVesselGen.Logic.vessels import (
    AREA,
    COLUMNS,
    GREATEST_WIDTH,
    MARK,
    OPENING,
    RADIUS,
    SECTION,
    XYZ,
    XYZR,
    Floats,
    Ints,
    Mesh,
    Tree,
    curves,
)
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.mesh import INLET, WALL, edge_table, sum_by_label
from PartVesselGen.Logic.vessels.roots import cap_length
from PartVesselGen.Logic.vessels.sacs import sac_branches

SHIFTS_RADII = (0, -0.5, 0.5, -1, 1, -2, 2, 3, -3, 4, -5, 6, -8, -12)
"""The offsets from a vessel's end at which a cap is tried, in order. Positive extends the vessel; negative trims it."""
CLEARANCE_RADII, OPENING_CLEARANCE_RADII = 0.6, 0.5
DOME_RADII = 4.0
"""The surface cut off by a cap's plane must lie within this many radii, or else it includes another vessel."""


@dataclass(frozen=True, eq=False)
class CapPlane:
    """The plane, perpendicular to the vessel, at which an inlet or an outlet is cut. Its normal points outwards."""

    vessel: str
    centre_mm: Floats
    normal: Floats
    radius_mm: float
    """At least half of the section's greatest width, if that is flat."""
    end_mm: Floats
    """The end of the centerline before it was trimmed or extended."""
    is_inlet: bool


class _Obstacles:
    """A tree's chains as rows of spheres, with bounding boxes so that an end is tested only against those near."""

    def __init__(self, chains: list[Floats]) -> None:
        self.chains, self.spheres, self._boxes = chains, list(chains), np.zeros((len(chains), 2, 3))
        for number, rows in enumerate(chains):
            self.put(number, rows)

    def put(self, number: int, rows: Floats) -> None:
        self.chains[number], widest = rows, rows[:, RADIUS].max()
        self.spheres[number] = curves.resample_by_step(rows[:, XYZR], curves.median(rows[:, RADIUS]) / 2)
        self._boxes[number] = rows[:, XYZ].min(axis=0) - widest, rows[:, XYZ].max(axis=0) + widest

    def near(self, point_mm: Floats, reach_mm: float) -> Ints:
        return np.flatnonzero(
            (np.abs(point_mm.clip(self._boxes[:, 0], self._boxes[:, 1]) - point_mm) <= reach_mm).all(axis=1)
        )


def place_caps(
    tree: Tree, extension: float = 0.0, margin_mm: float = 0.0, inlets: Sequence[Tree] = ()
) -> tuple[Tree, list[CapPlane], list[str]]:
    """Trim or extend each vessel end to a plane clear of other vessels. Return the tree, the planes and warnings.

    The planes of the root and of the other `inlets`' roots come first.
    Each end gets a straight flow extension of `extension` diameters, if there is room.
    """
    if len(tree.children[-1]) > 1:
        raise InputError("its root lies within a vessel or at a fork, so it has no inlet. Root it at a free end.")
    if tree.length_mm < 2 * tree.rows[:, RADIUS].min():
        raise InputError("it is shorter than it is wide, so it cannot be capped. Check its centerline.")
    roots = {each.root_mm.tobytes() for each in (tree, *inlets)}
    sacs = [sac for sac in sac_branches(tree) if tree.branches[sac].points_mm[-1].tobytes() not in roots]
    branches, ends, closed, shortened = list(tree.branches), [], 0, 0
    tips = [index for index in tree.tips if index not in sacs]
    obstacles = _Obstacles([chain.rows for chain in chains_of(tree)])
    chain_ending_at = {rows[-1].tobytes(): number for number, rows in enumerate(obstacles.chains)}
    for index, sign in [(0, -1), *((tip, 1) for tip in tips)]:
        own = chain_ending_at[tree.branches[index].rows[-1].tobytes()] if sign > 0 else 0
        found = _place_cap(obstacles, own, branches[index].rows[::sign], extension, margin_mm)
        end_mm = branches[index].points_mm[::sign][-1]
        if found is None and end_mm.tobytes() in roots:
            raise InputError("its inlet lies against another vessel, so it cannot be capped. Prune that vessel.")
        if found is None:
            closed += 1
            continue
        rows, normal, complete = found
        shortened += not complete
        obstacles.put(own, np.vstack([obstacles.chains[own][::sign][: -len(branches[index].rows)], rows])[::sign])
        branches[index] = replace(branches[index], rows=rows[::sign])
        place = rows[-1, XYZ], normal, _half_width(rows[-1]), end_mm
        ends.append(CapPlane(branches[index].name, *place, end_mm.tobytes() in roots))
    ends.sort(key=lambda end: not end.is_inlet)
    if ends[-1].is_inlet:
        raise InputError(
            "each of its ends is an inlet, a sac or against another vessel, so it has no outlet. Check it."
        )
    warnings = [f"{closed} tips of {tree.name} lie against other vessels, and stay closed."] * bool(closed)
    warnings += [f"Branch {sac} of {tree.name} is taken for an aneurysm's sac, and stays closed." for sac in sacs]
    warnings += [f"{shortened} extensions of {tree.name} are shorter, to miss other vessels."] * bool(shortened)
    return replace(tree, branches=tuple(branches)), ends, warnings


def _half_width(row: Floats) -> float:
    """A section's radius or, if it is flat, more."""
    return float(np.fmax(row[RADIUS], row[GREATEST_WIDTH] - 2.5 * row[RADIUS]))


def _place_cap(
    obstacles: _Obstacles, own: int, rows: Floats, extension: float, margin: float
) -> tuple[Floats, Floats, bool] | None:
    """Return a terminal branch's adjusted rows, its cap's normal and whether the whole extension fits; else None."""
    length = curves.arc_lengths(rows)[-1]
    end = length - min(cap_length(rows[::-1]) if np.isfinite(rows[-1, AREA]) else 0, length / 3)
    farthest = length + (max(SHIFTS_RADII) + 2 * extension + 1 + CLEARANCE_RADII) * rows[:, RADIUS].max() + margin
    lines = {number: obstacles.spheres[number] for number in obstacles.near(rows[-1, XYZ], farthest)}
    spheres = np.concatenate(list(lines.values()))
    search, width = KDTree(spheres[:, XYZ]), float(curves.at(rows, np.array([end]))[0, RADIUS])
    arcs = np.concatenate([curves.arc_lengths(line) + (0 if n == own else np.inf) for n, line in lines.items()])
    tip = np.where(np.isfinite(arcs), curves.norm(spheres[:, XYZ] - rows[-1, XYZ]), np.inf).argmin()
    arcs = np.abs(arcs - arcs[tip])

    def is_clear(point: Floats, normal: Floats, radius: float, back: float) -> bool:
        reach = (1 + CLEARANCE_RADII) * radius + margin
        near = np.array(search.query_ball_point(point, reach + spheres[:, RADIUS].max()), int)
        near = near[arcs[near] > back + 1.5 * (reach + spheres[near, RADIUS])]
        if rows[-1, MARK] == OPENING:  # The lumen was cut here, so only what reaches past the plane is in the way.
            heights = (spheres[near, XYZ] - point) @ normal + spheres[near, RADIUS]
            near = near[heights > -OPENING_CLEARANCE_RADII * radius - margin]
        return bool((curves.norm(spheres[near, XYZ] - point) > reach + spheres[near, RADIUS]).all())

    for shift in SHIFTS_RADII:
        if (stop := end + min(shift, 0) * width) < 0.3 * length:
            continue
        kept = np.vstack([rows[curves.arc_lengths(rows) < stop - 1e-3 * width], curves.at(rows, np.array([stop]))])
        radius = float(kept[-1, RADIUS])
        normal, out = curves.end_direction(kept, 1.5 * radius), max(shift, 0) * width
        if is_clear(kept[-1, XYZ] + out * normal, normal, radius, length - stop):
            wanted = out + 2 * radius * extension
            while out < wanted and is_clear(
                kept[-1, XYZ] + min(out + radius, wanted) * normal, normal, radius, length - stop
            ):
                out = min(out + radius, wanted)
            added = kept[-1] + np.linspace(0, out, int(2 * out / radius) + 2)[1:, None] * np.pad(
                normal, (0, COLUMNS - 3)
            )
            added[:, RADIUS], added[:, SECTION] = np.fmax(radius, np.sqrt(kept[-1, AREA] / np.pi)), np.nan
            return np.vstack([kept, added]) if out else kept, normal, out >= wanted
    return None


def clip_and_cap(mesh: Mesh, ends: list[CapPlane]) -> tuple[Mesh, Ints]:
    """Clip the mesh at each plane and close the openings. Return the new mesh and each triangle's face id."""
    _, edges, _ = edge_table(mesh.triangles)
    owners = _clipped_vertices(mesh.points_mm, edges, ends)
    normals, centres = (np.array([getattr(end, name) for end in ends]) for name in ("normal", "centre_mm"))
    cut = edges[(owners[edges] >= 0).sum(axis=1) == 1]
    cap, count = owners[cut].max(axis=1), len(owners)
    heights = np.einsum("nei,ni->ne", mesh.points_mm[cut] - centres[cap, None], normals[cap])
    fractions = (heights[:, :1] / (heights[:, :1] - heights[:, 1:])).clip(0.02, 0.98)
    rims = mesh.points_mm[cut[:, 0]] * (1 - fractions) + mesh.points_mm[cut[:, 1]] * fractions
    rim_at = csr_array((np.repeat(count + np.arange(len(cut)), 2), (cut.ravel(), cut[:, ::-1].ravel())), (count, count))
    centroids = sum_by_label(cap, rims) / np.bincount(cap)[:, None]

    removed = owners[mesh.triangles] >= 0
    walls, fans = [mesh.triangles[~removed.any(axis=1)]], []
    for lost in (1, 2):
        # Rotate each clipped triangle's corners to start at the one that is alone on its side of the plane.
        crossing = removed.sum(axis=1) == lost
        order = (removed[crossing] == (lost == 1)).argmax(axis=1)[:, None] + np.arange(3)
        a, b, c = np.take_along_axis(mesh.triangles[crossing], order % 3, axis=1).T
        ab, ca = rim_at[a, b], rim_at[c, a]
        kept = [(ab, b, c), (ab, c, ca)] if lost == 1 else [(a, ab, ca)]
        walls += [np.column_stack(corners) for corners in kept]
        side = (ab, ca) if lost == 1 else (ca, ab)
        fans.append(np.column_stack([*side, count + len(cut) + cap[ab - count]]))
    wall, fan = np.concatenate(walls), np.concatenate(fans)
    whole = Mesh(np.vstack([mesh.points_mm, rims, centroids]), np.vstack([wall, fan]))
    faces = np.append(np.full(len(wall), WALL), fan[:, 2] - count - len(cut) + INLET)
    return whole.part(np.append(owners < 0, np.ones(len(rims) + len(centroids), bool))), faces


def _clipped_vertices(points: Floats, edges: Ints, ends: list[CapPlane]) -> Ints:
    """For each vertex, return the index of the plane that cuts it off, or -1. Each rounded end is flood-filled."""
    owners = np.full(len(points), -1)
    adjacency = csr_array((np.ones(edges.size, bool), (edges.ravel(), edges[:, ::-1].ravel())), (len(points),) * 2)
    search, spacing = KDTree(points), float(curves.norm(points[edges[:, 0]] - points[edges[:, 1]]).max())
    for number, end in enumerate(ends):
        front = np.array([search.query(end.centre_mm + end.radius_mm * end.normal)[1]])
        while len(front := front[((points[front] - end.centre_mm) @ end.normal > 0) & (owners[front] != number)]):
            far = curves.norm(points[front] - end.centre_mm) > DOME_RADII * end.radius_mm + spacing
            if far.any() or (owners[front] >= 0).any():
                raise SurfaceError("cannot be capped, as an end runs into another vessel", end.centre_mm)
            owners[front] = number
            front = np.unique(adjacency[front].indices)
        if number not in owners:
            raise SurfaceError("does not reach an end", end.centre_mm)
    return owners
