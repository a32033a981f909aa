"""Stage 1: a recursive VAE with a latent for the tree and small ones at every node.

The encoder is the paper's equation 1. The decoder also runs from the root down, but a node hands its children a
share of its tips and the place of those tips, not a hidden state, and each choice is sampled.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.dataset import Specimen
from PartVesselGen.Logic.generator.default.case_prior import OUTLINE, Outlines, read_outlines
from PartVesselGen.Logic.generator.default.choice import Choice
from PartVesselGen.Logic.generator.default.contexts import approach, sharing
from PartVesselGen.Logic.generator.default.key_graph_batch import NAMES, Forest
from PartVesselGen.Logic.generator.default.node_vae import Naming, NodeVae, TipSplit
from PartVesselGen.Logic.generator.default.placing import ForkPlace, Parting, Spread
from PartVesselGen.Logic.generator.default.shaping import Arrival, Calibre, Departure, Slack
from PartVesselGen.Logic.generator.default.space import Space
from PartVesselGen.Logic.generator.layers import Scaler, divergence, draw
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.recursion import Levels, RecursiveEncoder
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

SLOT_CODE, ENCODER_WIDTH, ATTRIBUTES = 6, 32, 7
CHOICES: dict[str, Choice] = {
    "parting": Parting(),
    "spread": Spread(),
    "fork": ForkPlace(),
    "calibre": Calibre(),
    "arrival": Arrival(),
    "departure": Departure(),
    "slack": Slack(),
}


class KeyGraphVae(Stage):
    tilts: Tensor

    def __init__(self, settings: Settings, space: Space) -> None:
        super().__init__()
        self.space, self.latent_size = space, settings.key_graph_latent
        width, codes, slots = settings.key_graph_width, self.latent_size + SLOT_CODE, len(space.families)
        self.scaler = Scaler(ATTRIBUTES)
        self.encoder = RecursiveEncoder(ATTRIBUTES, ENCODER_WIDTH)
        self.posterior = nn.Linear(ENCODER_WIDTH + ATTRIBUTES, 2 * self.latent_size)
        self.slot = nn.Embedding(slots, SLOT_CODE)
        # A tiny tree shows how many numbers each context has.
        probe, fork = Forest.blank(np.array([2]), np.array([0]), np.ones((1, 3))), np.array([1])
        probe.split(fork, fork)
        self.split = TipSplit(approach(probe, fork).shape[1], codes, width // 4)
        self.naming = Naming(len(NAMES), slots, naming_context(probe, fork)[1].shape[1], codes, width // 4)
        self.vaes = nn.ModuleDict()
        for name, choice in CHOICES.items():
            contexts = choice.context(probe, fork).shape[1]
            self.vaes[name] = NodeVae(choice.size, contexts, codes, width if choice.size == 3 else width // 2)
        self.register_buffer(
            "tilts", torch.zeros(len(CHOICES), slots, max(choice.traits for choice in CHOICES.values()))
        )
        self.outlines = Outlines(slots, OUTLINE + self.latent_size)

    def examples(self, specimens: Sequence[Specimen], training: bool) -> Examples:
        return self._examples(self.space.forest(specimens, augmented=training)[0])

    def _examples(self, forest: Forest) -> Examples:
        count, forks = len(forest.trees), np.flatnonzero(CHOICES["fork"].applies(forest))
        children = np.full((count, 2), -1)
        children[forks], children[forest.roots, 0] = np.column_stack(forest.children(forks)), forest.roots + 1
        chords = curves.norm(forest.chords(np.arange(count)))
        sizes = np.log(np.column_stack([forest.tips, chords + 1, (forest.lengths + 1) / (chords + 1)]))
        turns = (forest.leaving * forest.arriving[forest.parents]).sum(axis=1)
        arrays = {
            "slots": forest.slots,
            "roots": forest.roots,
            "children": children,
            "tips": forest.tips,
            "outlines": read_outlines(forest),
            "attributes": np.column_stack([sizes, forest.calibres, turns, np.log(forest.depths + 1), forest.tips == 1]),
        }
        splits = forks[forest.tips[forks] > 3]
        tables = {"split": (splits, approach(forest, splits), forest.tips[children[splits, 1]] - 1)}
        named = forks[forest.names[forks] > 0]
        arrays["situations"] = np.zeros(count, int)
        arrays["situations"][named], context = naming_context(forest, named)
        tables["naming"] = named, context, forest.names[children[named]] @ [len(NAMES), 1]
        for name, choice in CHOICES.items():
            nodes = np.flatnonzero(choice.applies(forest))
            tables[name] = nodes, choice.context(forest, nodes), choice.read(forest, nodes)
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
        for name in CHOICES:
            self.node_vae(name).calibrate(examples[f"{name} values"], examples[f"{name} context"])

    def adapt(self, examples: Examples) -> None:
        for name in CHOICES:
            self.node_vae(name).set_limits(examples[f"{name} values"])

    def learn_names(self, forest: Forest) -> None:
        forks = np.flatnonzero((forest.names > 0) & (forest.tips > 1))
        pairs = forest.names[np.column_stack(forest.children(forks))] @ [len(NAMES), 1]
        self.naming.seen.zero_()[naming_context(forest, forks)[0], pairs] = True
        for slot in np.unique(forest.slots):
            self.naming.firsts[slot] = int(np.bincount(forest.names[forest.roots[forest.slots == slot] + 1]).argmax())

    def node_vae(self, name: str) -> NodeVae:
        return cast(NodeVae, self.vaes[name])

    def _posterior(self, examples: Examples, levels: Levels) -> Tensor:
        attributes = self.scaler(examples["attributes"][levels.nodes])
        sums = attributes.new_zeros(levels.sizes[0], ATTRIBUTES).index_add(0, levels.trees, attributes)
        means = sums / levels.trees.bincount()[:, None]
        return self.posterior(torch.cat([self.encoder(attributes, levels), 3 * means], 1))

    def codes(self, latents: Tensor, slots: Ints) -> Tensor:
        return torch.cat([latents, self.slot(to_tensor(self.space.families[slots], self))], 1)

    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """Equation 4 with likelihoods for its squared error, for each node."""
        levels = Levels.of(examples, chosen, self)
        posterior = self._posterior(examples, levels)
        codes = self.codes(draw(posterior), to_array(examples["slots"])[chosen])[levels.trees]
        terms = {"KL": divergence(posterior).sum()}
        for name in ("split", "naming", *CHOICES):
            rows = examples[f"{name} rows"][levels.nodes]
            if (present := rows >= 0).any():
                values, context = (examples[f"{name} {part}"][rows[present]] for part in ("values", "context"))
                if name in ("split", "naming"):
                    network, key = (self.split, "tips") if name == "split" else (self.naming, "situations")
                    odds = network(examples[key][levels.nodes[present]], context, codes[present])
                    terms[name] = nn.functional.nll_loss(odds.clamp(min=-15), values, reduction="sum")
                else:
                    terms[name] = self.node_vae(name).loss(values, context, codes[present])
        return {name: term / len(levels.nodes) for name, term in terms.items()}

    def outlines_of(self, forest: Forest, sampled: bool) -> Floats:
        """Each tree's outline, and then its latent."""
        examples = self._examples(forest)
        posterior = self._posterior(examples, Levels.of(examples, np.arange(len(examples["slots"])), self))
        return to_array(
            torch.cat([examples["outlines"], draw(posterior) if sampled else posterior[:, : self.latent_size]], 1)
        )

    def fit_outlines(self, forest: Forest, cases: Ints) -> None:
        """Fit the density of outlines and tree latents, to each case and to its mirror image."""
        outlines, slots = self.eval().outlines_of(forest, sampled=True), forest.slots
        if (self.space.twins != np.arange(len(self.space.twins))).all():
            outlines, slots = np.tile(outlines, (2, 1)), np.append(slots, self.space.twins[slots])
            cases = np.append(cases, cases + cases.max() + 1)
        self.outlines.fit(outlines, slots, cases)


def naming_context(forest: Forest, forks: Ints) -> tuple[Ints, Floats]:
    left, right = (forest.tips[child] == 1 for child in forest.children(forks))
    return 4 * forest.names[forks] + 2 * left + right, np.column_stack(
        [approach(forest, forks), sharing(forest, forks)]
    )
