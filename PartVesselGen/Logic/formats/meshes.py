"""Stores a case's surface meshes in an `.npz` file (RAS mm), so that a child process can pass them to Slicer."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.vessels import Mesh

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
        if not all(map(_is_valid, meshes)):
            raise InputError(_DAMAGED)
    return meshes


def _is_valid(mesh: Mesh) -> bool:
    """Return whether a mesh's arrays have valid shapes, types and vertex indices. VTK crashes on a bad index."""
    points, triangles = mesh.points_mm, mesh.triangles
    if points.shape[1:] != (3,) or triangles.shape[1:] != (3,):
        return False
    if points.dtype.kind != "f" or triangles.dtype.kind != "i":
        return False
    return bool(triangles.size and triangles.min() >= 0 and triangles.max() < len(points))
