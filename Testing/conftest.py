import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from PartVesselGen.Logic import api
from PartVesselGen.Logic.cli import main
from Testing.shapes import write_scans

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def data(repository):
    """Real vessels, which are not part of the project. CI must have them."""
    folder = repository.parent / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def brief_training():
    """The same steps on fewer copies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("PartVesselGen.Logic.generator.default.normalisation.TARGET_BRANCHES", 1000)
        yield


@pytest.fixture(autouse=True)
def own_block_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def segmenter(tmp_path_factory):
    """A real nnU-Net that has learned bright tubes for a few seconds."""
    folder = tmp_path_factory.mktemp("segmenter")
    made = SimpleNamespace(model=folder / "model", images=folder / "images", labels=folder / "labels")
    write_scans(made.images, made.labels, [f"Jane Doe {number}" for number in range(3)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("PartVesselGen.Logic.segmentation.training.FULL_SCHEDULE_STEPS", 60)
        api.train_segmenter(made.images, made.labels, made.model)
    return made


@pytest.fixture
def cli(capfd):
    """Runs the command line, and gives its exit status, output and errors."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capfd.readouterr()

    return run
