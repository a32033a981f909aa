"""Calibrates how stage 1 picks among candidates."""

import numpy as np

from PartVesselGen.Logic.generator.default.key_graph_batch import Forest
from PartVesselGen.Logic.generator.default.stage1_key_graph import CHOICES, KeyGraphVae
from PartVesselGen.Logic.generator.tensors import to_tensor

MIN_TO_TILT = 100


def retilt(vae: KeyGraphVae, real: Forest, grown: Forest) -> None:
    """One step towards grown trees whose choices have the same mean traits as the real ones'."""
    for number, choice in enumerate(CHOICES.values()):
        for family in np.unique(vae.space.families):
            groups = [
                np.flatnonzero(choice.applies(f) & (vae.space.families[f.slots[f.trees]] == family))
                for f in (real, grown)
            ]
            if not choice.traits or min(map(len, groups)) < MIN_TO_TILT:
                continue
            wanted, got = (
                choice.weigh(forest, nodes, choice.read(forest, nodes)[:, None], vae.space.territory)[1][:, 0]
                for forest, nodes in zip((real, grown), groups, strict=True)
            )
            # Newton's step for an exponential tilt, damped, and nil for a trait that does not vary.
            spreads = np.where(wanted.std(axis=0) > 1e-3, wanted.std(axis=0), np.inf)
            covariance = np.cov((wanted / spreads).T) + 0.15 * np.eye(choice.traits)
            step = np.linalg.solve(covariance, 1.3 * (wanted.mean(axis=0) - got.mean(axis=0)) / spreads)
            vae.tilts[number, family, : choice.traits] += to_tensor(step.clip(-0.3, 0.3) / spreads, vae)
