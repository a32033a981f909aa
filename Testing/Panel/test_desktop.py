"""Panel/desktop.py's own decisions. Desktop Slicer's side of each call cannot run here, and is recorded instead."""

import importlib
import os
import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

from PartVesselGen.Panel import packages
from tools import make_sample as sample


def pip_ensure(
    requirements,
    constraints=None,
    skip_packages=None,
    prompt_install=True,
    prompt_restart=True,
    requester=None,
    skip_in_testing=True,
    show_progress=True,
):
    """The signature of `slicer.packaging.pip_ensure` in Slicer."""


class PyTorchUtilsLogic:
    def installTorch(
        self,
        askConfirmation=False,
        forceComputationBackend=None,
        torchVersionRequirement=None,
        torchvisionVersionRequirement=None,
    ):
        """The signature in the SlicerPyTorch extension."""


@pytest.fixture
def desktop(monkeypatch):
    stand_ins = {
        "qt": Mock(),
        "SampleData": Mock(),
        "slicer.packaging": SimpleNamespace(pip_ensure=create_autospec(pip_ensure)),
        "PyTorchUtils": SimpleNamespace(PyTorchUtilsLogic=create_autospec(PyTorchUtilsLogic)),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setitem(sys.modules, name, stand_in)
    module = importlib.import_module("PartVesselGen.Panel.desktop")
    monkeypatch.setattr(module, "slicer", SimpleNamespace(util=Mock()))
    return module


def test_the_requirements_are_the_projects_without_what_slicer_has(repository):
    listed = tomllib.loads((repository / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = {entry for entry in listed if re.split("[>=]", entry)[0] not in packages.PINNED}
    for_intel_macs = {entry for entry in wanted if "darwin" in entry}
    assert {entry.partition(";")[0] for entry in for_intel_macs} <= set(packages.FOR_OLD_NUMPY)
    assert wanted - for_intel_macs == {*packages.REQUIREMENTS, f"torch{packages.TORCH_VERSION}"}


def test_no_install_may_replace_what_slicer_is_built_against():
    before = dict(os.environ)
    with packages.pinned_versions() as pins:
        assert f"numpy=={np.__version__}\n" in pins.read_text() and pins.as_uri() in os.environ["PIP_CONSTRAINT"]
    assert os.environ == before


def test_torch_is_asked_for_only_by_commands_that_use_it(desktop, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "torch" else name)
    install = sys.modules["PyTorchUtils"].PyTorchUtilsLogic().installTorch
    install.return_value = None
    desktop.ensure_packages("extract")
    with pytest.raises(RuntimeError, match="declined"):
        desktop.ensure_packages("compare")
    install.assert_called_once_with(True, torchVersionRequirement=">=2.2")


def test_nnunet_comes_only_with_its_commands_and_may_not_replace_torch(desktop, repository):
    asked = {}

    def record(requirements, constraints, **_):
        asked.update(requirements=requirements, pins=constraints.read_text())

    sys.modules["slicer.packaging"].pip_ensure.side_effect = record
    desktop.ensure_packages("score")
    assert packages.NNUNET not in asked["requirements"]
    desktop.ensure_packages("segment")
    extras = tomllib.loads((repository / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert packages.NNUNET in set(asked["requirements"]) & set(extras["segment"])
    assert "\ntorch==" in asked["pins"] and "SimpleITK==" in asked["pins"]
    packages.check_torch("generate", "2.2.2")
    packages.check_torch("segment", "2.10.0+cu128")
    for version in ("2.2.2", "2.9.1+cpu"):
        with pytest.raises(RuntimeError, match="PyTorch Utils"):
            packages.check_torch("segment", version)


def test_sample_data_gets_the_shipped_files(desktop):
    desktop.register_sample()
    given = sys.modules["SampleData"].SampleDataLogic.registerCustomSampleDataSource.call_args.kwargs
    assert (given["uris"], Path(given["thumbnailFileName"])) == (
        [sample.SAMPLE_SCAN.as_uri(), sample.SAMPLE.as_uri()],
        sample.THUMBNAIL,
    )


@pytest.mark.parametrize(("argv", "status"), [(["--help"], 0), ([], 2), (["measure", "absent.vtp", "--out=a.csv"], 2)])
def test_a_batch_run_asks_nothing_and_ends_slicer_with_the_commands_status(argv, status, desktop):
    desktop.run_batch(argv)
    desktop.slicer.util.exit.assert_called_once_with(status)
    assert not sys.modules["slicer.packaging"].pip_ensure.call_args.kwargs["prompt_install"]


def test_a_batch_run_ends_slicer_even_if_the_install_fails(desktop):
    sys.modules["slicer.packaging"].pip_ensure.side_effect = OSError("no network")
    desktop.run_batch(["demo"])
    desktop.slicer.util.exit.assert_called_once_with(1)


def test_macos_gets_its_torchs_numpy_from_the_first_command_and_is_told_that_it_cannot_segment(desktop, monkeypatch):
    monkeypatch.setattr(packages, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(packages.platform, "machine", lambda: "x86_64")
    asked, install = [], sys.modules["slicer.packaging"].pip_ensure
    install.side_effect = lambda names, constraints, **_: asked.append((names, constraints.read_text()))
    for command in ("extract", "compare"):
        desktop.ensure_packages(command)
    (first, pins), later = asked
    assert later == (first, pins) and {"numpy>=1.26,<2", "pandas<3.1"} <= set(first)
    assert "numpy>=1.26,<2\n" in pins and "numpy==" not in pins
    with pytest.raises(RuntimeError, match="macOS"):
        desktop.ensure_packages("segment")
    assert len(asked) == 2


def test_an_old_slicer_is_told_its_version_and_the_one_it_needs(desktop, monkeypatch):
    monkeypatch.setitem(sys.modules, "slicer.packaging", None)
    desktop.slicer.app = SimpleNamespace(applicationVersion="5.10.0")
    with pytest.raises(RuntimeError, match=r"5\.12 or later, and this is 5\.10\.0"):
        desktop.ensure_packages("extract")
