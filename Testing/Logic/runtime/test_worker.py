import os
import sys
import time

import psutil
import pytest

from PartVesselGen.Logic.runtime import InternalError
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.runtime.subprocess_worker import Worker, WorkerLost


def test_a_worker_outlives_a_crash_a_hang_and_an_exception():
    worker = Worker()
    with pytest.raises(WorkerLost, match="crashed"):
        worker.call(os._exit, 3)
    with pytest.raises(WorkerLost, match="no answer"):
        worker.call(time.sleep, 60, limit_s=0.3)
    with pytest.raises(ZeroDivisionError):
        worker.call(divmod, 1, 0)
    assert worker.call(os.write, 1, b"noise") == 5
    worker.close()


def test_a_crash_costs_a_batch_one_call():
    with Executor(jobs=2) as executor:
        futures = dict(executor.map_cases(eval, ["1", "__import__('os')._exit(1)", "1 / 0", "4"], lambda _: False))
    assert (futures.pop("1").result(), futures.pop("4").result()) == (1, 4)
    assert [type(future.exception()) for future in futures.values()] == [InternalError] * 2


def test_the_time_limit_also_ends_a_python_that_a_launcher_started(tmp_path, monkeypatch):
    (launcher := tmp_path / "PythonSlicer").write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    worker = Worker()
    python = psutil.Process(worker.call(os.getpid))
    assert python.ppid() != os.getpid()
    with pytest.raises(WorkerLost, match="no answer"):
        worker.call(exec, f"import time; time.sleep(20); open({str(tmp_path / 'finished')!r}, 'w')", limit_s=0.3)
    assert not (tmp_path / "finished").exists()
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs([python], 1)[1])
