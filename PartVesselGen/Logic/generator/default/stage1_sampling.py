"""Stage 1 at work: real trees to latents, and latents to trees, a level at a time."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from PartVesselGen.Logic.generator.default.contexts import approach
from PartVesselGen.Logic.generator.default.key_graph_batch import CONNECTOR, NAMES, Chance, Forest
from PartVesselGen.Logic.generator.default.node_vae import pick
from PartVesselGen.Logic.generator.default.spatial_prior import by_weight
from PartVesselGen.Logic.generator.default.stage1_key_graph import CHOICES, KeyGraphVae, naming_context
from PartVesselGen.Logic.generator.tensors import to_array, to_tensor
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import Floats, Ints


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


def encode(vae: KeyGraphVae, forest: Forest) -> Encoded:
    nodes = {}
    for name, choice in CHOICES.items():
        present = np.flatnonzero(choice.applies(forest))
        nodes[name] = np.full((len(forest.trees), choice.size), np.nan)
        nodes[name][present] = to_array(vae.node_vae(name).encode(to_tensor(choice.read(forest, present), vae)))
    return Encoded(vae.outlines_of(forest, sampled=False), forest.roots, forest.tips, forest.names, nodes)


def grow(vae: KeyGraphVae, forest: Forest, latents: Floats, guide: Guide) -> None:
    """Grow planted trees, all together and a level at a time."""
    codes = vae.codes(to_tensor(latents, vae), forest.slots)[forest.trees]
    families = vae.space.families[forest.slots[forest.trees]]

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
        context, *steering = (to_tensor(array, vae) for array in inputs)
        candidates = to_array(vae.node_vae(name).decode(context, codes[nodes], *steering))
        tilts = to_array(vae.tilts)[list(CHOICES).index(name), families[nodes], None, : choice.traits]
        weights, traits = choice.weigh(forest, nodes, candidates, vae.space.territory)
        best = by_weight(weights + (tilts * traits).sum(axis=2), chance[..., 0])
        choice.write(forest, nodes, candidates[np.arange(len(nodes)), best])

    level = forest.roots + 1
    forest.names[level] = to_array(vae.naming.firsts)[forest.slots]
    while len(level):
        tips, forks = level[forest.tips[level] == 1], level[forest.tips[level] > 1]
        forest.ends[tips] = forest.centres[tips]
        _split(vae, forest, forks, codes[forks], guide)
        _name(vae, forest, forks[forest.names[forks] > 0], codes, guide)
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
    _close_connectors(forest)


def _close_connectors(forest: Forest) -> None:
    """Two forks closer than a radius are a trifurcation, so the segment between them all but vanishes."""
    nodes = forest.segments
    chords = curves.norm(forest.chords(nodes))
    limits = np.minimum(np.exp(forest.calibres[forest.parents[nodes]]), 2 * CONNECTOR)
    short = nodes[(forest.depths[nodes] > 1) & (forest.tips[nodes] > 1) & (forest.lengths[nodes] < limits)]
    forest.ends[short] -= 0.9 * forest.chords(short)
    forest.lengths[nodes] *= curves.norm(forest.chords(nodes)) / np.maximum(chords, curves.TINY)


def _name(vae: KeyGraphVae, forest: Forest, forks: Ints, codes: Tensor, guide: Guide) -> None:
    if len(forks):
        situations, context = (to_tensor(array, vae) for array in naming_context(forest, forks))
        pairs = pick(vae.naming(situations, context, codes[forks]), to_tensor(guide.chance(forks, 1, 0)[:, 0], vae))
        left, right = forest.children(forks)
        forest.names[left], forest.names[right] = np.divmod(to_array(pairs), len(NAMES))
        if guide.encoded:
            same = (guide.twins[left] >= 0) & (guide.encoded.names[guide.twins[forks]] == forest.names[forks])
            for child in (left[same], right[same]):
                forest.names[child] = guide.encoded.names[guide.twins[child]]


def _split(vae: KeyGraphVae, forest: Forest, forks: Ints, codes: Tensor, guide: Guide) -> None:
    if not len(forks):
        return
    tips, (uniform, gamble) = forest.tips[forks], guide.chance(forks, 2, 0).T
    odds = vae.split(to_tensor(tips, vae), to_tensor(approach(forest, forks), vae), codes)
    right = np.minimum(to_array(pick(odds, to_tensor(uniform, vae))) + 1, tips // 2)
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
