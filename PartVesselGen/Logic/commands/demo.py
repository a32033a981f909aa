"""`demo`: a short tour of generation and comparison that needs no input."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PartVesselGen.Logic.commands.command import Command
from PartVesselGen.Logic.commands.compare import Compare
from PartVesselGen.Logic.commands.generate import Generate
from PartVesselGen.Logic.commands.options import out_option
from PartVesselGen.Logic.generator.shipped import SAMPLE, SAMPLE_SCAN
from PartVesselGen.Logic.pipeline.options import MeshOptions
from PartVesselGen.Logic.pipeline.output_folder import OutputFolder
from PartVesselGen.Logic.pipeline.records import MANIFEST
from PartVesselGen.Logic.pipeline.run import Run
from PartVesselGen.Logic.pipeline.writing import WRITERS, has_mrml
from PartVesselGen.Logic.runtime import FilePath

CASES = 3
"""How many cases each model makes."""
FORMATS = "vtp,swc,stl"
PICTURE = "vessels.png"
SCENE = "scene.mrb"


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

        out = Path(self.out)
        coronary_out = out / "coronary"
        comparison_out = out / "comparison"
        files = {"picture": out / PICTURE, "manifest": out / MANIFEST}
        own_files = [PICTURE]
        if has_mrml():
            files["scene"] = out / SCENE
            own_files.append(SCENE)

        folder = run.open_folder(out)
        folder.claim_files(own_files, [[self.name]])
        _check_earlier_results(run.open_folder(coronary_out, command=Generate.name))
        _check_earlier_results(run.open_folder(comparison_out, command=Compare.name))

        shared: dict[str, Any] = {"overwrite": self.overwrite, "progress": self.progress}
        brains = Generate("cerebral", count=CASES, seed=0, out=out, formats=FORMATS, **shared).run(run.spell)
        hearts = Generate("coronary", count=CASES, seed=0, out=coronary_out, formats=FORMATS, **shared).run(run.spell)

        run.progress("Picture and scene", 0, 1)
        with folder.writing(PICTURE) as path:
            draw_cases([*hearts, *brains], path, ("front",), columns=CASES)
        if SCENE in own_files:
            with folder.writing(SCENE) as path:
                WRITERS["mrb"](brains[0], path, MeshOptions())

        comparison = Compare(SAMPLE, "coronary", comparison_out, scan=SAMPLE_SCAN, **shared).run(run.spell)
        files["report"] = comparison.files[0]
        return files


def _check_earlier_results(folder: OutputFolder) -> None:
    """Raise `InputError` now if a later step of the demo would refuse to replace a result that the user has edited."""
    for record in folder.records:
        if record.command == folder.command:
            folder.check_replaceable(record.name, None)
