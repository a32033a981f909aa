"""Continues the cut ends of a patient's trees with the matching subtrees of generated ones, the donors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from PartVesselGen.Logic.generator.default.case_segments import DIFFUSION_SPACING_UNITS, CaseSegments
from PartVesselGen.Logic.generator.default.key_graph_batch import SEGMENT_STEPS, name_index
from PartVesselGen.Logic.vessels import RADIUS, XYZ, XYZR, Bools, Floats, Ints, Tree, curves

MIN_CUT_DISTANCE_SHARE = 0.7
"""A tip may be a cut end if its distance from the root is at least this share of the farthest tip's."""
POSITION_SCALE_UNITS = 12.0
"""The difference in position, between an end and a donor's point, that costs 1."""
ROOT_DISTANCE_SCALE_UNITS = 5.0
"""The difference in distance from the root that costs 1."""
LOG_RADIUS_SCALE = 0.7
"""The difference in log radius that costs 1. A larger one costs no more."""
OTHER_NAME_COST = 4.0
"""The cost of a graft from a vessel of another name, if both trees have names."""
UNUSED_COST = 6.0
"""The cost of a cut end that gets no graft. An unused donor subtree costs this times its share of the donor's tips."""
RADIUS_FADE_UNITS = 20.0
"""A graft that is thinner than its end starts with the end's radius, and has its own after about this distance."""


def tree_segments(slot: int, tree: Tree) -> CaseSegments:
    """Convert a normalised tree to fixed segments: its root, and then its branches in their order."""
    lines = [curves.resample(branch.rows[:, XYZR], SEGMENT_STEPS + 1) for branch in tree.branches]
    root_line = np.tile(lines[0][0], (SEGMENT_STEPS + 1, 1))
    count = len(lines) + 1
    return CaseSegments(
        parents=np.array([0, *(branch.parent + 1 for branch in tree.branches)]),
        lines=np.array([root_line, *lines]),
        slots=np.full(count, slot),
        names=np.array([0, *(name_index(branch.name) for branch in tree.branches)]),
        is_fixed=np.ones(count, bool),
    )


def grafted(patient_trees: Sequence[CaseSegments], donors: Sequence[CaseSegments]) -> CaseSegments:
    """Join the patient's trees into one case, each followed by its grafts from the donor that fits it best.

    A donor is a whole case, with its trees in the order of the patient's.
    """
    trees = []
    for number, tree in enumerate(patient_trees):
        plans = [_plan_grafts(tree, donor.tree(number)) for donor in donors]
        trees.append(_with_grafts(tree, min(plans, key=lambda plan: plan.cost)))
    return CaseSegments.concatenate(trees)


@dataclass(frozen=True)
class _GraftPlan:
    donor: CaseSegments
    grafts: list[tuple[int, int]]
    """Pairs of a patient's end node and the donor's point that continues it. No point is upstream of another."""
    cost: float


def _plan_grafts(tree: CaseSegments, donor: CaseSegments) -> _GraftPlan:
    """Greedily pair the tree's cut ends with points of the donor tree, the cheapest pair first."""
    ends = _possible_cuts(tree)
    costs = _graft_costs(tree, ends, donor)
    subtrees = _subtree_masks(donor.parents)
    is_tip = subtrees.sum(axis=1) == 1
    tip_shares = subtrees[:, is_tip].mean(axis=1)
    # A segment's last point leaves nothing of that segment to graft.
    is_available = donor.point_fractions < 1
    grafts: list[tuple[int, int]] = []
    total_cost = UNUSED_COST * (len(ends) + 1.0)  # No end has a graft yet, and the whole donor is unused.
    while True:
        available_costs = np.where(is_available, costs, np.inf)
        if not available_costs.min() < UNUSED_COST:
            return _GraftPlan(donor, grafts, total_cost / (len(ends) + 1))
        end, point = np.unravel_index(available_costs.argmin(), costs.shape)
        node = donor.point_nodes[point]
        grafts.append((int(ends[end]), int(point)))
        total_cost += costs[end, point] - UNUSED_COST * (1 + tip_shares[node])
        costs[end] = np.inf
        # Another end can take only what is neither downstream nor upstream of this graft.
        is_related = subtrees[node] | subtrees[:, node]
        is_available &= ~is_related[donor.point_nodes]


def _possible_cuts(tree: CaseSegments) -> Ints:
    """Return the tips that lie far enough from the root to be cut ends, where the vessel may really continue."""
    ends = np.setdiff1d(np.arange(len(tree.parents)), tree.parents)
    distances = curves.norm(tree.lines[ends, -1, XYZ] - tree.lines[0, 0, XYZ])
    return ends[distances >= MIN_CUT_DISTANCE_SHARE * distances.max()]


def _graft_costs(tree: CaseSegments, ends: Ints, donor: CaseSegments) -> Floats:
    """Return the cost of continuing each end (row) at each of the donor's points (column).

    The cost compares their positions relative to their roots, directions, distances from the root, radii and names.
    """
    end_rows = tree.lines[ends, -1]
    end_positions = end_rows[:, XYZ] - tree.lines[0, 0, XYZ]
    end_directions = np.array([curves.end_direction(tree.lines[end], 2 * DIFFUSION_SPACING_UNITS) for end in ends])
    donor_positions = donor.point_rows[:, XYZ] - donor.point_rows[0, XYZ]
    two_points_back = donor.point_parents[donor.point_parents]
    donor_directions = curves.unit(donor_positions - donor_positions[two_points_back])

    distances = curves.norm(end_positions[:, None] - donor_positions)
    root_distance_gaps = curves.norm(end_positions)[:, None] - curves.norm(donor_positions)
    log_radius_ratios = np.log(end_rows[:, RADIUS, None] / donor.point_rows[:, RADIUS])
    costs = (distances / POSITION_SCALE_UNITS) ** 2 + 1 - end_directions @ donor_directions.T
    costs += (root_distance_gaps / ROOT_DISTANCE_SCALE_UNITS) ** 2
    costs += np.minimum((log_radius_ratios / LOG_RADIUS_SCALE) ** 2, 1)
    if tree.names.any() and donor.names.any():
        costs[tree.names[ends, None] != donor.names[donor.point_nodes]] += OTHER_NAME_COST
    return costs


def _with_grafts(tree: CaseSegments, plan: _GraftPlan) -> CaseSegments:
    """Append to the tree what lies downstream of each graft's point in the donor."""
    donor = plan.donor
    subtrees = _subtree_masks(donor.parents)
    parents = tree.parents.tolist()
    lines = list(tree.lines)
    names = tree.names.tolist()
    for end, point in plan.grafts:
        cut_node = donor.point_nodes[point]
        cut_step = min(round(donor.point_fractions[point] * SEGMENT_STEPS), SEGMENT_STEPS - 1)
        after_cut = curves.resample(donor.lines[cut_node, cut_step:], SEGMENT_STEPS + 1)
        new_nodes = {donor.parents[cut_node]: end}
        for node in np.flatnonzero(subtrees[cut_node]):
            line = after_cut if node == cut_node else donor.lines[node]
            new_nodes[node] = len(parents)
            parents.append(new_nodes[donor.parents[node]])
            lines.append(_moved_to_end(line, after_cut[0], tree.lines[end, -1]))
            names.append(donor.names[node])
    return CaseSegments(
        parents=np.array(parents),
        lines=np.array(lines),
        slots=np.full(len(parents), tree.slots[0]),
        names=np.array(names),
        is_fixed=np.arange(len(parents)) < len(tree.parents),
    )


def _moved_to_end(line: Floats, graft_start: Floats, end: Floats) -> Floats:
    """Return one centerline of a graft, moved and with its radii scaled so that the graft starts at the cut end.

    `graft_start` and `end` are each an x, y, z and radius.
    """
    moved = line.copy()
    moved[:, XYZ] += end[XYZ] - graft_start[XYZ]
    ratio = end[RADIUS] / graft_start[RADIUS]
    if ratio > 1:
        moved[:, RADIUS] *= ratio ** np.exp(-curves.norm(moved[:, XYZ] - end[XYZ]) / RADIUS_FADE_UNITS)
    else:
        moved[:, RADIUS] *= ratio
    return moved


def _subtree_masks(parents: Ints) -> Bools:
    """Return a matrix whose row for each node of a tree marks that node and all nodes downstream of it."""
    masks = np.eye(len(parents), dtype=bool)
    for node in range(len(parents) - 1, 0, -1):
        masks[parents[node]] |= masks[node]
    return masks
