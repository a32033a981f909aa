"""The entry point of the child process that runs the panel's commands. It has neither Qt nor a scene."""

import importlib
import itertools
import json
import os
import sys
import tempfile


def main() -> int:
    """Run the command in the arguments, and then one for each JSON list on standard input, until one fails.

    Each request is a folder for temporary files, followed by the arguments of the command line.
    """
    if sys.platform != "win32":
        # PythonSlicer is only a launcher, and commands start workers. Cancel reaches them all through this group.
        os.setpgid(0, 0)
        print(json.dumps({"group": os.getpid()}), file=sys.stderr, flush=True)
    from PartVesselGen.Logic.cli import DONE
    from PartVesselGen.Logic.cli import main as run
    from PartVesselGen.Logic.runtime.memo import Memo
    from PartVesselGen.Logic.runtime.own_process import collect_garbage_seldom

    collect_garbage_seldom()
    memo = Memo()
    first_request = sys.argv[1:]
    later_requests = map(json.loads, sys.stdin)
    for scratch, *arguments in itertools.chain([first_request], later_requests):
        os.environ["TMPDIR"] = scratch
        tempfile.tempdir = scratch
        importlib.invalidate_caches()  # Packages may have been installed since the last command.
        status = run(arguments, keywords=True, memo=memo)
        if status != DONE:
            return status
        print(json.dumps({"waiting": True}), flush=True)
    return DONE
