"""Stage 1: a recursive VAE with one latent for the whole key graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Specimen
from PartVesselGen.Logic.generator.key_graph import KeyGraph, take_apart
from PartVesselGen.Logic.generator.layers import Scaler, divergence, draw, mlp
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.recursion import Levels, RecursiveEncoder, pack
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

KL_WEIGHT = 0.001
"""The paper gives none; this is the value in its authors' code."""

ATTRIBUTES = 10


def attributes_of(graph: KeyGraph) -> Floats:
    """Position, direction and the descriptor C of each node."""
    return np.column_stack([graph.positions_mm, graph.directions, graph.descriptors])


class KeyGraphVae(Stage):
    """The tree's slot joins the latent, so that one model holds every kind of tree in a case."""

    most_nodes: Tensor

    def __init__(self, settings: Settings, slots: int) -> None:
        super().__init__()
        width, self.latent_size = settings.key_graph_width, settings.key_graph_latent
        self.scaler = Scaler(ATTRIBUTES)
        self.register_buffer("most_nodes", torch.tensor(0))
        self.encoder = RecursiveEncoder(ATTRIBUTES, width)
        self.posterior = nn.Linear(width, 2 * self.latent_size)
        self.slot = nn.Embedding(slots, self.latent_size)
        self.root_state = nn.Sequential(mlp(2 * self.latent_size, width, width), nn.LayerNorm(width))
        self.root_attributes = mlp(width, width, ATTRIBUTES)
        self.child_count = mlp(width, width, 3)
        self.sides = nn.ModuleList(mlp(width, width, ATTRIBUTES) for _ in ("left", "right"))
        self.child_state = nn.Sequential(mlp(width + ATTRIBUTES, width, width), nn.LayerNorm(width))

    def examples(self, specimens: Sequence[Specimen], training: bool) -> Examples:
        graphs = [take_apart(tree)[0] for specimen in specimens for _, tree in specimen]
        return pack(graphs, self) | {
            "slots": to_tensor(np.array([slot for specimen in specimens for slot, _ in specimen]), self),
            "attributes": to_tensor(np.concatenate([attributes_of(graph) for graph in graphs]), self),
        }

    def calibrate(self, examples: Examples) -> None:
        self.scaler.fit(examples["attributes"])
        self.most_nodes.fill_(np.diff([*to_array(examples["roots"]), len(examples["children"])]).max())

    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """Equation 4. The decoder follows the true topology and its own attributes."""
        levels = Levels.of(examples, chosen, self)
        truth = self.scaler(examples["attributes"][levels.nodes])
        posterior = self.posterior(self.encoder(truth, levels))
        states = [self._start(draw(posterior), examples["slots"][chosen])]
        decoded = [self.root_attributes(states[0])]
        for link in levels.links:
            attributes, state = self._descend(states[-1], link)
            decoded.append(attributes)
            states.append(state)
        counts = (examples["children"][levels.nodes] >= 0).sum(1)
        return {
            "attributes": nn.functional.mse_loss(torch.cat(decoded), truth),
            "topology": nn.functional.cross_entropy(self.child_count(torch.cat(states)), counts),
            "KL": KL_WEIGHT * divergence(posterior).mean(),
        }

    def _start(self, latents: Tensor, slots: Tensor) -> Tensor:
        return self.root_state(torch.cat([latents, self.slot(slots)], 1))

    def _descend(self, states: Tensor, link: Tensor) -> tuple[Tensor, Tensor]:
        """Equations 2 and 3: the attributes and states of the linked children."""
        attributes = torch.stack([side(states) for side in self.sides], 1).flatten(0, 1)[link]
        return attributes, self.child_state(torch.cat([states[link // 2], attributes], 1))

    def encode(self, specimen: Specimen) -> Floats:
        examples = self.examples([specimen], training=False)
        levels = Levels.of(examples, np.arange(len(specimen)), self)
        state = self.encoder(self.scaler(examples["attributes"][levels.nodes]), levels)
        return to_array(self.posterior(state)[:, : self.latent_size])

    def decode(self, latents: Floats, slots: Ints) -> list[tuple[KeyGraph, Floats]]:
        """Key graphs and their nodes' descriptors. None grows past the largest that was trained on."""
        states = self._start(to_tensor(latents, self), to_tensor(slots, self))
        decoded, trees, parents = ([self.root_attributes(states)], [np.arange(len(slots))], [np.full(len(slots), -1)])
        counts, sizes, first = np.ones(len(slots), dtype=int), np.ones(len(slots)), 0
        while counts.any():
            link = np.flatnonzero(counts[:, None] > [0, 1])
            attributes, states = self._descend(states, to_tensor(link, self))
            decoded.append(attributes)
            parents.append(first + link // 2)
            first += len(counts)
            trees.append(trees[-1][link // 2])
            sizes += np.bincount(trees[-1], minlength=len(slots))
            counts = to_array(self.child_count(states).argmax(1)) * (sizes < int(self.most_nodes))[trees[-1]]
        rows, owners = to_array(self.scaler.undo(torch.cat(decoded))), np.concatenate(trees)
        all_parents = np.concatenate(parents)
        members = [np.flatnonzero(owners == tree) for tree in range(len(slots))]
        return [_graph(rows[nodes], np.searchsorted(nodes, all_parents[nodes])) for nodes in members]


def _graph(rows: Floats, parents: Ints) -> tuple[KeyGraph, Floats]:
    chords = curves.norm(rows[:, :3] - rows[parents, :3])
    parents[0] = -1
    return KeyGraph(parents, rows[:, :3], curves.unit(rows[:, 3:6]), np.maximum(rows[:, 6], chords)), rows[:, 6:]
