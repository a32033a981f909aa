"""A case as files."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from PartVesselGen.Logic.formats.atomic import atomic, protect
from PartVesselGen.Logic.formats.cfd import write_flow_surface
from PartVesselGen.Logic.formats.file_names import file_stem
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.meshes import write_meshes
from PartVesselGen.Logic.formats.stl import write_stl
from PartVesselGen.Logic.formats.swc import write_swc
from PartVesselGen.Logic.formats.vtp import write_vtp
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.phantom import phantom
from PartVesselGen.Logic.surfaces.raster import rasterise
from PartVesselGen.Logic.surfaces.surface import case_surface, tree_surface
from PartVesselGen.Logic.verbs.inputs import Input, free_name, paths_of, source_of
from PartVesselGen.Logic.verbs.loading import as_case
from PartVesselGen.Logic.vessels.case import Case, Tree

log = logging.getLogger(__name__)

FORMATS = ("vtp", "swc", "stl", "nii.gz", "nrrd", "mrb", "png", "meshes", "cfd", "phantom")
EXTENSION, EDGE, WALL_MM = 0.0, 0.4, 1.0
EXTENSIONS, EDGES, WALLS_MM = (0.0, 50.0), (0.1, 0.8), (0.05, 20.0)


def format_names(formats: str | Sequence[str]) -> tuple[str, ...]:
    names = formats.split(",") if isinstance(formats, str) else formats
    return tuple(dict.fromkeys(name.strip().lower().lstrip(".") for name in names))


def has_mrml() -> bool:
    """Whether scenes can be made in this process."""
    try:
        from PartVesselGen.Logic.scene.standalone import has_logics
    except ImportError:
        return False
    return has_logics()


@dataclass(frozen=True)
class Sizes:
    """What shapes a file, apart from its case."""

    spacing_mm: float | None = None
    extension_diameters: float = EXTENSION
    edge_radii: float = EDGE
    wall_mm: float = WALL_MM

    def __post_init__(self) -> None:
        if self.spacing_mm is not None and not 0 < self.spacing_mm < math.inf:
            raise InputError(f"the spacing is {self.spacing_mm} mm. Give a number above 0.")
        for name, value, (least, most), unit in (
            ("extension", self.extension_diameters, EXTENSIONS, "diameters"),
            ("edge", self.edge_radii, EDGES, "radii"),
            ("wall", self.wall_mm, WALLS_MM, "mm"),
        ):
            if not least <= value <= most:
                raise InputError(f"--{name} is {value}. Give {least:g} to {most:g} {unit}.")


@dataclass(frozen=True)
class Output:
    """Where cases go, and in which formats."""

    folder: Path
    formats: tuple[str, ...]
    sizes: Sizes = Sizes()

    @classmethod
    def of(cls, folder: str | os.PathLike[str], formats: str | Sequence[str], sizes: Sizes) -> "Output":
        chosen = format_names(formats)
        for name in chosen or ("",):
            if name not in FORMATS:
                raise InputError(f"there is no format {name!r}. Choose from {', '.join(FORMATS)}.")
        if "mrb" in chosen and not has_mrml():
            raise InputError("scenes need MRML. Run in Slicer, install the `scene` extra, or leave out mrb.")
        if Path(folder).is_file():
            raise InputError(f"{folder}: it is a file. Give a folder for --out.")
        return cls(Path(folder), chosen, sizes)

    def path(self, name: str, suffix: str) -> Path:
        if any(separator in name for separator in (os.sep, "/")):
            raise InputError(f"{name}: a case's name cannot hold a slash. Rename the case.")
        return self.folder / (name if suffix == "cfd" else f"{name}.{suffix}")

    def paths(self, name: str) -> list[Path]:
        return [self.path(name, suffix) for suffix in self.formats]

    def write(self, case: Case, check_replaceable: Callable[[], None]) -> list[str]:
        """All of the case's files, or none. Returns the warnings."""
        check_replaceable()
        warnings = []
        with ExitStack() as stack:
            for suffix, path in zip(self.formats, self.paths(case.name), strict=True):
                warnings += _write(case, suffix, stack.enter_context(atomic(path)), self.sizes)
            check_replaceable()  # Meshing takes long enough for a solver to have started in the old folder.
        return warnings


def write_case(
    case: Input,
    path: str | os.PathLike[str],
    spacing_mm: float | None = None,
    *,
    format: str | None = None,
    extension_diameters: float = EXTENSION,
    edge_radii: float = EDGE,
    wall_mm: float = WALL_MM,
) -> None:
    """Write one file, in the format that its name ends in unless one is given. `cfd` and `phantom` make a folder."""
    path, sizes = Path(path), Sizes(spacing_mm, extension_diameters, edge_radii, wall_mm)
    suffix = format or ("nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix)
    (suffix,) = Output.of(path.parent, [suffix], sizes).formats
    protect(paths_of([source_of(case)]), [path])
    if suffix in ("cfd", "phantom") and os.path.lexists(path):
        raise InputError(f"{path}: it is already there. Move it away, or choose another name.", named=True)
    case = as_case(case)
    with atomic(path) as scratch:
        for warning in _write(case, suffix, scratch, sizes):
            log.warning("%s: %s", path, warning)


def _write(case: Case, suffix: str, path: Path, sizes: Sizes) -> list[str]:
    match suffix:
        case "cfd" | "phantom":
            return _write_folder(case, suffix, path, sizes)
        case "vtp":
            write_vtp(case, path)
        case "swc":
            write_swc(case, path)
        case "stl":
            write_stl(case_surface(case), case.origin, path)
        case "meshes":
            write_meshes(() if case.is_network else map(tree_surface, case.pieces), path)
        case "nii.gz" | "nrrd":
            write_label_volume(rasterise(case, sizes.spacing_mm), path, case.origin)
        case "png":
            from PartVesselGen.Logic.plotting.render import draw_cases

            draw_cases([case], path)
        case "mrb":
            from PartVesselGen.Logic.scene.standalone import write_scene

            write_scene(case, path)
    return []


def _write_folder(case: Case, suffix: str, folder: Path, sizes: Sizes) -> list[str]:
    folder.mkdir()
    warnings: list[str] = []
    for stem, tree in _by_stem(case.trees).items():
        if suffix == "cfd":
            surface = flow_surface(case, tree, sizes.extension_diameters, sizes.edge_radii)
            write_flow_surface(surface, case.origin, folder / stem)
            warnings += surface.warnings
        else:
            write_stl(phantom(case, tree, sizes.wall_mm), case.origin, folder / f"{stem}.stl")
    if case.loose:
        warnings.append(f"Loose pieces left out of {suffix}, as they have no inlet: {len(case.loose)}.")
    return warnings


def _by_stem(trees: Sequence[Tree]) -> dict[str, Tree]:
    """Names that differ only in what a file system forbids or ignores still get a place each."""
    stems: dict[str, Tree] = {}
    for tree in trees:
        stems[free_name(file_stem(tree.name or "tree"), {stem.casefold() for stem in stems})] = tree
    return stems
