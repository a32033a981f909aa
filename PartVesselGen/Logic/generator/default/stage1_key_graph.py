"""Stage 1 of the default recipe: a recursive VAE with one latent for the tree and small latents at every node.

The encoder is the paper's equation 1. The decoder replaces equations 2 and 3: instead of a hidden state, a node passes
each child a tip count and the centroid and extent of those tips, and every attribute is sampled.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator import layers
from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES, SlottedCase
from PartVesselGen.Logic.generator.default.case_prior import SUMMARY_SIZE, CasePrior, tree_summaries
from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.default.node_attributes import NODE_ATTRIBUTES
from PartVesselGen.Logic.generator.default.node_features import split_context, subtree_context
from PartVesselGen.Logic.generator.default.node_networks import NameClassifier, NodeVae, TipSplitClassifier
from PartVesselGen.Logic.generator.default.normalisation import Normalisation
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.vessels import Floats, Ints

SLOT_EMBEDDING, ENCODER_WIDTH, ENCODER_INPUTS = 6, 32, 7


class KeyGraphVae(Stage):
    tilts: Tensor  # The exponential tilt of the candidate weights, which `match_moments` fits.

    def __init__(self, settings: Settings, space: Normalisation) -> None:
        super().__init__()
        self.space, self.latent_size = space, settings.key_graph_latent
        width, codes, slots = settings.key_graph_width, self.latent_size + SLOT_EMBEDDING, len(space.families)
        self.scaler = layers.StandardScaler(ENCODER_INPUTS)
        self.encoder = layers.RecursiveEncoder(ENCODER_INPUTS, ENCODER_WIDTH)
        self.posterior = nn.Linear(ENCODER_WIDTH + ENCODER_INPUTS, 2 * self.latent_size)
        self.slot = nn.Embedding(slots, SLOT_EMBEDDING)
        # The size of each context is found by computing it for a tree with two tips.
        probe, fork = KeyGraphBatch.empty(np.array([2]), np.array([0]), np.ones((1, 3))), np.array([1])
        probe.split(fork, fork)
        self.split = TipSplitClassifier(subtree_context(probe, fork).shape[1], codes, width // 4)
        naming_size = naming_context(probe, fork)[1].shape[1]
        self.naming = NameClassifier(len(VESSEL_NAMES), slots, naming_size, codes, width // 4)
        self.vaes = nn.ModuleDict()
        for name, attribute in NODE_ATTRIBUTES.items():
            contexts = attribute.context(probe, fork).shape[1]
            self.vaes[name] = NodeVae(attribute.size, contexts, codes, width if attribute.size == 3 else width // 2)
        statistics = max(attribute.statistic_count for attribute in NODE_ATTRIBUTES.values())
        self.register_buffer("tilts", torch.zeros(len(NODE_ATTRIBUTES), slots, statistics))
        self.outlines = CasePrior(slots, SUMMARY_SIZE + self.latent_size)

    def examples(self, cases: Sequence[SlottedCase], training: bool) -> Examples:
        return self._examples(self.space.to_batch(cases, augmented=training)[0])

    def _examples(self, batch: KeyGraphBatch) -> Examples:
        count, forks = len(batch.trees), np.flatnonzero(batch.is_fork)
        children = np.full((count, 2), -1)
        children[forks], children[batch.roots, 0] = np.column_stack(batch.children(forks)), batch.roots + 1
        chords = batch.chord_lengths(np.arange(count))
        sizes = np.log(np.column_stack([batch.tips, chords + 1, (batch.lengths + 1) / (chords + 1)]))
        turns = (batch.start_tangents * batch.end_tangents[batch.parents]).sum(axis=1)
        arrays = {
            "slots": batch.slots,
            "roots": batch.roots,
            "children": children,
            "tips": batch.tips,
            "summaries": tree_summaries(batch),
            "attributes": np.column_stack([sizes, batch.log_radii, turns, np.log(batch.depths + 1), batch.tips == 1]),
        }
        splits = forks[batch.tips[forks] > 3]
        tables = {"split": (splits, subtree_context(batch, splits), batch.tips[children[splits, 1]] - 1)}
        named = forks[batch.names[forks] > 0]
        arrays["situations"] = np.zeros(count, int)
        arrays["situations"][named], context = naming_context(batch, named)
        tables["naming"] = named, context, batch.names[children[named]] @ [len(VESSEL_NAMES), 1]
        for name, attribute in NODE_ATTRIBUTES.items():
            nodes = np.flatnonzero(attribute.applies(batch))
            tables[name] = nodes, attribute.context(batch, nodes), attribute.read(batch, nodes)
        for name, (nodes, context, values) in tables.items():
            rows = np.full(count, -1)
            rows[nodes] = np.arange(len(nodes))
            arrays |= {f"{name} rows": rows, f"{name} context": context, f"{name} values": values}
        return {name: to_tensor(array, self) for name, array in arrays.items()}

    def calibrate(self, examples: Examples) -> None:
        self.scaler.fit(examples["attributes"])
        for name, reader in (("split", self.split.reader), ("naming", self.naming.reader)):
            if len(examples[f"{name} context"]):
                reader.scaler.fit(examples[f"{name} context"])
        for name in NODE_ATTRIBUTES:
            self.node_vae(name).calibrate(examples[f"{name} values"], examples[f"{name} context"])

    def adapt(self, examples: Examples) -> None:
        for name in NODE_ATTRIBUTES:
            self.node_vae(name).set_limits(examples[f"{name} values"])

    def learn_names(self, batch: KeyGraphBatch) -> None:
        """Record which pairs of child names occur in training, and each slot's most common first vessel name."""
        forks = np.flatnonzero((batch.names > 0) & (batch.tips > 1))
        pairs = batch.names[np.column_stack(batch.children(forks))] @ [len(VESSEL_NAMES), 1]
        self.naming.seen.zero_()[naming_context(batch, forks)[0], pairs] = True
        for slot in np.unique(batch.slots):
            self.naming.firsts[slot] = int(np.bincount(batch.names[batch.roots[batch.slots == slot] + 1]).argmax())

    def node_vae(self, name: str) -> NodeVae:
        return cast(NodeVae, self.vaes[name])

    def _posterior(self, examples: Examples, levels: layers.TreeLevels) -> Tensor:
        attributes = self.scaler(examples["attributes"][levels.nodes])
        sums = attributes.new_zeros(levels.sizes[0], ENCODER_INPUTS).index_add(0, levels.trees, attributes)
        means = sums / levels.trees.bincount()[:, None]
        return self.posterior(torch.cat([self.encoder(attributes, levels), 3 * means], 1))

    def codes(self, latents: Tensor, slots: Ints) -> Tensor:
        """Return the vector that conditions each tree's node networks: its latent and its slot's embedding."""
        return torch.cat([latents, self.slot(to_tensor(self.space.families[slots], self))], 1)

    def losses(self, examples: Examples, indices: Ints) -> dict[str, Tensor]:
        """Return the loss of equation 4 per node, with negative log likelihoods in place of its squared error."""
        levels = layers.TreeLevels.of(examples, indices, self)
        posterior = self._posterior(examples, levels)
        codes = self.codes(layers.reparameterize(posterior), to_array(examples["slots"])[indices])[levels.trees]
        terms = {"KL": layers.kl_divergence(posterior).sum()}
        for name in ("split", "naming", *NODE_ATTRIBUTES):
            rows = examples[f"{name} rows"][levels.nodes]
            if (present := rows >= 0).any():
                values, context = (examples[f"{name} {part}"][rows[present]] for part in ("values", "context"))
                if name in ("split", "naming"):
                    network, key = (self.split, "tips") if name == "split" else (self.naming, "situations")
                    log_probs = network(examples[key][levels.nodes[present]], context, codes[present])
                    terms[name] = nn.functional.nll_loss(log_probs.clamp(min=-15), values, reduction="sum")
                else:
                    terms[name] = self.node_vae(name).loss(values, context, codes[present])
        return {name: term / len(levels.nodes) for name, term in terms.items()}

    def summaries_and_latents(self, batch: KeyGraphBatch, sampled: bool) -> Floats:
        """Return each tree's summary followed by its latent: a posterior sample if `sampled`, or else the mean."""
        examples = self._examples(batch)
        posterior = self._posterior(examples, layers.TreeLevels.of(examples, np.arange(len(examples["slots"])), self))
        latents = layers.reparameterize(posterior) if sampled else posterior[:, : self.latent_size]
        return to_array(torch.cat([examples["summaries"], latents], 1))

    def fit_case_prior(self, batch: KeyGraphBatch, cases: Ints) -> None:
        """Fit the Gaussian copula to the cases, and to their mirror images if every slot has a mirror slot."""
        summaries, slots = self.eval().summaries_and_latents(batch, sampled=True), batch.slots
        if (self.space.mirror_slots != np.arange(len(self.space.mirror_slots))).all():
            summaries, slots = np.tile(summaries, (2, 1)), np.append(slots, self.space.mirror_slots[slots])
            cases = np.append(cases, cases + cases.max() + 1)
        self.outlines.fit(summaries, slots, cases)


def naming_context(batch: KeyGraphBatch, forks: Ints) -> tuple[Ints, Floats]:
    """Return each fork's situation (an index of its name and which children are tips) and its context features."""
    left, right = (batch.tips[child] == 1 for child in batch.children(forks))
    situations = 4 * batch.names[forks] + 2 * left + right
    return situations, np.column_stack([subtree_context(batch, forks), split_context(batch, forks)])
