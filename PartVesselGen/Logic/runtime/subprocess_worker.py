"""A child Python that runs functions, so that a crash or hang in native code costs one call.

`multiprocessing` does not work inside Slicer. The pickles pass only between these two processes.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from PartVesselGen.Logic.runtime.errors import InternalError
from PartVesselGen.Logic.runtime.own_process import collect_garbage_seldom

Result = TypeVar("Result")

MODULE_FOLDER = Path(__file__).resolve().parents[2]


class WorkerLost(RuntimeError):
    """The child crashed, or was stopped at its time limit."""


def python_arguments(module: str, function: str) -> list[str]:
    """Return the arguments that make any Python call `module.function()` of this copy of the package."""
    # The child takes the package's folder from its first argument, and puts it first on its import path.
    code = f"import sys; sys.path[0] = sys.argv.pop(1); import {module} as m; sys.exit(m.{function}())"
    return ["-X", "utf8", "-c", code, str(MODULE_FOLDER)]


def kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    """Kill a process and all that it started. In Slicer, `sys.executable` only launches the real Python."""
    import psutil

    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for descendant in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
    process.kill()


class Worker:
    """A child process that starts on the first call, serves one call at a time, and starts again after a crash."""

    def __init__(self, environment: Mapping[str, str] = {}) -> None:
        self._environment = dict(environment)
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def call(self, function: Callable[..., Result], *arguments: Any, limit_s: float | None = None) -> Result:
        """Run `function` in the child, and return or raise what it does.

        Raises `WorkerLost` if the child crashes, or takes longer than `limit_s`.
        """
        with self._lock:
            process = self._running_process()
            assert process.stdin and process.stdout
            timer = threading.Timer(limit_s or threading.TIMEOUT_MAX, kill_with_descendants, [process])
            timer.start()
            try:
                pickle.dump((function, arguments), process.stdin)
                process.stdin.flush()
                failed, result = pickle.load(process.stdout)
            except (EOFError, OSError, ValueError, pickle.UnpicklingError):
                self.close()
                timer.join(0.1)  # If the timer killed the child, this lets its thread end.
                cause = "crashed" if timer.is_alive() else f"gave no answer in {limit_s:g} s"
                raise WorkerLost(cause) from None
            except BaseException:
                self.close()
                raise
            finally:
                timer.cancel()
        if failed:
            raise result
        return result

    def _running_process(self) -> subprocess.Popen[bytes]:
        """Return the child, after starting one if none is running."""
        if self._process is None or self._process.poll() is not None:
            command = [sys.executable, *python_arguments(__name__, "serve"), *map(str, sys.path)]
            environment = self._environment | os.environ
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        return self._process

    def close(self) -> None:
        process = self._process
        self._process = None
        if process is not None:
            kill_with_descendants(process)
            with suppress(OSError), process:
                pass  # Leaving the block closes the pipes and waits for the process.


class WorkerPool:
    """Several workers behind one queue. A task whose worker dies is started again, up to `tries` times in all."""

    def __init__(self, size: int, tries: int = 1, environment: Mapping[str, str] = {}, queued: int = 0) -> None:
        self.capacity = size + max(size, queued)
        """The number of calls to keep submitted: one running and at least one waiting for each worker."""
        self._threads = ThreadPoolExecutor(size)
        self._tries = tries
        self._environment = environment
        self._workers: list[Worker] = []
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        return self._threads.submit(self._call, task)

    def _call(self, task: Callable[[], Result], attempt: int = 1) -> Result:
        """Run a task on an idle worker, or on a new one if none is idle."""
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = Worker(self._environment)
            self._workers.append(worker)
        try:
            return worker.call(task)
        except WorkerLost as loss:
            if attempt >= self._tries:
                raise InternalError(f"its process {loss}. If there was enough memory, please report it.") from None
        finally:
            self._idle.put(worker)
        return self._call(task, attempt + 1)

    def close(self) -> None:
        self._tries = 0  # The workers that are killed here must not be started again.
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def serve() -> None:
    """Run in the child: answer the parent's calls until it closes the pipe.

    Each answer is a pickled pair, `(False, result)` or `(True, exception)`.
    """
    sys.path += sys.argv[1:]
    collect_garbage_seldom()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native code prints to standard output, which would corrupt the answers.
    with suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = (False, function(*arguments))
            except Exception as error:
                answer = (True, error)
            pickle.dump(answer, answers)
            answers.flush()
