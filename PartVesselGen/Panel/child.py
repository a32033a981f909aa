"""Where a job's process starts. It has neither Qt nor a scene."""

import json
import os
import sys


def main() -> int:
    """Run a command. The arguments are a folder for temporary files, and then the command line."""
    os.environ["TMPDIR"] = sys.argv.pop(1)
    if sys.platform != "win32":
        # PythonSlicer is only a launcher, and commands start workers. Cancel reaches them all through this group.
        os.setpgid(0, 0)
        print(json.dumps({"group": os.getpid()}), file=sys.stderr, flush=True)
    from PartVesselGen.Logic.cli import main as run

    return run(keywords=True)
