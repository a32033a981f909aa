"""The default pipeline: sample key graphs (stage 1), sample their segments (stage 2) and assemble them (stage 3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from PartVesselGen.Logic.generator.dataset import Layouts, SlottedCase
from PartVesselGen.Logic.generator.default.case_prior import SUMMARY_SIZE, batch_from_summaries
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.default.moment_matching import match_moments
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.default.segment_dct import from_dct
from PartVesselGen.Logic.generator.default.stage1_key_graph import KeyGraphVae
from PartVesselGen.Logic.generator.default.stage1_sampling import EncodedKeyGraphs, SamplingState, decode, encode
from PartVesselGen.Logic.generator.default.stage2_segments import SegmentVae
from PartVesselGen.Logic.generator.default.stage3_assembly import assemble
from PartVesselGen.Logic.generator.layers import mix_noise, to_array
from PartVesselGen.Logic.generator.recipe import GeneratedTrees, Recipe, SampleRequest
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Floats, Ints

REDRAW_VARIATION = 0.15
"""When making variants of a patient, the variation added each time that a colliding segment is resampled."""
MAX_ATTEMPTS = 6
"""Number of times that a whole case is sampled before one with unresolved collisions is accepted."""
MATCHING_ROUNDS, MATCHING_TIPS, MAX_MATCHING_CASES = 8, 8000, 400


@dataclass(frozen=True)
class _EncodedPatient:
    key_graphs: EncodedKeyGraphs
    segments: Floats

    @property
    def latent_size(self) -> int:
        summaries, nodes = self.key_graphs.summaries, self.key_graphs.nodes
        branches = len(self.segments) - len(summaries)
        attributes, splits = sum(np.isfinite(each).sum() for each in nodes.values()), (branches - len(summaries)) // 2
        return int(summaries.size + attributes + splits + branches * self.segments.shape[1])


class DefaultRecipe(Recipe):
    key_graphs: KeyGraphVae
    segments: SegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        # Model files store submodules, parameters and buffers by attribute name, so in this package they must keep
        # their names: `space` is the Normalisation, `territory` the SpatialPrior and `outlines` the CasePrior.
        self.layouts, self.space = layouts, Normalisation(layouts)
        self.key_graphs, self.segments = KeyGraphVae(settings, self.space), SegmentVae(settings, self.space)

    def prepare(self, cases: Sequence[SlottedCase], adapting: bool) -> None:
        if not adapting:
            self.space.fit(cases)
        self.key_graphs.learn_names(self.space.to_batch(cases)[0])

    @torch.no_grad()
    def finish(self, cases: Sequence[SlottedCase]) -> None:
        (real, lines), random = self.space.to_batch(cases), np.random.default_rng(0)
        self.key_graphs.fit_case_prior(real, np.repeat(np.arange(len(cases)), [len(each) for each in cases]))
        self.space.territory.fit(real, lines)
        self.key_graphs.tilts.zero_()
        count = min(MATCHING_TIPS * len(cases) // real.tips[real.roots].sum() + 1, MAX_MATCHING_CASES)
        for _ in range(MATCHING_ROUNDS):
            requests = [SampleRequest(self.layouts.sample(random), random) for _ in range(count)]
            match_moments(self.key_graphs, real, self._sample_key_graphs(requests, None, 1.0)[0])

    def generate(
        self, requests: Sequence[SampleRequest], like: SlottedCase | None = None, variation: float = 1.0
    ) -> list[GeneratedTrees]:
        patient, patient_notes = None, {}
        if like is not None:
            batch, lines = self.space.to_batch([like])
            patient = _EncodedPatient(encode(self.key_graphs, batch), self.segments.encode(batch, lines))
            patient_notes = {"latent_size": patient.latent_size}
        results: dict[int, GeneratedTrees] = {}
        pending = list(range(len(requests)))
        for attempt in range(1, MAX_ATTEMPTS + 1):
            current = [requests[number] for number in pending]
            batch, state = self._sample_key_graphs(current, patient, variation)
            kinds = [[self.layouts.kind(slot) for slot in request.slots] for request in current]
            sample_segments = partial(self._sample_segments, batch, state, patient)
            cases = assemble(batch, _node_cases(current, batch), kinds, float(self.space.unit_mm), sample_segments)
            for number, (trees, notes) in zip(pending, cases, strict=True):
                results[number] = trees, notes | {"attempts": attempt} | patient_notes
            if not (pending := [number for number in pending if results[number][1]["touching"]]):
                break
        return list(results.values())

    def _sample_key_graphs(
        self, requests: list[SampleRequest], patient: _EncodedPatient | None, variation: float
    ) -> tuple[KeyGraphBatch, SamplingState]:
        """Stage 1: sample a key graph for each slot of each request."""
        encoded = patient.key_graphs if patient else None
        summaries = np.concatenate([self._sample_summaries(request, encoded, variation) for request in requests])
        slots = np.concatenate([request.slots for request in requests])
        batch = batch_from_summaries(summaries, slots, to_array(self.space.normals))
        node_cases = _node_cases(requests, batch)

        def draw_noise(nodes: Ints, uniform: int, gaussian: int) -> Floats:
            numbers, counts = np.unique(node_cases[nodes], return_counts=True)
            randoms = [(requests[number].random, count) for number, count in zip(numbers, counts, strict=True)]
            return np.block([[r.random((n, uniform)), r.standard_normal((n, gaussian))] for r, n in randoms])

        state = SamplingState(draw_noise, variation, np.full(len(node_cases), -1), encoded)
        if encoded:
            state.matches[batch.roots + 1] = np.tile(encoded.roots + 1, len(requests))
        decode(self.key_graphs, batch, summaries[:, SUMMARY_SIZE:], state)
        return batch, state

    def _sample_summaries(self, request: SampleRequest, encoded: EncodedKeyGraphs | None, variation: float) -> Floats:
        prior, slots = self.key_graphs.outlines, np.array(request.slots)
        scores = prior.sample(slots, request.tips, request.random)
        if encoded:
            scores = mix_noise(prior.to_scores(encoded.summaries, slots), scores, variation)
        summary = prior.from_scores(scores, slots)
        if request.tips is not None:
            summary[:, 0] = np.log(request.tips)
        return summary

    def _sample_segments(
        self, batch: KeyGraphBatch, state: SamplingState, patient: _EncodedPatient | None, nodes: Ints, redraws: int
    ) -> Floats:
        """Stage 2: sample these nodes' segments, and return their centerlines in position, in millimetres."""
        matches = state.matches[nodes]
        known = patient.segments[matches] if patient else np.zeros((len(nodes), self.segments.latent_size))
        variations = np.where(matches >= 0, min(state.variation + redraws * REDRAW_VARIATION, 1), 1)
        lines = from_dct(batch, nodes, self.segments.decode(batch, nodes, state.draw_noise, known, variations))
        scales = np.array([[*(1 / self.space.scales(slot)), float(self.space.unit_mm)] for slot in batch.slots])
        return lines * scales[batch.trees[nodes], None]


def _node_cases(requests: list[SampleRequest], batch: KeyGraphBatch) -> Ints:
    return np.repeat(np.arange(len(requests)), [len(request.slots) for request in requests])[batch.trees]
