"""The time of `cfd` beside VMTK's own capping and remeshing, to the same edge length."""

import numpy as np
from scipy.spatial import KDTree
from vmtk import vtkvmtk
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersCore import vtkTriangleFilter

from benchmarks.common import held_out_masks, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.polydata import add_array, to_mesh, to_polydata
from PartVesselGen.Logic.surfaces.caps import clip_and_cap, place_caps
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.checks import check_surface
from PartVesselGen.Logic.vessels import RADIUS, XYZ, Mesh, Tree
from PartVesselGen.Logic.vessels.mesh import WALL

EDGE_RADII = 0.4


def run() -> None:
    """One right coronary tree of each kind, as VMTK takes a minute for each."""
    cases = {
        "generated": api.generate("coronary", seed=1)[0],
        "a real mask": api.read_case(held_out_masks()[0], anatomy="coronary"),
    }
    table = []
    for name, case in cases.items():
        surface, seconds = timed(flow_surface, case, tree := case["right-coronary"], edge_radii=EDGE_RADII)
        results = {"cfd": (surface.mesh, seconds), "VMTK": timed(with_vmtk, _open_wall(tree), tree)}
        table += [
            {"tree": name, "route": route, "seconds": taken, "triangles": len(mesh.triangles), "passes": _passes(mesh)}
            for route, (mesh, taken) in results.items()
        ]
    show("Surfaces for flow. VMTK is given the open wall, whose making is not timed", table)


def _open_wall(tree: Tree) -> Mesh:
    trimmed, ends, _ = place_caps(tree)
    mesh, faces = clip_and_cap(api.tree_surface(trimmed), ends)
    wall = Mesh(mesh.points_mm, mesh.triangles[faces == WALL])
    return wall.part(np.isin(np.arange(len(wall.points_mm)), wall.triangles))


def with_vmtk(wall: Mesh, tree: Tree) -> Mesh:
    """The surface steps of vmtkmeshgenerator: flat caps, then ten rounds of remeshing to a local edge length."""
    capper = vtkvmtk.vtkvmtkSimpleCapPolyData()
    capper.SetInputData(to_polydata(wall))
    capper.SetCellEntityIdsArrayName("Face")
    capper.Update()
    capped = vtkTriangleFilter()(capper.GetOutput())
    radii = tree.rows[KDTree(tree.rows[:, XYZ]).query(vtk_to_numpy(capped.GetPoints().GetData()))[1], RADIUS]
    add_array(capped.GetPointData(), "TargetArea", 3**0.5 / 4 * (EDGE_RADII * radii) ** 2)
    remeshing = vtkvmtk.vtkvmtkPolyDataSurfaceRemeshing()
    remeshing.SetInputData(capped)
    remeshing.SetCellEntityIdsArrayName("Face")
    remeshing.SetElementSizeModeToTargetAreaArray()
    remeshing.SetTargetAreaArrayName("TargetArea")
    remeshing.SetNumberOfIterations(10)
    remeshing.Update()
    return to_mesh(remeshing.GetOutput())


def _passes(mesh: Mesh) -> bool:
    try:
        check_surface(mesh)
    except api.InputError:
        return False
    return True
