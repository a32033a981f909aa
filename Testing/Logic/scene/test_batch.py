import json
import subprocess
import sys

import pytest


@pytest.fixture
def script(repository):
    return repository / "PartVesselGen" / "Resources" / "Scripts" / "run.py"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("-- simulate --count 1 --out made", 0, "1 simulated"),
        ("measure missing.vtp --out table.csv", 2, "no such file"),
        ("-- nonsense", 2, "invalid choice"),
    ],
)
def test_the_script_exits_with_the_commands_status(script, tmp_path, arguments, status, said):
    done = subprocess.run([sys.executable, script, *arguments.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout + done.stderr


def test_commands_on_files_need_neither_mrml_nor_qt(repository, tmp_path):
    code = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys(("slicer", "slicer_core", "qt", "PySide6")))
from PartVesselGen.Logic import api
from PartVesselGen.Logic.pipeline.writing import has_mrml
(case,) = api.simulate(1, 3, "made", "vtp,meshes")
api.write_case(api.prune("made/0000.vtp", "right-coronary"), "left.vtp")
print(has_mrml(), api.rasterise(case, 1.0).labels.max())
print(len(api.measure("left.vtp").trees), api.export("left.vtp", "out").nodes)
"""
    printed = subprocess.check_output([sys.executable, "-c", code, repository], cwd=tmp_path, text=True)
    assert printed.split() == ["False", "2", "1", "[]"]


def test_the_catalog_entry_agrees_with_cmake(repository):
    entry = json.loads((repository / "PartVesselGen.json").read_text())
    cmake = (repository / "CMakeLists.txt").read_text()
    assert f"EXTENSION_DEPENDS {' '.join(entry['build_dependencies'])})" in cmake
    assert f'EXTENSION_CATEGORY "{entry["category"]}"' in cmake
