"""The `stl` surface of a cerebral case against VMTK's poly ball modeller, and how its cost grows."""

from dataclasses import replace
from typing import Any

import numpy as np
from vmtk import vtkvmtk
from vtkmodules.vtkCommonDataModel import vtkPolyData
from vtkmodules.vtkFiltersCore import vtkMarchingCubes

from benchmarks.common import DATA, peak_gb, show, timed
from benchmarks.radii import radius_errors
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.polydata import add_array, points_of, to_mesh
from PartVesselGen.Logic.runtime.subprocess_worker import Worker
from PartVesselGen.Logic.surfaces.surface import case_surface, grid_spacing_mm
from PartVesselGen.Logic.vessels import RADIUS, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import merged

SPHERE_STEP_RADII = 0.4


def run() -> None:
    case = api.read_case(min((DATA / "brava").glob("*.swc")))
    spread = case.with_pieces([tree.transformed(np.eye(3), 300.0 * number) for number, tree in enumerate(case.trees)])
    runs = {
        "stl": (case_surface, case),
        "poly ball, the same cells": (poly_ball, case, 1.0),
        "poly ball, cells 0.7 times as wide": (poly_ball, case, 0.7),
        "stl, the trees 0.5 m apart": (case_surface, spread),
        "stl, one tree": (case_surface, replace(case, trees=case.trees[1:2])),
    }
    table = []
    for route, arguments in runs.items():
        worker = Worker()
        table.append({"route": route} | worker.call(measured, *arguments))
        worker.close()
    show("One BraVa subject", table)


def measured(function: Any, case: api.Case, *arguments: Any) -> dict[str, Any]:
    function(replace(case, trees=case.trees[:1]), *arguments)  # Imports and compilation are not timed.
    mesh, seconds = timed(function, case, *arguments)
    row = {"length, mm": round(sum(tree.length_mm for tree in case.trees)), "seconds": seconds, "peak GB": peak_gb()}
    errors = np.concatenate([radius_errors(tree, mesh) for tree in case.trees])
    return row | {"median radius error %": 100 * np.median(np.abs(errors)), "triangles": len(mesh.triangles)}


def poly_ball(case: api.Case, coarseness: float) -> Mesh:
    """Tree by tree, which spares it the empty space of the whole case's box."""
    meshes = []
    for tree in case.trees:
        lines = [curves.resample_by_step(b.rows, SPHERE_STEP_RADII * b.radii_mm.min()) for b in tree.branches]
        rows, cell, balls = np.concatenate(lines), coarseness * grid_spacing_mm(tree), vtkPolyData()
        balls.SetPoints(points_of(rows[:, :3]))
        add_array(balls.GetPointData(), "Radius", rows[:, RADIUS])
        margin = rows[:, RADIUS].max() + 2 * cell
        low, high = rows[:, :3].min(axis=0) - margin, rows[:, :3].max(axis=0) + margin
        modeller = vtkvmtk.vtkvmtkPolyBallModeller()
        modeller.SetInputData(balls)
        modeller.SetRadiusArrayName("Radius")
        modeller.UsePolyBallLineOff()
        modeller.SetModelBounds(np.column_stack([low, high]).ravel().tolist())
        modeller.SetSampleDimensions((np.ceil((high - low) / cell).astype(int) + 1).tolist())
        cubes = vtkMarchingCubes(compute_normals=False, compute_scalars=False)
        cubes.SetInputConnection(modeller.GetOutputPort())
        cubes.SetValue(0, 0.0)
        cubes.Update()
        meshes.append(to_mesh(cubes.GetOutput()))
    return merged(meshes)
