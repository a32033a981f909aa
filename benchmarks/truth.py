"""Accuracy on trees whose centerlines are known: BraVa's, smoothed, given tapering radii and rasterised."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree, distance_matrix
from tqdm import tqdm

from benchmarks.common import CT_SPACING_MM, DATA, show
from benchmarks.stock import STOCK_ROUTES, stock_route
from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines
from PartVesselGen.Logic.vessels import Case, Floats, Tree, curves, make_rows
from PartVesselGen.Logic.vessels.collisions import touching_branches
from PartVesselGen.Logic.vessels.rewiring import pruned

TIP_RADIUS_MM, CLEARANCE_MM, MATCH_MM = 0.6, 0.7, 3.0


def known_tree(tree: Tree) -> Tree:
    """Radii follow Murray's law from the tips. Of two branches that touch, the lesser is removed."""
    lines = [curves.smooth(curves.resample_by_step(branch.rows, 0.25), 8) for branch in tree.branches]
    tree = replace(tree, branches=tuple(replace(b, rows=x) for b, x in zip(tree.branches, lines, strict=True)))
    while True:
        tips = tree.subtree_sums(np.array([not tree.children[i] for i in range(len(tree.branches))]))
        radii = TIP_RADIUS_MM * tips ** (1 / 3)
        for branch, radius in zip(tree.branches, radii, strict=True):
            start = radii[branch.parent] if branch.parent >= 0 else radius
            reach = min(2 * start, branch.length_mm)
            branch.rows[:, 3] = np.interp(curves.arc_lengths(branch.rows), [0, reach], [start, radius])
        pairs = touching_branches([tree], CLEARANCE_MM)
        if not len(pairs) or (smaller := pruned(tree, int(min(pairs.ravel(), key=lambda b: tips[b])))) is None:
            return tree
        tree = smaller


def run(subjects: slice = slice(3, None, 12)) -> None:
    paths = sorted((DATA / "brava").glob("*.swc"))[subjects]
    truths = [known_tree(tree) for path in paths for tree in api.read_case(path).trees]
    results = defaultdict(list)
    for truth in tqdm(truths, "Trees"):
        volume = api.rasterise(Case("", (truth,)), CT_SPACING_MM).cropped_and_reoriented()
        for name, decimates in STOCK_ROUTES.items():
            if lines := stock_route(volume, decimates)[0]:
                found = case_from_polylines([make_rows(line[:, :3], line[:, 3]) for line in lines])
                results[name].append(_compare(truth, found))
        for method in METHODS:
            results[method].append(_compare(truth, extract_case(volume, method)))
    table = []
    for route, values in results.items():
        axis, radius, length, *counts = np.array(values).T
        row = {"route": route, "trees": len(axis), "axis mm": axis.mean(), "radius mm": radius.mean()}
        row |= {"length %": length.mean(), "worst length %": length[np.abs(length).argmax()]}
        for name, (matched, found, true) in zip(("tip", "fork"), np.sum(counts, axis=1).reshape(2, 3), strict=True):
            row |= {f"{name} precision %": 100 * matched / found, f"{name} recall %": 100 * matched / true}
        table.append(row)
    show(f"{len(truths)} rasterised trees with {sum(len(t.tips_mm) for t in truths)} tips", table)


def _compare(truth: Tree, case: Case) -> list[float]:
    dense = np.concatenate([curves.resample_by_step(branch.rows, 0.02) for branch in truth.branches])
    rows = np.concatenate([tree.rows for tree in case.pieces])
    distances, nearest = KDTree(dense[:, :3]).query(rows[:, :3])
    ends = np.concatenate([[tree.root_mm, *tree.tips_mm] for tree in case.pieces])
    return [
        distances.mean(),
        np.abs(rows[:, 3] - dense[nearest, 3]).mean(),
        100 * (sum(tree.length_mm for tree in case.pieces) / truth.length_mm - 1),
        *_matches(ends, np.array([truth.root_mm, *truth.tips_mm])),
        *_matches(np.concatenate([tree.forks_mm for tree in case.pieces]), truth.forks_mm),
    ]


def _matches(found: Floats, true: Floats) -> tuple[int, int, int]:
    near = distance_matrix(found, true) < MATCH_MM
    return int(near[linear_sum_assignment(near, maximize=True)].sum()), len(found), len(true)
