"""One function over many inputs, where a failure costs only its own input."""

import logging
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

from PartVesselGen.Logic.runtime.cluster import users_cluster
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost

Result = TypeVar("Result")
log = logging.getLogger(__name__)


def run_each(
    function: Callable[..., Result], calls: Sequence[tuple[Any, ...]], jobs: int, here: bool = False
) -> Iterator[tuple[int, Result | InputError]]:
    """Each call's number and result, as they finish. Several calls run in child processes, which may crash.

    On the user's cluster they run there instead. Calls that cannot leave this process are run `here`.
    """
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more.")
    if (shared := users_cluster()) and not here:
        yield from shared.each(_attempt, [(function, *arguments) for arguments in calls])
        return
    if here or len(calls) < 2:
        yield from enumerate(_attempt(function, *arguments) for arguments in calls)
        return
    workers = [Worker() for _ in range(min(jobs, len(calls)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def call(arguments: tuple[Any, ...]) -> Any:
        worker = idle.get()
        try:
            return worker.call(_attempt, function, *arguments)
        except WorkerLost as loss:
            return InputError(f"its process {loss}. Check the file and the free memory.")
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        futures = {pool.submit(call, arguments): number for number, arguments in enumerate(calls)}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def _attempt(function: Callable[..., Result], *arguments: Any) -> Result | InputError:
    try:
        return function(*arguments)
    except InputError as error:
        return error
    except Exception as error:
        log.debug("A case failed.", exc_info=True)
        return InputError(f"it met a fault in PartVesselGen ({error!r}). Please report it.")
