"""The Python packages that the commands need and Slicer lacks, and the versions that pip must keep."""

import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

TORCH_VERSION = ">=2.2"
REQUIREMENTS = (
    "contourpy>=1.0.1",
    "filelock>=3.20",
    "isal>=1.6",
    "Jinja2>=3.1",
    "matplotlib>=3.8",
    "networkx>=3.2",
    "nibabel>=5.2",
    "numba>=0.61",
    "pandas>=2.2",
    "pillow>=8",
    "psutil>=5.9",
    "reportlab>=4",
    "safetensors>=0.4",
    "threadpoolctl>=3.1",
    "tqdm>=4.66",
)
PINNED = ("numpy", "pydicom", "scipy", "SimpleITK", "vmtk", "vtk")
"""Packages that pip must not replace, as Slicer comes with its own copies and depends on them."""
FORMAT_PACKAGES = {"dicom-seg": ("highdicom>=0.25",), "mesh": ("meshio>=5.3.5", "netgen-mesher>=6.2.2404")}
"""The formats that need packages beside those of their command. Each is installed as if it were a command."""
WITHOUT_TORCH = (*FORMAT_PACKAGES, "export", "extract", "flow", "measure", "score", "simulate", "-h", "--help", "")
"""Commands that need no torch, which is a download of several GB."""
WITH_SCAN = "with-scan"
"""Stands for one of those with `scan`, as the network that measures the lumen needs torch."""
WITH_NNUNET = ("segment", "train-segmenter")
"""Commands that need nnU-Net."""
SHIPPED_SEGMENTER = "segment-shipped"
"""Stands for `segment` without a model, which needs only torch."""
NNUNET = "nnunetv2>=2.8.1,<2.9"
NNUNET_TORCH_VERSION = ">=2.7,!=2.9.*"
"""The torch versions for nnU-Net. Older ones cannot read a checkpoint safely, and nnU-Net rules out 2.9."""
TORCH = ("torch", "torchvision")
"""Packages to pin once PyTorchUtils has chosen their builds for the GPU, as pip would replace them."""
NUMPY_FOR_OLD_TORCH = "numpy>=1.26,<2"
FOR_OLD_NUMPY = ("contourpy<1.4", "nibabel<5.5", "numba<0.63", "pandas<3.1")
"""The releases that work with that NumPy and system.

Naming them makes pip replace a later one that is already installed.
"""


def has_old_torch() -> bool:
    """Return whether this is an Intel build for macOS, as Slicer's is.

    PyTorch's last release for that platform is 2.2, which cannot share arrays with NumPy 2. Every command
    then gets NumPy 1, even one without torch, as a later change would break what was installed or started before it.
    """
    return sys.platform == "darwin" and platform.machine() == "x86_64"


def command_of(argv: list[str]) -> str:
    """Return the command for which a command line needs packages."""
    command = argv[0] if argv else ""
    flags = {argument.partition("=")[0] for argument in argv}
    if command in WITHOUT_TORCH and "--scan" in flags:
        return WITH_SCAN
    return SHIPPED_SEGMENTER if command == "segment" and "--model" not in flags else command


def formats_with_packages(argv: list[str]) -> list[str]:
    """Return those of the `FORMAT_PACKAGES` that a command line asks for."""
    words = {word for argument in argv for word in re.split(r"[=,\s]", argument.lower())}
    return [name for name in FORMAT_PACKAGES if name in words]


def requirements(command: str) -> list[str]:
    """Return the pip requirements of a command, except torch."""
    needed = list(REQUIREMENTS)
    if command in WITH_NNUNET:
        needed.append(NNUNET)
    needed += FORMAT_PACKAGES.get(command, ())
    if has_old_torch():
        needed += [NUMPY_FOR_OLD_TORCH, *FOR_OLD_NUMPY]
    return needed


def check_system(command: str) -> None:
    """Refuse a command whose packages cannot be installed on this system."""
    if command in WITH_NNUNET and has_old_torch():
        raise RuntimeError(
            "nnU-Net needs PyTorch 2.7, and Slicer on macOS can have only 2.2. "
            "Use the shipped segmenter, or run `partvesselgen segment` outside Slicer and load its result"
        )


def torch_version(command: str) -> str:
    """Return the version specifier of the torch that a command needs."""
    return NNUNET_TORCH_VERSION if command in WITH_NNUNET else TORCH_VERSION


def check_torch(command: str, version: str) -> None:
    """Refuse a torch that nnU-Net cannot use. pip may not replace it, and would not say what to do."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if command in WITH_NNUNET and (release < (2, 7) or release == (2, 9)):
        raise RuntimeError(
            f"nnU-Net needs PyTorch {NNUNET_TORCH_VERSION}, and this is {version}. "
            "Uninstall it in the PyTorch Utils module, restart Slicer, and try again"
        )


@contextmanager
def pinned_versions(*others: str) -> Iterator[Path]:
    """Yield a pip constraints file that pins `PINNED` and `others` to their installed versions.

    Within the `with` block, the file constrains every pip run, even one that another extension starts.
    """
    pins = {}
    for name in (*PINNED, *others):
        with suppress(metadata.PackageNotFoundError):
            pins[name] = f"{name}=={metadata.version(name)}\n"
    if has_old_torch():
        pins["numpy"] = f"{NUMPY_FOR_OLD_TORCH}\n"
    before = os.environ.get("PIP_CONSTRAINT", "")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "constraints.txt")
        path.write_text("".join(pins.values()))
        os.environ["PIP_CONSTRAINT"] = f"{before} {path.as_uri()}".strip()  # pip splits this at spaces.
        try:
            yield path
        finally:
            os.environ["PIP_CONSTRAINT"] = before
            if not before:
                del os.environ["PIP_CONSTRAINT"]
