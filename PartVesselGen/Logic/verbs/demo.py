"""`demo`: the main job, with no input needed."""

import os
from pathlib import Path

from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.runtime.progress import Progress, silent
from PartVesselGen.Logic.verbs.compare import compare
from PartVesselGen.Logic.verbs.generate import generate
from PartVesselGen.Logic.verbs.inputs import MANIFEST
from PartVesselGen.Logic.verbs.sample import SAMPLE
from PartVesselGen.Logic.verbs.writing import has_mrml, write_case

CASES = 3


def demo(out: str | os.PathLike[str] = "out/demo", progress: Progress = silent) -> dict[str, Path]:
    """Generate cerebral and coronary cases with a picture and a scene, and compare the sample; return what to open."""
    from PartVesselGen.Logic.plotting.render import draw_cases

    folder = Path(out)
    cases = generate("cerebral", CASES, 0, folder, "vtp,swc,stl", progress=progress)
    hearts = generate("coronary", CASES, 0, folder / "coronary", "vtp,swc,stl", progress=progress)
    made = {"picture": folder / "vessels.png", "manifest": folder / MANIFEST}
    progress("Picture and scene", 0, 2)
    with atomic(made["picture"]) as scratch:
        draw_cases([*hearts, *cases], scratch, ("front",), columns=CASES)
    progress("Picture and scene", 1, 2)
    if has_mrml():
        made["scene"] = folder / "scene.mrb"
        write_case(cases[0], made["scene"])
    progress("Picture and scene", 2, 2)
    made["report"] = compare(SAMPLE, "coronary", folder / "comparison", progress=progress).files[0]
    return made
