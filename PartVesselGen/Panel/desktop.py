"""Every call that only desktop Slicer has."""

import importlib.util
import shutil
import sys

import qt
import slicer

from PartVesselGen.Panel.host import Host

_PACKAGES = ("matplotlib", "safetensors", "tqdm")


def desktop_host() -> Host:
    python = shutil.which("PythonSlicer") or sys.executable
    return Host(qt, slicer.mrmlScene, slicer.util.loadUI, python, _ensure_packages, slicer.util.resetThreeDViews)


def _ensure_packages() -> bool:
    if importlib.util.find_spec("torch") is None:
        if importlib.util.find_spec("PyTorchUtils") is None:
            slicer.util.errorDisplay("Install the PyTorch extension in the Extensions Manager, then restart.")
            return False
        import PyTorchUtils

        if PyTorchUtils.PyTorchUtilsLogic().installTorch(askConfirmation=True) is None:
            return False
    if missing := [name for name in _PACKAGES if importlib.util.find_spec(name) is None]:
        if not slicer.util.confirmOkCancelDisplay(f"PartVesselGen needs {', '.join(missing)}. Install now?"):
            return False
        slicer.util.pip_install(missing)
    return True
