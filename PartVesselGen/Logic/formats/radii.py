"""Centerlines whose radii are missing, in part or altogether."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csgraph

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels.case import RADIUS, Case, Tree
from PartVesselGen.Logic.vessels.network import network_of, trees_of


def with_radii(case: Case, radius_mm: float | None) -> Case:
    """A point with no radius takes that of the nearest one along its tree; a tree with none takes `radius_mm`."""
    known = [np.isfinite(tree.rows[:, RADIUS]) & (tree.rows[:, RADIUS] > 0) for tree in case.pieces]
    if all(tree.all() for tree in known):
        return case
    if all(tree.any() for tree in known):
        warning = f"{sum((~tree).sum() for tree in known)} points had no radius, and took their neighbours'."
    elif radius_mm is None:
        raise InputError("its centerlines have no radii. Give the surface or mask instead, or set --radius MM.")
    else:
        warning = f"The file lacks radii, so {radius_mm:g} mm was used. Diameters are not measurements."
    return case.with_pieces([_filled(tree, radius_mm) for tree in case.pieces]).warned(warning)


def _filled(tree: Tree, radius_mm: float | None) -> Tree:
    network = network_of(tree)
    radii = network.rows[:, RADIUS]
    if len(known := np.flatnonzero(np.isfinite(radii) & (radii > 0))):
        search = csgraph.dijkstra(network.matrix(), False, known, return_predecessors=True, min_only=True)
        radii[:] = radii[search[2]]
    else:
        radii[:] = radius_mm
    return replace(tree, branches=trees_of(network, -np.arange(len(radii)))[0].branches)
