"""The cache of compiled kernels."""

import shutil
import subprocess
import sys

KERNEL = """
from PartVesselGen.Logic.runtime.compiled import kernel
from PartVesselGen.Logic.other import constant

@kernel
def answer():
    return constant()
"""
SUBROUTINE = """
from PartVesselGen.Logic.runtime.compiled import subroutine

@subroutine
def constant():
    return {}
"""


def test_a_kernel_is_cached_until_a_subroutine_in_another_file_changes(repository, tmp_path):
    logic = tmp_path / "PartVesselGen" / "Logic"
    shutil.copytree(repository / "PartVesselGen" / "Logic" / "runtime", logic / "runtime")
    for package in logic, logic.parent:
        (package / "__init__.py").touch()
    (logic / "own.py").write_text(KERNEL)
    caches = []
    for value in 1, 1, 22:
        (logic / "other.py").write_text(SUBROUTINE.format(value))
        command = [sys.executable, "-c", "from PartVesselGen.Logic.own import answer; print(answer())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == value
        caches.append({(path, path.stat().st_mtime_ns) for path in logic.glob("__pycache__/*.nbc")})
    assert caches[0] and caches[0] == caches[1]
