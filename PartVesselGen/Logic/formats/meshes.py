"""A surface for each of a case's pieces, as a child process hands them to a scene. NumPy's `.npz`: RAS, mm."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.runtime.errors import InputError, about
from PartVesselGen.Logic.vessels.mesh import Mesh

_DAMAGED = "it is cut off or not a file of meshes. Export it again."


def write_meshes(meshes: Iterable[Mesh], path: Path) -> None:
    arrays: dict[str, Any] = {}
    for number, mesh in enumerate(meshes):
        arrays[f"points_{number}"] = mesh.points_mm.astype(np.float32)
        arrays[f"triangles_{number}"] = mesh.triangles.astype(np.int32)
    with path.open("wb") as file:  # Given a name, NumPy would add its own suffix.
        np.savez(file, **arrays)


def read_meshes(path: Path) -> list[Mesh]:
    with about(path), Path(path).open("rb") as file:
        try:
            arrays = np.load(file, allow_pickle=False)
            meshes = [Mesh(arrays[f"points_{n}"], arrays[f"triangles_{n}"]) for n in range(len(arrays.files) // 2)]
        except (AttributeError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            raise InputError(_DAMAGED) from None
        if not all(map(_is_whole, meshes)):
            raise InputError(_DAMAGED)
    return meshes


def _is_whole(mesh: Mesh) -> bool:
    """VTK does not check corners, and would crash on one that is not a point."""
    points, corners = mesh.points_mm, mesh.triangles
    shaped = points.shape[1:] == corners.shape[1:] == (3,) and (points.dtype.kind, corners.dtype.kind) == ("f", "i")
    return bool(shaped and corners.size and 0 <= corners.min() <= corners.max() < len(points))
