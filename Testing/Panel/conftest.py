import sys
import tempfile

import pytest

from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Panel.panel import Panel
from Testing.Panel.hosting import make_host, start_qt
from Testing.Panel.window import Window


@pytest.fixture
def standalone():
    return StandaloneScene()


@pytest.fixture
def scratch(standalone, tmp_path, monkeypatch):
    """Where the panel's temporary files go."""
    (folder := tmp_path / "scratch é").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def window(standalone):
    """The views. They take time to keep up to date, so only a test that asks for them has them."""
    start_qt()
    window = Window(standalone)
    yield window
    window.close()


@pytest.fixture
def host(standalone, scratch, monkeypatch, request):
    """Qt and VTK only print an error that is raised in a slot or an observer."""
    window = request.getfixturevalue("window") if "window" in request.fixturenames else None
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield make_host(standalone.scene, window)
    if errors:
        raise errors[0]


@pytest.fixture
def panel(host):
    panel = Panel(host)
    yield panel
    panel.close()
