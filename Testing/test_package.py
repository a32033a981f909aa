import os
import re
import shutil
import subprocess
import sys
import zipfile


def shipped_files(repository):
    folder = repository / "PartVesselGen"
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in files} - {"CMakeLists.txt"}


def test_cmake_lists_every_script_and_resource(repository):
    text = (repository / "PartVesselGen" / "CMakeLists.txt").read_text()
    listed = re.findall(r"set\(MODULE_PYTHON_(?:SCRIPTS|RESOURCES)(.*?)\)", text, re.DOTALL)
    assert set(" ".join(listed).split()) == shipped_files(repository)


def test_the_wheel_is_complete_and_runs_outside_the_checkout(repository, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(repository / "PartVesselGen", source / "PartVesselGen")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(repository / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {f"PartVesselGen/{name}" for name in shipped_files(repository)} <= set(wheel.namelist())
        wheel.extractall(site)
    code = "from PartVesselGen.Logic import api; api.generate('cerebral', out='out'); print(api.__file__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(site)) and (tmp_path / "out" / "0000.vtp").exists()


LOAD_AS_SLICER = """
import importlib.util, sys
from types import SimpleNamespace
from unittest.mock import Mock
sys.modules.update(dict.fromkeys(["torch", "tqdm", "matplotlib", "jinja2", "isal", "numba", "safetensors"]))
import slicer

class Shell:
    def __init__(self, parent): self.layout = parent
    def setup(self): pass

slicer.app, sys.modules["qt"] = Mock(), Mock()
names = "ScriptedLoadableModule", "ScriptedLoadableModuleWidget", "ScriptedLoadableModuleTest"
sys.modules["slicer.ScriptedLoadableModule"] = SimpleNamespace(**dict.fromkeys(names, Shell))
for load in ("first", "Reload"):
    spec = importlib.util.spec_from_file_location("PartVesselGen", sys.argv[1] + "/PartVesselGen/PartVesselGen.py")
    module = sys.modules["PartVesselGen"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.PartVesselGen(Mock())
    assert not any(name.startswith("PartVesselGen.Logic") for name in sys.modules), "Slicer would start slowly"
    sys.path.append(sys.argv[1])
    from PartVesselGen.Logic.scene.standalone import StandaloneScene
    from Testing.Panel.hosting import make_host
    standalone = StandaloneScene()
    module.desktop.desktop_host = lambda: make_host(standalone.scene)
    widget = module.PartVesselGenWidget(Mock())
    widget.setup()
    widget.cleanup()
"""


def test_the_module_and_its_panel_load_and_reload_with_only_the_packages_that_slicer_has(repository, tmp_path):
    subprocess.run([sys.executable, "-c", LOAD_AS_SLICER, repository], cwd=tmp_path, check=True)
