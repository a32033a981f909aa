"""Stage 1: a recursive VAE with a latent for the tree and small ones at every node.

The encoder is the paper's equation 1. The decoder also runs from the root down, but a node hands its children a
share of its tips and the place of those tips, not a hidden state, and each choice is sampled.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from PartVesselGen.Logic.generator.cohort import Specimen
from PartVesselGen.Logic.generator.default.choices import CHOICES, approach, sharing
from PartVesselGen.Logic.generator.default.forest import NAMES, Chance, Forest
from PartVesselGen.Logic.generator.default.node_vae import Naming, NodeVae, TipSplit, pick
from PartVesselGen.Logic.generator.default.outlines import OUTLINE, Outlines, read_outlines
from PartVesselGen.Logic.generator.default.space import Space
from PartVesselGen.Logic.generator.default.territory import by_weight
from PartVesselGen.Logic.generator.layers import Scaler, divergence, draw
from PartVesselGen.Logic.generator.recipe import Examples, Stage
from PartVesselGen.Logic.generator.recursion import Levels, RecursiveEncoder
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

SLOT_CODE, ENCODER_WIDTH, ATTRIBUTES = 6, 32, 7
FEWEST_TO_TILT = 100


@dataclass(frozen=True)
class Encoded:
    """Real trees as latents."""

    outlines: Floats
    roots: Ints
    tips: Ints
    names: Ints
    nodes: dict[str, Floats]
    """For each choice and node its latent; NaN where the choice does not arise."""


@dataclass(frozen=True)
class Guide:
    """What steers decoding, for each node."""

    chance: Chance
    variation: float
    twins: Ints
    """The encoded node that this one varies, or -1. Decoding fills it in as the trees grow."""
    encoded: Encoded | None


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
        probe, fork = Forest.blank(np.array([2]), np.array([0]), np.ones((1, 3))), np.array([1])
        probe.split(fork, fork)
        self.split = TipSplit(approach(probe, fork).shape[1], codes, width // 4)
        self.naming = Naming(len(NAMES), slots, _naming(probe, fork)[1].shape[1], codes, width // 4)
        self.vaes = nn.ModuleDict(
            {
                name: NodeVae(
                    choice.size,
                    choice.context(probe, fork + (name == "spread")).shape[1],
                    codes,
                    width * (1 + (choice.size == 3)) // 2,
                )
                for name, choice in CHOICES.items()
            }
        )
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
        tables = {
            "split": (
                splits := forks[forest.tips[forks] > 3],
                approach(forest, splits),
                forest.tips[children[splits, 1]] - 1,
            )
        }
        named = forks[forest.names[forks] > 0]
        arrays["situations"] = np.zeros(count, int)
        arrays["situations"][named], context = _naming(forest, named)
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
            self._vae(name).calibrate(examples[f"{name} values"], examples[f"{name} context"])

    def adapt(self, examples: Examples) -> None:
        for name in CHOICES:
            self._vae(name).set_limits(examples[f"{name} values"])

    def learn_names(self, forest: Forest) -> None:
        forks = np.flatnonzero((forest.names > 0) & (forest.tips > 1))
        pairs = forest.names[np.column_stack(forest.children(forks))] @ [len(NAMES), 1]
        self.naming.seen.zero_()[_naming(forest, forks)[0], pairs] = True
        for slot in np.unique(forest.slots):
            self.naming.firsts[slot] = int(np.bincount(forest.names[forest.roots[forest.slots == slot] + 1]).argmax())

    def _vae(self, name: str) -> NodeVae:
        return cast(NodeVae, self.vaes[name])

    def _posterior(self, examples: Examples, levels: Levels) -> Tensor:
        attributes = self.scaler(examples["attributes"][levels.nodes])
        sums = attributes.new_zeros(levels.sizes[0], ATTRIBUTES).index_add(0, levels.trees, attributes)
        means = sums / levels.trees.bincount()[:, None]
        return self.posterior(torch.cat([self.encoder(attributes, levels), 3 * means], 1))

    def _codes(self, latents: Tensor, slots: Ints) -> Tensor:
        return torch.cat([latents, self.slot(to_tensor(self.space.families[slots], self))], 1)

    def losses(self, examples: Examples, chosen: Ints) -> dict[str, Tensor]:
        """Equation 4 with likelihoods for its squared error, for each node."""
        levels = Levels.of(examples, chosen, self)
        posterior = self._posterior(examples, levels)
        codes = self._codes(draw(posterior), to_array(examples["slots"])[chosen])[levels.trees]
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
                    terms[name] = self._vae(name).loss(values, context, codes[present])
        return {name: term / len(levels.nodes) for name, term in terms.items()}

    def _outlines(self, examples: Examples, sampled: bool) -> Floats:
        posterior = self._posterior(examples, Levels.of(examples, np.arange(len(examples["slots"])), self))
        return to_array(
            torch.cat([examples["outlines"], draw(posterior) if sampled else posterior[:, : self.latent_size]], 1)
        )

    @torch.no_grad()
    def finish(self, specimens: Sequence[Specimen]) -> None:
        """Fit the density of outlines and tree latents, to each case and to its mirror image."""
        examples = self.eval().examples(specimens, training=False)
        outlines, slots = self._outlines(examples, True), to_array(examples["slots"])
        cases = np.repeat(np.arange(len(specimens)), [len(specimen) for specimen in specimens])
        if (self.space.twins != np.arange(len(self.space.twins))).all():
            outlines, slots = np.tile(outlines, (2, 1)), np.append(slots, self.space.twins[slots])
            cases = np.append(cases, cases + len(specimens))
        self.outlines.fit(outlines, slots, cases)

    def retilt(self, real: Forest, grown: Forest) -> None:
        """One step towards grown trees whose choices have the same mean traits as the real ones'."""
        for number, choice in enumerate(CHOICES.values()):
            for family in np.unique(self.space.families):
                groups = [
                    np.flatnonzero(choice.applies(f) & (self.space.families[f.slots[f.trees]] == family))
                    for f in (real, grown)
                ]
                if not choice.traits or min(map(len, groups)) < FEWEST_TO_TILT:
                    continue
                wanted, got = (
                    choice.weigh(forest, nodes, choice.read(forest, nodes)[:, None], self.space.territory)[1][:, 0]
                    for forest, nodes in zip((real, grown), groups, strict=True)
                )
                # Newton's step for an exponential tilt, damped, and nil for a trait that does not vary.
                spreads = np.where(wanted.std(axis=0) > 1e-3, wanted.std(axis=0), np.inf)
                covariance = np.cov((wanted / spreads).T) + 0.15 * np.eye(choice.traits)
                step = np.linalg.solve(covariance, 1.3 * (wanted.mean(axis=0) - got.mean(axis=0)) / spreads)
                self.tilts[number, family, : choice.traits] += to_tensor(step.clip(-0.3, 0.3) / spreads, self)

    def encode(self, forest: Forest) -> Encoded:
        nodes = {}
        for name, choice in CHOICES.items():
            present = np.flatnonzero(choice.applies(forest))
            nodes[name] = np.full((len(forest.trees), choice.size), np.nan)
            nodes[name][present] = to_array(self._vae(name).encode(to_tensor(choice.read(forest, present), self)))
        return Encoded(self._outlines(self._examples(forest), False), forest.roots, forest.tips, forest.names, nodes)

    def decode(self, forest: Forest, latents: Floats, guide: Guide) -> None:
        """Grow planted trees, all together and a level at a time."""
        codes = self._codes(to_tensor(latents, self), forest.slots)[forest.trees]
        families = self.space.families[forest.slots[forest.trees]]

        def choose(name: str, nodes: Ints) -> None:
            choice = CHOICES[name]
            if not len(nodes := nodes[choice.applies(forest)[nodes]]):
                return
            known = np.full((len(nodes), choice.size), np.nan)
            if guide.encoded:
                known = np.where(guide.twins[nodes, None] >= 0, guide.encoded.nodes[name][guide.twins[nodes]], known)
            variations = np.where(np.isnan(known[:, 0]), 1, guide.variation)
            chance = guide.chance(np.repeat(nodes, choice.candidates), 3, choice.size).reshape(
                len(nodes), choice.candidates, -1
            )
            inputs = choice.context(forest, nodes), chance[..., 1:], np.nan_to_num(known), variations
            context, *steering = (to_tensor(array, self) for array in inputs)
            candidates = to_array(self._vae(name).decode(context, codes[nodes], *steering))
            tilts = to_array(self.tilts)[list(CHOICES).index(name), families[nodes], None, : choice.traits]
            weights, traits = choice.weigh(forest, nodes, candidates, self.space.territory)
            best = by_weight(weights + (tilts * traits).sum(axis=2), chance[..., 0])
            choice.write(forest, nodes, candidates[np.arange(len(nodes)), best])

        level = forest.roots + 1
        forest.names[level] = to_array(self.naming.firsts)[forest.slots]
        while len(level):
            tips, forks = level[forest.tips[level] == 1], level[forest.tips[level] > 1]
            forest.ends[tips] = forest.centres[tips]
            self._split(forest, forks, codes[forks], guide)
            self._name(forest, forks[forest.names[forks] > 0], codes, guide)
            children = np.sort(np.concatenate(forest.children(forks)))
            for name, nodes in (("parting", forks), ("spread", children), ("fork", forks), ("calibre", level)):
                choose(name, nodes)
            level = children
        nodes = forest.segments
        is_left = nodes == forest.parents[nodes] + 1
        for name, group in (
            ("arrival", nodes),
            ("departure", nodes[is_left]),
            ("departure", nodes[~is_left]),
            ("slack", nodes),
        ):
            choose(name, group)

    def _name(self, forest: Forest, forks: Ints, codes: Tensor, guide: Guide) -> None:
        if len(forks):
            situations, context = (to_tensor(array, self) for array in _naming(forest, forks))
            pairs = pick(
                self.naming(situations, context, codes[forks]), to_tensor(guide.chance(forks, 1, 0)[:, 0], self)
            )
            left, right = forest.children(forks)
            forest.names[left], forest.names[right] = np.divmod(to_array(pairs), len(NAMES))
            if guide.encoded:
                same = (guide.twins[left] >= 0) & (guide.encoded.names[guide.twins[forks]] == forest.names[forks])
                for child in (left[same], right[same]):
                    forest.names[child] = guide.encoded.names[guide.twins[child]]

    def _split(self, forest: Forest, forks: Ints, codes: Tensor, guide: Guide) -> None:
        if not len(forks):
            return
        tips, (uniform, gamble) = forest.tips[forks], guide.chance(forks, 2, 0).T
        odds = self.split(to_tensor(tips, self), to_tensor(approach(forest, forks), self), codes)
        right = np.minimum(to_array(pick(odds, to_tensor(uniform, self))) + 1, tips // 2)
        if guide.encoded is None:
            forest.split(forks, right)
            return
        twins, known = guide.twins[forks], guide.encoded.tips
        paired = (twins >= 0) & (known[twins] > 1)
        left_twins = np.where(paired, twins + 1, -1)
        share = np.rint(tips * (1 - known[left_twins] / known[twins])).clip(1, tips // 2).astype(int)
        forest.split(forks, np.where(paired & (gamble >= guide.variation**3), share, right))
        left, right = forest.children(forks)
        guide.twins[left], guide.twins[right] = left_twins, np.where(paired, twins + 2 * known[left_twins], -1)


def _naming(forest: Forest, forks: Ints) -> tuple[Ints, Floats]:
    left, right = (forest.tips[child] == 1 for child in forest.children(forks))
    return 4 * forest.names[forks] + 2 * left + right, np.column_stack(
        [approach(forest, forks), sharing(forest, forks)]
    )
