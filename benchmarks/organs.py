"""The kidney on a Dask cluster that is started as a user would start it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from distributed import Client

from benchmarks.common import DATA, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats import blocks
from PartVesselGen.Logic.formats.chunked_volume import ChunkedVolume, open_chunked
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.ome_zarr import CHUNK, create_store
from PartVesselGen.Logic.runtime.subprocess_worker import python_arguments
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import make_rows

BIN = Path(sys.executable).parent
CROP = np.array([(0, 256, 768), (384, 768, 1280)])
"""100 million voxels, with thick and thin vessels."""
COPIES, BRANCHES = 10, 100_001
_WORKERS: list[int] = []
"""The processes of the cluster that is running."""


def run() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table: list[dict[str, Any]] = []
        table.append({"job": "export"} | _command(None, "export", DATA / "kidney", "--format=zarr", "--out", folder)[1])
        kidney = open_chunked(next(folder.glob("*.zarr")))
        shifted = _copy(kidney, blocks.whole(kidney.shape), folder / "shifted.zarr", shift=1)
        with _cluster(folder) as address:
            printed, cost = _command(address, "extract", kidney.path, "--out", folder / "whole")
            table.append({"job": "extract"} | cost)
        with _cluster(folder) as address:
            table.append({"job": "score"} | _command(address, "score", shifted.path, kidney.path)[1])
        billions = np.prod(kidney.shape) / 1e9
        show(
            f"The kidney, {billions:.2f} billion voxels",
            [row | {"s a billion": row["seconds"] / billions} for row in table],
        )
        show("Its centerlines", [_summary("whole", printed["cases"][0])])
        _crop(kidney, folder)
        _network(folder)


def _crop(kidney: ChunkedVolume, folder: Path) -> None:
    stores = {
        (copies, shift): _copy(kidney, CROP, folder / f"crop-{copies}-{shift}.zarr", copies, shift)
        for copies in (1, COPIES)
        for shift in (0, 1)
    }
    for shift in (0, 1):
        write_label_volume(stores[1, shift].whole(""), folder / f"crop-{shift}.nrrd")
    lines, costs = (
        [_summary("in memory", api.extract(folder / "crop-0.nrrd", folder / "memory", method="voxel").cases[0])],
        [],
    )
    for copies in (1, COPIES):
        with _cluster(folder) as address:
            _command(address, "score", stores[1, 0].path, stores[1, 0].path)  # So that no run pays for the imports.
            printed, cost = _command(address, "extract", stores[copies, 0].path, "--out", folder / f"lines-{copies}")
            costs.append({"job": f"extract, {copies} x"} | cost)
            scores, cost = _command(address, "score", stores[copies, 1].path, stores[copies, 0].path)
            costs.append({"job": f"score, {copies} x"} | cost)
            if copies == 1:
                lines.append(_summary("in blocks", printed["cases"][0]))
                memory = api.score(folder / "crop-1.nrrd", folder / "crop-0.nrrd").scores
                gaps = [abs(scores[key] - x) for key, x in memory.items() if not isinstance(x, list) and np.isfinite(x)]
                killed = _command(address, "extract", stores[1, 0].path, "--out", folder / "killed", kill=True)[0]
                lines.append(_summary("in blocks, a worker killed", killed["cases"][0]))
    show("A crop", lines)
    show("Its scores in blocks and in memory", [{"scores": len(gaps), "largest difference": max(gaps)}])
    show(f"The crop, and {COPIES} copies of it side by side", costs)


def _network(folder: Path) -> None:
    random, rows = np.random.default_rng(0), []
    for count in (BRANCHES // 10 + 1, BRANCHES):
        branches: list[api.Branch] = []
        for number in range(count):
            parent = (number - 1) // 2
            points = np.cumsum(random.normal(random.normal(size=3), 0.2, (12, 3)), axis=0)
            start = branches[parent].points_mm[-1] if number else 0
            branches.append(api.Branch(make_rows(points - points[0] + start, (number + 1) ** -0.2), parent))
        api.write_case(api.Case("network", (api.Tree(tuple(branches), name="tree"),)), path := folder / f"{count}.vtp")
        standalone = StandaloneScene()
        row: dict[str, float] = {"branches": count}
        row["measure, s"] = timed(api.measure, path, folder / f"{count}.csv")[1]
        row["read and add to a scene, s"] = timed(api.extract, path, scene=standalone.scene)[1]
        rows.append(row | {"model nodes": standalone.scene.GetNumberOfNodesByClass("vtkMRMLModelNode")})
    show("A random network", rows)


def _summary(route: str, row: dict[str, Any]) -> dict[str, Any]:
    pieces = row["trees"] + row["loose_pieces"]
    found = {"pieces": pieces + row["pieces_bridged"], "after bridging": pieces, "tips": row["tips"]}
    return {"route": route, **found, "length": f"{row['length_mm']:,.2f} mm", "covered %": 100 * row["mask_covered"]}


def _copy(source: ChunkedVolume, box: blocks.Box, path: Path, copies: int = 1, shift: int = 0) -> ChunkedVolume:
    """Shifted by a voxel, a mask stands in for a prediction of itself."""
    size = box[1] - box[0]
    target = create_store(path, (size * [1, 1, copies]).tolist(), "uint8", source.grid())
    for tile in blocks.tiles(blocks.whole(size), 2 * CHUNK):
        values = blocks.read(source, tile + box[0] - [0, shift, 0])
        for copy in range(copies):
            target.write(tile[0] + [0, 0, copy * size[2]], values)
    return open_chunked(path)


@contextmanager
def _cluster(folder: Path) -> Iterator[str]:
    (record := folder / "scheduler.json").unlink(missing_ok=True)
    local = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", f"--scheduler-file={record}"]
    commands = ["scheduler", "--port=0", *local], ["worker", "--nworkers=2", "--nthreads=1", *local]
    started = [
        subprocess.Popen([BIN / "dask", *c], stderr=subprocess.DEVNULL, start_new_session=True) for c in commands
    ]
    try:
        with Client(scheduler_file=str(record), timeout=60) as client:
            client.wait_for_workers(2)
            _WORKERS[:] = client.run(os.getpid).values()
            yield client.scheduler.address
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _command(address: str | None, *arguments: Any, kill: bool = False) -> tuple[Any, dict[str, Any]]:
    """What it printed, its time, and the most resident memory that it and the cluster held at once."""
    command = [
        sys.executable,
        *python_arguments("PartVesselGen.Logic.cli", "main"),
        *arguments,
        "--json",
        "--progress=json",
    ]
    began, peaks = time.perf_counter(), {"GB in all": 0.0, "GB in a worker": 0.0}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        if address:
            command = [*command, f"--scheduler={address}"]
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                sizes = {
                    child.pid: child.memory_info().rss / 1e9 for child in psutil.Process().children(recursive=True)
                }
                peaks["GB in all"] = max(peaks["GB in all"], sum(sizes.values()))
                peaks["GB in a worker"] = max(peaks["GB in a worker"], *(sizes.get(pid, 0) for pid in _WORKERS), 0)
            if kill and b'blocks", "done": 1' in os.pread(errors.fileno(), 10_000, 0):
                os.kill(_WORKERS[0], signal.SIGKILL)
                kill = False
            time.sleep(0.1)
        if process.returncode or kill:
            raise RuntimeError(os.pread(errors.fileno(), 100_000, 0).decode())
        output.seek(0)
        return json.load(output), {"seconds": time.perf_counter() - began} | peaks
