"""Generates cases from a trained model, either unconditionally or as variants of one patient."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from PartVesselGen.Logic.coronary.naming import with_side_names, with_vessel_names
from PartVesselGen.Logic.generator.dataset import TRAITS, SlottedCase
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.model import Model, check_compatible
from PartVesselGen.Logic.generator.recipe import Recipe, SampleRequest
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.vessels import Case, Origin, Tree, with_tree_names

log = logging.getLogger(__name__)

CASES_PER_BATCH = {"cpu": 16, "cuda": 128}
MAX_TIPS_OVER_TRAINING = 3


@dataclass(frozen=True)
class SamplingOptions:
    """Conditions on the generated cases. `like` is a patient to vary, from `variation` 0 (reconstruct) to 1 (free)."""

    kinds: Sequence[str] = ()
    tips: int | None = None
    dominance: str | None = None
    sex: str | None = None
    like: Case | Latent | None = None
    variation: float = 1.0


@dataclass(frozen=True)
class Draw:
    """One try at a case. It depends only on these fields and on its sampler's model, options and seed."""

    number: int
    candidate: int = 0
    traits: Mapping[str, str] = field(default_factory=dict)
    """A dominance or a sex for this case alone."""


class Sampler:
    """Makes cases of one model, seed and set of options. Raises `InputError` if the model cannot meet the options."""

    def __init__(self, model: Model, seed: int, options: SamplingOptions, device: str | None = None) -> None:
        self.model, self.seed, self.options, self._networks = model, seed, options, sampling_networks(model, device)
        self.batch_size = CASES_PER_BATCH[next(self._networks.parameters()).device.type]
        allowed, like = allowed_slots(model, options), options.like
        self._like = encode_case(model, like, allowed, self._networks) if isinstance(like, Case) else like
        self._variation = options.variation if like else 1.0

    def in_order(self, count: int, first: int = 0) -> Iterator[Case]:
        for start in range(first, first + count, self.batch_size):
            yield from self.cases(
                [Draw(number) for number in range(start, min(start + self.batch_size, first + count))]
            )

    @torch.no_grad()
    def cases(self, draws: Sequence[Draw]) -> list[Case]:
        requests = list(map(self._request, draws))
        made = zip(draws, requests, self._networks.generate(requests, self._like, self._variation), strict=True)
        return [self._finished(draw.number, request, *generated) for draw, request, generated in made]

    @torch.no_grad()
    def sketches(self, draws: Sequence[Draw]) -> list[Case]:
        """The same draws before stage 3, which takes most of the time."""
        sketched = self._networks.sketch(list(map(self._request, draws)), self._like, self._variation)
        return [Case("", with_tree_names(trees), origin=Origin.GENERATED) for trees in sketched]

    def slots_for(self, traits: Mapping[str, Any]) -> set[int]:
        for trait in (trait for trait, value in traits.items() if getattr(self.options, trait) not in (None, value)):
            raise InputError(f"it asks for another {trait} than `{trait}` does. Leave one out.")
        return allowed_slots(self.model, replace(self.options, **traits))

    def _request(self, draw: Draw) -> SampleRequest:
        random = np.random.default_rng([self.seed, draw.number, *[draw.candidate] * bool(draw.candidate)])
        slots = self._like.slots if self._like else self.model.layouts.sample(random, self.slots_for(draw.traits))
        return SampleRequest(slots, random, self.options.tips)

    def _finished(self, number: int, request: SampleRequest, trees: list[Tree], notes: dict[str, Any]) -> Case:
        model, like, slot = self.model, self._like, self.model.layouts.slots[request.slots[0]]
        names = {branch.name for tree in trees for branch in tree.branches} - {""}
        if like:
            notes = {"like": like.name, "variation": self._variation} | notes
        else:
            has_pda = any(name.endswith("PDA") for name in names)
            traits = {"dominance": slot.dominance * (has_pda or not request.tips), "sex": slot.sex}
            notes = notes | {name: value for name, value in traits.items() if value}
        origin = Origin.GENERATED_FROM_SIMULATED if model.is_simulated else Origin.GENERATED
        case = Case("", with_tree_names(trees), origin=origin)
        case = numbered_case(model, self.seed, number, case, notes | ({"names": "model"} if names else {}))
        if like:
            case = replace(case.transformed(np.eye(3), like.centre_mm), origin=like.origin)
        if case.anatomy == "coronary":
            case = with_side_names(case, np.eye(3)) if names else with_vessel_names(case)
        return case


def sample_cases(
    model: Model,
    count: int,
    seed: int,
    options: SamplingOptions | None = None,
    device: str | None = None,
    first: int = 0,
) -> Iterator[Case]:
    """Yield `count` cases, numbered from `first`. A case depends only on the model, options, seed and its number."""
    return Sampler(model, seed, options or SamplingOptions(), device).in_order(count, first)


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
    if "simulated" in case.origin:
        return Origin.GENERATED_FROM_SIMULATED
    return Origin.GENERATED if case.origin is Origin.GENERATED else Origin.DERIVED


def allowed_slots(model: Model, options: SamplingOptions) -> set[int]:
    labels = [model.layouts.kind(slot).label for slot in range(len(model.layouts.slots))]
    for kind in options.kinds:
        if kind not in labels:
            raise InputError(f"the model has no tree {kind!r}. Choose from {', '.join(dict.fromkeys(labels))}.")
    allowed = {slot for slot, label in enumerate(labels) if label in options.kinds or not options.kinds}
    for trait in (trait for trait in TRAITS if getattr(options, trait) is not None):
        value, known = getattr(options, trait), list(filter(None, model.layouts.values(trait)))
        if options.like:
            raise InputError(f"a variant has its patient's {trait}. Leave out `{trait}`.")
        if value not in known:
            advice = f"Choose from {', '.join(known)}." if known else f"Leave out `{trait}`."
            raise InputError(f"no case that the model learned from states the {trait} {value!r}. {advice}")
        allowed = {slot for slot in allowed if getattr(model.layouts.slots[slot], trait) == value}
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
