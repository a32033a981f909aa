"""What a user waits for: each command in a new process, in a warm Python and in the panel, on two sizes of input."""

import importlib
import itertools
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from benchmarks.common import DATA, held_out_masks, read_mask, show, timed
from benchmarks.stock import stock_route
from PartVesselGen.Logic import api
from PartVesselGen.Logic.commands import command_class
from PartVesselGen.Logic.formats.volumes import is_volume
from PartVesselGen.Logic.scene.case_nodes import case_node
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Panel.panel import Panel
from PartVesselGen.Panel.segments import segment_names
from PartVesselGen.Panel.self_test import load_sample

PROGRAM = [sys.executable, "-c", "from PartVesselGen.Logic.cli import main; raise SystemExit(main())"]
TRAINING_MINUTES = 0.2


@dataclass(frozen=True)
class Use:
    title: str
    command: str
    inputs: Sequence[Any]
    """The command's first arguments."""
    options: Mapping[str, Any] = field(default_factory=dict)
    button: tuple[str, str] | None = None
    """The panel's section and button that do the same."""
    out: str = "out"
    is_scan: bool = False


def uses(folder: Path) -> Iterator[Use]:
    masks, brava = held_out_masks(), sorted((DATA / "brava").glob("*.swc"))
    mask, brain, stack = masks[-1], brava[-1], min((DATA / "two-photon" / "labels").iterdir())
    api.write_case(api.read_case(mask, anatomy="coronary"), heart := folder / "heart.vtp")
    second = min((DATA / "coronary-masks-second").glob("*.nii.gz"))
    extract, measure, compare = ("Extract", "extract"), ("Extract", "measure"), ("Compare", "compare")
    yield Use("a coronary mask", "extract", [mask], {"anatomy": "coronary"}, extract)
    yield Use("a two-photon stack", "extract", [stack], {}, extract)
    yield Use("10 masks", "extract", [masks])
    yield Use("10 masks, voxel", "extract", [masks], {"method": "voxel"})
    yield Use("10 masks, voxel, 2 jobs", "extract", [masks], {"method": "voxel", "jobs": 2})
    yield Use("a heart", "measure", [heart], {}, measure, "out.csv")
    yield Use("a brain", "measure", [brain], {}, measure, "out.csv")
    yield Use("a heart", "flow", [heart], out="out.csv")
    yield Use("10 masks", "flow", [masks], {"anatomy": "coronary"}, out="out.csv")
    yield Use("a heart as STL", "export", [heart], {"formats": "stl"})
    yield Use("a brain as a scene", "export", [brain], {"formats": "mrb"})
    yield Use("a heart for flow", "export", [heart], {"formats": "cfd"})
    yield Use("a heart as a volume mesh", "export", [heart], {"formats": "mesh"})
    yield Use("a heart", "generate", ["coronary"], {}, ("Generate", "generate"))
    yield Use("5 brains", "generate", ["cerebral"], {"count": 5}, ("Generate", "generate"))
    yield Use("a whole brain", "generate", ["brain"], {}, ("Generate", "generate"))
    yield Use("20 diseased hearts", "generate", ["coronary"], {"count": 20, "disease": "population"})
    yield Use("20 hearts", "simulate", [20])
    yield Use("a coronary mask", "compare", [mask], {}, compare)
    yield Use("a simulated CT alone", "compare", [Path(api.SAMPLE_SCAN)], {}, compare, is_scan=True)
    yield Use("a study of 10 masks", "compare", [_linked(masks, folder / "study")])
    yield Use("a brain, no model", "compare", [brain, "none"], {}, compare)
    yield Use(
        "a coronary mask", "score", [second, DATA / "coronary-masks" / second.name], {}, ("Score", "score"), "out.csv"
    )
    for count in (6, 24):
        sides = [_linked(brava[start : start + count], folder / f"brains {start} {count}") for start in (0, count)]
        yield Use(f"{count} against {count} brains", "evaluate", sides)
    yield Use("a scan", "synthesize", [], {"model": "coronary", "count": 1})
    images, segment = stack.parents[1] / "images", ("Segment", "segment")
    yield Use("a two-photon stack", "segment", [images / stack.name], {}, segment, is_scan=True)
    yield Use("a neck CT", "segment", [DATA / "scans" / "neck-cta.nii.gz"], {}, segment, is_scan=True)
    # These two train for as long as they are told to, so their rows show what comes on top of that.
    cohort, minutes = folder / "brains 0 6", {"minutes": TRAINING_MINUTES}
    yield Use("6 brains", "train", [cohort], minutes, ("Train", "train"), "out.safetensors")
    yield Use("9 two-photon stacks", "train-segmenter", [images, stack.parent], minutes)


def _linked(paths: Sequence[Path], folder: Path) -> Path:
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path)
    return folder


def run() -> None:
    logging.getLogger("PartVesselGen").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name:
        rows, outs = [], (Path(name, str(number)) for number in itertools.count())
        for use in uses(Path(name)):
            made = partial(_command, use, outs)
            made().run()  # This also compiles the kernels, which happens once after an installation.
            cold = timed(subprocess.run, [*PROGRAM, *made().as_arguments()], check=True, capture_output=True)[1]
            warm = timed((command := made()).run)[1]
            row = {"command": use.command, "input": use.title, "files": _files_s(use, Path(command.out).parent)}
            rows.append(
                row | {"new process": cold, "Python, warm": warm} | (_in_panel(use, outs) if use.button else {})
            )
            print(rows[-1], file=sys.stderr)
        api.generate("cerebral", 12, out=(scenes := Path(name, "scenes")), formats="mrb")
        sizes = [path.stat().st_size / 1e6 for path in scenes.glob("*.mrb")]
        show("The scenes of 12 generated brains", [{"median MB": np.median(sizes), "largest": max(sizes)}])
    stock_route(read_mask(api.SAMPLE))
    stock, started = (
        stock_route(read_mask(held_out_masks()[-1]))[1],
        timed(subprocess.check_output, [*PROGRAM, "-h"])[1],
    )
    show(f"Seconds. The stock route takes {stock:.2f} on the coronary mask, and --help {started:.2f}", rows)


def _command(use: Use, outs: Iterator[Path]) -> Any:
    (folder := next(outs)).mkdir()
    kind: Any = command_class(use.command)
    return kind(*use.inputs, out=folder / use.out, **use.options)


def _files_s(use: Use, written: Path) -> float:
    """The time to read the inputs, volumes with SimpleITK, and to write the bytes of the results again."""
    began = time.perf_counter()
    given = (path for each in use.inputs for path in np.ravel(each) if isinstance(path, Path))
    for path in (file for each in given for file in (each.iterdir() if each.is_dir() else [each])):
        sitk.ReadImage(path) if is_volume(path) else path.read_bytes()
    for path in [path for path in written.rglob("*") if path.is_file()]:
        path.write_bytes(path.read_bytes())
    return time.perf_counter() - began


def _in_panel(use: Use, outs: Iterator[Path]) -> dict[str, float]:
    """Press a button twice, in the tests' host. The window is held between two turns of its event loop."""
    assert use.button
    standalone = StandaloneScene()
    panel = Panel(host := importlib.import_module("Testing.Panel.hosting").make_host(standalone.scene))
    section, seconds, holds = panel.sections[use.button[0]], [], []
    for _ in range(2):
        nodes = [
            _node(standalone, path, use.is_scan) for path in use.inputs if isinstance(path, Path) and path.is_file()
        ]
        if use.command == "train":
            section.choose("cohort", str(use.inputs[0]))
            section.choose("out", f"{next(outs)}.safetensors")
        elif use.is_scan:
            panel.sections["Patient"].choose("vessels", "")
            (section if use.command == "segment" else panel.sections["Patient"]).choose("scan", nodes[0].GetID())
        elif use.command == "score":
            section.choose("predicted", nodes[0].GetID())
            section.choose("reference", nodes[1].GetID())
        elif nodes:
            panel.sections["Patient"].choose("vessels", nodes[0].GetID())
            panel.sections["Patient"].child("segments").setSelectedSegmentIDs(list(segment_names(nodes[0])))
        for name, value in (
            ({"anatomy": "other"} if use.command in ("extract", "train") else {}) | dict(use.options)
        ).items():
            section.choose(name, value)
        for model in (each for each in use.inputs if isinstance(each, str)):
            section.choose("model", model)
        began, steps = time.perf_counter(), _steps(section, use.button[1], host.qt.QApplication.processEvents)
        holds += [timed(step)[1] for step in steps]
        seconds.append(time.perf_counter() - began)
        assert "fault" not in section.child("status").text()
    panel.close()
    return {"panel": seconds[0], "panel again": seconds[1], "window held": max(holds)}


def _node(standalone: StandaloneScene, path: Path, is_scan: bool) -> Any:
    scene = standalone.scene
    if is_scan:
        return standalone.logics["Volumes"].AddArchetypeVolume(str(path), path.name, 0)
    if is_volume(path):
        return load_sample(scene, path, path.name)
    return case_node(scene, api.add_to_scene(api.read_case(path), scene))


def _steps(section: Any, button: str, process_events: Callable[[], None]) -> Iterator[Callable[[], None]]:
    yield section.child(button).click
    assert section.job, section.child("status").text()
    while section.job:
        time.sleep(0.01)
        yield process_events
