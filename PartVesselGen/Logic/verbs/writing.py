"""A case as files."""

import math
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from PartVesselGen.Logic.formats.atomic import atomic, protect
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.meshes import write_meshes
from PartVesselGen.Logic.formats.stl import write_stl
from PartVesselGen.Logic.formats.swc import write_swc
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.raster import rasterise
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.verbs.inputs import Input, paths_of, source_of
from PartVesselGen.Logic.verbs.loading import as_case
from PartVesselGen.Logic.vessels.case import Case
from PartVesselGen.Logic.vessels.mesh import merged

FORMATS = ("vtp", "swc", "stl", "nii.gz", "nrrd", "mrb", "png", "meshes")


def has_mrml() -> bool:
    """Whether scenes can be made in this process."""
    try:
        from PartVesselGen.Logic.scene.standalone import has_logics
    except ImportError:
        return False
    return has_logics()


@dataclass(frozen=True)
class Output:
    """Where cases go, and in which formats."""

    folder: Path
    formats: tuple[str, ...]
    spacing_mm: float | None = None

    @classmethod
    def of(cls, folder: str | os.PathLike[str], formats: str | Sequence[str], spacing_mm: float | None) -> "Output":
        names = formats.split(",") if isinstance(formats, str) else formats
        chosen = tuple(dict.fromkeys(name.strip().lower().lstrip(".") for name in names))
        for name in chosen or ("",):
            if name not in FORMATS:
                raise InputError(f"there is no format {name!r}. Choose from {', '.join(FORMATS)}.")
        if "mrb" in chosen and not has_mrml():
            raise InputError("scenes need MRML. Run in Slicer, install the `scene` extra, or leave out mrb.")
        if spacing_mm is not None and not 0 < spacing_mm < math.inf:
            raise InputError(f"the spacing is {spacing_mm} mm. Give a number above 0.")
        if Path(folder).is_file():
            raise InputError(f"{folder}: it is a file. Give a folder for --out.")
        return cls(Path(folder), chosen, spacing_mm)

    def paths(self, name: str) -> list[Path]:
        if any(separator in name for separator in (os.sep, "/")):
            raise InputError(f"{name}: a case's name cannot hold a slash. Rename the case.")
        return [self.folder / f"{name}.{suffix}" for suffix in self.formats]

    def write(self, case: Case) -> None:
        """All of the case's files, or none."""
        with ExitStack() as stack:
            for suffix, path in zip(self.formats, self.paths(case.name), strict=True):
                _write(case, suffix, stack.enter_context(atomic(path)), self.spacing_mm)


def write_case(case: Input, path: str | os.PathLike[str], spacing_mm: float | None = None) -> None:
    """Write one file, in the format that its name ends in."""
    path = Path(path)
    suffix = "nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix
    (suffix,) = Output.of(path.parent, [suffix], spacing_mm).formats
    protect(paths_of([source_of(case)]), [path])
    case = as_case(case)
    with atomic(path) as scratch:
        _write(case, suffix, scratch, spacing_mm)


def _write(case: Case, suffix: str, path: Path, spacing_mm: float | None) -> None:
    match suffix:
        case "vtp":
            write_vtp(case, path)
        case "swc":
            write_swc(case, path)
        case "stl":
            write_stl(merged([tree_surface(tree) for tree in case.pieces]), case.origin, path)
        case "meshes":
            write_meshes((tree_surface(tree) for tree in case.pieces), path)
        case "nii.gz" | "nrrd":
            write_label_volume(rasterise(case, spacing_mm), path, case.origin)
        case "png":
            from PartVesselGen.Logic.surfaces.picture import draw_cases

            draw_cases([case], path)
        case "mrb":
            from PartVesselGen.Logic.scene.standalone import write_scene

            write_scene(case, path)
