"""Calibrates stage 1's candidate weights so that generated trees match the mean statistics of real ones."""

import numpy as np

from PartVesselGen.Logic.generator.default.key_graph_batch import KeyGraphBatch
from PartVesselGen.Logic.generator.default.node_attributes import NODE_ATTRIBUTES
from PartVesselGen.Logic.generator.default.stage1_key_graph import KeyGraphVae
from PartVesselGen.Logic.generator.layers import to_tensor

MIN_NODES = 100


def match_moments(vae: KeyGraphVae, real: KeyGraphBatch, generated: KeyGraphBatch) -> None:
    """Update the exponential tilt `vae.tilts` by one step, moving the generated mean statistics towards the real."""
    families, prior = vae.space.families, vae.space.territory
    for number, attribute in enumerate(NODE_ATTRIBUTES.values()):
        for family in np.unique(families):
            groups = [
                (batch, np.flatnonzero(attribute.applies(batch) & (families[batch.slots[batch.trees]] == family)))
                for batch in (real, generated)
            ]
            if not attribute.statistic_count or min(len(nodes) for _, nodes in groups) < MIN_NODES:
                continue
            target, actual = (
                attribute.score(batch, nodes, attribute.read(batch, nodes)[:, None], prior)[1][:, 0]
                for batch, nodes in groups
            )
            # A damped Newton step. A statistic that does not vary gets an infinite std, and so no step.
            stds = np.where(target.std(axis=0) > 1e-3, target.std(axis=0), np.inf)
            covariance = np.cov((target / stds).T) + 0.15 * np.eye(attribute.statistic_count)
            step = np.linalg.solve(covariance, 1.3 * (target.mean(axis=0) - actual.mean(axis=0)) / stds)
            vae.tilts[number, family, : attribute.statistic_count] += to_tensor(step.clip(-0.3, 0.3) / stds, vae)
