"""Volume meshes of diseased hearts: whether each is valid as read back by meshio, and what checkMesh says."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from benchmarks.common import show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.runtime import InputError
from PartVesselGen.Logic.vessels.volume_mesh import tetrahedron_volumes

MESHES = 50
CHECKED_HEARTS = 3
_CONTROL = "FoamFile {version 2.0; format ascii; class dictionary; object %s;}\n"
_SYSTEM = {
    "controlDict": "deltaT 1; writeInterval 1;",
    "fvSchemes": "divSchemes {} gradSchemes {} laplacianSchemes {}",
    "fvSolution": "",
}


def run() -> None:
    rows: list[dict[str, Any]] = []
    failures = []
    for number, heart in enumerate(api.generate("coronary", MESHES, seed=13, disease="population")):
        if len(rows) >= MESHES:
            break
        with tempfile.TemporaryDirectory() as scratch:
            try:
                _, seconds = timed(api.write_case, heart, Path(scratch, "heart.mesh"))
            except InputError as error:
                failures.append(str(error))
                continue
            for folder in sorted(Path(scratch, "heart.mesh").iterdir()):
                rows.append(_judged(folder, number < CHECKED_HEARTS) | {"s for its heart": seconds})
                print(number, rows[-1], flush=True)
    summary = {
        "meshes": len(rows),
        "hearts that failed": len(failures),
        "with an inverted cell": sum(row["inverted"] > 0 for row in rows),
        "tetrahedra, median": np.median([row["tetrahedra"] for row in rows]),
        "s for a heart, median": np.median([row["s for its heart"] for row in rows]),
    }
    show("The trees of diseased hearts", [summary])
    show("checkMesh", [row for row in rows if "checkMesh" in row])
    print(*failures, sep="\n")


def _judged(folder: Path, runs_check: bool) -> dict[str, Any]:
    mesh = meshio.read(folder / "mesh-complete.mesh.vtu")
    volumes = tetrahedron_volumes(mesh.points, mesh.cells_dict["tetra"])
    row: dict[str, Any] = {"tetrahedra": len(volumes), "inverted": int((volumes <= 0).sum())}
    if runs_check and shutil.which("checkMesh"):
        row["named faces"] = len(meshio.read(folder / "mesh.msh", "gmsh").field_data) - 1
        (folder / "system").mkdir()
        for name, text in _SYSTEM.items():
            (folder / "system" / name).write_text(_CONTROL % name + text)
        subprocess.run(["gmshToFoam", "mesh.msh"], cwd=folder, check=True, capture_output=True)
        report = subprocess.run(["checkMesh"], cwd=folder, check=True, capture_output=True, text=True).stdout
        row["checkMesh"] = re.findall(r"Mesh OK|Failed \d+", report)[-1]
        row["most non-orthogonal"] = float(re.findall(r"non-orthogonality Max: ([\d.]+)", report)[-1])
    return row
