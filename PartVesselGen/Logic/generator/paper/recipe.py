"""The paper's pipeline: sample key graphs (stage 1), sample their segments (stage 2) and assemble them (stage 3)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.generator.dataset import Layouts, SlottedCase
from PartVesselGen.Logic.generator.key_graph import KeyGraph, decompose
from PartVesselGen.Logic.generator.layers import mix_noise
from PartVesselGen.Logic.generator.paper.stage1_key_graph import PaperKeyGraphVae
from PartVesselGen.Logic.generator.paper.stage2_segments import PaperSegmentVae
from PartVesselGen.Logic.generator.paper.stage3_assembly import assemble
from PartVesselGen.Logic.generator.recipe import GeneratedTrees, Recipe, SampleRequest
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Ints


class PaperRecipe(Recipe):
    key_graphs: PaperKeyGraphVae
    segments: PaperSegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.key_graphs = PaperKeyGraphVae(settings, len(layouts.slots))
        self.segments = PaperSegmentVae(settings)

    def generate(
        self, requests: Sequence[SampleRequest], like: SlottedCase | None = None, variation: float = 1.0
    ) -> list[GeneratedTrees]:
        jobs = [(request.random, position, slot) for request in requests for position, slot in enumerate(request.slots)]
        latents = np.array([random.normal(size=self.key_graphs.latent_size) for random, _, _ in jobs])
        parts = [decompose(tree) for _, tree in like or []]
        segment_noise = [self.segments.encode(segments, graph.descriptors) for graph, segments in parts]
        notes = {}
        if like:
            known = self.key_graphs.encode(like)
            latents = mix_noise(np.tile(known, (len(requests), 1)), latents, variation)
            notes = {"latent_size": known.size + sum(each[1:].size for each in segment_noise)}
        decoded = self.key_graphs.decode(latents, np.array([slot for _, _, slot in jobs]))
        trees = []
        for (random, position, slot), (graph, descriptors) in zip(jobs, decoded, strict=True):
            noise = random.normal(size=(len(descriptors), self.segments.latent_size))
            if like:
                matches = _matching_nodes(graph, parts[position][0])
                noise[matches >= 0] = mix_noise(segment_noise[position][matches], noise, variation)[matches >= 0]
            tree = assemble(graph, self.segments.sample(descriptors, noise))
            trees.append(replace(tree, kind=self.layouts.kind(slot)))
        remaining = iter(trees)
        return [([next(remaining) for _ in request.slots], notes) for request in requests]


def _matching_nodes(graph: KeyGraph, original: KeyGraph) -> Ints:
    """For each node, the node of `original` on the same left/right path; -1 if there is none or it is a connector."""
    matches = np.zeros(len(graph.parents), dtype=int)
    for node, children in enumerate(graph.children):
        matches[children[children >= 0]] = original.children[matches[node], children >= 0] if matches[node] >= 0 else -1
    return np.where(original.lengths_mm[matches] > 0, matches, -1)
