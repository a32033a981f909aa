"""Where a tree is opened: a plane square to the vessel at its root and at each tip, clear of all other vessels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from PartVesselGen.Logic.runtime.errors import InputError
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.arrays import AREA, RADIUS, Floats
from PartVesselGen.Logic.vessels.case import Branch, Tree
from PartVesselGen.Logic.vessels.chains import chains_of
from PartVesselGen.Logic.vessels.roots import cap_length

SHIFTS_RADII = (0, -0.5, 0.5, -1, 1, -2, 2, 3, -3, 4, -5, 6, -8, -12)
"""Where a cap is tried, from the vessel's end. A stub is drawn out, and an end beside another vessel is cut back."""
CLEARANCE_RADII = 0.6
SAC_WIDTH, SAC_LENGTH_RADII = 1.1, 5.0


@dataclass(frozen=True, eq=False)
class End:
    vessel: str
    centre_mm: Floats
    normal: Floats
    radius_mm: float


def opened(tree: Tree, extension_diameters: float = 0.0, margin_mm: float = 0.0) -> tuple[Tree, list[End], list[str]]:
    """The tree with each free end moved to its plane, those ends from the inlet on, and warnings.

    An extension is straight and round, and is shortened where it would meet another vessel.
    """
    if len(tree.children[-1]) > 1:
        raise InputError("its root lies within a vessel or at a fork, so it has no inlet. Root it at a free end.")
    if tree.length_mm < 2 * tree.rows[:, RADIUS].min():
        raise InputError("it is shorter than it is wide, so it cannot be capped. Check its centerline.")
    sacs = sacs_of(tree)
    branches, ends, blind, shortened = list(tree.branches), [], 0, 0
    tips = [index for index in range(len(branches)) if not tree.children[index] and index not in sacs]
    for index, way in [(0, -1), *((tip, 1) for tip in tips)]:
        current = replace(tree, branches=tuple(branches))
        found = _clear_end(current, branches[index].rows[::way], extension_diameters, margin_mm)
        if found is None and way < 0:
            raise InputError("its inlet lies against another vessel, so it cannot be capped. Prune that vessel.")
        if found is None:
            blind += 1
            continue
        rows, normal, whole = found
        shortened += not whole
        branches[index] = Branch(rows[::way], branches[index].parent, branches[index].name)
        ends.append(End(branches[index].name, rows[-1, :3], normal, float(rows[-1, RADIUS])))
    if len(ends) < 2:
        raise InputError("none of its tips is clear of the other vessels, so it has no outlet. Prune it.")
    warnings = [f"{blind} tips of {tree.name} lie against other vessels, and stay closed."] * bool(blind)
    warnings += [f"Branch {sac} of {tree.name} is taken for an aneurysm's sac, and stays closed." for sac in sacs]
    warnings += [f"{shortened} extensions of {tree.name} are shorter, to miss other vessels."] * bool(shortened)
    return replace(tree, branches=tuple(branches)), ends, warnings


def sacs_of(tree: Tree) -> list[int]:
    """Short end branches that widen beyond the vessel they leave, as no daughter is."""
    sacs = []
    for index, branch in enumerate(tree.branches):
        if not tree.children[index] and len(tree.children[branch.parent]) > 1 and branch.parent >= 0:
            widest = branch.radii_mm[curves.arc_lengths(branch.rows) >= 2 / 3 * branch.length_mm].max()
            feeding = curves.median(tree.branches[branch.parent].radii_mm)
            sacs += [index] * bool(
                widest > max(SAC_WIDTH * feeding, branch.radii_mm[0]) and branch.length_mm < SAC_LENGTH_RADII * widest
            )
    return sacs


def _clear_end(tree: Tree, rows: Floats, extension: float, margin: float) -> tuple[Floats, Floats, bool] | None:
    """The rows towards a free end as they should be, the end's normal, and whether the extension is whole."""
    length = curves.arc_lengths(rows)[-1]
    end = length - min(cap_length(rows[::-1]) if np.isfinite(rows[-1, AREA]) else 0, length / 3)
    lines = [curves.resample_by_step(c.rows, curves.median(c.rows[:, RADIUS]) / 2) for c in chains_of(tree)]
    spheres = np.concatenate([line[:, :4] for line in lines])
    search, width = KDTree(spheres[:, :3]), float(curves.at(rows, np.array([end]))[0, RADIUS])
    own = min(range(len(lines)), key=lambda n: curves.norm(lines[n][[0, -1], :3] - rows[-1, :3]).min())
    arcs = np.concatenate(
        [curves.arc_lengths(line) if n == own else np.full(len(line), np.inf) for n, line in enumerate(lines)]
    )
    arcs = np.abs(arcs - arcs[np.where(np.isfinite(arcs), curves.norm(spheres[:, :3] - rows[-1, :3]), np.inf).argmin()])

    def is_clear(point: Floats, radius: float, back: float) -> bool:
        reach = (1 + CLEARANCE_RADII) * radius + margin
        near = np.array(search.query_ball_point(point, reach + spheres[:, RADIUS].max()), int)
        near = near[arcs[near] > back + 1.5 * (reach + spheres[near, RADIUS])]
        return bool((curves.norm(spheres[near, :3] - point) > reach + spheres[near, RADIUS]).all())

    for shift in SHIFTS_RADII:
        if (stop := end + min(shift, 0) * width) < 0.3 * length:
            continue
        kept = np.vstack([rows[curves.arc_lengths(rows) < stop - 1e-3 * width], curves.at(rows, np.array([stop]))])
        radius = float(kept[-1, RADIUS])
        normal, out = curves.end_direction(kept, 1.5 * radius), max(shift, 0) * width
        if is_clear(kept[-1, :3] + out * normal, radius, length - stop):
            wanted = out + 2 * radius * extension
            while out < wanted and is_clear(kept[-1, :3] + min(out + radius, wanted) * normal, radius, length - stop):
                out = min(out + radius, wanted)
            added = kept[-1] + np.linspace(0, out, int(2 * out / radius) + 2)[1:, None] * np.pad(normal, (0, 3))
            added[:, RADIUS], added[:, AREA] = np.fmax(radius, np.sqrt(kept[-1, AREA] / np.pi)), np.nan
            return np.vstack([kept, added]) if out else kept, normal, out >= wanted
    return None
