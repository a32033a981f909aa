"""Runs the named benchmarks, or all, and prints their tables as Markdown."""

import argparse
import importlib
import os
import platform

from benchmarks.common import DATA

NAMES = (
    "masks",
    "truth",
    "stenosis",
    "anatomy",
    "reading",
    "hearts",
    "grids",
    "aneurisk",
    "shapes",
    "networks",
    "scaling",
    "realism",
    "speed",
    "generation",
    "latents",
    "aortas",
    "brain",
    "coronary",
    "to_order",
    "adaptation",
    "compare",
    "twin",
    "follow_up",
    "study",
    "cfd",
    "remeshing",
    "lesions",
    "stl",
    "flow",
    "trial",
    "lesion_types",
    "meshes",
    "openfoam",
    "score",
    "scans",
    "painted_hearts",
    "lumen",
    "segmenter",
    "organs",
    "waiting",
    "interfaces",
)

parser = argparse.ArgumentParser(prog="./run bench")
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
names = parser.parse_args().names or NAMES
if unknown := set(names) - set(NAMES):
    parser.error(f"there is no benchmark {unknown.pop()!r}. Choose from {', '.join(NAMES)}.")
if not DATA.is_dir():
    parser.error(f"{DATA} is missing. docs/benchmarks.md lists the data.")
print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in names:
    importlib.import_module(f"benchmarks.{name}").run()
