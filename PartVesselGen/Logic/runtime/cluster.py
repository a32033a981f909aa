"""Work on a Dask cluster: the user's, or one on this machine that starts when it is first needed."""

import asyncio
import importlib.util
import logging
import math
import os
import pickle
import pkgutil
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from PartVesselGen.Logic.runtime.block_cache import Journal
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.progress import Progress, silent

Result = TypeVar("Result")
log = logging.getLogger(__name__)

MAX_LOCAL_WORKERS = 8
CALLS_PER_WORKER = 4
"""Kept waiting, so that no worker idles and few results pile up."""
CONNECT_S, PATIENCE_S = 10, 30
_LOST = "the cluster was lost. Run the command again to resume."

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)
_one_at_a_time = threading.Lock()


def require_extra() -> None:
    if not all(importlib.util.find_spec(name) for name in ("distributed", "tifffile", "zarr")):
        raise InputError("this needs Dask and Zarr. Install this package's `organs` extra.")


class Cluster:
    def __init__(self, scheduler: str | None, workers: int | None, progress: Progress, stack: ExitStack) -> None:
        self.scheduler, self.workers, self.progress = scheduler, workers, progress
        self.journal, self._stack = Journal(), stack
        self._size, self._counted = 0, -math.inf

    def map(self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], label: str) -> Iterator[Result]:
        """Results in order. Those that a stopped run finished are not made again."""
        waiting: deque[tuple[bytes, Any]] = deque()
        payloads = (pickle.dumps((function, arguments)) for arguments in calls)
        book, room = None, 1
        self.progress(label, 0, len(calls))
        for done in range(1, len(calls) + 1):
            for payload in islice(payloads, max(room - len(waiting), 0)):
                book = self.journal.book(payload) if book is None else book
                here = payload in book or (len(calls) == 1 and not self.scheduler)
                waiting.append((payload, None if here else self._submit(payload)))
                room = room if here else self._room()
            payload, future = waiting.popleft()
            assert book is not None
            if payload not in book:
                book[payload] = self._result(future) if future else _call(payload)
            yield pickle.loads(book[payload])
            self.progress(label, done, len(calls))

    def each(
        self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, Result | InputError]]:
        """Each call's number and result, as they finish."""
        from distributed import as_completed

        numbers: dict[Any, int] = {}
        numbered, running = enumerate(calls), as_completed(loop=self._client.loop)
        while True:
            for number, arguments in islice(numbered, max(self._room() - len(numbers), 0)):
                running.add(future := self._submit(pickle.dumps((function, arguments))))
                numbers[future] = number
            if not numbers:
                return
            future = next(running)
            try:
                result = pickle.loads(self._result(future))
            except InputError as error:
                result = error
            yield numbers.pop(future), result

    def connect(self) -> None:
        """A wrong address should be refused before any work."""
        log.info("Workers at %s: %d.", self.scheduler, len(self._client.nthreads()))

    def _submit(self, payload: bytes) -> Any:
        """As bytes, so that the scheduler need not import what the call does."""
        return self._client.submit(_call_in, str(Path.cwd()), payload, pure=False)

    def _room(self) -> int:
        """Workers may join and leave, so they are counted again now and then."""
        if time.monotonic() > self._counted + PATIENCE_S:
            self._size, self._counted = max(len(self._client.nthreads()), self.workers or 2), time.monotonic()
        return CALLS_PER_WORKER * self._size

    def _result(self, future: Any) -> bytes:
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        idle = 0
        while True:
            try:
                return bytes(future.result(PATIENCE_S))
            except TimeoutError:
                idle = 0 if self._client.nthreads() else idle + 1
                if idle > 1 and not self.scheduler:
                    raise InputError(_LOST) from None
                if idle:
                    log.warning("The cluster has no worker. Waiting for one.")
            except KilledWorker:
                raise InputError("its worker died each time that it was tried. Give the workers more memory.") from None
            except FutureCancelledError:
                raise InputError(_LOST) from None

    @cached_property
    def _client(self) -> Any:
        require_extra()
        from distributed import Client

        from PartVesselGen.Logic.runtime.local_cluster import local_cluster

        if not self.scheduler:
            workers = self.workers or min(os.cpu_count() or 1, MAX_LOCAL_WORKERS)
            return self._stack.enter_context(local_cluster(workers))
        try:
            with ThreadPoolExecutor(1) as thread:  # The caller may have an event loop running, as a notebook does.
                thread.submit(asyncio.run, _greet(self.scheduler)).result()
            client = self._stack.enter_context(Client(self.scheduler, timeout=CONNECT_S, set_as_default=False))
        except (KeyError, OSError, ValueError):
            raise InputError(
                f"{self.scheduler}: no Dask scheduler answers there. Check --scheduler.", named=True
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


def _call(payload: bytes) -> bytes:
    function, arguments = pickle.loads(payload)
    return pickle.dumps(function(*arguments))


def _call_in(folder: str, payload: bytes) -> bytes:
    """Paths are the caller's. VTK's and nnU-Net's settings belong to the process, so its threads take turns."""
    with _one_at_a_time, ExitStack() as stack:
        try:
            stack.enter_context(chdir(folder))
        except OSError:
            raise InputError(f"a worker cannot reach {folder}. Run from a folder that all machines share.") from None
        return _call(payload)


@contextmanager
def cluster(scheduler: str | None = None, workers: int | None = None, progress: Progress = silent) -> Iterator[Cluster]:
    """The one that is in use, or else a new one. Its journal is cleared if the block ends well."""
    if (outer := _current.get()) is not None and not scheduler:
        yield outer
        return
    if workers is not None and (workers < 1 or scheduler):
        raise InputError("--workers is for a cluster on this machine. Give 1 or more, and no --scheduler.")
    with ExitStack() as stack:
        made = Cluster(scheduler, workers, progress, stack)
        stack.callback(_current.reset, _current.set(made))
        stack.callback(made.journal.close)
        yield made
        made.journal.clear()


def users_cluster() -> Cluster | None:
    current = _current.get()
    return current if current and current.scheduler else None


def clustered(verb: Callable[..., Result]) -> Callable[..., Result]:
    """Gives a verb the keywords `scheduler` and `workers`."""

    @wraps(verb)
    def run(*arguments: Any, scheduler: str | None = None, workers: int | None = None, **keywords: Any) -> Result:
        with cluster(scheduler, workers, keywords.get("progress", silent)) as own:
            if scheduler:
                own.connect()
            result = verb(*arguments, **keywords)
            if getattr(result, "failed", None):
                own.journal.keep()
            return result

    return run
