"""The paper's pipeline: sample key graphs (stage 1), sample their segments (stage 2) and assemble them (stage 3)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.generator.dataset import Layouts, SlottedCase
from PartVesselGen.Logic.generator.key_graph import KeyGraph, decompose
from PartVesselGen.Logic.generator.latent import Latent
from PartVesselGen.Logic.generator.layers import mix_noise
from PartVesselGen.Logic.generator.paper.stage1_key_graph import PaperKeyGraphVae
from PartVesselGen.Logic.generator.paper.stage2_segments import PaperSegmentVae
from PartVesselGen.Logic.generator.paper.stage3_assembly import assemble
from PartVesselGen.Logic.generator.recipe import GeneratedTrees, Recipe, SampleRequest
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Bools, Floats, Ints


class PaperRecipe(Recipe):
    key_graphs: PaperKeyGraphVae
    segments: PaperSegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.key_graphs = PaperKeyGraphVae(settings, len(layouts.slots))
        self.segments = PaperSegmentVae(settings)

    def encode(self, case: SlottedCase) -> tuple[Floats, dict[str, Floats]]:
        graphs, segments = zip(*(decompose(tree) for _, tree in case), strict=True)
        nodes = {
            "segment": [self.segments.encode(own, g.descriptors) for g, own in zip(graphs, segments, strict=True)],
            "children": [graph.children for graph in graphs],
            "is_connector": [graph.lengths_mm == 0 for graph in graphs],
            "tree": [np.full(len(graph.parents), number) for number, graph in enumerate(graphs)],
        }
        return self.key_graphs.encode(case), {name: np.concatenate(parts) for name, parts in nodes.items()}

    def blend(self, first: Latent, second: Latent, share: float) -> dict[str, Floats]:
        """The topology is decoded from the trees' latents, so the segments are simply those of the nearer case."""
        return (second if share > 0.5 else first).nodes

    def generate(
        self, requests: Sequence[SampleRequest], like: Latent | None = None, variation: float = 1.0
    ) -> list[GeneratedTrees]:
        jobs = [(request.random, position, slot) for request in requests for position, slot in enumerate(request.slots)]
        latents, notes = np.array([random.normal(size=self.key_graphs.latent_size) for random, _, _ in jobs]), {}
        if like:
            latents = mix_noise(np.tile(like.trees, (len(requests), 1)), latents, variation)
            notes = {"latent_size": like.trees.size + like.nodes["segment"][len(like.trees) :].size}
        decoded = self.key_graphs.decode(latents, np.array([slot for _, _, slot in jobs]))
        trees = []
        for (random, position, slot), (graph, descriptors) in zip(jobs, decoded, strict=True):
            noise = random.normal(size=(len(descriptors), self.segments.latent_size))
            if like:
                own = {name: values[like.nodes["tree"] == position] for name, values in like.nodes.items()}
                matches = _matching_nodes(graph, own["children"], own["is_connector"])
                noise[matches >= 0] = mix_noise(own["segment"][matches], noise, variation)[matches >= 0]
            tree = assemble(graph, self.segments.sample(descriptors, noise))
            trees.append(replace(tree, kind=self.layouts.kind(slot)))
        remaining = iter(trees)
        return [([next(remaining) for _ in request.slots], notes) for request in requests]


def _matching_nodes(graph: KeyGraph, known_children: Ints, is_connector: Bools) -> Ints:
    """For each node, the known node on the same left/right path; -1 if there is none or it is a connector."""
    matches = np.zeros(len(graph.parents), dtype=int)
    for node, children in enumerate(graph.children):
        matches[children[children >= 0]] = known_children[matches[node], children >= 0] if matches[node] >= 0 else -1
    return np.where(is_connector[matches], -1, matches)
