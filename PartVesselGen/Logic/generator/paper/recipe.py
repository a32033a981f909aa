"""The paper's three stages in a row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.generator.dataset import Layouts, Specimen
from PartVesselGen.Logic.generator.key_graph import KeyGraph, take_apart
from PartVesselGen.Logic.generator.layers import blend
from PartVesselGen.Logic.generator.paper.stage1_key_graph import KeyGraphVae
from PartVesselGen.Logic.generator.paper.stage2_segments import SegmentVae
from PartVesselGen.Logic.generator.paper.stage3_assembly import assemble
from PartVesselGen.Logic.generator.recipe import Drawn, Recipe, SampleRequest
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels.arrays import Ints


class PaperRecipe(Recipe):
    key_graphs: KeyGraphVae
    segments: SegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.key_graphs = KeyGraphVae(settings, len(layouts.slots))
        self.segments = SegmentVae(settings)

    def generate(
        self, orders: Sequence[SampleRequest], like: Specimen | None = None, variation: float = 1.0
    ) -> list[Drawn]:
        jobs = [(order.random, place, slot) for order in orders for place, slot in enumerate(order.slots)]
        latents = np.array([random.normal(size=self.key_graphs.latent_size) for random, _, _ in jobs])
        parts = [take_apart(tree) for _, tree in like or []]
        shapes = [self.segments.encode(segments, graph.descriptors) for graph, segments in parts]
        notes = {}
        if like:
            known = self.key_graphs.encode(like)
            latents = blend(np.tile(known, (len(orders), 1)), latents, variation)
            notes = {"latent_size": known.size + sum(each[1:].size for each in shapes)}
        decoded = self.key_graphs.decode(latents, np.array([slot for _, _, slot in jobs]))
        trees = []
        for (random, place, slot), (graph, descriptors) in zip(jobs, decoded, strict=True):
            noise = random.normal(size=(len(descriptors), self.segments.latent_size))
            if like:
                twins = _twins(graph, parts[place][0])
                noise[twins >= 0] = blend(shapes[place][twins], noise, variation)[twins >= 0]
            tree = assemble(graph, self.segments.sample(descriptors, noise))
            trees.append(replace(tree, kind=self.layouts.kind(slot)))
        remaining = iter(trees)
        return [([next(remaining) for _ in order.slots], notes) for order in orders]


def _twins(graph: KeyGraph, original: KeyGraph) -> Ints:
    """For each node, the original's that the same lefts and rights lead to; -1 if there is none, or a connector."""
    twins = np.zeros(len(graph.parents), dtype=int)
    for node, children in enumerate(graph.children):
        twins[children[children >= 0]] = original.children[twins[node], children >= 0] if twins[node] >= 0 else -1
    return np.where(original.lengths_mm[twins] > 0, twins, -1)
