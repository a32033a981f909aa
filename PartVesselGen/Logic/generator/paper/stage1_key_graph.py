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
"""The size of a node's attribute vector, whose columns follow."""
POSITION = slice(0, 3)
DIRECTION = slice(3, 6)
DESCRIPTOR = slice(6, 10)
LENGTH = 6
"""The column of the segment's length, which is the first of the descriptor."""


def attributes_of(graph: KeyGraph) -> Floats:
    """Return the paper's attribute vector for each node: position, direction and the descriptor C."""
    return np.column_stack([graph.positions_mm, graph.directions, graph.descriptors])


class PaperKeyGraphVae(Stage):
    """The paper's recursive VAE. Its decoder also takes a slot embedding, so one model covers every kind of tree."""

    most_nodes: Tensor

    def __init__(self, settings: Settings, slots: int) -> None:
        super().__init__()
        width = settings.key_graph_width
        self.latent_size = settings.key_graph_latent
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
        graph_sizes = np.diff([*to_array(examples["roots"]), len(examples["children"])])
        _, limit = rounded_outwards(0, graph_sizes.max() + 1)
        self.most_nodes.fill_(int(np.ceil(limit)))

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the loss of equation 4. The decoder is given the true topology, but its own predicted attributes."""
        levels = layers.TreeLevels.of(examples, indices, self)
        target = self.scaler(examples["attributes"][levels.nodes])
        posterior = self.posterior(self.encoder(target, levels))
        states = [self._decode_root(layers.reparameterize(posterior), examples["slots"][indices])]
        decoded = [self.root_attributes(states[0])]
        for positions in levels.child_positions:
            attributes, state = self._decode_children(states[-1], positions)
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

    def _decode_children(self, states: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Equations 2 and 3: return the attributes and hidden states of some children of the nodes with these states.

        A child's position is twice the index of its parent, plus 1 for a right child.
        """
        attributes = torch.stack([side(states) for side in self.sides], 1).flatten(0, 1)[positions]
        return attributes, self.child_state(torch.cat([states[positions // 2], attributes], 1))

    def encode(self, case: SlottedCase) -> Floats:
        """Return each tree's posterior mean."""
        examples = self.examples([case], training=False)
        levels = layers.TreeLevels.of(examples, np.arange(len(case)), self)
        state = self.encoder(self.scaler(examples["attributes"][levels.nodes]), levels)
        return to_array(self.posterior(state)[:, : self.latent_size])

    def decode(self, latents: Floats, slots: Ints) -> list[tuple[KeyGraph, Floats]]:
        """Decode latents to key graphs and their descriptors. Branching stops at the largest training graph's size."""
        tree_count = len(slots)
        states = self._decode_root(to_tensor(latents, self), to_tensor(slots, self))
        # All trees are decoded together. These lists get an entry for each level, and nodes are numbered across them.
        attributes = [self.root_attributes(states)]
        trees = [np.arange(tree_count)]
        parents = [np.full(tree_count, -1)]
        level_start = 0
        tree_sizes = np.ones(tree_count, dtype=int)
        child_counts = np.ones(tree_count, dtype=int)
        while child_counts.any():
            # By node, whether it has a left child and whether it has a right one.
            has_left_and_right = child_counts[:, None] > [0, 1]
            positions = np.flatnonzero(has_left_and_right)
            child_attributes, states = self._decode_children(states, to_tensor(positions, self))
            child_trees = trees[-1][positions // 2]
            attributes.append(child_attributes)
            trees.append(child_trees)
            parents.append(level_start + positions // 2)
            level_start += len(child_counts)
            tree_sizes += np.bincount(child_trees, minlength=tree_count)
            may_branch = tree_sizes[child_trees] < int(self.most_nodes)
            child_counts = np.where(may_branch, to_array(self.child_count(states).argmax(1)), 0)

        node_attributes = to_array(self.scaler.inverse(torch.cat(attributes)))
        node_trees = np.concatenate(trees)
        node_parents = np.concatenate(parents)
        results = []
        for tree in range(tree_count):
            nodes = np.flatnonzero(node_trees == tree)
            rows = node_attributes[nodes]
            # `searchsorted` renumbers the parents within this tree, and turns the root's -1 into 0.
            graph = _key_graph(rows, np.searchsorted(nodes, node_parents[nodes]))
            results.append((graph, rows[:, DESCRIPTOR]))
        return results


def _key_graph(attributes: Floats, parents: Ints) -> KeyGraph:
    """Build a key graph in which no segment is shorter than its chord. In `parents`, the root is its own parent."""
    positions = attributes[:, POSITION]
    chords = curves.norm(positions - positions[parents])
    return KeyGraph(
        parents=np.append(-1, parents[1:]),
        positions_mm=positions,
        directions=curves.unit(attributes[:, DIRECTION]),
        lengths_mm=np.maximum(attributes[:, LENGTH], chords),
    )
