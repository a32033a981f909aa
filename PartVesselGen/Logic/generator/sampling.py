"""Generates cases from a trained model, either unconditionally or as variants of one patient."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from PartVesselGen.Logic.coronary.anastomoses import without_grafts_and_veins
from PartVesselGen.Logic.coronary.naming import with_side_names, with_vessel_names
from PartVesselGen.Logic.coronary.variant import Variant
from PartVesselGen.Logic.generator.aneurysm_prior import with_aneurysms
from PartVesselGen.Logic.generator.brain.whole_brain import whole_brain
from PartVesselGen.Logic.generator.covariate_coding import CovariateValues, checked_values, covariate_code
from PartVesselGen.Logic.generator.dataset import TRAITS, SlottedCase
from PartVesselGen.Logic.generator.device_labeller import run_on_device
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.model import TrainedModel, check_compatible
from PartVesselGen.Logic.generator.recipe import Recipe, SampleRequest
from PartVesselGen.Logic.runtime import InputError, about
from PartVesselGen.Logic.runtime.devices import choose_device
from PartVesselGen.Logic.vessels import Case, Floats, NameSource, Origin, Tree, with_tree_names

log = logging.getLogger(__name__)

CASES_PER_BATCH = {"cpu": 16, "cuda": 128}
HEARTS_PER_LABELLING = {"cpu": 2, "cuda": 128}
"""The labeller compares all pairs of a heart's nodes, and those of more hearts would not fit in a CPU's cache."""
MAX_TIPS_OVER_TRAINING = 3
"""`tips` may be up to this many times the 95th percentile of the training cohort."""


@dataclass(frozen=True)
class SamplingOptions:
    """Conditions on the generated cases. `like` is a patient to vary, from `variation` 0 (reconstruct) to 1 (free)."""

    kinds: Sequence[str] = ()
    tips: int | None = None
    dominance: str | None = None
    sex: str | None = None
    like: Case | Latent | None = None
    variation: float = 1.0
    given: CovariateValues = field(default_factory=dict)
    """Values of the model's covariates. The others are drawn for each case."""
    circle: Sequence[Variant] = ()
    """The variants of a whole brain's circle of Willis. By default they are drawn."""


@dataclass(frozen=True)
class Draw:
    """Identifies one case to sample: its number, and which of the alternative candidates for that number it is.

    The case depends only on these fields and on its sampler's model, options and seed.
    """

    number: int
    candidate: int = 0
    traits: Mapping[str, str] = field(default_factory=dict)
    """A dominance or a sex for this case alone."""


class Sampler:
    """Makes cases of one model, seed and set of options. Raises `InputError` if the model cannot meet the options."""

    def __init__(self, model: TrainedModel, seed: int, options: SamplingOptions, device: str | None = None) -> None:
        self.model = model
        self.seed = seed
        self.options = options
        self._networks = sampling_networks(model, device)
        self._device = next(self._networks.parameters()).device
        self.batch_size = CASES_PER_BATCH[self._device.type]
        allowed = allowed_slots(model, options)
        like = options.like
        if like and options.given:
            raise InputError("a variant takes after its patient. Leave out `given`, or `like`.")
        self._given = checked_values(model.layouts.covariates, options.given)
        self._like = encode_case(model, like, allowed, self._networks) if isinstance(like, Case) else like
        self._variation = options.variation if like else 1.0

    def in_order(self, count: int, first: int = 0) -> Iterator[Case]:
        """Yield `count` cases, numbered from `first`."""
        stop = first + count
        for start in range(first, stop, self.batch_size):
            numbers = range(start, min(start + self.batch_size, stop))
            yield from self.cases([Draw(number) for number in numbers])

    @torch.no_grad()
    def cases(self, draws: Sequence[Draw]) -> list[Case]:
        """Generate a case for each draw, in one batch."""
        requests = [self._request(draw) for draw in draws]
        generated = self._networks.generate(requests, self._like, self._variation)
        cases = []
        for draw, request, (trees, notes) in zip(draws, requests, generated, strict=True):
            cases.append(self._case_of(draw, request, trees, notes))
        cases = self._named(cases, requests)
        if self._like:
            return cases
        return [
            with_aneurysms(case, self.model.aneurysms, self._covariates(draw), request.random)
            for case, draw, request in zip(cases, draws, requests, strict=True)
        ]

    @torch.no_grad()
    def coarse_samples(self, draws: Sequence[Draw]) -> list[Case]:
        """Return the cases of these draws as they are before stage 3, which takes most of the time."""
        requests = [self._request(draw) for draw in draws]
        samples = self._networks.generate_coarse(requests, self._like, self._variation)
        return [Case("", with_tree_names(trees), origin=Origin.GENERATED) for trees in samples]

    def slots_for(self, traits: Mapping[str, Any]) -> set[int]:
        """Return the slots that suit both the options and one case's own dominance or sex."""
        for trait, value in traits.items():
            if getattr(self.options, trait) not in (None, value):
                raise InputError(f"it asks for another {trait} than `{trait}` does. Leave one out.")
        return allowed_slots(self.model, replace(self.options, **traits))

    def _request(self, draw: Draw) -> SampleRequest:
        """Seed the draw's own random generator, and choose the slots of its trees."""
        entropy = [self.seed, draw.number]
        if draw.candidate:
            entropy.append(draw.candidate)
        random = np.random.default_rng(entropy)
        slots = self._like.slots if self._like else self.model.layouts.sample(random, self.slots_for(draw.traits))
        return SampleRequest(slots, random, self.options.tips, self._covariates(draw))

    def _covariates(self, draw: Draw) -> Floats:
        return covariate_code(self.model.layouts.covariates, self._covariate_values(draw))

    def _covariate_values(self, draw: Draw) -> dict[str, str]:
        """Return the given covariates of a free sample, and draw the others. A variant has none."""
        if self._like:
            return {}
        # The trailing 3 keeps this stream apart, so that a given value changes a case's conditions but not its noise.
        random = np.random.default_rng([self.seed, draw.number, draw.candidate, 3])
        return {covariate.name: covariate.draw(random) for covariate in self.model.layouts.covariates} | self._given

    def _case_of(self, draw: Draw, request: SampleRequest, trees: list[Tree], notes: dict[str, Any]) -> Case:
        """Wrap generated trees in a case, with its provenance. A variant gets its patient's position."""
        like = self._like
        values = self._covariate_values(draw)
        vessel_names = {branch.name for tree in trees for branch in tree.branches if branch.name}
        if like:
            notes = {"like": like.name, "variation": self._variation} | notes
        else:
            notes = notes | self._trait_notes(request, vessel_names)
            notes |= {f"given_{name}": value for name, value in values.items()}
        origin = Origin.GENERATED_FROM_SIMULATED if self.model.is_simulated else Origin.GENERATED
        name_source = NameSource.MODEL if vessel_names else None
        case = Case("", with_tree_names(trees), origin=origin, name_source=name_source)
        if self.model.base:
            case, brain_notes = whole_brain(case, self.model.base, self.options.circle, request.random)
            notes = notes | brain_notes
        case = numbered_case(self.model, self.seed, draw.number, case, notes)
        if like:
            case = replace(case.transformed(np.eye(3), like.centre_mm), origin=like.origin)
        return case

    def _named(self, cases: list[Case], requests: list[SampleRequest]) -> list[Case]:
        """Complete the vessel names of the hearts among these cases."""
        named = {}
        partly_named = []
        for case, request in zip(cases, requests, strict=True):
            if case.anatomy != "coronary":
                continue
            # Two trees in one slot, as with separate ostia, each get all of that slot's names.
            if case.name_source is NameSource.MODEL and len(set(request.slots)) == len(request.slots):
                partly_named.append(case)
            else:
                named[case] = with_vessel_names(case)
        labeller = partial(run_on_device, self._device)
        size = HEARTS_PER_LABELLING[self._device.type]
        for start in range(0, len(partly_named), size):
            hearts = partly_named[start : start + size]
            named |= dict(zip(hearts, with_side_names(hearts, labeller), strict=True))
        return [named.get(case, case) for case in cases]

    def _trait_notes(self, request: SampleRequest, vessel_names: set[str]) -> dict[str, str]:
        """Return the dominance and the sex that a case was generated with, where the model has them."""
        slot = self.model.layouts.slots[request.slots[0]]
        # With a given number of tips, a heart may lack the posterior descending artery that defines its dominance.
        shows_dominance = not request.tips or any(name.endswith("PDA") for name in vessel_names)
        notes = {}
        if slot.dominance and shows_dominance:
            notes["dominance"] = slot.dominance
        if slot.sex:
            notes["sex"] = slot.sex
        return notes


def sample_cases(
    model: TrainedModel,
    count: int,
    seed: int,
    options: SamplingOptions | None = None,
    device: str | None = None,
    first: int = 0,
) -> Iterator[Case]:
    """Yield `count` cases, numbered from `first`. A case depends only on the model, options, seed and its number."""
    return Sampler(model, seed, options or SamplingOptions(), device).in_order(count, first)


def sampling_networks(model: TrainedModel, device: str | None) -> Recipe:
    """Return a copy of the model's networks in the precision for sampling, on this device or else the best one."""
    chosen = choose_device(device)
    if chosen.type == "mps":  # MPS has no float64.
        chosen = torch.device("cpu")
    return model.networks.for_sampling(chosen)


def numbered_case(model: TrainedModel, seed: int, number: int, case: Case, notes: dict[str, Any]) -> Case:
    """Name a generated case, and record how it was made."""
    provenance: dict[str, Any] = {"model": model.fingerprint, "seed": seed}
    if model.cohort_note:
        provenance["model_cohort"] = model.cohort_note
    provenance["number"] = number
    if notes.get("touching"):
        log.warning("Case %04d could not be drawn without vessels that touch.", number)
    return replace(case, name=f"{number:04d}", provenance=provenance | notes)


def encode_case(model: TrainedModel, case: Case, allowed: set[int], networks: Recipe) -> Latent:
    """Encode the trees of a case that fall into the `allowed` slots, without grafts or what a model has grown."""
    case = without_grafts_and_veins(case)
    slotted = slotted_trees(model, case.without_grown(), allowed)
    with torch.no_grad():
        trees, nodes = networks.encode(slotted)
    slots = [slot for slot, _ in slotted]
    return Latent(trees, nodes, slots, case.centre_mm, case.name, derived_origin(case), model.fingerprint)


@torch.no_grad()
def blend_latents(model: TrainedModel, first: Latent, second: Latent, share: float, device: str | None) -> Latent:
    """Return the latent that lies this share of the way from `first` to `second`."""
    trees, nodes = sampling_networks(model, device).blend(first, second, share)
    return replace(
        second if share > 0.5 else first,
        trees=trees,
        nodes=nodes,
        centre_mm=(1 - share) * first.centre_mm + share * second.centre_mm,
        name=f"{first.name} and {second.name}",
        origin=Origin.DERIVED if Origin.DERIVED in (first.origin, second.origin) else first.origin,
        refinement=(1 - share) * first.refinement + share * second.refinement,
    )


def derived_origin(case: Case) -> Origin:
    """Return the `Origin` of a case that a model makes from this one, such as a variant or a completion."""
    if "simulated" in case.origin:
        return Origin.GENERATED_FROM_SIMULATED
    return Origin.GENERATED if case.origin is Origin.GENERATED else Origin.DERIVED


def allowed_slots(model: TrainedModel, options: SamplingOptions) -> set[int]:
    """Return the slots of the kinds, dominance and sex in the options. Raises `InputError` if they cannot be met."""
    if model.base and (options.kinds or options.like):
        raise InputError("this model makes only whole new brains. For `trees` or `like`, use the model cerebral.")
    layouts = model.layouts
    kinds = [layouts.kind(slot).label for slot in range(len(layouts.slots))]
    for kind in options.kinds:
        if kind not in kinds:
            raise InputError(f"the model has no tree {kind!r}. Choose from {', '.join(dict.fromkeys(kinds))}.")
    allowed = {slot for slot, kind in enumerate(kinds) if not options.kinds or kind in options.kinds}
    for trait in TRAITS:
        value = getattr(options, trait)
        if value is not None:
            _check_trait(model, options, trait)
            allowed = {slot for slot in allowed if getattr(layouts.slots[slot], trait) == value}
    if options.tips is not None:
        if model.settings.recipe == "paper" or options.like:
            raise InputError("`tips` works neither with `like` nor with the paper's recipe. Leave it out.")
        _check_tips(model, options.tips, {kinds[slot] for slot in allowed})
    return allowed


def _check_trait(model: TrainedModel, options: SamplingOptions, trait: str) -> None:
    if options.like:
        raise InputError(f"a variant has its patient's {trait}. Leave out `{trait}`.")
    value = getattr(options, trait)
    learned_values = [stated for stated in model.layouts.values(trait) if stated]
    if value not in learned_values:
        advice = f"Choose from {', '.join(learned_values)}." if learned_values else f"Leave out `{trait}`."
        raise InputError(f"no case that the model learned from states the {trait} {value!r}. {advice}")


def _check_tips(model: TrainedModel, tips: int, kinds: set[str]) -> None:
    most_seen = max(model.card["cohort"][kind]["tips"][-1] for kind in kinds)
    low = 2 if "left-coronary" in kinds else 1  # A left coronary tree has an LAD and an LCx.
    high = round(MAX_TIPS_OVER_TRAINING * most_seen)
    if not low <= tips <= high:
        raise InputError(f"`tips` is {tips}, far from what the model has seen. Give {low} to {high}.")


def slotted_trees(model: TrainedModel, case: Case, allowed: set[int]) -> SlottedCase:
    """Return the trees of a case that fall into the `allowed` slots, as the networks take them."""
    with about(case.name):
        check_compatible(model, case)
        slotted = model.layouts.assign_slots(case)
        trees = [(slot, tree) for slot, tree in slotted if slot in allowed]
        if not trees:
            raise InputError("it has none of the trees that were asked for. Check `trees`.")
    return replace(slotted, trees=trees)
