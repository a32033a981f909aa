"""A Dask cluster that only this machine can reach."""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
from distributed import Client, LocalCluster

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import MODULE_FOLDER

LOOPBACK = "127.0.0.1"
START_S = 120


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """Workers are a program of their own, as Dask's way of starting them would run the user's script again."""
    with (
        tempfile.TemporaryDirectory(prefix="PartVesselGen-", ignore_cleanup_errors=True) as folder,
        LocalCluster(
            n_workers=0, processes=False, protocol="tcp", host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False}, silence_logs=logging.CRITICAL,
        ) as scheduler,
        Client(scheduler, set_as_default=False) as client,
    ):  # fmt: skip
        command = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            scheduler.scheduler_address,
            f"--host={LOOPBACK}",
        ]
        command += [f"--nworkers={workers}", "--nthreads=1", "--memory-limit=0", "--death-timeout=10"]
        command += ["--no-dashboard", f"--dashboard-address={LOOPBACK}:0", f"--local-directory={folder}"]
        paths = os.pathsep.join([str(MODULE_FOLDER), *filter(None, sys.path)])
        with subprocess.Popen(
            command,
            env=os.environ | {"PYTHONPATH": paths},
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as process:
            try:
                try:
                    client.wait_for_workers(1, START_S)
                except TimeoutError:
                    raise InputError("Dask's workers did not start. Check the `organs` extra.") from None
                yield client
            finally:
                family = psutil.Process(process.pid).children(recursive=True)
                process.kill()
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
