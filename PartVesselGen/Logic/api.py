"""The public Python names. docs/python.md shows them in use. Imports without torch and without MRML."""

from typing import Any

from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.shipped import shipped_models
from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.surfaces.surface import tree_surface
from PartVesselGen.Logic.verbs.cohort import Report
from PartVesselGen.Logic.verbs.compare import Comparison, compare, read_comparison
from PartVesselGen.Logic.verbs.convert import export, extract
from PartVesselGen.Logic.verbs.demo import demo
from PartVesselGen.Logic.verbs.disease import add_lesion
from PartVesselGen.Logic.verbs.edit import join, prune, rename, reroot
from PartVesselGen.Logic.verbs.evaluate import Verdict, evaluate
from PartVesselGen.Logic.verbs.generate import generate
from PartVesselGen.Logic.verbs.loading import read_case
from PartVesselGen.Logic.verbs.measure import Measures, measure
from PartVesselGen.Logic.verbs.numbered import Made
from PartVesselGen.Logic.verbs.rasterise import rasterise
from PartVesselGen.Logic.verbs.sample import SAMPLE
from PartVesselGen.Logic.verbs.score import Scored, score
from PartVesselGen.Logic.verbs.segment import segment
from PartVesselGen.Logic.verbs.simulate import simulate
from PartVesselGen.Logic.verbs.synthesize import synthesize
from PartVesselGen.Logic.verbs.train import train
from PartVesselGen.Logic.verbs.train_segmenter import train_segmenter
from PartVesselGen.Logic.verbs.writing import write_case
from PartVesselGen.Logic.vessels.case import Branch, Case, Origin, Tree
from PartVesselGen.Logic.vessels.kinds import Kind
from PartVesselGen.Logic.vessels.lesion import Lesion

__all__ = [
    "SAMPLE",
    "Branch",
    "Case",
    "Comparison",
    "InputError",
    "Kind",
    "Lesion",
    "Made",
    "Measures",
    "Origin",
    "Report",
    "Scored",
    "Settings",
    "Tree",
    "Verdict",
    "add_lesion",
    "add_segmentation",
    "add_to_scene",
    "compare",
    "demo",
    "evaluate",
    "export",
    "extract",
    "generate",
    "join",
    "measure",
    "prune",
    "rasterise",
    "read_case",
    "read_comparison",
    "rename",
    "reroot",
    "score",
    "segment",
    "shipped_models",
    "simulate",
    "synthesize",
    "train",
    "train_segmenter",
    "tree_surface",
    "write_case",
]


def add_to_scene(case: Case, scene: Any, visible: bool = True) -> int:
    """Add a case's node, models, curves and landmarks to an MRML scene; return its subject hierarchy folder."""
    from PartVesselGen.Logic.scene.case_nodes import add_case

    return add_case(scene, case, visible)


def add_segmentation(node: Any) -> Any:
    """Add a segmentation of a case node to its scene, with a segment for each tree."""
    from PartVesselGen.Logic.scene import case_nodes as nodes
    from PartVesselGen.Logic.scene import segmentation

    return segmentation.add_segmentation(nodes.scene_holding(node), node)
