"""The commands and their options. An option's `dest` is the API's keyword."""

import argparse
from dataclasses import fields
from typing import Any, NoReturn

from PartVesselGen.Logic.extraction.extract import METHODS
from PartVesselGen.Logic.generator.settings import RECIPES, Settings
from PartVesselGen.Logic.generator.shipped import shipped_models
from PartVesselGen.Logic.verbs.writing import FORMATS


class _Parser(argparse.ArgumentParser):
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

    sub = command("demo", "Generate vessels, with a picture and a Slicer scene.")
    sub.add_argument("--out", metavar="DIR", help="default: out/demo")

    sub = command("extract", "Turn label volumes into centerlines with radii.")
    _inputs(sub)
    _outputs(sub)

    sub = command("export", "Write cases in other formats.")
    _inputs(sub)
    _outputs(sub, format_required=True)

    sub = command("train", "Learn a model from a cohort. Run it again to resume after a stop.")
    _inputs(sub)
    sub.add_argument("--out", required=True, metavar="MODEL", help="the model file to write")
    sub.add_argument("--recipe", choices=RECIPES, help=f"default: {RECIPES[0]}")
    sub.add_argument("--minutes", type=float, metavar="M", help="stop training after this time")
    sub.add_argument("--credit", metavar="TEXT", help="the data's source, to be kept in the model")
    _device(sub)
    group = sub.add_argument_group("sizes and epochs")
    for field in fields(Settings)[1:]:
        flag = "--" + field.name.replace("_", "-")
        group.add_argument(flag, type=type(field.default), metavar="N", help=f"default: {field.default}")

    sub = command("generate", "Make new cases from a model.")
    sub.add_argument("--model", required=True, help=f"a model file, or one of: {', '.join(shipped_models())}")
    sub.add_argument("--count", type=int, metavar="N", help="default: 1")
    sub.add_argument("--seed", type=int, metavar="S", help="default: 0")
    _device(sub)
    _outputs(sub)
    return parser


def _inputs(sub: Any) -> None:
    sub.add_argument("inputs", nargs="+", metavar="INPUT", help="a file, or a folder of files")
    group = sub.add_argument_group("input options")
    group.add_argument("--method", choices=METHODS, help="default: vmtk where it is installed")
    group.add_argument("--jobs", type=int, metavar="N", help="cases at a time; default: 1")


def _outputs(sub: Any, format_required: bool = False) -> None:
    sub.add_argument("--out", required=True, metavar="DIR")
    choices = ", ".join(FORMATS) + ("" if format_required else "; default: vtp")
    sub.add_argument("--format", dest="formats", required=format_required, metavar="F,F", help=choices)
    sub.add_argument("--spacing", dest="spacing_mm", type=float, metavar="MM", help="voxel size for nii.gz and nrrd")


def _device(sub: Any) -> None:
    sub.add_argument("--device", help="cpu, cuda or cuda:N; default: cuda where there is one")
