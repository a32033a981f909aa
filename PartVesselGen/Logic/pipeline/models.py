"""Opens a generator model for a command. torch is imported only then."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.pipeline.options import ANATOMIES, ReadOptions
from PartVesselGen.Logic.pipeline.records import MODEL_MARK
from PartVesselGen.Logic.pipeline.sources import Source, Subject
from PartVesselGen.Logic.runtime import FilePath
from PartVesselGen.Logic.runtime.options import Options

if TYPE_CHECKING:
    from PartVesselGen.Logic.generator.model import Model

log = logging.getLogger(__name__)


def model_source(name: FilePath) -> Source:
    return Source("model", locate_model(name))


def open_model(name: FilePath) -> "Model":
    from PartVesselGen.Logic.generator.model import load_model

    return load_model(name)


def model_subject(model: "Model", name: FilePath) -> Subject:
    """A model is the same one if it was moved, or trained again in the same place."""
    return [[MODEL_MARK + model.fingerprint, model_source(name).path_digest]]


def mention_cohort(model: "Model") -> None:
    if model.cohort_note:
        log.info("The model's cohort is %s.", model.cohort_note)


def read_options(command: Options, model: "Model | None") -> ReadOptions:
    """A command's input options, with the anatomy that its model implies."""
    options = ReadOptions.taken_from(command)
    return replace(options, anatomy=model.card["anatomy"]) if model and model.card["anatomy"] in ANATOMIES else options
