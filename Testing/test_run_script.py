"""`./run` on a PATH that holds only stand-ins for Python, which install nothing."""

import shutil
import subprocess
import sys

import pytest

PYTHON = """#!{bash}
case $1 in
-c) exec "{python}" -S -c "import sys; sys.version_info = (3, {minor}, 2); $2" ;;
-m) if [[ $2 == venv ]]; then
        mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$0" "$3/bin/partvesselgen"
    fi ;;
*) echo 3.{minor} ;;
esac
"""


def write_python(path, minor):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(PYTHON.format(bash=shutil.which("bash"), python=sys.executable, minor=minor))
    path.chmod(0o755)


def run_with(pythons, repository, folder):
    for name, minor in pythons.items():
        write_python(folder / "bin" / name, minor)
    for tool in "cksum", "cp", "dirname", "mkdir":
        (folder / "bin" / tool).symlink_to(shutil.which(tool))
    environment = {"PATH": str(folder / "bin"), "PARTVESSELGEN_ENV": str(folder / "env")}
    command = [shutil.which("bash"), repository / "run", "--version"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("pythons", "chosen"),
    [
        ({"python3": 14, "python3.11": 11}, "3.11"),
        ({"python3": 14, "python3.11": 11, "python3.13": 13}, "3.13"),
        ({"python3": 10, "python": 12}, "3.12"),
    ],
)
def test_run_picks_a_python_that_has_the_wheels(pythons, chosen, repository, tmp_path):
    assert run_with(pythons, repository, tmp_path).stdout.strip() == chosen


@pytest.mark.parametrize("minor", [10, 14])
def test_run_says_which_pythons_work_when_there_is_none(minor, repository, tmp_path):
    result = run_with({"python3": minor}, repository, tmp_path)
    assert result.returncode == 2 and "No Python 3.11, 3.12 or 3.13" in result.stderr
    assert not (tmp_path / "env").exists()


def test_run_installs_nothing_into_an_environment_with_another_python(repository, tmp_path):
    write_python(tmp_path / "env" / "bin" / "python", 14)
    result = run_with({"python3": 12}, repository, tmp_path)
    assert result.returncode == 2 and "Delete it" in result.stderr
