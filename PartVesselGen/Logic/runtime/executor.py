"""Decides where work runs: in this process, in child processes, or on a Dask cluster."""

import os
import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, Self, TypeVar

from PartVesselGen.Logic.runtime.block_cache import BlockCache
from PartVesselGen.Logic.runtime.dask_cluster import PATIENCE_S, DaskCluster, call_pickled
from PartVesselGen.Logic.runtime.errors import OUT_OF_MEMORY, InputError, InternalError, is_out_of_memory
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.runtime.subprocess_worker import WorkerPool

Item = TypeVar("Item")
Result = TypeVar("Result")
Pool = WorkerPool | DaskCluster

MAX_BLOCK_WORKERS, BLOCK_TRIES = 8, 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Executor:
    """Runs cases in `jobs` child processes and blocks in `workers` others, or both on the Dask `scheduler`.

    Children start on first use and are reached through pipes, so no port is open. Use it as a context manager.
    """

    def __init__(
        self, jobs: int = 1, scheduler: str | None = None, workers: int | None = None, progress: Progress = silent
    ) -> None:
        self.jobs, self.scheduler, self.progress = jobs, scheduler, progress
        self._cluster, self._cache = DaskCluster(scheduler) if scheduler else None, BlockCache()
        self._case_pool: Pool = self._cluster or WorkerPool(jobs)
        size = workers or min(os.cpu_count() or 1, MAX_BLOCK_WORKERS)
        self._block_pool: Pool = self._cluster or WorkerPool(size, BLOCK_TRIES, _ONE_THREAD)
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
        """A job that is sent to another process gets an idle executor of its own there."""
        return Executor, ()

    def map_cases(
        self, job: Callable[[Item], Result], items: Iterable[Item], is_local: Callable[[Item], bool]
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Each item with its finished future, in order of completion. Local items run in this process."""
        pool = self._case_pool
        return self._stream((item, None if is_local(item) else pool, partial(guarded, job, item)) for item in items)

    def map(self, function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], label: str) -> Iterator[Result]:
        """The results for a volume's blocks, in order. Those that a stopped run finished come from the cache."""
        self.progress(label, 0, len(calls))
        if not calls:
            return
        stage = self._cache.stage(pickle.dumps((function, calls[0])))
        pool = self._block_pool if len(calls) > 1 or self.scheduler else None
        payloads = (pickle.dumps((function, arguments)) for arguments in calls)
        tasks = (
            (each, None, partial(stage.get, each)) if stage.has(each) else (each, pool, partial(call_pickled, each))
            for each in payloads
        )
        for done, (payload, future) in enumerate(self._stream(tasks, ordered=True), 1):
            stage.add(payload, future.result())
            yield pickle.loads(future.result())
            self.progress(label, done, len(calls))

    def _stream(
        self, tasks: Iterable[tuple[Item, Pool | None, Callable[[], Result]]], ordered: bool = False
    ) -> Iterator[tuple[Item, Future[Result]]]:
        """Submits tasks only as fast as their pool takes them, so that any number of them fits in memory."""
        running: dict[Future[Result], Item] = {}

        def drain(down_to: int) -> Iterator[tuple[Item, Future[Result]]]:
            while len(running) > down_to:
                finished = wait(list(running)[: 1 if ordered else None], PATIENCE_S, FIRST_COMPLETED).done
                if self._cluster and not finished:
                    self._cluster.warn_if_empty()
                yield from ((running.pop(future), future) for future in list(running) if future in finished)

        for item, pool, task in tasks:
            running[pool.submit(task) if pool else _run_here(task)] = item
            yield from drain(pool.capacity - 1 if pool else 0)
        yield from drain(0)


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
    future: Future[Result] = Future()
    try:
        future.set_result(task())
    except (InputError, InternalError) as error:
        future.set_exception(error)
    return future
