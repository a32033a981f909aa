"""Runs a command: `Slicer --no-main-window --python-script run.py -- COMMAND ...`, or the same under any Python."""

import sys
from pathlib import Path


def run(argv: list[str]) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    argv = argv[1:] if argv[:1] == ["--"] else argv
    if hasattr(sys.modules.get("slicer"), "app"):
        from PartVesselGen.Panel.desktop import run_batch

        run_batch(argv)
    else:
        from PartVesselGen.Logic.cli import main

        sys.exit(main(argv))


if __name__ == "__main__":
    run(sys.argv[1:])
