import pytest

from PartVesselGen.Logic.scene.standalone import StandaloneScene


@pytest.fixture
def standalone():
    return StandaloneScene()


@pytest.fixture
def scene(standalone):
    return standalone.scene
