"""Sends tasks to the user's Dask cluster."""

import asyncio
import importlib.util
import logging
import math
import pickle
import pkgutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, chdir
from functools import cached_property
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.runtime.errors import InputError

log = logging.getLogger(__name__)

CALLS_PER_WORKER = 4
"""Queued calls per worker: enough that none idles, and few enough that results do not pile up."""
CONNECT_S = 10
"""How long to wait for the scheduler to answer."""
POLL_INTERVAL_S = 30
"""How often the workers are counted again, since they may join and leave."""
FETCH_S = 3
"""How long to wait for a finished task's result before checking whether it was lost."""

_one_at_a_time = threading.Lock()


def require_extra() -> None:
    """Raise `InputError` unless the packages of the `organs` extra are installed."""
    if not all(importlib.util.find_spec(name) for name in ("distributed", "tifffile", "zarr")):
        raise InputError("this needs Dask and Zarr. Install this package's `organs` extra.")


class DaskCluster:
    """A connection to a Dask scheduler, with the same `submit`, `capacity` and `close` as `WorkerPool`."""

    def __init__(self, scheduler: str) -> None:
        self.scheduler = scheduler
        self._stack = ExitStack()
        self._worker_count = 0
        self._counted_at_s = -math.inf

    def connect(self) -> None:
        """Connect now, so that a wrong address is refused before any work."""
        log.info("Workers at %s: %d.", self.scheduler, len(self._client.nthreads()))

    def close(self) -> None:
        self._stack.close()

    @property
    def capacity(self) -> int:
        """The number of calls to keep queued."""
        if time.monotonic() > self._counted_at_s + POLL_INTERVAL_S:
            self._worker_count = max(len(self._client.nthreads()), 2)
            self._counted_at_s = time.monotonic()
        return CALLS_PER_WORKER * self._worker_count

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Send a task pickled, so that the scheduler need not import what it calls."""
        future: Future[Any] = Future()
        self._send(str(Path.cwd()), pickle.dumps((task, ())), future)
        return future

    def _send(self, folder: str, payload: bytes, future: Future[Any]) -> None:
        """Run a pickled call in `folder` on a worker, and pass its outcome to `future`. Resend it if it is lost."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        def pass_on_outcome(remote: Any) -> None:
            try:
                result = self._fetch_result(remote)
                if result is None:
                    self._send(folder, payload, future)
                else:
                    future.set_result(pickle.loads(result))
            except KilledWorker:
                future.set_exception(InputError("its worker died at each try. Give the workers more memory."))
            except FutureCancelledError:
                future.set_exception(InputError("the cluster was lost. Run the command again to resume."))
            except BaseException as error:
                future.set_exception(error)

        self._client.submit(_call_in, folder, payload, pure=False).add_done_callback(pass_on_outcome)

    def _fetch_result(self, remote: Any) -> bytes | None:
        """Return a finished task's result, or None if it was lost with its worker and nothing is computing it again.

        If a worker dies while its result is being fetched, Dask's client may wait for that result for ever.
        """
        timeout_s = FETCH_S
        while True:
            try:
                return bytes(remote.result(timeout_s))
            except TimeoutError:
                timeout_s *= 2  # A large result may need longer.
                if remote.status == "error":  # The task itself timed out.
                    raise
                if not remote.done() and not self._is_processing(remote):
                    return None

    def _is_processing(self, remote: Any) -> bool:
        return any(remote.key in keys for keys in self._client.processing().values())

    def warn_if_empty(self) -> None:
        if not self._client.nthreads():
            log.warning("The cluster has no worker. Waiting for one.")

    @cached_property
    def _client(self) -> Any:
        """Dask's client, which connects on first use."""
        require_extra()
        from distributed import Client

        try:
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running, as a notebook does.
                thread.submit(asyncio.run, _check_scheduler_answers(self.scheduler)).result()
            client = self._stack.enter_context(Client(self.scheduler, timeout=CONNECT_S, set_as_default=False))
        except (KeyError, OSError, ValueError):
            raise InputError(
                f"{self.scheduler}: no Dask scheduler answers there. Check `scheduler`.", named=True
            ) from None
        _check_workers_have_package(client)
        return client


def _check_workers_have_package(client: Any) -> None:
    """Raise `InputError` if a worker does not have this package, tested by importing a constant from this module."""
    answers = client.run(pkgutil.resolve_name, f"{__name__}:CONNECT_S", on_error="return")
    for worker, answer in answers.items():
        if isinstance(answer, Exception):
            raise InputError(f"{worker}: this worker does not have PartVesselGen. Install it there.", named=True)


async def _check_scheduler_answers(address: str) -> None:
    """Raise an error unless a Dask scheduler answers at `address` within `CONNECT_S`.

    Dask's own client would wait for ever on a port where some other program listens.
    """
    from distributed import Security, rpc

    async with (
        asyncio.timeout(CONNECT_S),
        rpc(address, connection_args=Security().get_connection_args("client")) as peer,
    ):
        await peer.identity()


def call_pickled(payload: bytes) -> bytes:
    """Call a pickled pair of a function and its arguments, and return the pickled result."""
    function, arguments = pickle.loads(payload)
    return pickle.dumps(function(*arguments))


def _call_in(folder: str, payload: bytes) -> bytes:
    """On a worker, run a pickled call in the working folder `folder`, and return the pickled result.

    Calls run one at a time, as VTK's and nnU-Net's settings are process-wide.
    """
    with _one_at_a_time, ExitStack() as stack:
        try:
            stack.enter_context(chdir(folder))
        except OSError:
            raise InputError(f"a worker cannot reach {folder}. Run from a folder that all machines share.") from None
        return call_pickled(payload)
