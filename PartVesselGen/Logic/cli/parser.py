"""The commands and their options. An option's `dest` is the API's keyword."""

import argparse
import re
from dataclasses import fields
from typing import Any, NoReturn

from PartVesselGen.Logic.coronary.simulator import DOMINANCES
from PartVesselGen.Logic.extraction.pipeline import METHODS
from PartVesselGen.Logic.formats.frames import MM_PER_UNIT
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.generator.settings import RECIPES, Settings
from PartVesselGen.Logic.generator.shipped import DESCRIPTIONS
from PartVesselGen.Logic.segmentation.splits import SPLITS
from PartVesselGen.Logic.synthesis.options import STYLES
from PartVesselGen.Logic.verbs.compare import CANDIDATES
from PartVesselGen.Logic.verbs.disease import KEYS
from PartVesselGen.Logic.verbs.generate import VARIATION
from PartVesselGen.Logic.verbs.loading import ANATOMIES
from PartVesselGen.Logic.verbs.segment import MIN_VOXELS
from PartVesselGen.Logic.verbs.train_segmenter import CPU_MINUTES, LOSSES, NETWORKS
from PartVesselGen.Logic.verbs.writing import EDGE, EDGES, FORMATS, WALL_MM

_MODELS = "a model file, or " + ", or ".join(f"{name} ({text})" for name, text in DESCRIPTIONS.items())


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # Otherwise `--root -12,3,40` is taken for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="partvesselgen",
        description="Extract, measure, learn and generate blood vessels. Research software, not a medical device.",
        epilog="Exit status: 0 done, 1 some cases failed, 2 bad input or usage.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        sub.add_argument("--json", action="store_true", help="print the result as one JSON object")
        sub.add_argument("--progress", choices=("bar", "json"), help="how progress goes to standard error")
        return sub

    sub = command("demo", "Generate vessels, and compare a simulated segmentation with them.")
    sub.add_argument("--out", metavar="DIR", help="default: out/demo")

    sub = command("extract", "Turn label volumes and surfaces into centerlines with radii.")
    _inputs(sub)
    _outputs(sub)
    _lesions(sub, own_seed=True)

    sub = command("measure", "Measure branches, trees and named vessels.")
    _inputs(sub)
    sub.add_argument("--out", required=True, metavar="TABLE.csv", help="the branches; two more tables go beside it")

    sub = command("export", "Write cases in other formats.")
    _inputs(sub)
    _outputs(sub, format_required=True)
    _lesions(sub, own_seed=True)

    sub = command("train", "Learn a model from a cohort. Run it again to resume after a stop.")
    _inputs(sub)
    sub.add_argument("--out", required=True, metavar="MODEL", help="the model file to write")
    sub.add_argument("--from", dest="start", metavar="MODEL", help=f"adapt this model: {_MODELS}")
    sub.add_argument("--recipe", choices=RECIPES, help=f"default: {RECIPES[0]}")
    sub.add_argument("--minutes", type=float, metavar="M", help="stop training after this time")
    sub.add_argument("--credit", metavar="TEXT", help="the data's source, to be kept in the model")
    _device(sub)
    group = sub.add_argument_group("sizes and epochs", "The defaults shown are the default recipe's.")
    for field in fields(Settings)[1:]:
        flag = "--" + field.name.replace("_", "-")
        group.add_argument(flag, type=type(field.default), metavar="N", help=f"default: {field.default}")

    sub = command("generate", "Make new cases from a model.")
    sub.add_argument("--model", required=True, help=_MODELS)
    _numbers(sub)
    sub.add_argument("--trees", metavar="KIND,KIND", help="such as left-mca,right-mca; default: all")
    sub.add_argument("--tips", type=int, metavar="N", help="of each tree; default: as in the training cases")
    sub.add_argument("--like", metavar="CASE", help="make variants of this patient")
    sub.add_argument("--variation", type=float, metavar="V", help=f"0 reconstructs, 1 is free; default: {VARIATION}")
    _device(sub)
    _outputs(sub)
    _lesions(sub)
    _input_options(sub)

    sub = command("simulate", "Make simulated coronary cases, like those that the coronary model learned from.")
    _numbers(sub)
    _outputs(sub)
    _lesions(sub)

    sub = command("compare", "Place one patient in a cohort, and find the closest generated anatomy.")
    sub.add_argument("patient", metavar="INPUT", help="a mask, a surface or centerlines")
    sub.add_argument("--model", help=f"{_MODELS}; default: coronary")
    sub.add_argument(
        "--cohort", metavar="INPUT", help="a folder of your own cases; default: the model's training cohort"
    )
    sub.add_argument("--out", required=True, metavar="DIR", help="for report.html, report.json and scene.mrb")
    sub.add_argument("--count", type=int, metavar="N", help=f"generated cases to search; default: {CANDIDATES}")
    sub.add_argument("--seed", type=int, metavar="S", help="default: 0, or a generated case's own")
    sub.add_argument("--no-scene", dest="write_scene", action="store_false", help="leave out scene.mrb")
    _device(sub)
    _jobs(sub)
    _input_options(sub)

    sub = command("evaluate", "Score a generated cohort against a real one.")
    sub.add_argument("generated", metavar="GENERATED")
    sub.add_argument("real", metavar="REAL", help="cases that the model has not seen")
    sub.add_argument("--train", metavar="TRAIN", help="the training cases, for novelty and the real baseline")
    sub.add_argument("--model", help="also score its reconstructions of the real cases")
    sub.add_argument("--out", metavar="DIR", help="for evaluation.html")
    _device(sub)
    _jobs(sub)
    _input_options(sub)

    sub = command("synthesize", "Make labelled synthetic scans, in nnU-Net's layout.")
    sub.add_argument("--model", required=True, help=_MODELS)
    sub.add_argument("--count", type=int, metavar="N", help="default: 1")
    sub.add_argument("--seed", type=int, metavar="S", help="default: 0")
    sub.add_argument(
        "--out", required=True, metavar="DIR", help="for imagesTr, labelsTr, dataset.json and manifest.csv"
    )
    _scan_options(sub)
    _device(sub)
    _jobs(sub)

    sub = command("train-segmenter", "Train nnU-Net on scans and their labels. Run it again to resume after a stop.")
    sub.add_argument("images", metavar="IMAGES", help="a folder of scans")
    sub.add_argument("labels", metavar="LABELS", help="a folder of label volumes of the same names")
    sub.add_argument("--out", required=True, metavar="FOLDER", help="the model folder to make")
    sub.add_argument("--minutes", type=float, metavar="M", help=f"for all folds; default: {CPU_MINUTES:g} on a CPU")
    sub.add_argument(
        "--split", choices=SPLITS, help="which cases each fold holds out; default: all, which holds out none"
    )
    sub.add_argument("--subject", metavar="REGEX", help="the part of a case's name that says whose it is")
    sub.add_argument("--loss", choices=LOSSES, help="default: plain")
    sub.add_argument("--network", choices=NETWORKS, help="default: small on a CPU, and full on a GPU")
    sub.add_argument("--from", dest="start", metavar="FOLDER", help="start from this model's network and weights")
    sub.add_argument("--classes", action="store_true", help="learn each label value; default: all are one vessel")
    sub.add_argument("--segment", dest="segments", action="append", metavar="NAME", help="of a .seg.nrrd; repeat it")
    sub.add_argument("--seed", type=int, metavar="S", help="default: 0")
    _device(sub)

    sub = command("segment", "Find the vessels in scans, with an nnU-Net model.")
    sub.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a scan, a folder of scans, a store or a folder of slices"
    )
    sub.add_argument("--model", required=True, metavar="FOLDER", help="from train-segmenter, or from nnU-Net itself")
    sub.add_argument("--out", required=True, metavar="DIR")
    sub.add_argument("--folds", metavar="F,F", help="to average; default: every fold")
    sub.add_argument(
        "--min-voxels", dest="least_voxels", type=int, metavar="N", help=f"of a piece; default: {MIN_VOXELS}"
    )
    sub.add_argument("--probabilities", action="store_true", help="also write the probabilities to DIR/probabilities")
    sub.add_argument(
        "--mirror", action="store_true", help="also average over mirror images, which takes 8 times as long"
    )
    _device(sub)

    sub = command("score", "Score segmentations against reference labels.")
    sub.add_argument("predicted", metavar="PREDICTED", help="a mask or a probability map, or a folder of them")
    sub.add_argument("reference", metavar="REFERENCE", help="a mask, or a folder of masks of the same names")
    sub.add_argument("--out", metavar="TABLE.csv", help="a row for each case")
    text = "for NSD, besides 0 and 1 voxel; repeat it"
    sub.add_argument("--tolerance", dest="tolerances_mm", action="append", type=float, metavar="MM", help=text)
    sub.add_argument("--segment", dest="segments", action="append", metavar="NAME", help="of a .seg.nrrd; repeat it")
    sub.add_argument("--overlay", metavar="FILE.nrrd", help="one pair's label volume: 1 found, 2 missed, 3 extra")

    for name in ("extract", "export", "measure", "generate", "simulate", "synthesize", "segment", "score"):
        group = commands.choices[name].add_argument_group("clusters")
        group.add_argument("--scheduler", metavar="ADDRESS", help="of your Dask cluster, to run blocks and cases there")
        if name not in ("generate", "simulate", "synthesize"):
            group.add_argument(
                "--workers", type=int, metavar="N", help="for blocks on this machine; default: its cores, up to 8"
            )
    for name in ("segment", "score"):
        _voxel_size(commands.choices[name])
    return parser


def point(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def _inputs(sub: Any) -> None:
    sub.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, a folder of files, an OME-Zarr store or a folder of TIFF slices",
    )
    _jobs(sub)
    _input_options(sub)


def _numbers(sub: Any) -> None:
    sub.add_argument("--count", type=int, metavar="N", help="default: 1")
    sub.add_argument("--seed", type=int, metavar="S", help="default: 0")
    sub.add_argument("--dominance", choices=DOMINANCES, help="of coronary cases; default: as in the population")
    _jobs(sub)


def _jobs(sub: Any) -> None:
    sub.add_argument("--jobs", type=int, metavar="N", help="cases to work on at a time; default: 1")


def _input_options(sub: Any) -> None:
    group = sub.add_argument_group("input options")
    group.add_argument("--method", choices=METHODS, help="default: vmtk where it is installed, and voxel for stores")
    group.add_argument("--anatomy", choices=ANATOMIES, help="find the left and right trees and name their vessels")
    group.add_argument("--segment", dest="segments", action="append", metavar="NAME", help="of a .seg.nrrd; repeat it")
    group.add_argument("--labels", metavar="SCHEME|FILE", help=f"what label values mean: {', '.join(SCHEMES)} or JSON")
    group.add_argument("--root", dest="roots_mm", action="append", type=point, metavar="R,A,S", help="one per tree, mm")
    group.add_argument("--units", choices=MM_PER_UNIT, help="of the file's lengths; default: mm")
    group.add_argument("--max-gap", dest="max_gap_mm", type=float, metavar="MM", help="to bridge; 0 bridges nothing")
    group.add_argument("--radius", dest="radius_mm", type=float, metavar="MM", help="for centerlines that have none")
    group.add_argument("--voxel-width", type=float, metavar="W", help="of VascuSynth's grid; default: 0.04")
    _voxel_size(group)


def _voxel_size(sub: Any) -> None:
    text = "of TIFF slices or a store that does not say: MM, or X,Y,Z"
    sub.add_argument("--voxel-size", dest="voxel_mm", type=point, metavar="MM", help=text)


def _outputs(sub: Any, format_required: bool = False) -> None:
    sub.add_argument("--out", required=True, metavar="DIR")
    choices = ", ".join(FORMATS) + ("; or zarr, for a volume as it is" if format_required else "; default: vtp")
    sub.add_argument("--format", dest="formats", required=format_required, metavar="F,F", help=choices)
    sub.add_argument("--spacing", dest="spacing_mm", type=float, metavar="MM", help="voxel size for nii.gz and nrrd")
    text = "length of cfd's flow extensions, in local diameters; default: 0"
    sub.add_argument("--extension", dest="extension_diameters", type=float, metavar="N", help=text)
    text = f"length of cfd's triangle edges, in local radii, {EDGES[0]} to {EDGES[1]}; default: {EDGE}"
    sub.add_argument("--edge", dest="edge_radii", type=float, metavar="F", help=text)
    sub.add_argument("--wall", dest="wall_mm", type=float, metavar="MM", help=f"of a phantom; default: {WALL_MM:g}")


def _scan_options(sub: Any) -> None:
    group = sub.add_argument_group("the scans", "Where no default is shown, the style sets it.")
    text = "ct (default): a bright lumen; hipct: a dark lumen with a wall; microscope: fluorescent vessels"
    group.add_argument("--style", choices=STYLES, help=text)
    group.add_argument("--spacing", dest="spacing_mm", metavar="MM[,MM,MM]", help="voxel size along R, A and S")
    group.add_argument("--size", metavar="VOXELS[,V,V]", help="cut a box of this size at a random place on the vessels")
    group.add_argument("--scale", metavar="F[,F]", help="multiply the vessels' size by this, or by a draw from a range")
    text = "add turned copies of the vessels until they fill this share of the scan; 0 for one copy"
    group.add_argument("--fill", metavar="SHARE[,SHARE]", help=text)
    group.add_argument("--collapsed", type=float, metavar="SHARE", help="of the larger vessels' length to flatten")
    group.add_argument("--noise", type=float, metavar="F", help="times the style's; 0 for none; default: 1")
    group.add_argument("--blur", type=float, metavar="F", help="times the style's; 0 for none; default: 1")


def _lesions(sub: Any, own_seed: bool = False) -> None:
    group = sub.add_argument_group(
        "lesions",
        f"SPEC is KEY=VALUE pairs with commas between. Keys: {', '.join(KEYS)}. Lengths are in mm. "
        "LOW:HIGH and A/B are drawn for each case, as in vessel=LAD/RCA,severity=40:70,length=8:15,at=10:40.",
    )
    group.add_argument("--stenosis", action="append", metavar="SPEC", help="severity: %% of diameter lost; repeat it")
    group.add_argument("--aneurysm", action="append", metavar="SPEC", help="severity: %% of diameter gained; repeat it")
    if own_seed:
        group.add_argument("--seed", type=int, metavar="S", help="for the draws; default: 0")


def _device(sub: Any) -> None:
    sub.add_argument("--device", help="cpu, cuda or cuda:N; default: cuda where there is one")
