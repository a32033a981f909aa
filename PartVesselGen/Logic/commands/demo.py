"""`demo`: the main job, with no input needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import Command
from PartVesselGen.Logic.commands.compare import Compare
from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.commands.options import out_option
from PartVesselGen.Logic.generator.shipped import SAMPLE, SAMPLE_SCAN
from PartVesselGen.Logic.pipeline.options import MeshOptions
from PartVesselGen.Logic.pipeline.records import MANIFEST
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.writing import WRITERS, has_mrml
from PartVesselGen.Logic.runtime import FilePath

CASES, PICTURE, SCENE = 3, "vessels.png", "scene.mrb"


@dataclass(frozen=True, eq=False)
class Demo(Command[dict[str, Path]]):
    """Generate vessels, and compare a simulated segmentation with them.

    Returns:
        The files to open: `picture`, `manifest`, `report` and, where MRML is installed, `scene`.

    Example:
        >>> api.demo("demo")["report"].as_posix()
        'demo/comparison/report.html'
    """

    name = "demo"

    out: FilePath = out_option("The folder for all results.", "out/demo", required=False)

    def summary(self, result: dict[str, Path]) -> str:
        no_scene = "No scene was written: that needs this package's `scene` extra."
        lines = [
            f"Open {result['picture']} to see the generated vessels.",
            f"Open {result['scene']} in 3D Slicer (File > Add Data)." if "scene" in result else no_scene,
            f"Centerlines (.vtp, .swc) and surfaces (.stl) are beside them, listed in {result['manifest']}.",
            "Those of the coronary model, whose cohort is simulated, are in the folder `coronary`.",
            f"Open {result['report']} to see a simulated segmentation and scan read, and compared with that model.",
        ]
        return "\n".join(lines)

    def to_json(self, result: dict[str, Path]) -> dict[str, Any]:
        return result

    def _execute(self, run: Run) -> dict[str, Path]:
        from PartVesselGen.Logic.plotting.render import draw_cases

        out, shared = Path(self.out), dict[str, Any](overwrite=self.overwrite, progress=self.progress)
        made = {"picture": out / PICTURE, "manifest": out / MANIFEST} | ({"scene": out / SCENE} if has_mrml() else {})
        folder = run.open_folder(out)
        folder.claim_files([PICTURE, *[SCENE] * has_mrml()], [[self.name]])
        for part, command in (("coronary", Generate.name), ("comparison", Compare.name)):
            inner = run.open_folder(out / part, command=command)
            for name in (record.name for record in inner.records if record.command == command):
                inner.check_replaceable(name, None)
        brains = Generate("cerebral", CASES, 0, out, "vtp,swc,stl", **shared).run(run.spell)
        hearts = Generate("coronary", CASES, 0, out / "coronary", "vtp,swc,stl", **shared).run(run.spell)
        run.progress("Picture and scene", 0, 1)
        with folder.writing(PICTURE) as path:
            draw_cases([*hearts, *brains], path, ("front",), columns=CASES)
        if has_mrml():
            with folder.writing(SCENE) as path:
                WRITERS["mrb"](brains[0], path, MeshOptions())
        return made | {
            "report": Compare(SAMPLE, "coronary", out / "comparison", scan=SAMPLE_SCAN, **shared)
            .run(run.spell)
            .files[0]
        }
