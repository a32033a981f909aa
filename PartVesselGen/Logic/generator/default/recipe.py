"""The default recipe's stages in a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from PartVesselGen.Logic.generator.dataset import Layouts, Specimen
from PartVesselGen.Logic.generator.default.case_prior import OUTLINE, planted
from PartVesselGen.Logic.generator.default.key_graph_batch import NAMES, STEPS, Forest
from PartVesselGen.Logic.generator.default.moment_matching import retilt
from PartVesselGen.Logic.generator.default.space import Space
from PartVesselGen.Logic.generator.default.spectra import from_spectra
from PartVesselGen.Logic.generator.default.stage1_key_graph import KeyGraphVae
from PartVesselGen.Logic.generator.default.stage1_sampling import Encoded, Guide, encode, grow
from PartVesselGen.Logic.generator.default.stage2_segments import SegmentVae
from PartVesselGen.Logic.generator.default.stage3_assembly import Draft
from PartVesselGen.Logic.generator.layers import blend
from PartVesselGen.Logic.generator.recipe import Drawn, Recipe, SampleRequest
from PartVesselGen.Logic.generator.settings import Settings
from PartVesselGen.Logic.generator.tensors import to_array
from PartVesselGen.Logic.vessels.arrays import Floats, Ints

REDRAWS = 2
REDRAW_VARIATION = 0.15
"""Each redraw of a patient's segment strays this much further from it."""
ATTEMPTS = 6
"""A case that cannot be pushed clear is drawn anew, up to this many times."""
TILT_ROUNDS, TILT_TIPS, MAX_TILT_CASES = 8, 8000, 400


@dataclass(frozen=True)
class _Patient:
    key_graphs: Encoded
    segments: Floats

    @property
    def latent_size(self) -> int:
        outlines, nodes = self.key_graphs.outlines, self.key_graphs.nodes
        branches = len(self.segments) - len(outlines)
        choices = sum(np.isfinite(latents).sum() for latents in nodes.values()) + (branches - len(outlines)) // 2
        return int(outlines.size + choices + branches * self.segments.shape[1])


class DefaultRecipe(Recipe):
    key_graphs: KeyGraphVae
    segments: SegmentVae

    def __init__(self, settings: Settings, layouts: Layouts) -> None:
        super().__init__()
        self.layouts, self.space = layouts, Space(layouts)
        self.key_graphs, self.segments = KeyGraphVae(settings, self.space), SegmentVae(settings, self.space)

    def prepare(self, specimens: Sequence[Specimen], adapting: bool) -> None:
        if not adapting:
            self.space.fit(specimens)
        self.key_graphs.learn_names(self.space.forest(specimens)[0])

    @torch.no_grad()
    def finish(self, specimens: Sequence[Specimen]) -> None:
        (real, lines), random = self.space.forest(specimens), np.random.default_rng(0)
        self.key_graphs.fit_outlines(real, np.repeat(np.arange(len(specimens)), [len(each) for each in specimens]))
        self.space.territory.fit(real, lines)
        self.key_graphs.tilts.zero_()
        count = min(TILT_TIPS * len(specimens) // real.tips[real.roots].sum() + 1, MAX_TILT_CASES)
        for _ in range(TILT_ROUNDS):
            orders = [SampleRequest(self.layouts.draw(random), random) for _ in range(count)]
            retilt(self.key_graphs, real, self._grow(orders, None, 1.0)[0])

    def generate(
        self, orders: Sequence[SampleRequest], like: Specimen | None = None, variation: float = 1.0
    ) -> list[Drawn]:
        patient = None
        if like is not None:
            forest, lines = self.space.forest([like])
            patient = _Patient(encode(self.key_graphs, forest), self.segments.encode(forest, lines))
        results: dict[int, Drawn] = {}
        waiting = list(range(len(orders)))
        for attempt in range(1, ATTEMPTS + 1):
            batch = [orders[number] for number in waiting]
            for number, (trees, notes) in zip(
                waiting, self._assemble(batch, *self._grow(batch, patient, variation), patient), strict=True
            ):
                results[number] = (
                    trees,
                    notes | {"attempts": attempt} | ({"latent_size": patient.latent_size} if patient else {}),
                )
            if not (waiting := [number for number in waiting if results[number][1]["touching"]]):
                break
        return list(results.values())

    def _grow(self, orders: list[SampleRequest], patient: _Patient | None, variation: float) -> tuple[Forest, Guide]:
        """Stage 1."""
        encoded = patient.key_graphs if patient else None
        outlines = np.concatenate([self._outline(order, encoded, variation) for order in orders])
        forest = planted(outlines, np.concatenate([order.slots for order in orders]), to_array(self.space.normals))
        cases = _cases(orders, forest)

        def chance(nodes: Ints, uniform: int, gaussian: int) -> Floats:
            numbers, counts = np.unique(cases[nodes], return_counts=True)
            randoms = [(orders[number].random, count) for number, count in zip(numbers, counts, strict=True)]
            return np.concatenate(
                [np.hstack([r.random((n, uniform)), r.standard_normal((n, gaussian))]) for r, n in randoms]
            )

        guide = Guide(chance, variation, np.full(len(cases), -1), encoded)
        if encoded:
            guide.twins[forest.roots + 1] = np.tile(encoded.roots + 1, len(orders))
        grow(self.key_graphs, forest, outlines[:, OUTLINE:], guide)
        return forest, guide

    def _outline(self, order: SampleRequest, encoded: Encoded | None, variation: float) -> Floats:
        density, slots = self.key_graphs.outlines, np.array(order.slots)
        scores = density.draw(slots, order.tips, order.random)
        if encoded:
            scores = blend(density.scores(encoded.outlines, slots), scores, variation)
        outline = density.values(scores, slots)
        if order.tips is not None:
            outline[:, 0] = np.log(order.tips)
        return outline

    def _segments(self, forest: Forest, nodes: Ints, guide: Guide, patient: _Patient | None, redraws: int) -> Floats:
        """Stage 2, and each segment put in its place in millimetres."""
        twins = guide.twins[nodes]
        known = patient.segments[twins] if patient else np.zeros((len(nodes), self.segments.latent_size))
        variations = np.where(twins >= 0, min(guide.variation + redraws * REDRAW_VARIATION, 1), 1)
        lines = from_spectra(forest, nodes, self.segments.decode(forest, nodes, guide.chance, known, variations))
        scales = np.array([[*(1 / self.space.scales(slot)), float(self.space.unit_mm)] for slot in forest.slots])
        return lines * scales[forest.trees[nodes], None]

    def _assemble(
        self, orders: list[SampleRequest], forest: Forest, guide: Guide, patient: _Patient | None
    ) -> list[Drawn]:
        """Stage 3. A segment that collides is redrawn, and what collides after that is pushed aside."""
        cases = _cases(orders, forest)
        spans = list(pairwise(np.searchsorted(cases, np.arange(len(orders) + 1))))
        lines, redrawn = np.zeros((len(cases), STEPS + 1, 4)), np.zeros(len(cases), dtype=bool)
        lines[forest.segments] = self._segments(forest, forest.segments, guide, patient, 0)
        lines[forest.roots] = lines[forest.roots + 1, :1]
        drafts = [Draft(forest.parents[a:b] - a, lines[a:b], float(self.space.unit_mm)) for a, b in spans]
        for redraws in range(1, REDRAWS + 1):
            pairs = np.concatenate([draft.collisions() + a for draft, (a, _) in zip(drafts, spans, strict=True)])
            if len(nodes := _culprits(forest, pairs)):
                redrawn[nodes], new = True, self._segments(forest, nodes, guide, patient, redraws)
                for case in np.unique(cases[nodes]):
                    drafts[case].redraw(nodes[cases[nodes] == case] - spans[case][0], new[cases[nodes] == case])
        results: list[Drawn] = []
        for draft, order, (first, stop) in zip(drafts, orders, spans, strict=True):
            rate = float(redrawn[first:stop].sum() / (stop - first - len(order.slots)))
            notes = {"redraw_rate": rate, "touching": not draft.push_apart()}
            kinds, names = map(self.layouts.kind, order.slots), [NAMES[name] for name in forest.names[first:stop]]
            results.append((draft.trees(list(kinds), names), notes))
        return results


def _cases(orders: list[SampleRequest], forest: Forest) -> Ints:
    return np.repeat(np.arange(len(orders)), [len(order.slots) for order in orders])[forest.trees]


def _culprits(forest: Forest, pairs: Ints) -> Ints:
    """Of two segments that collide, the one with more slack can more easily go another way."""
    slack = forest.lengths[pairs] - np.linalg.norm(forest.chords(pairs), axis=2)
    nodes = np.unique(pairs[np.arange(len(pairs)), slack.argmax(axis=1)])
    return nodes[forest.depths[nodes] > 0]
