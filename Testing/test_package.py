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


def test_the_module_loads_as_slicer_loads_it_without_torch_and_reloads(repository, tmp_path):
    code = (
        "import importlib, sys; sys.path.insert(0, sys.argv[1]); sys.modules['torch'] = None;"
        "import PartVesselGen, PartVesselGen.Panel.generate;"
        "assert PartVesselGen.__file__.endswith('PartVesselGen.py');"
        "importlib.reload(PartVesselGen); assert 'PartVesselGen.Panel.generate' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, repository / "PartVesselGen"], cwd=tmp_path).returncode == 0
