"""Generates cases from a trained model, either unconditionally or as variants of one patient."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from PartVesselGen.Logic.coronary.naming import with_side_names, with_vessel_names
from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.model import Model, check_compatible
from PartVesselGen.Logic.generator.recipe import Recipe, SampleRequest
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
    like: Case | Latent | None = None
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
    options, networks = options or SamplingOptions(), sampling_networks(model, device)
    allowed, like = allowed_slots(model, options), options.like
    if isinstance(like, Case):
        like = encode_case(model, like, allowed, networks)
    provenance = {"like": like.name, "variation": options.variation} if like else {}
    size = CASES_PER_BATCH[next(networks.parameters()).device.type]
    for start in range(first, first + count, size):
        numbers = range(start, min(start + size, first + count))
        randoms = [np.random.default_rng([seed, number]) for number in numbers]
        layouts = [like.slots if like else model.layouts.sample(random, allowed) for random in randoms]
        requests = [SampleRequest(slots, random, options.tips) for slots, random in zip(layouts, randoms, strict=True)]
        with torch.no_grad():
            generated = networks.generate(requests, like, options.variation if like else 1.0)
        for number, slots, (trees, notes) in zip(numbers, layouts, generated, strict=True):
            has_pda = any(branch.name.endswith("PDA") for tree in trees for branch in tree.branches)
            if (dominance := model.layouts.slots[slots[0]][2]) and not like and (has_pda or not options.tips):
                notes = notes | {"dominance": dominance}
            if is_named := any(branch.name for tree in trees for branch in tree.branches):
                notes = notes | {"names": "model"}
            origin = Origin.GENERATED_FROM_SIMULATED if model.is_simulated else Origin.GENERATED
            case = numbered_case(
                model, seed, number, Case("", with_tree_names(trees), origin=origin), provenance | notes
            )
            if like:
                case = replace(case.transformed(np.eye(3), like.centre_mm), origin=like.origin)
            if case.anatomy == "coronary":
                case = with_side_names(case, np.eye(3)) if is_named else with_vessel_names(case)
            yield case


def sampling_networks(model: Model, device: str | None) -> Recipe:
    chosen = choose_device(device)
    return model.networks.for_sampling(torch.device("cpu") if chosen.type == "mps" else chosen)  # MPS has no float64.


def numbered_case(model: Model, seed: int, number: int, case: Case, notes: dict[str, Any]) -> Case:
    """Name a generated case, and record how it was made."""
    record = {"model": model.fingerprint, "seed": seed}
    record |= {"model_cohort": model.cohort_note} if model.cohort_note else {}
    if notes.get("touching"):
        log.warning("Case %04d could not be drawn without vessels that touch.", number)
    return replace(case, name=f"{number:04d}", provenance=record | {"number": number} | notes)


def encode_case(model: Model, case: Case, allowed: set[int], networks: Recipe) -> Latent:
    slotted = template_trees(model, case.without_grown(), allowed)
    with torch.no_grad():
        trees, nodes = networks.encode(slotted)
    slots = [slot for slot, _ in slotted]
    return Latent(trees, nodes, slots, case.centre_mm, case.name, derived_origin(case), model.fingerprint)


def derived_origin(case: Case) -> Origin:
    return Origin.GENERATED_FROM_SIMULATED if "simulated" in case.origin else Origin.DERIVED


def allowed_slots(model: Model, options: SamplingOptions) -> set[int]:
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


def template_trees(model: Model, case: Case, allowed: set[int]) -> SlottedCase:
    with about(case.name):
        check_compatible(model, case)
        if not (trees := [(slot, tree) for slot, tree in model.layouts.assign_slots(case) if slot in allowed]):
            raise InputError("it has none of the trees that were asked for. Check `trees`.")
    return trees
