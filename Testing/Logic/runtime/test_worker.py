import os
import time

import pytest

from PartVesselGen.Logic.runtime.batch import run_each
from PartVesselGen.Logic.runtime.errors import InputError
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
    results = dict(run_each(eval, [("1",), ("__import__('os')._exit(1)",), ("1 / 0",), ("4",)], 2))
    assert (results[0], results[3]) == (1, 4)
    assert isinstance(results[1], InputError) and isinstance(results[2], InputError)
