"""On real Dask processes, all on loopback."""

import os
import signal
import socket
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import Client

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.runtime.block_cache import cache_folder
from PartVesselGen.Logic.runtime.dask_cluster import DaskCluster
from PartVesselGen.Logic.runtime.executor import Executor
from Testing.shapes import line, mask_of


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client


@pytest.fixture(scope="module")
def organs(tmp_path_factory):
    """Two masks that span several blocks, as files and as stores."""
    folder = tmp_path_factory.mktemp("organs")
    volume = mask_of(line((0, 0, 0), (280, 4, 0), radius=1.5))
    write_label_volume(volume, folder / "true.nii.gz")
    shifted_with_gaps = np.roll(volume.labels, 1, 1)
    shifted_with_gaps[np.arange(len(volume.labels)) % 200 < 10] = 0
    write_label_volume(replace(volume, labels=shifted_with_gaps), folder / "found.nii.gz")
    api.export(folder, folder / "stores", "zarr")
    return folder


def slow_square(number, folder):
    (folder / f"{number}-{os.getpid()}").touch()
    time.sleep(0.15)
    return number**2


def test_the_default_workers_open_no_port_and_leave_no_process(organs, tmp_path):
    addresses, family, before = set(), set(), set(psutil.Process().children(recursive=True))
    open_before = {connection.laddr for connection in psutil.Process().net_connections()}

    def look(label, done, total):
        family.update(set(psutil.Process().children(recursive=True)) - before)
        for process in (psutil.Process(), *family) if label == "Tracing blocks" else ():
            addresses.update(c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN)

    (row,) = api.extract(organs / "stores" / "true.ome.zarr", tmp_path, workers=1, progress=look).cases
    assert (row["trees"], row["tips"]) == (1, 1) and row["length_mm"] == pytest.approx(280, rel=0.01)
    assert addresses <= open_before and family
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(family, 2)[1])


def test_scores_on_the_users_cluster_equal_those_in_memory(client, organs):
    stores = (organs / "stores" / f"{name}.ome.zarr" for name in ("found", "true"))
    there = api.score(*stores, scheduler=client.scheduler.address).scores
    here = api.score(organs / "found.nii.gz", organs / "true.nii.gz").scores
    assert there.pop("recall_by_radius") == here.pop("recall_by_radius")
    assert there == pytest.approx(here, nan_ok=True) and there["pieces_error"] == 2


def test_cohort_jobs_run_on_the_cluster_with_the_callers_paths(client, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    there, before = (
        ("--scheduler", client.scheduler.address),
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
    )
    assert cli("simulate", "--count=3", "--out=hearts", *there)[0] == 0
    (tmp_path / "hearts" / "bad.swc").write_text("?")
    assert cli("export", "hearts", "--format=swc", "--out=lines", *there)[0] == 1
    assert len(list((tmp_path / "lines").glob("*.swc"))) == 3
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == before + 7


def test_a_stopped_run_resumes_and_a_killed_worker_loses_nothing(client, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    calls = [(number, tmp_path) for number in range(24)]
    with pytest.raises(KeyboardInterrupt), Executor(scheduler=client.scheduler.address) as first:
        for square in first.map(slow_square, calls, "Squares"):
            if square == 25:
                raise KeyboardInterrupt
    assert any(cache_folder().iterdir())
    for mark in tmp_path.iterdir():
        mark.unlink()
    with Executor(scheduler=client.scheduler.address) as second:
        results = second.map(slow_square, calls, "Squares")
        squares = [next(results) for _ in range(9)]
        os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        squares += results
    assert squares == [number**2 for number in range(24)] and not any(cache_folder().iterdir())
    assert min(int(mark.name.partition("-")[0]) for mark in tmp_path.iterdir()) == 6


def test_a_result_that_dask_forgets_while_fetching_is_computed_again(client, monkeypatch):
    fetch, forgotten = DaskCluster._fetch_result, []

    def forgetful(cluster, remote):
        if not forgotten:  # The state that Dask's client is left in if a worker dies at this moment.
            forgotten.append(remote._state.reset())
        return fetch(cluster, remote)

    monkeypatch.setattr(DaskCluster, "_fetch_result", forgetful)
    monkeypatch.setattr("PartVesselGen.Logic.runtime.dask_cluster.FETCH_S", 0.3)
    with closing(DaskCluster(client.scheduler.address)) as cluster:
        assert cluster.submit(partial(pow, 3, 2)).result(30) == 9 and forgotten


def test_a_scheduler_that_does_not_answer_is_refused(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.runtime.dask_cluster.CONNECT_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        status, _, errors = cli("simulate", "--out", tmp_path, f"--scheduler=127.0.0.1:{silent.getsockname()[1]}")
    assert status == 2 and "no Dask scheduler answers" in errors


def test_a_default_worker_that_is_killed_loses_nothing(tmp_path):
    with Executor(workers=2) as executor:
        results = executor.map(slow_square, [(number, tmp_path) for number in range(10)], "Squares")
        squares = [next(results)]
        os.kill(int(next(tmp_path.glob("0-*")).name[2:]), signal.SIGKILL)
        squares += results
    assert squares == [number**2 for number in range(10)]
