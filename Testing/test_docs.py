"""Each page's examples run in order, in a folder that has small simulated inputs under the names they use."""

import doctest
import inspect
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import slicer
import tifffile

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from Testing.shapes import write_scans

REPOSITORY = Path(__file__).resolve().parents[1]
PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
SMALLER = {
    "train": [
        "--key-graph-epochs=1",
        "--segment-epochs=1",
        "--refinement-epochs=1",
        "--refinement-width=0",
        "--method=voxel",
        "--jobs=1",
    ],
    "generate": ["--count=2", "--edge=0.8"],
    "simulate": ["--count=4"],
    "compare": ["--count=8"],
    "synthesize": ["--count=2", "--size=32"],
    "train-segmenter": ["--minutes=0.01"],
}
"""Later options win, so these shorten an example and leave the rest of it as printed."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Less the installation and the commands that run the tests and benchmarks themselves."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    found = (re.match(r"(?:\./run|partvesselgen|Slicer .* --) (?!test|bench|lint)(.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    hearts = api.simulate(4, 2, folder / "masks", "nii.gz", spacing_mm=0.6)
    for name in ("my-masks", "training"):
        shutil.copytree(folder / "masks", folder / name)
    shutil.copy(folder / "masks" / "0000.nii.gz", folder / "patient.nii.gz")
    shutil.copy(folder / "masks" / "0001.nii.gz", folder / "earlier.nii.gz")
    api.synthesize(case=hearts[0], out=folder / "scan", spacing_mm=1)
    shutil.copy(folder / "scan" / "imagesTr" / "0000_0000.nii.gz", folder / "ccta.nii.gz")
    api.simulate(3, 3, folder / "unseen")
    api.generate("coronary", 3, out=folder / "cohort")
    shutil.copy(api.shipped_models()["coronary"], folder / "site.safetensors")
    (folder / "ImageCAS").mkdir()
    (folder / "ImageCAS-X" / "segmentations").mkdir(parents=True)
    for number, heart in enumerate(hearts):
        volume = api.rasterise(heart, 0.6)
        write_label_volume(volume, folder / "ImageCAS" / f"{number}.label.nii.gz")
        labelled = replace(volume, labels=np.array([0, 2, 9], np.uint8)[volume.labels])
        write_label_volume(labelled, folder / "ImageCAS-X" / "segmentations" / f"{number}.coronary.nii.gz")
    api.generate("cerebral", 3, out=folder / "brava", formats="swc", trees="left-pca,right-pca")
    write_scans(folder / "images", folder / "labels", ["a", "b"])
    shutil.copytree(folder / "labels", folder / "predicted")
    shutil.copy(folder / "patient.nii.gz", folder / "kidney.nii.gz")
    (folder / "slices").mkdir()
    for number, plane in enumerate(api.rasterise(hearts[0], 0.6).labels):
        tifffile.imwrite(folder / "slices" / f"{number}.tif", plane)
    shutil.copytree(folder / "slices", folder / "predicted-slices")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_the_commands_run(page, inputs, cli, tmp_path, monkeypatch):
    used = {word for command in commands(page) for word in command}
    made = {command[command.index("--out") + 1] for command in commands(page) if "--out" in command}
    shutil.copytree(
        inputs, tmp_path / "work", ignore=lambda at, names: set(names) - (used - made) if at == str(inputs) else []
    )
    shutil.copytree(inputs / "brava", tmp_path / "shared" / "data" / "brava")
    monkeypatch.chdir(tmp_path / "work")
    for command in commands(page):
        # A model that is adapted keeps its own sizes.
        smaller = [each for each in SMALLER.get(command[0], []) if "width" not in each or "--from" not in command]
        status, _, errors = cli(*command, *smaller)
        assert status == 0, errors
        assert "--out" not in command or Path(command[command.index("--out") + 1]).exists()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    standalone, names = StandaloneScene(), {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slicer, "mrmlScene", standalone.scene, raising=False)
    before = standalone.scene.GetNumberOfNodes()
    for example in blocks(page, "python"):
        exec(example, names)
    assert any(tmp_path.iterdir()) or standalone.scene.GetNumberOfNodes() > before


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_its_heading():
    for page in [*PAGES, REPOSITORY / "CHANGELOG.md"]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {name}#{anchor}"


PUBLIC = {name: getattr(api, name) for name in api.__all__ if not name.startswith("SAMPLE")} | {
    f"{kind.__name__}.{name}": getattr(kind, name)
    for kind in (api.Case, api.Cohort)
    for name in ("to_pandas", "to_networkx", "to_polydata", "plot", "save")
}
PUBLIC |= {f"Model.{name}": getattr(api.Model, name) for name in ("sample", "encode", "decode", "blend", "interpolate")}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_is_described_and_its_example_runs(name, tmp_path, monkeypatch):
    item, standalone = PUBLIC[name], StandaloneScene()
    if inspect.isfunction(item):
        assert "Returns:" in item.__doc__
        for parameter in inspect.signature(item).parameters.keys() - {"self"}:
            assert re.search(rf"(?s)Args:.*\b{parameter}: ", item.__doc__), parameter
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(slicer, "mrmlScene", standalone.scene, raising=False)
    example = doctest.DocTestParser().get_doctest(item.__doc__, {"api": api, "slicer": slicer}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
