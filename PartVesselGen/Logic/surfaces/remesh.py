"""Adaptive isotropic remeshing (Botsch and Kobbelt) of a closed surface with flat caps.

Each iteration splits long edges, collapses short ones, flips edges towards valence 6 and relaxes the vertices.
"""

from collections.abc import Callable

import numpy as np

from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.surfaces.checks import check_topology
from PartVesselGen.Logic.surfaces.remesh_edges import (
    EditableMesh,
    collapse_short_edges,
    flip_edges,
    is_rim_edge,
    split_long_edges,
)
from PartVesselGen.Logic.vessels import Bools, Floats, Ints, Mesh
from PartVesselGen.Logic.vessels.half_edges import corners_of, following
from PartVesselGen.Logic.vessels.mesh import WALL
from PartVesselGen.Logic.vessels.triples import dot, length, minus, normal, plus, row, set_row, times, unit

Field = Callable[[Floats], tuple[Floats, Floats]]
"""Maps points to their signed distances from the wall and the target edge lengths there."""

GRADING = 0.3
"""The largest change in target edge length per unit of distance."""
MAX_STEP_EDGES = 0.3
"""One projection moves a vertex by at most this fraction of the mean length of its edges."""
FAR_STEPS = 0.5
"""A vertex this many projection steps outside the wall is tested for being folded over."""
MIN_SLOPE = 0.3
"""A vertex that may be folded over is projected only if the distance to the wall rises this fast along its normal."""
STOP_FRACTION = 0.01
"""An operation is repeated until the number of edges that it changes is below this fraction of the vertex count."""


class Remesher:
    """A mesh that is being fitted to the wall and to the edge lengths that a `Field` gives."""

    def __init__(self, mesh: Mesh, faces: Ints, planes: Floats, field: Field) -> None:
        """`faces` has each triangle's face id. `planes[id]` is that cap's normal and offset, or zeros for the wall."""
        _, twins = check_topology(mesh)
        _, targets = field(mesh.points_mm)
        is_on_rim = np.zeros(len(targets), bool)
        corners = corners_of(mesh).copy()
        is_on_rim[corners[np.repeat(faces, 3) != faces[twins // 3]]] = True
        self._mesh = EditableMesh(np.array(mesh.points_mm), targets, is_on_rim, corners, twins, faces.astype(np.int64))
        self.planes = planes
        self.field = field
        self.is_narrowing = False
        """Whether parts of the mesh start far outside the wall."""

    @property
    def mesh(self) -> Mesh:
        return Mesh(self._mesh.points, self._mesh.corners.reshape(-1, 3))

    @property
    def faces(self) -> Ints:
        return self._mesh.faces

    def improve(self) -> None:
        """Run one iteration of remeshing."""
        for operation, max_passes in (split_long_edges, 6), (collapse_short_edges, 12), (flip_edges, 3):
            for _ in range(max_passes):
                self._mesh, changed = operation(self._mesh)
                if changed < STOP_FRACTION * len(self._mesh.points):
                    break
        self.relax()
        self.project()

    def relax(self, region: Bools | None = None) -> None:
        """Apply tangential Laplacian smoothing. Given a `region`, move only its vertices, along the normal as well."""
        points = self._mesh.points
        for _ in range(2):
            if region is None:
                points += 0.8 * _pulls(self._mesh, _normals(self._mesh, self.planes))
            else:
                points[region] += 0.6 * _pulls(self._mesh, np.zeros_like(points))[region]
            _snap_to_caps(self._mesh, self.planes)

    def project(self) -> None:
        """Move the vertices along their normals onto the wall, and update the target edge lengths."""
        points = self._mesh.points
        distances, self._mesh.targets[:] = self.field(points)
        max_steps = MAX_STEP_EDGES * _mean_edge_lengths(self._mesh)
        normals = _normals(self._mesh, self.planes)
        is_folded = np.zeros(len(points), bool)
        if self.is_narrowing:
            is_folded = self._folded_vertices(normals, distances, max_steps)
        steps = np.where(is_folded, 0.0, np.clip(distances, -max_steps, max_steps))
        points -= normals * steps[:, None]
        if is_folded.any():
            self.relax(self.dilated(is_folded))
        _snap_to_caps(self._mesh, self.planes)
        _limit_grading(self._mesh)

    def dilated(self, region: Bools) -> Bools:
        """Return a boolean selection of vertices, grown by one ring of neighbours."""
        corners = self._mesh.corners
        grown = region.copy()
        grown[corners[self._mesh.twins[region[corners]]]] = True
        return grown

    def _folded_vertices(self, normals: Floats, distances: Floats, steps: Floats) -> Bools:
        """Mark the vertices outside the wall that face the wrong way. Projection would blow them up into a bubble."""
        is_far = distances > FAR_STEPS * steps
        is_far[self.mesh.triangles[self.faces != WALL]] = False
        far = np.flatnonzero(is_far)
        probe_steps = 0.1
        probed_distances, _ = self.field(self._mesh.points[far] + probe_steps * steps[far, None] * normals[far])
        is_folded = np.zeros(len(distances), bool)
        is_folded[far] = probed_distances - distances[far] < MIN_SLOPE * probe_steps * steps[far]
        return is_folded


@kernel
def _pulls(mesh: EditableMesh, normals: Floats) -> Floats:
    """Return the move of each vertex to the weighted mean of its neighbours, less its part along the normal."""
    points, targets, is_on_rim, corners, twins, faces = mesh
    pulls = np.zeros(points.shape)
    weights = np.zeros(len(points))
    for edge in range(len(corners)):
        vertex, neighbour = corners[edge], corners[following(edge)]
        # A vertex on a cap's rim is pulled only by its neighbours along that rim.
        if not is_on_rim[vertex] or is_rim_edge(faces, twins, edge):
            weight = 1 / targets[neighbour]
            weights[vertex] += weight
            set_row(pulls, vertex, plus(row(pulls, vertex), times(row(points, neighbour), weight)))
    for vertex in range(len(points)):
        pull = minus(times(row(pulls, vertex), 1 / weights[vertex]), row(points, vertex))
        set_row(pulls, vertex, minus(pull, times(row(normals, vertex), dot(pull, row(normals, vertex)))))
    return pulls


@kernel
def _normals(mesh: EditableMesh, planes: Floats) -> Floats:
    """Return the wall's vertex normals. On a cap's rim they lie in its plane, and inside a cap they are zero."""
    points, _, _, corners, _, faces = mesh
    normals = np.zeros(points.shape)
    vertex_faces = np.full(len(points), WALL)
    for triangle in range(len(faces)):
        a, b, c = corners[3 * triangle], corners[3 * triangle + 1], corners[3 * triangle + 2]
        own = normal(row(points, a), row(points, b), row(points, c))
        for vertex in a, b, c:
            if faces[triangle] == WALL:
                set_row(normals, vertex, plus(row(normals, vertex), own))
            else:
                vertex_faces[vertex] = faces[triangle]
    for vertex in range(len(points)):
        total, of_cap = row(normals, vertex), row(planes, vertex_faces[vertex])
        set_row(normals, vertex, unit(minus(total, times(of_cap, dot(total, of_cap)))))
    return normals


@kernel
def _snap_to_caps(mesh: EditableMesh, planes: Floats) -> None:
    """Move the vertices of each cap back into its plane."""
    points, _, _, corners, _, faces = mesh
    for triangle in range(len(faces)):
        face = faces[triangle]
        if face != WALL:
            for vertex in corners[3 * triangle : 3 * triangle + 3]:
                height = dot(row(points, vertex), row(planes, face)) - planes[face, 3]
                set_row(points, vertex, minus(row(points, vertex), times(row(planes, face), height)))


@kernel
def _mean_edge_lengths(mesh: EditableMesh) -> Floats:
    points, _, _, corners, _, _ = mesh
    means = np.zeros(len(points))
    counts = np.zeros(len(points))
    for edge in range(len(corners)):
        vertex = corners[edge]
        means[vertex] += length(minus(row(points, vertex), row(points, corners[following(edge)])))
        counts[vertex] += 1
    for vertex in range(len(points)):
        means[vertex] /= counts[vertex]
    return means


@kernel
def _limit_grading(mesh: EditableMesh) -> None:
    """Lower the target edge lengths that exceed a neighbour's by more than `GRADING` allows."""
    points, targets, _, corners, _, _ = mesh
    for _sweep in range(4):
        for edge in range(len(corners)):
            vertex, neighbour = corners[edge], corners[following(edge)]
            if targets[vertex] > targets[neighbour]:
                distance = length(minus(row(points, vertex), row(points, neighbour)))
                targets[vertex] = min(targets[vertex], targets[neighbour] + GRADING * distance)
