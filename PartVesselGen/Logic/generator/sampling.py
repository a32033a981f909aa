"""Generates cases from a trained model, either unconditionally or as variants of one patient."""

import copy
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from PartVesselGen.Logic.coronary.naming import with_side_names, with_vessel_names
from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.model import Model, check_compatible
from PartVesselGen.Logic.generator.recipe import SampleRequest
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.vessels import Case, Origin, with_tree_names

log = logging.getLogger(__name__)

CASES_PER_BATCH = {"cpu": 16, "cuda": 128}
MAX_TIPS_OVER_TRAINING = 3


@dataclass(frozen=True)
class SamplingOptions:
    """Conditions on the generated cases. `like` is a patient to vary, from `variation` 0 (reconstruct) to 1 (free)."""

    kinds: Sequence[str] = ()
    tips: int | None = None
    dominance: str | None = None
    like: Case | None = None
    variation: float = 1.0


def sample_cases(
    model: Model,
    count: int,
    seed: int,
    options: SamplingOptions | None = None,
    device: str | None = None,
    first: int = 0,
) -> Iterator[Case]:
    """Yield `count` cases, numbered from `first`. A case depends only on the model, options, seed and its number."""
    options, torch_device = options or SamplingOptions(), choose_device(device)
    allowed = _allowed_slots(model, options)
    like, provenance = None, {"model": model.fingerprint, "seed": seed}
    origin = Origin.GENERATED_FROM_SIMULATED if model.is_simulated else Origin.GENERATED
    provenance |= {"model_cohort": model.cohort_note} if model.cohort_note else {}
    if options.like:
        with about(options.like.name):
            like = _template_trees(model, options.like, allowed)
        provenance |= {"like": options.like.name, "variation": options.variation}
    # Rounding error depends on the batch size. In float32 it would occasionally flip a discrete sample.
    torch_device = torch.device("cpu") if torch_device.type == "mps" else torch_device  # MPS has no float64.
    networks = copy.deepcopy(model.networks).to(torch_device, torch.float64)
    size = CASES_PER_BATCH[torch_device.type]
    for start in range(first, first + count, size):
        numbers = range(start, min(start + size, first + count))
        randoms = [np.random.default_rng([seed, number]) for number in numbers]
        layouts = [[slot for slot, _ in like] if like else model.layouts.sample(r, allowed) for r in randoms]
        requests = [SampleRequest(slots, random, options.tips) for slots, random in zip(layouts, randoms, strict=True)]
        with torch.no_grad():
            generated = networks.generate(requests, like, options.variation if like else 1.0)
        for number, slots, (trees, notes) in zip(numbers, layouts, generated, strict=True):
            has_pda = any(branch.name.endswith("PDA") for tree in trees for branch in tree.branches)
            if (dominance := model.layouts.slots[slots[0]][2]) and not like and (has_pda or not options.tips):
                notes = notes | {"dominance": dominance}
            if is_named := any(branch.name for tree in trees for branch in tree.branches):
                notes = notes | {"names": "model"}
            record = provenance | {"number": number} | notes
            case = Case(f"{number:04d}", with_tree_names(trees), origin=origin, provenance=record)
            if options.like:
                derived = Origin.GENERATED_FROM_SIMULATED if "simulated" in options.like.origin else Origin.DERIVED
                case = replace(case.transformed(np.eye(3), options.like.centre_mm), origin=derived)
            if notes.get("touching"):
                log.warning("Case %s could not be drawn without vessels that touch.", case.name)
            if case.anatomy == "coronary":
                case = with_side_names(case, np.eye(3)) if is_named else with_vessel_names(case)
            yield case


def _allowed_slots(model: Model, options: SamplingOptions) -> set[int]:
    labels = [model.layouts.kind(slot).label for slot in range(len(model.layouts.slots))]
    for kind in options.kinds:
        if kind not in labels:
            raise InputError(f"the model has no tree {kind!r}. Choose from {', '.join(dict.fromkeys(labels))}.")
    allowed = {slot for slot, label in enumerate(labels) if label in options.kinds or not options.kinds}
    if options.dominance is not None:
        if options.like or options.dominance not in (known := list(filter(None, model.layouts.dominances))):
            advice = f"Choose from {', '.join(known)}." if not options.like and known else "Leave out `dominance`."
            cause = f"the dominance {options.dominance!r} cannot be asked of this model or with `like`"
            raise InputError(f"{cause}. {advice}")
        allowed = {slot for slot in allowed if model.layouts.slots[slot][2] == options.dominance}
    if options.tips is not None:
        most_seen = max(model.card["cohort"][labels[slot]]["tips"][-1] for slot in allowed)
        if model.settings.recipe == "paper" or options.like:
            raise InputError("`tips` works neither with `like` nor with the paper's recipe. Leave it out.")
        low = 1 + any(labels[slot] == "left-coronary" for slot in allowed)
        high = round(MAX_TIPS_OVER_TRAINING * most_seen)
        if not low <= options.tips <= high:
            raise InputError(f"`tips` is {options.tips}, far from what the model has seen. Give {low} to {high}.")
    return allowed


def _template_trees(model: Model, case: Case, allowed: set[int]) -> SlottedCase:
    check_compatible(model, case)
    if not (trees := [(slot, tree) for slot, tree in model.layouts.assign_slots(case) if slot in allowed]):
        raise InputError("it has none of the trees that were asked for. Check `trees`.")
    return trees
