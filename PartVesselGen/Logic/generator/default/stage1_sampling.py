"""Stage 1 inference: encodes real key graphs to latents, and samples new key graphs from the root down."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from PartVesselGen.Logic.generator.dataset import VESSEL_NAMES
from PartVesselGen.Logic.generator.default.key_graph_batch import CONNECTOR_LENGTH, KeyGraphBatch
from PartVesselGen.Logic.generator.default.node_attributes import NODE_ATTRIBUTES
from PartVesselGen.Logic.generator.default.node_features import subtree_context
from PartVesselGen.Logic.generator.default.node_networks import NoiseSource, sample_categorical
from PartVesselGen.Logic.generator.default.spatial_prior import gumbel_argmax
from PartVesselGen.Logic.generator.default.stage1_key_graph import KeyGraphVae, naming_context
from PartVesselGen.Logic.generator.layers import to_array, to_tensor
from PartVesselGen.Logic.vessels import Floats, Ints, curves


@dataclass(frozen=True)
class SamplingState:
    """The noise source for sampling a batch, and the encoded patient to stay close to, if there is one."""

    draw_noise: NoiseSource
    variation: float
    matches: Ints
    """For each node, the corresponding node of the patient, or -1. `decode` fills this in."""
    encoded: dict[str, Floats] | None
    """The patient's `tips` and `names`, and each attribute's latents, which are NaN at nodes that do not have it."""
    weighs_candidates: bool
    """Whether each value is chosen among several by the spatial prior, as in a model without a refinement."""


def encode(vae: KeyGraphVae, batch: KeyGraphBatch) -> dict[str, Floats]:
    nodes = {"tips": batch.tips, "names": batch.names}
    for name, attribute in NODE_ATTRIBUTES.items():
        present = np.flatnonzero(attribute.applies(batch))
        nodes[name] = np.full((len(batch.trees), attribute.size), np.nan)
        nodes[name][present] = to_array(vae.node_vae(name).encode(to_tensor(attribute.read(batch, present), vae)))
    return nodes


def decode(vae: KeyGraphVae, batch: KeyGraphBatch, latents: Floats, state: SamplingState) -> None:
    """Sample the topology and node attributes of a batch from `batch_from_summaries`, in place, level by level."""
    codes = vae.codes(to_tensor(latents, vae), batch.slots)[batch.trees]
    families = vae.space.families[batch.slots[batch.trees]]

    def sample(name: str, nodes: Ints) -> None:
        attribute = NODE_ATTRIBUTES[name]
        if not len(nodes := nodes[attribute.applies(batch)[nodes]]):
            return
        known = np.full((len(nodes), attribute.size), np.nan)
        if state.encoded:
            known = np.where(state.matches[nodes, None] >= 0, state.encoded[name][state.matches[nodes]], known)
        variations = np.where(np.isnan(known[:, 0]), 1, state.variation)
        count = attribute.candidates if state.weighs_candidates else 1
        draws = state.draw_noise(np.repeat(nodes, count), 3, attribute.size).reshape(len(nodes), count, -1)
        inputs = attribute.context(batch, nodes), draws[..., 1:], np.nan_to_num(known), variations
        context, *arguments = (to_tensor(array, vae) for array in inputs)
        candidates = to_array(vae.node_vae(name).decode(context, codes[nodes], *arguments))
        if count == 1:
            return attribute.write(batch, nodes, candidates[:, 0])
        tilts = to_array(vae.tilts)[list(NODE_ATTRIBUTES).index(name), families[nodes], : attribute.statistic_count]
        log_weights, statistics = attribute.score(batch, nodes, candidates, vae.space.territory)
        best = gumbel_argmax(log_weights + (tilts[:, None] * statistics).sum(axis=2), draws[..., 0])
        attribute.write(batch, nodes, candidates[np.arange(len(nodes)), best])

    level = batch.roots + 1
    batch.names[level] = to_array(vae.naming.firsts)[batch.slots]
    while len(level):
        tips, forks = level[batch.tips[level] == 1], level[batch.tips[level] > 1]
        batch.ends[tips] = batch.centroids[tips]
        _sample_splits(vae, batch, forks, codes[forks], state)
        _sample_names(vae, batch, forks[batch.names[forks] > 0], codes, state)
        children = np.sort(np.concatenate(batch.children(forks)))
        for name, nodes in (("parting", forks), ("spread", children), ("fork", forks), ("calibre", level)):
            sample(name, nodes)
        level = children
    nodes = batch.segments
    is_left = nodes == batch.parents[nodes] + 1
    sample("arrival", nodes)
    sample("departure", nodes[is_left])
    sample("departure", nodes[~is_left])
    sample("slack", nodes)
    _collapse_connectors(batch)


def _collapse_connectors(batch: KeyGraphBatch) -> None:
    """Shrink each segment that joins two forks less than a radius apart, as they represent one trifurcation."""
    nodes = batch.segments
    chords = batch.chord_lengths(nodes)
    limits = np.minimum(np.exp(batch.log_radii[batch.parents[nodes]]), 2 * CONNECTOR_LENGTH)
    short = nodes[(batch.depths[nodes] > 1) & (batch.tips[nodes] > 1) & (batch.lengths[nodes] < limits)]
    batch.ends[short] -= 0.9 * batch.chords(short)
    batch.lengths[nodes] *= batch.chord_lengths(nodes) / np.maximum(chords, curves.TINY)


def _sample_names(vae: KeyGraphVae, batch: KeyGraphBatch, forks: Ints, codes: Tensor, state: SamplingState) -> None:
    if len(forks):
        situations, context = (to_tensor(array, vae) for array in naming_context(batch, forks))
        uniform = to_tensor(state.draw_noise(forks, 1, 0)[:, 0], vae)
        pairs = sample_categorical(vae.naming(situations, context, codes[forks]), uniform)
        left, right = batch.children(forks)
        batch.names[left], batch.names[right] = np.divmod(to_array(pairs), len(VESSEL_NAMES))
        if state.encoded:
            same = (state.matches[left] >= 0) & (state.encoded["names"][state.matches[forks]] == batch.names[forks])
            same &= np.minimum(*(state.encoded["names"][state.matches[child]] for child in (left, right))) >= 0
            for child in (left[same], right[same]):
                batch.names[child] = state.encoded["names"][state.matches[child]]


def _sample_splits(vae: KeyGraphVae, batch: KeyGraphBatch, forks: Ints, codes: Tensor, state: SamplingState) -> None:
    if not len(forks):
        return
    tips, (uniform, keep_draw) = batch.tips[forks], state.draw_noise(forks, 2, 0).T
    log_probs = vae.split(to_tensor(tips, vae), to_tensor(subtree_context(batch, forks), vae), codes)
    right = np.minimum(to_array(sample_categorical(log_probs, to_tensor(uniform, vae))) + 1, tips // 2)
    if state.encoded is None:
        batch.split(forks, right)
        return
    matches, known = state.matches[forks], state.encoded["tips"]
    paired = (matches >= 0) & (known[matches] > 1)
    left_matches = np.where(paired, matches + 1, -1)
    scaled_right = np.rint(tips * (1 - known[left_matches] / known[matches])).clip(1, tips // 2).astype(int)
    batch.split(forks, np.where(paired & (keep_draw >= state.variation**3), scaled_right, right))
    left, right = batch.children(forks)
    state.matches[left], state.matches[right] = left_matches, np.where(paired, matches + 2 * known[left_matches], -1)
