"""Decides where work runs: in this process, in child processes, or on a Dask cluster."""

import os
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, Self, TypeVar

from PartVesselGen.Logic.runtime.block_cache import BlockCache
from PartVesselGen.Logic.runtime.dask_cluster import POLL_INTERVAL_S, DaskCluster, call_pickled
from PartVesselGen.Logic.runtime.errors import OUT_OF_MEMORY, InputError, InternalError, is_out_of_memory
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.runtime.subprocess_worker import WorkerPool

Item = TypeVar("Item")
Result = TypeVar("Result")
Pool = WorkerPool | DaskCluster

MAX_BLOCK_WORKERS = 8
"""By default there is one process for blocks on each core, up to this number."""
BLOCK_TRIES = 3
"""The most attempts at one block, if its process keeps dying."""
QUEUED_CASES = 16
"""So many cases may wait for a process, which keeps those busy while this one makes the next batch of them."""
_THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"


@dataclass(frozen=True)
class _Task(Generic[Item, Result]):
    """A call to make for an item, in a pool or, if `pool` is None, in this process."""

    item: Item
    call: Callable[[], Result]
    pool: Pool | None


class Executor:
    """Runs cases in `jobs` child processes and blocks in `workers` others, or both on the Dask `scheduler`.

    Children start on first use and are reached through pipes, so no port is open. Use it as a context manager.
    """

    def __init__(
        self, jobs: int = 1, scheduler: str | None = None, workers: int | None = None, progress: Progress = silent
    ) -> None:
        self.jobs = jobs
        self.scheduler = scheduler
        self.progress = progress
        self._cluster = DaskCluster(scheduler) if scheduler else None
        self._cache = BlockCache()
        self._case_pool: Pool = self._cluster or WorkerPool(jobs, 1, _sharing_cores(jobs), QUEUED_CASES)
        block_workers = workers or min(os.cpu_count() or 1, MAX_BLOCK_WORKERS)
        self._block_pool: Pool = self._cluster or WorkerPool(block_workers, BLOCK_TRIES, _with_threads(1))
        self.keep_cache = False
        """Whether finished blocks are kept for the next run, even if this one ends without an error."""

    def __enter__(self) -> Self:
        if self._cluster:
            self._cluster.connect()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._case_pool.close()
        self._block_pool.close()
        self._cache.close(delete=error_type is None and not self.keep_cache)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a new executor, so that a job that is sent to another process gets an idle one of its own."""
        return Executor, ()

    def map_cases(
        self, job: Callable[[Item], Result], items: Iterable[Item], is_local: Callable[[Item], bool]
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Yield each item with its finished future, in order of completion. Local items run in this process."""

        def task_for(item: Item) -> _Task[Item, Result]:
            pool = None if is_local(item) else self._case_pool
            return _Task(item, partial(guarded, job, item), pool)

        return self._run_tasks(map(task_for, items))

    def map(self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], label: str) -> Iterator[Result]:
        """Yield `function(*arguments)` for each entry of `calls`, in order. Each call works on one block of a volume.

        Results that an interrupted run had finished come from the cache.
        """
        self.progress(label, 0, len(calls))
        if not calls:
            return
        stage = self._cache.stage(pickle.dumps((function, calls[0])))
        pool = self._block_pool if len(calls) > 1 or self.scheduler else None

        def task_for(arguments: tuple[Any, ...]) -> _Task[bytes, bytes]:
            payload = pickle.dumps((function, arguments))
            if stage.has(payload):
                return _Task(payload, partial(stage.get, payload), pool=None)
            return _Task(payload, partial(call_pickled, payload), pool)

        finished = self._run_tasks(map(task_for, calls), ordered=True)
        for done, (payload, future) in enumerate(finished, 1):
            stage.add(payload, future.result())
            yield pickle.loads(future.result())
            self.progress(label, done, len(calls))

    def _run_tasks(
        self, tasks: Iterable[_Task[Item, Result]], ordered: bool = False
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Yield each task's item with its finished future.

        Tasks are submitted only as fast as their pool takes them, so that any number of them fits in memory.
        """
        running: dict[Future[Result], Item] = {}
        for task in tasks:
            if task.pool:
                running[task.pool.submit(task.call)] = task.item
                most_running = task.pool.capacity - 1  # Leaves room to submit the next task.
            else:
                running[_run_here(task.call)] = task.item
                most_running = 0  # A local task is done already, so everything pending is collected now.
            while len(running) > most_running or _has_finished(running, ordered):
                yield from self._pop_finished(running, ordered)
        while running:
            yield from self._pop_finished(running, ordered)

    def _pop_finished(
        self, running: dict[Future[Result], Item], ordered: bool
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Wait up to `POLL_INTERVAL_S`, then remove the finished futures from `running` and yield each with its item.

        If `ordered`, only the oldest future is awaited.
        """
        awaited = list(running)
        if ordered:
            awaited = awaited[:1]
        finished = wait(awaited, POLL_INTERVAL_S, FIRST_COMPLETED).done
        if self._cluster and not finished:
            self._cluster.warn_if_empty()
        for future in awaited:
            if future in finished:
                yield running.pop(future), future


def _has_finished(running: Iterable[Future[Any]], ordered: bool) -> bool:
    return any(future.done() for future in islice(running, 1 if ordered else None))


def threads_for_each(processes: int) -> int:
    """Return how many threads each of so many processes may use. Threads that compete for a core slow each other."""
    return max((os.cpu_count() or 1) // processes, 1)


def _sharing_cores(processes: int) -> dict[str, str]:
    return _with_threads(threads_for_each(processes)) if processes > 1 else {}


def _with_threads(count: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_VARIABLES, str(count))


def guarded(job: Callable[..., Result], *arguments: Any) -> Result:
    """Call a job, and raise any unexpected exception as an `InternalError` that carries its traceback as text."""
    try:
        return job(*arguments)
    except (InputError, InternalError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise InputError(OUT_OF_MEMORY) from None
        fault = InternalError(f"it met a fault in PartVesselGen, not in the input ({error!r}). Please report it.")
        fault.add_note(traceback.format_exc())
        raise fault from None


def _run_here(task: Callable[[], Result]) -> Future[Result]:
    """Run a task in this process, and return its outcome as a finished future."""
    future: Future[Result] = Future()
    try:
        future.set_result(task())
    except (InputError, InternalError) as error:
        future.set_exception(error)
    return future
