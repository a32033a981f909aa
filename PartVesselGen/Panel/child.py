"""Where a job's process starts. It has neither Qt nor a scene."""

import importlib
import itertools
import json
import os
import sys
import tempfile


def main() -> int:
    """Run the command in the arguments, and then one for each JSON list on standard input, until one fails.

    Each starts with a folder for temporary files, which the command line follows.
    """
    if sys.platform != "win32":
        # PythonSlicer is only a launcher, and commands start workers. Cancel reaches them all through this group.
        os.setpgid(0, 0)
        print(json.dumps({"group": os.getpid()}), file=sys.stderr, flush=True)
    from PartVesselGen.Logic.cli import DONE
    from PartVesselGen.Logic.cli import main as run

    for scratch, *arguments in itertools.chain([sys.argv[1:]], map(json.loads, sys.stdin)):
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        importlib.invalidate_caches()  # Packages may have been installed since the last command.
        if (status := run(arguments, keywords=True)) != DONE:
            return status
        print(json.dumps({"waiting": True}), flush=True)
    return DONE
