"""One input of a command, be it a file, a case or a node, and the digests that tell whose vessels it holds."""

import copy
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from PartVesselGen.Logic.formats.chunked_volume import is_chunked, stat_digest
from PartVesselGen.Logic.formats.nrrd_metaimage import data_files
from PartVesselGen.Logic.runtime import FilePath, InputError
from PartVesselGen.Logic.vessels import Case, LabelVolume

IDENTITY_KEYS = 6
_HASH_FACTORS = np.frombuffer(hashlib.sha384().digest(), "<i8")


@runtime_checkable
class Node(Protocol):
    """An MRML node, recognised without importing MRML."""

    def GetScene(self) -> Any: ...

    def GetNodeTagName(self) -> str: ...


Input = FilePath | Case | Node
Inputs = Input | Iterable[Input]
Subject = list[list[str]]
"""Whom a result is about: for each patient or model, digests of which any one identifies it."""


@dataclass(eq=False)
class Source:
    """An input under the case name that its results get."""

    name: str
    content: Path | Case | Node
    found_in: Path | None = None
    """The folder that the user gave, if the file was found by searching it."""

    @property
    def title(self) -> str:
        """How messages refer to it."""
        return str(self.content) if isinstance(self.content, Path) else self.name

    @property
    def is_chunked(self) -> bool:
        return isinstance(self.content, Path) and is_chunked(self.content)

    @property
    def files(self) -> list[Path]:
        """The files that it is read from, which no output may replace."""
        if isinstance(self.content, Node):
            from PartVesselGen.Logic.scene.inputs import files_of

            return files_of(self.content)
        return [self.content, *data_files(self.content)] if isinstance(self.content, Path) else []

    @property
    def path_digest(self) -> str:
        return path_digest(self.content) if isinstance(self.content, Path) else ""

    @cached_property
    def content_digest(self) -> str:
        """Empty for an input in memory or an unreadable file, which is therefore never skipped as finished."""
        with suppress(OSError):
            if isinstance(self.content, Path):
                return stat_digest(self.content) if self.is_chunked else digest("".join(map(file_digest, self.files)))
        return ""

    @cached_property
    def identity(self) -> list[str]:
        """Digests that identify the patient. A file keeps its identity if it is moved or edited, but not both."""
        if isinstance(self.content, Path):
            return list(filter(None, (self.path_digest, self.content_digest)))
        if isinstance(self.content, Case):
            return case_identity(self.content)
        return [*map(path_digest, self.files), *_node_identity(self.content)]

    def renamed(self, name: str) -> "Source":
        other = copy.copy(self)  # Keeps the digests that are already computed.
        other.name = name
        return other


def cohort_subject(sources: Iterable[Source]) -> Subject:
    """The subject of a result about all these inputs. A folder stays the same cohort as files come and go."""
    return [source.identity + ([path_digest(source.found_in)] if source.found_in else []) for source in sources]


def case_identity(case: Case) -> list[str]:
    """Digests of a few centerline steps and branches, chosen by MinHash so that a correction keeps most of them.

    Each is a pair of points, since two patients may well share a single point, such as a root at the origin.
    """
    lines = [np.rint(branch.points_mm * 1e4).astype(np.int64) for tree in case.trees for branch in tree.branches]
    keys = []
    for pairs in ([(line[:-1], line[1:]) for line in lines], [(line[:1], line[-1:]) for line in lines]):
        undirected = np.concatenate([np.hstack([a + b, abs(a - b)]) for a, b in pairs] or [np.zeros((0, 6), np.int64)])
        keys += undirected[np.argsort(undirected @ _HASH_FACTORS, kind="stable")[:IDENTITY_KEYS]].tolist()
    return [digest(ascii(key)) for key in keys]


def _node_identity(node: Any) -> list[str]:
    from PartVesselGen.Logic.scene.inputs import content_of

    with suppress(InputError):  # Loading it gives the cause.
        if node.IsA("vtkMRMLVolumeNode"):
            voxels = node.GetImageData() and node.GetImageData().GetPointData().GetScalars()
            return [] if voxels is None else [digest(bytes(voxels))]
        if isinstance(content := content_of(node, all_segments=True, radius_mm=1.0), Case):
            return case_identity(content)
        return [digest((content.labels if isinstance(content, LabelVolume) else content.points_mm).tobytes())]
    return []


def scene_for(scene: Any, *inputs: Any) -> Any:
    """Where results go: the scene that was given, or else that of the first node among the inputs, or None."""
    if scene is not None and not hasattr(scene, "GetSubjectHierarchyNode"):
        raise InputError(f"the scene is of type {type(scene).__name__}. Give an MRML scene, such as slicer.mrmlScene.")
    contents = (each.content if isinstance(each, Source) else each for each in inputs)
    scenes = (scene, *(content.GetScene() for content in contents if isinstance(content, Node)))
    return next((each for each in scenes if each is not None), None)


def points_of(point_list: Node) -> list[list[float]]:
    """The RAS points of a markups node."""
    from PartVesselGen.Logic.scene.inputs import points_in

    return list(points_in(point_list).tolist())


def digest(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:24]


def path_digest(path: Path) -> str:
    return digest(ascii(path.resolve()))


def file_digest(path: Path) -> str:
    """A digest of a file's bytes. That of a folder covers every name and byte under it, so any addition shows."""
    if path.is_dir():
        entries = [] if path.is_symlink() else sorted(path.iterdir())
        return digest(ascii([(e.name, file_digest(e) if e.is_dir() or e.is_file() else "") for e in entries]))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]
