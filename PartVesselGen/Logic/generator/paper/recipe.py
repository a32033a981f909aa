"""The paper's three stages in a row."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from PartVesselGen.Logic.generator.assembly import assemble
from PartVesselGen.Logic.generator.cohort import Layouts
from PartVesselGen.Logic.generator.paper.key_graphs import KeyGraphVae
from PartVesselGen.Logic.generator.paper.segments import SegmentVae
from PartVesselGen.Logic.generator.recipe import Order, Recipe
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels.case import Tree


class PaperRecipe(Recipe):
    key_graphs: KeyGraphVae
    segments: SegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.key_graphs = KeyGraphVae(settings, len(layouts.slots))
        self.segments = SegmentVae(settings)

    def generate(self, orders: Sequence[Order]) -> list[list[Tree]]:
        jobs = [(order.random, slot) for order in orders for slot in order.slots]
        latents = np.array([random.normal(size=self.key_graphs.latent_size) for random, _ in jobs])
        decoded = self.key_graphs.decode(latents, np.array([slot for _, slot in jobs]))
        trees = []
        for (random, slot), (graph, descriptors) in zip(jobs, decoded, strict=True):
            noise = random.normal(size=(len(descriptors), self.segments.latent_size))
            tree = assemble(graph, self.segments.sample(descriptors, noise))
            trees.append(replace(tree, kind=self.layouts.kind(slot)))
        remaining = iter(trees)
        return [[next(remaining) for _ in order.slots] for order in orders]
