"""Steady flow through one `cfd` folder, in OpenFOAM. docs/cfd.md explains the recipe.

For a folder of your own: python -m benchmarks.openfoam CASE/TREE WORK
"""

import csv
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.polydata_files import read_polydata

INFLOW_M3_S, VISCOSITY_M2_S = 1e-6, 3.3e-6
CELLS_PER_DIAMETER, LEVELS, STEPS = 6, 3, 300
"""Cells across the narrowest cap, and how often the background grid is halved to reach that size."""


def run() -> None:
    if not shutil.which("simpleFoam"):
        print("\nThe openfoam benchmark needs OpenFOAM: apt-get install openfoam.")
        return
    with tempfile.TemporaryDirectory() as name:
        stenosis = "vessel=LAD,severity=50,length=10,at=15"
        api.generate("coronary", 2, 0, Path(name, "cases"), "cfd", extension_diameters=2, stenosis=stenosis)
        row, seconds = timed(solve, Path(name, "cases", "0001", "left-coronary"), Path(name, "work"))
    show("OpenFOAM, on a generated left coronary tree with a 50% stenosis", [row | {"seconds": seconds}])


def solve(folder: Path, work: Path) -> dict[str, Any]:
    with (folder / "faces.csv").open(encoding="utf-8") as file:
        faces = list(csv.DictReader(file))
    names = [face["name"] for face in faces]
    (work / "constant" / "triSurface").mkdir(parents=True)
    for name in names:
        shutil.copy(folder / f"{name}.stl", work / "constant" / "triSurface")
    _write(work, _mesh_settings(folder, faces) | _SOLVER)
    _call(work, "blockMesh")
    _call(work, "snappyHexMesh", "-overwrite")
    _call(work, "transformPoints", "-scale", "(0.001 0.001 0.001)")
    _write(work, _FIELDS)
    log = _call(work, "simpleFoam")
    patches = re.findall(r"(\w+)\s*\{[^{}]*?value\s+([^;]*);", _latest(work, "phi").partition("boundaryField")[2])
    flows = {name: _total(values) for name, values in patches}
    outflow = sum(flows.get(name, 0) for name in names[2:])
    return {
        "cells": int(re.findall(r"nCells:\s*(\d+)", (work / "constant/polyMesh/owner").read_text()[:2000])[0]),
        "iterations": len(re.findall(r"^Time = ", log, re.MULTILINE)),
        "converged": "solution converged" in log,
        "outlets with flow": f"{sum(flows.get(name, 0) > 0 for name in names[2:])} of {len(names) - 2}",
        "in, ml/s": -1e6 * flows["inlet"],
        "out, ml/s": 1e6 * outflow,
        "difference %": 100 * abs(outflow / flows["inlet"] + 1),
    }


def _mesh_settings(folder: Path, faces: list[dict[str, str]]) -> dict[str, str]:
    centre, normal = (
        np.array([float(faces[1][key.format(x)]) for x in "xyz"]) for key in ("centre_{}_mm", "normal_{}")
    )
    diameters = [2 * (float(face["area_mm2"]) / np.pi) ** 0.5 for face in faces[1:]]
    cell = min(diameters) / CELLS_PER_DIAMETER * 2**LEVELS
    low, high = np.reshape(read_polydata(folder / "model.vtp", ".vtp")[0].GetBounds(), (3, 2)).T + np.array(
        [[-cell], [cell]]
    )
    counts = np.ceil((high - low) / cell).astype(int)
    order = (0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)
    corners = " ".join(_vector(low + cell * counts * corner) for corner in order)
    surfaces = " ".join(f"{face['name']}.stl {{type triSurfaceMesh; name {face['name']};}}" for face in faces)
    kinds = {face["name"]: "wall" if face["type"] == "wall" else "patch" for face in faces}
    patches = " ".join(f"{name} {{level ({LEVELS} {LEVELS}); patchInfo {{type {k};}}}}" for name, k in kinds.items())
    return {
        "system/blockMeshDict": f"""
            vertices ({corners}); boundary ();
            blocks (hex (0 1 2 3 4 5 6 7) {_vector(counts)} simpleGrading (1 1 1));""",
        "system/snappyHexMeshDict": f"""
            castellatedMesh true; snap true; addLayers false; mergeTolerance 1e-6; geometry {{{surfaces}}}
            castellatedMeshControls {{
                maxLocalCells 5000000; maxGlobalCells 5000000; minRefinementCells 0; nCellsBetweenLevels 1; features ();
                refinementSurfaces {{{patches}}} refinementRegions {{}} resolveFeatureAngle 30;
                locationInMesh {_vector(centre - 0.37 * diameters[0] * normal)}; allowFreeStandingZoneFaces true; }}
            snapControls {{nSmoothPatch 2; tolerance 2; nSolveIter 15; nRelaxIter 3;}}
            addLayersControls {{}}
            meshQualityControls {{
                maxNonOrtho 65; maxBoundarySkewness 20; maxInternalSkewness 4; maxConcave 80; minVol 1e-13;
                minTetQuality 1e-15; minArea -1; minTwist 0.02; minDeterminant 0.001; minFaceWeight 0.05;
                minVolRatio 0.01; minTriangleTwist -1; nSmoothScale 4; errorReduction 0.75; }}""",
    }


_SOLVER = {
    "system/controlDict": f"""
        startFrom startTime; startTime 0; stopAt endTime; endTime {STEPS}; deltaT 1;
        writeControl timeStep; writeInterval {STEPS}; writeFormat ascii; writePrecision 9;""",
    "system/fvSchemes": """
        ddtSchemes {default steadyState;} gradSchemes {default Gauss linear;}
        divSchemes {default Gauss linear; div(phi,U) bounded Gauss linearUpwind grad(U);}
        laplacianSchemes {default Gauss linear corrected;} interpolationSchemes {default linear;}
        snGradSchemes {default corrected;}""",
    "system/fvSolution": """
        solvers {p {solver GAMG; smoother GaussSeidel; tolerance 1e-8; relTol 0.05;}
                 U {solver smoothSolver; smoother symGaussSeidel; tolerance 1e-8; relTol 0.1;}}
        SIMPLE {consistent yes; residualControl {p 1e-4; U 1e-4;}} relaxationFactors {equations {U 0.9;}}""",
    "constant/transportProperties": f"transportModel Newtonian; nu {VISCOSITY_M2_S};",
    "constant/turbulenceProperties": "simulationType laminar;",
}
_FIELDS = {
    "0/U": f"""
        dimensions [0 1 -1 0 0 0 0]; internalField uniform (0 0 0);
        boundaryField {{".*" {{type noSlip;}} "outlet.*" {{type zeroGradient;}}
            inlet {{type flowRateInletVelocity; volumetricFlowRate {INFLOW_M3_S}; value uniform (0 0 0);}}}}""",
    "0/p": """
        dimensions [0 2 -2 0 0 0 0]; internalField uniform 0;
        boundaryField {".*" {type zeroGradient;} "outlet.*" {type fixedValue; value uniform 0;}}""",
}


def _vector(values: Any) -> str:
    return f"({' '.join(map(str, values))})"


def _write(work: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (path := work / name).parent.mkdir(exist_ok=True)
        kind = {"U": "volVectorField", "p": "volScalarField"}.get(path.name, "dictionary")
        path.write_text(f"FoamFile {{version 2.0; format ascii; class {kind}; object {path.name};}}\n{text}\n")


def _call(work: Path, *command: str) -> str:
    environment = {"WM_PROJECT_DIR": "/usr/share/openfoam"} | dict(os.environ)
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    (work / f"log.{command[0]}").write_text(done.stdout + done.stderr)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout


def _latest(work: Path, field: str) -> str:
    return max(work.glob(f"[1-9]*/{field}"), key=lambda path: int(path.parent.name)).read_text()


def _total(values: str) -> float:
    return sum(map(float, values.partition("(")[2].rstrip(") \n").split()))


if __name__ == "__main__":
    print(solve(Path(sys.argv[1]), Path(sys.argv[2])))
