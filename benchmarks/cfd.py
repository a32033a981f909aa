"""The `cfd` surfaces of generated and real coronaries: the checks, their radius, and TetGen's tetrahedra."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import tetgen

from benchmarks.common import coronary_masks, show, timed
from benchmarks.radii import radius_errors
from PartVesselGen.Logic import api
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.checks import check_surface
from PartVesselGen.Logic.vessels import Floats, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import FlowSurface

GENERATED, FILLED, SLIVER_DEG = 100, 10, 5.0


def run() -> None:
    cohorts = {
        "generated": api.generate("coronary", GENERATED),
        "real masks": [api.read_case(path, anatomy="coronary") for path in coronary_masks()],
    }
    made = {name: [timed(_surfaces, case) for case in cases] for name, cases in cohorts.items()}
    show("Checks", [{"cohort": name, **_checks(results)} for name, results in made.items()])
    worker, table = Worker(), []
    for name, cases in cohorts.items():
        errors, slivers, failed = [], [], 0
        for case, (surfaces, _) in zip(cases[:FILLED], made[name], strict=False):
            pairs = [(tree, surface.mesh) for tree, surface in zip(case.trees, surfaces, strict=True) if surface]
            errors += [radius_errors(tree, mesh) for tree, mesh in pairs]
            try:
                angles = np.concatenate([worker.call(least_dihedrals, mesh, limit_s=300) for _, mesh in pairs])
                slivers.append(100 * np.mean(angles < SLIVER_DEG))
                failed += len(pairs) < len(surfaces)
            except (RuntimeError, WorkerLost):
                failed += 1
        error = 100 * np.abs(np.concatenate(errors))
        row = {
            "cohort": name,
            "radius error, median %": np.median(error),
            "95th percentile %": np.percentile(error, 95),
        }
        table.append(row | {"filled by TetGen": FILLED - failed, "slivers in the worst, %": max(slivers)})
    worker.close()
    show(f"The first {FILLED} cases", table)


def _surfaces(case: api.Case) -> list[FlowSurface | None]:
    surfaces: list[FlowSurface | None] = []
    for tree in case.trees:
        try:
            surfaces.append(flow_surface(case, tree))
        except api.InputError as error:
            print(f"{case.name}: {error}")
            surfaces.append(None)
    return surfaces


def _checks(results: Sequence[tuple[list[FlowSurface | None], float]]) -> dict[str, Any]:
    genera = [[check_surface(surface.mesh) if surface else None for surface in case] for case, _ in results]
    surfaces = [surface for case, _ in results for surface in case if surface]
    return {
        "cases": len(genera),
        "passing": sum(None not in case for case in genera),
        "with genus 0": sum(set(case) == {0} for case in genera),
        "trees passing": f"{len(surfaces)} of {sum(map(len, genera))}",
        "trees with a closed tip": sum("stay closed" in " ".join(surface.warnings) for surface in surfaces),
        "triangles a case": sum(len(surface.faces) for surface in surfaces) // len(genera),
        "s a case": np.mean([seconds for _, seconds in results]),
    }


def least_dihedrals(mesh: Mesh) -> Floats:
    """Of each tetrahedron, with TetGen's usual quality bound and no new points on the surface."""
    mesher = tetgen.TetGen(mesh.points_mm, mesh.triangles.astype(np.int32))
    points, tetrahedra = mesher.tetrahedralize(switches="pq1.414YQ")[:2]
    corners = points[tetrahedra]
    angles = []
    for a, b in combinations(range(4), 2):
        edge = corners[:, b] - corners[:, a]
        sides = (np.cross(edge, corners[:, c] - corners[:, a]) * 1e6 for c in range(4) if c not in (a, b))
        angles.append(curves.angle_deg(*sides))
    return np.min(angles, axis=0)
