"""The user's Dask cluster, to send work to."""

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
CONNECT_S, PATIENCE_S, FETCH_S = 10, 30, 3
_LOST = "the cluster was lost. Run the command again to resume."

_one_at_a_time = threading.Lock()


def require_extra() -> None:
    if not all(importlib.util.find_spec(name) for name in ("distributed", "tifffile", "zarr")):
        raise InputError("this needs Dask and Zarr. Install this package's `organs` extra.")


class DaskCluster:
    def __init__(self, scheduler: str) -> None:
        self.scheduler, self._stack = scheduler, ExitStack()
        self._size, self._counted = 0, -math.inf

    def connect(self) -> None:
        """Connect now, so that a wrong address is refused before any work."""
        log.info("Workers at %s: %d.", self.scheduler, len(self._client.nthreads()))

    def close(self) -> None:
        self._stack.close()

    @property
    def capacity(self) -> int:
        """How many calls to keep queued. Workers may join and leave, so they are counted again now and then."""
        if time.monotonic() > self._counted + PATIENCE_S:
            self._size, self._counted = max(len(self._client.nthreads()), 2), time.monotonic()
        return CALLS_PER_WORKER * self._size

    def submit(self, task: Callable[[], Any]) -> Future[Any]:
        """Send a task pickled, so that the scheduler need not import what it calls."""
        future: Future[Any] = Future()
        self._send(str(Path.cwd()), pickle.dumps((task, ())), future)
        return future

    def _send(self, folder: str, payload: bytes, future: Future[Any]) -> None:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        def relay(remote: Any) -> None:
            try:
                if (result := self._fetched(remote)) is None:
                    self._send(folder, payload, future)
                else:
                    future.set_result(pickle.loads(result))
            except KilledWorker:
                future.set_exception(InputError("its worker died at each try. Give the workers more memory."))
            except BaseException as error:
                future.set_exception(InputError(_LOST) if isinstance(error, FutureCancelledError) else error)

        self._client.submit(_call_in, folder, payload, pure=False).add_done_callback(relay)

    def _fetched(self, remote: Any) -> bytes | None:
        """A finished task's result, or None if it died with its worker and nothing is computing it again.

        If a worker dies while its result is being fetched, Dask's client may wait for that result for ever.
        """
        patience_s = FETCH_S
        while True:
            try:
                return bytes(remote.result(patience_s))
            except TimeoutError:
                patience_s *= 2  # A large result may need longer.
                if remote.status == "error":  # The task itself timed out.
                    raise
                if not remote.done() and not any(remote.key in keys for keys in self._client.processing().values()):
                    return None

    def warn_if_empty(self) -> None:
        if not self._client.nthreads():
            log.warning("The cluster has no worker. Waiting for one.")

    @cached_property
    def _client(self) -> Any:
        require_extra()
        from distributed import Client

        try:
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running, as a notebook does.
                thread.submit(asyncio.run, _greet(self.scheduler)).result()
            client = self._stack.enter_context(Client(self.scheduler, timeout=CONNECT_S, set_as_default=False))
        except (KeyError, OSError, ValueError):
            raise InputError(
                f"{self.scheduler}: no Dask scheduler answers there. Check `scheduler`.", named=True
            ) from None
        found = client.run(pkgutil.resolve_name, f"{__name__}:CONNECT_S", on_error="return")
        if lacking := [worker for worker, answer in found.items() if isinstance(answer, Exception)]:
            raise InputError(f"{lacking[0]}: this worker does not have PartVesselGen. Install it there.", named=True)
        return client


async def _greet(address: str) -> None:
    """Dask's client would wait for ever on a port where some other program listens."""
    from distributed import Security, rpc

    async with (
        asyncio.timeout(CONNECT_S),
        rpc(address, connection_args=Security().get_connection_args("client")) as peer,
    ):
        await peer.identity()


def call_pickled(payload: bytes) -> bytes:
    function, arguments = pickle.loads(payload)
    return pickle.dumps(function(*arguments))


def _call_in(folder: str, payload: bytes) -> bytes:
    """Run in the caller's working folder, one call at a time, as VTK's and nnU-Net's settings are process-wide."""
    with _one_at_a_time, ExitStack() as stack:
        try:
            stack.enter_context(chdir(folder))
        except OSError:
            raise InputError(f"a worker cannot reach {folder}. Run from a folder that all machines share.") from None
        return call_pickled(payload)
