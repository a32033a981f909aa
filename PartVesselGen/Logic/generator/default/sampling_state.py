"""What stages 1 and 2 share while they sample a batch: the random numbers, and the patient to stay close to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.vessels import Floats, Ints


@dataclass(frozen=True)
class SamplingState:
    randoms: Sequence[np.random.Generator]
    """Each case has its own generator, so that it does not depend on the rest of the batch."""
    node_cases: Ints
    """For each node of the batch, the number of its case."""
    patient: dict[str, Floats] | None
    """For variants, the patient's `Latent.nodes`. A latent is NaN at the nodes that do not have it."""
    variation: float
    """From 0, which reproduces the patient, to 1, which ignores it."""
    matches: Ints
    """For each node, the corresponding node of the patient, or -1. Stage 1 fills this in."""
    uses_legacy_sampler: bool
    """Whether each value is chosen among several candidates, as in a model without a refinement."""

    def draw_noise(self, nodes: Ints, uniform: int, normal: int) -> Floats:
        """Return a row for each node: `uniform` uniform numbers, and then `normal` standard normal ones.

        Each row comes from the generator of the node's case. `nodes` must be sorted.
        """
        blocks = []
        cases, counts = np.unique(self.node_cases[nodes], return_counts=True)
        for case, count in zip(cases, counts, strict=True):
            random = self.randoms[case]
            blocks.append(np.hstack([random.random((count, uniform)), random.standard_normal((count, normal))]))
        return np.vstack(blocks)

    def patient_latents(self, name: str, nodes: Ints, size: int) -> Floats:
        """Return the patient's latents of this name at the matching nodes, and NaN where there are none."""
        if not self.patient:
            return np.full((len(nodes), size), np.nan)
        matches = self.matches[nodes]
        return np.where(matches[:, None] >= 0, self.patient[name][matches].astype(float), np.nan)
