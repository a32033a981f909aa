"""Stage 1 of the paper (equations 1 to 4): a recursive VAE with one latent vector for the whole key graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator import layers
from PartVesselGen.Logic.generator.dataset import SlottedCase
from PartVesselGen.Logic.generator.key_graph import KeyGraph, decompose
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.measures.cohort_quantiles import rounded_outwards
from PartVesselGen.Logic.vessels import Floats, Ints, curves

KL_WEIGHT = 0.001
"""Weight of the KL term. The paper gives none; this is the value in its authors' code."""

ATTRIBUTES = 10


def attributes_of(graph: KeyGraph) -> Floats:
    """Return the paper's attribute vector for each node: position, direction and the descriptor C."""
    return np.column_stack([graph.positions_mm, graph.directions, graph.descriptors])


class PaperKeyGraphVae(Stage):
    """The paper's recursive VAE. Its decoder also takes a slot embedding, so one model covers every kind of tree."""

    most_nodes: Tensor

    def __init__(self, settings: Settings, slots: int) -> None:
        super().__init__()
        width, self.latent_size = settings.key_graph_width, settings.key_graph_latent
        self.scaler = layers.StandardScaler(ATTRIBUTES)
        self.register_buffer("most_nodes", torch.tensor(0))  # Just over the largest graph; model files store this name.
        self.encoder = layers.RecursiveEncoder(ATTRIBUTES, width)
        self.posterior = nn.Linear(width, 2 * self.latent_size)
        self.slot = nn.Embedding(slots, self.latent_size)
        self.root_state = nn.Sequential(layers.mlp(2 * self.latent_size, width, width), nn.LayerNorm(width))
        self.root_attributes = layers.mlp(width, width, ATTRIBUTES)
        self.child_count = layers.mlp(width, width, 3)
        self.sides = nn.ModuleList(layers.mlp(width, width, ATTRIBUTES) for _ in ("left", "right"))
        self.child_state = nn.Sequential(layers.mlp(width + ATTRIBUTES, width, width), nn.LayerNorm(width))

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        graphs = [decompose(tree)[0] for case in cases for _, tree in case]
        return layers.pack_graphs(graphs, self) | {
            "slots": to_tensor(np.array([slot for case in cases for slot, _ in case]), self),
            "attributes": to_tensor(np.concatenate([attributes_of(graph) for graph in graphs]), self),
        }

    def calibrate(self, examples: Examples) -> None:
        self.scaler.fit(examples["attributes"])
        largest = np.diff([*to_array(examples["roots"]), len(examples["children"])]).max()
        self.most_nodes.fill_(int(np.ceil(rounded_outwards(0, largest + 1)[1])))

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the loss of equation 4. The decoder is given the true topology, but its own predicted attributes."""
        levels = layers.TreeLevels.of(examples, indices, self)
        target = self.scaler(examples["attributes"][levels.nodes])
        posterior = self.posterior(self.encoder(target, levels))
        states = [self._decode_root(layers.reparameterize(posterior), examples["slots"][indices])]
        decoded = [self.root_attributes(states[0])]
        for link in levels.links:
            attributes, state = self._decode_children(states[-1], link)
            decoded.append(attributes)
            states.append(state)
        counts = (examples["children"][levels.nodes] >= 0).sum(1)
        return {
            "attributes": nn.functional.mse_loss(torch.cat(decoded), target),
            "topology": nn.functional.cross_entropy(self.child_count(torch.cat(states)), counts),
            "KL": KL_WEIGHT * layers.kl_divergence(posterior).mean(),
        }

    def _decode_root(self, latents: Tensor, slots: Tensor) -> Tensor:
        return self.root_state(torch.cat([latents, self.slot(slots)], 1))

    def _decode_children(self, states: Tensor, link: Tensor) -> tuple[Tensor, Tensor]:
        """Equations 2 and 3: return the attributes and hidden states of the children that `link` selects."""
        attributes = torch.stack([side(states) for side in self.sides], 1).flatten(0, 1)[link]
        return attributes, self.child_state(torch.cat([states[link // 2], attributes], 1))

    def encode(self, case: SlottedCase) -> Floats:
        examples = self.examples([case], training=False)
        levels = layers.TreeLevels.of(examples, np.arange(len(case)), self)
        state = self.encoder(self.scaler(examples["attributes"][levels.nodes]), levels)
        return to_array(self.posterior(state)[:, : self.latent_size])

    def decode(self, latents: Floats, slots: Ints) -> list[tuple[KeyGraph, Floats]]:
        """Decode latents to key graphs and their descriptors. Branching stops at the largest training graph's size."""
        states = self._decode_root(to_tensor(latents, self), to_tensor(slots, self))
        decoded, trees, parents = ([self.root_attributes(states)], [np.arange(len(slots))], [np.full(len(slots), -1)])
        counts, sizes, first = np.ones(len(slots), dtype=int), np.ones(len(slots)), 0
        while counts.any():
            link = np.flatnonzero(counts[:, None] > [0, 1])
            attributes, states = self._decode_children(states, to_tensor(link, self))
            decoded.append(attributes)
            parents.append(first + link // 2)
            first += len(counts)
            trees.append(trees[-1][link // 2])
            sizes += np.bincount(trees[-1], minlength=len(slots))
            counts = to_array(self.child_count(states).argmax(1)) * (sizes < int(self.most_nodes))[trees[-1]]
        rows, owners = to_array(self.scaler.inverse(torch.cat(decoded))), np.concatenate(trees)
        all_parents = np.concatenate(parents)
        members = [np.flatnonzero(owners == tree) for tree in range(len(slots))]
        return [_graph(rows[nodes], np.searchsorted(nodes, all_parents[nodes])) for nodes in members]


def _graph(rows: Floats, parents: Ints) -> tuple[KeyGraph, Floats]:
    chords = curves.norm(rows[:, :3] - rows[parents, :3])
    parents[0] = -1
    return KeyGraph(parents, rows[:, :3], curves.unit(rows[:, 3:6]), np.maximum(rows[:, 6], chords)), rows[:, 6:]
