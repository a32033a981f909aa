"""The default pipeline: sample key graphs (stage 1), sample their segments (stage 2) and assemble them (stage 3)."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np
import torch

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES, Layouts, SlottedCase
from PartVesselGen.Logic.generator.default.case_prior import SUMMARY_SIZE, batch_from_summaries
from PartVesselGen.Logic.generator.default.interpolation import blended_nodes, roots_of
from PartVesselGen.Logic.generator.default.key_graph_batch import STEPS, KeyGraphBatch
from PartVesselGen.Logic.generator.default.moment_matching import match_moments
from PartVesselGen.Logic.generator.default.node_attributes import NODE_ATTRIBUTES
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.default.point_forest import SPACING, Segments
from PartVesselGen.Logic.generator.default.sampler_calibration import MAX_CASES, POINTS, calibrate_sampler
from PartVesselGen.Logic.generator.default.segment_dct import from_dct
from PartVesselGen.Logic.generator.default.stage1_key_graph import KeyGraphVae
from PartVesselGen.Logic.generator.default.stage1_sampling import SamplingState, decode, encode
from PartVesselGen.Logic.generator.default.stage2_segments import SegmentVae
from PartVesselGen.Logic.generator.default.stage3_assembly import CollisionResolver, assemble, assemble_refined
from PartVesselGen.Logic.generator.default.stage3_refinement import Refinement
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.layers import mix_noise, to_array
from PartVesselGen.Logic.generator.recipe import GeneratedTrees, Recipe, SampleRequest, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Floats, Ints, Tree

REDRAW_VARIATION = 0.15
"""When making variants of a patient, the variation added each time that a colliding segment is resampled."""
MAX_ATTEMPTS = 6
"""Number of times that a whole case is sampled before one with unresolved collisions is accepted."""
MAX_REDRAFTS = 20
MATCHING_ROUNDS, MATCHING_TIPS, MAX_MATCHING_CASES = 8, 8000, 400


class DefaultRecipe(Recipe):
    key_graphs: KeyGraphVae
    segments: SegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        # Model files store submodules, parameters and buffers by attribute name, so in this package they must keep
        # their names: `space` is the Normalisation, `territory` the SpatialPrior and `outlines` the CasePrior.
        self.layouts, self.space = layouts, Normalisation(layouts)
        self.key_graphs, self.segments = KeyGraphVae(settings, self.space), SegmentVae(settings, self.space)
        self.refinement = Refinement(settings, self.space) if settings.is_refined else None

    @property
    def stages(self) -> dict[str, Stage]:
        return super().stages | ({"refinement": self.refinement} if self.refinement else {})

    def for_sampling(self, device: torch.device) -> Recipe:
        networks = super().for_sampling(device)
        if self.refinement:
            networks.stages["refinement"].float()
        return networks

    def prepare(self, cases: Sequence[SlottedCase], adapting: bool) -> None:
        if not adapting:
            self.space.fit(cases)
        self.key_graphs.learn_names(self.space.to_batch(cases)[0])

    @torch.no_grad()
    def finish(self, cases: Sequence[SlottedCase]) -> None:
        (real, lines), random = self.space.to_batch(cases), np.random.default_rng(0)
        self.key_graphs.fit_case_prior(real, np.repeat(np.arange(len(cases)), [len(each) for each in cases]))
        self.key_graphs.tilts.zero_()
        self.space.territory.maps.zero_()
        if self.refinement:
            self.refinement.learn_limits(cases)
            count = min(int(POINTS * SPACING * len(cases) / real.lengths.sum()) + 1, MAX_CASES, 3 * len(cases))
            drafts = self.drafts([SampleRequest(self.layouts.sample(random), random) for _ in range(2 * count)])
            scale = np.eye(3) / float(self.space.unit_mm)
            trees = [tree.transformed(scale) for case in cases[: 2 * MAX_CASES] for _, tree in case]
            calibrate_sampler(self.refinement, trees, drafts[:count])
            return self.refinement.fit_outline(cases[: 2 * MAX_CASES], drafts)
        self.space.territory.fit(real, lines)
        count = min(MATCHING_TIPS * len(cases) // real.tips[real.roots].sum() + 1, MAX_MATCHING_CASES)
        for _ in range(MATCHING_ROUNDS):
            requests = [SampleRequest(self.layouts.sample(random), random) for _ in range(count)]
            match_moments(self.key_graphs, real, self._sample_key_graphs(requests, None, 1.0)[0])

    def encode(self, case: SlottedCase) -> tuple[Floats, dict[str, Floats]]:
        batch, lines = self.space.to_batch([case])
        summaries = self.key_graphs.summaries_and_latents(batch, sampled=False)
        nodes = encode(self.key_graphs, batch) | {"segment": self.segments.encode(batch, lines)}
        return self.key_graphs.outlines.to_scores(summaries, batch.slots), nodes

    def blend(self, first: Latent, second: Latent, share: float) -> dict[str, Floats]:
        scores = (1 - share) * first.trees + share * second.trees
        slots = np.array((second if share > 0.5 else first).slots)
        tips = np.rint(np.exp(self.key_graphs.outlines.from_scores(scores, slots)[:, 0])).clip(1).astype(int)
        return blended_nodes(first.nodes, second.nodes, tips, share)

    def generate(
        self, requests: Sequence[SampleRequest], like: Latent | None = None, variation: float = 1.0
    ) -> list[GeneratedTrees]:
        results: dict[int, GeneratedTrees] = {}
        pending, sizes = list(range(len(requests))), {"latent_size": _latent_size(like)} if like else {}
        for attempt in range(1, MAX_ATTEMPTS + 1):
            cases = self._attempt([requests[number] for number in pending], like, variation)
            for number, (trees, notes) in zip(pending, cases, strict=True):
                results[number] = trees, notes | {"attempts": attempt} | sizes
            if not (pending := [number for number in pending if results[number][1]["touching"]]):
                break
        return list(results.values())

    def sketch(
        self, requests: Sequence[SampleRequest], like: Latent | None = None, variation: float = 1.0
    ) -> list[list[Tree]]:
        found = []
        for request, draft in zip(requests, self.drafts(list(requests), like, variation), strict=True):
            resolver = CollisionResolver(
                draft.parents, self.space.to_mm(draft.lines, draft.slots), float(self.space.unit_mm)
            )
            found.append(
                resolver.trees(list(map(self.layouts.kind, request.slots)), [VESSEL_NAMES[n] for n in draft.names])
            )
        return found

    def _attempt(self, requests: list[SampleRequest], like: Latent | None, variation: float) -> list[GeneratedTrees]:
        kinds, unit_mm = [list(map(self.layouts.kind, each.slots)) for each in requests], float(self.space.unit_mm)
        if not self.refinement:
            batch, state = self._sample_key_graphs(requests, like, variation)

            def sample_segments(nodes: Ints, redraws: int) -> Floats:
                return self.space.to_mm(self._sample_segments(batch, state, nodes, redraws), batch.slots_of(nodes))

            return assemble(batch, _node_cases(requests, batch), kinds, unit_mm, sample_segments)
        drafts, strength = self.drafts(requests, like, variation), max(variation**0.5, like.refinement if like else 0)
        are_whole = [not like and each.tips is None and each.slots in self.layouts.seen for each in requests]
        refined = self.refined(drafts, [each.random for each in requests], strength, like is None, are_whole)
        return [
            assemble_refined(draft, lines, own, unit_mm, bool(self.refinement.straight))
            for draft, lines, own in zip(drafts, refined, kinds, strict=True)
        ]

    def drafts(
        self, requests: list[SampleRequest], like: Latent | None = None, variation: float = 1.0
    ) -> list[Segments]:
        """Stages 1 and 2: each request's segments, which have not seen each other yet.

        A free sample is drawn again if it lacks a named vessel that its kind of tree always has.
        """
        drafts = self._drafts(requests, like, variation)
        pending = [n for n, request in enumerate(requests) if self.refinement and not like and request.tips is None]
        for _ in range(MAX_REDRAFTS):
            if not (pending := [number for number in pending if not self._has_usual_vessels(drafts[number])]):
                break
            for number, draft in zip(pending, self._drafts([requests[n] for n in pending], None, 1.0), strict=True):
                drafts[number] = draft
        return drafts

    def _has_usual_vessels(self, draft: Segments) -> bool:
        starts = (draft.names > 0) & (draft.names != draft.names[draft.parents])
        names = {
            slot: [VESSEL_NAMES[n] for n in draft.names[starts & (draft.slots == slot)]]
            for slot in draft.slots[draft.given]
        }
        return all(len({*own}) == len(own) and self.layouts.has_usual_vessels(slot, own) for slot, own in names.items())

    def _drafts(self, requests: list[SampleRequest], like: Latent | None, variation: float) -> list[Segments]:
        batch, state = self._sample_key_graphs(requests, like, variation)
        lines = np.zeros((len(batch.trees), STEPS + 1, 4))
        lines[batch.segments] = self._sample_segments(batch, state, batch.segments, 0)
        lines[batch.roots] = lines[batch.roots + 1, :1]
        starts = np.searchsorted(_node_cases(requests, batch), np.arange(len(requests) + 1))
        return [Segments.of(batch, lines, slice(*span)) for span in pairwise(starts)]

    def refined(
        self,
        drafts: list[Segments],
        randoms: list[np.random.Generator],
        strength: float,
        free: bool,
        are_whole: Sequence[bool] = (),
    ) -> list[Floats]:
        """Each draft's centerlines in mm, after any refinement. Those that `are_whole` get the cohort's outline."""
        lines = [draft.lines for draft in drafts]
        if stage := self.refinement:
            cases = zip_longest(drafts, stage.refine(drafts, randoms, strength, free), are_whole)
            lines = [stage.lines(case, stage.outlined(case, own) if whole else own) for case, own, whole in cases]
        return [self.space.to_mm(own, draft.slots) for own, draft in zip(lines, drafts, strict=True)]

    def _sample_key_graphs(
        self, requests: list[SampleRequest], like: Latent | None, variation: float
    ) -> tuple[KeyGraphBatch, SamplingState]:
        """Stage 1: sample a key graph for each slot of each request."""
        summaries = np.concatenate([self._sample_summaries(request, like, variation) for request in requests])
        slots = np.concatenate([request.slots for request in requests])
        batch = batch_from_summaries(summaries, slots, to_array(self.space.normals))
        node_cases = _node_cases(requests, batch)

        def draw_noise(nodes: Ints, uniform: int, gaussian: int) -> Floats:
            numbers, counts = np.unique(node_cases[nodes], return_counts=True)
            randoms = [(requests[number].random, count) for number, count in zip(numbers, counts, strict=True)]
            return np.block([[r.random((n, uniform)), r.standard_normal((n, gaussian))] for r, n in randoms])

        matches = np.full(len(node_cases), -1)
        if like:
            matches[batch.roots + 1] = np.tile(roots_of(like.nodes["tips"]) + 1, len(requests))
        state = SamplingState(draw_noise, variation, matches, like.nodes if like else None, not self.refinement)
        decode(self.key_graphs, batch, summaries[:, SUMMARY_SIZE:], state)
        return batch, state

    def _sample_summaries(self, request: SampleRequest, like: Latent | None, variation: float) -> Floats:
        prior, slots = self.key_graphs.outlines, np.array(request.slots)
        scores = prior.sample(slots, request.tips, request.random)
        if like:
            scores = mix_noise(like.trees, scores, variation)
        summary = prior.from_scores(scores, slots)
        if request.tips is not None:
            summary[:, 0] = np.log(request.tips)
        return summary

    def _sample_segments(self, batch: KeyGraphBatch, state: SamplingState, nodes: Ints, redraws: int) -> Floats:
        """Stage 2: sample these nodes' segments, and return their centerlines in position."""
        matches = state.matches[nodes]
        known = np.full((len(nodes), self.segments.code_size), np.nan)
        known = np.where(matches[:, None] >= 0, state.encoded["segment"][matches], known) if state.encoded else known
        variations = np.where(np.isfinite(known[:, 0]), min(state.variation + redraws * REDRAW_VARIATION, 1), 1)
        return from_dct(batch, nodes, self.segments.decode(batch, nodes, state, known, variations))


def _latent_size(latent: Latent) -> int:
    branches = len(latent.nodes["tips"]) - len(latent.trees)
    attributes, splits = (
        sum(np.isfinite(latent.nodes[name]).sum() for name in NODE_ATTRIBUTES),
        (branches - len(latent.trees)) // 2,
    )
    codes = np.delete(latent.nodes["segment"], roots_of(latent.nodes["tips"]), axis=0)
    return int(latent.trees.size + attributes + splits + np.isfinite(codes).sum())


def _node_cases(requests: list[SampleRequest], batch: KeyGraphBatch) -> Ints:
    return np.repeat(np.arange(len(requests)), [len(request.slots) for request in requests])[batch.trees]
