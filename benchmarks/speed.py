"""The shipped cerebral model beside svv, which grows trees by constrained optimisation; and its memory."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import peak_gb, show, timed
from PartVesselGen.Logic import api
from PartVesselGen.Logic.runtime.subprocess_worker import Worker

PEER = "svv[accel]==0.0.57"
TIPS, TREES, PEER_TREES = (10, 16, 30), 192, 12


def run() -> None:
    python, table = _peer_python(), []
    api.generate("cerebral")
    for tips in TIPS:
        command = [str(python), str(Path(__file__).with_name("svv_peer.py")), *[str(tips)] * PEER_TREES]
        environment = os.environ | {"SVV_TELEMETRY_DISABLED": "1"}
        peer = np.mean(
            json.loads(subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL).splitlines()[-1])
        )
        ours = (
            timed(api.generate, "cerebral", TREES // 2, trees="left-mca,right-mca", tips=tips, device="cpu")[1] / TREES
        )
        table.append({"tips": tips, "our trees per s": 1 / ours, "svv's": 1 / peer, "ratio": peer / ours})
    show("Trees a second", table)
    worker = Worker()
    show("1,000 cerebral cases, written as VTP", [worker.call(_thousand)])
    worker.close()


def _thousand() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        cases, seconds = timed(api.generate, "cerebral", 1000, out=folder, device="cpu")
    notes = {
        name: float(np.mean([case.provenance[name] for case in cases]))
        for name in ("redraw_rate", "attempts", "touching")
    }
    return {"seconds": seconds, "peak GB": peak_gb(), **notes}


def _peer_python() -> Path:
    """svv needs NumPy 1, so it gets an environment of its own inside this one."""
    folder = Path(sys.prefix, "svv-peer")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", PEER], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"
