"""Names the arteries of rooted coronary trees from their geometry: the four main ones, and then their side branches."""

from dataclasses import replace

from PartVesselGen.Logic.coronary.ostia import UNIDENTIFIED
from PartVesselGen.Logic.coronary.pose import heart_rotation
from PartVesselGen.Logic.coronary.side_branches import side_branch_names
from PartVesselGen.Logic.coronary.tracer import ArteryTracer
from PartVesselGen.Logic.vessels import Case, Floats, Kind, NameSource, Tree
from PartVesselGen.Logic.vessels.rewiring import rerooted

MAX_LEFT_MAIN_MM = 40.0
LCX_ANTERIOR, MAX_LCX_ANTERIOR, LCX_BEHIND_MM = -0.2, 0.1, 20.0
"""The LCx heads backwards, with an anterior component below the first limit. Up to the second, it must get this far
behind its fork, or be nearly as wide as the LAD. A ramus or a diagonal does neither."""
LCX_RADIUS_RATIO = 0.8


def with_vessel_names(case: Case) -> Case:
    """Return the case with its coronary arteries named, replacing any earlier names. A guess gets no name."""
    rotation = heart_rotation(case.pieces)
    trees = tuple(_with_main_names(tree, rotation) if tree.kind.anatomy == "coronary" else tree for tree in case.trees)
    return with_side_names(replace(case, trees=trees, name_source=NameSource.GEOMETRY), rotation)


def with_side_names(case: Case, rotation: Floats) -> Case:
    """Name the side branches of the named main arteries. The `rotation` turns the heart to its usual pose."""
    names = side_branch_names([tree.transformed(rotation) for tree in case.trees])
    return replace(case, trees=tuple(map(_renamed, case.trees, names)))


def _renamed(tree: Tree, names: dict[int, str]) -> Tree:
    return replace(tree, branches=tuple(replace(b, name=names.get(i, b.name)) for i, b in enumerate(tree.branches)))


def _with_main_names(tree: Tree, rotation: Floats) -> Tree:
    tree = rerooted(_renamed(tree, dict.fromkeys(range(len(tree.branches)), "")), tree.root_mm)
    if tree.name == UNIDENTIFIED:
        return tree
    tracer = ArteryTracer(tree.transformed(rotation))
    is_right = tree.kind is Kind.RIGHT_CORONARY
    return _renamed(tree, dict.fromkeys(tracer.follow(-1, "RCA"), "RCA") if is_right else _left_names(tracer))


def _left_names(tracer: ArteryTracer) -> dict[int, str]:
    """Name the left tree's branches. The left main ends at the fork that best splits anterior from posterior."""
    tree, trunk, travelled = tracer.tree, [-1], 0.0
    best: tuple[float, list[int], int, int] | None = None
    while travelled < MAX_LEFT_MAIN_MM and (children := tree.children[trunk[-1]]):
        for front in children:
            for back in children:
                divergence = tracer.heading(front)[1] - tracer.heading(back)[1]
                if divergence > 0.3 and _may_be_lcx(tracer, back, front) and tracer.is_long(front, back):
                    score = divergence**2 * min(tracer.volumes[front], tracer.volumes[back])
                    if best is None or score > best[0]:
                        best = score, trunk[1:], front, back
        trunk.append(max(children, key=lambda child: tracer.volumes[child]))
        travelled += tree.branches[trunk[-1]].length_mm
    if best is None:  # With one of the two arteries missing, nothing tells which the other is, or where it starts.
        return {}
    _, main, front, back = best
    names = dict.fromkeys(main, "LM")
    for first, name in ((front, "LAD"), (back, "LCx")):
        names |= dict.fromkeys([first, *tracer.follow(first, name)], name)
    return names


def _may_be_lcx(tracer: ArteryTracer, first: int, lad: int) -> bool:
    course, anterior = (
        (tracer.tree.branches[index] for index in (first, *tracer.follow(first, "LCx"))),
        tracer.heading(first)[1],
    )
    behind = tracer.tree.branches[first].rows[0, 1] - min(branch.rows[:, 1].min() for branch in course)
    is_wide = tracer.radius_mm(first) > LCX_RADIUS_RATIO * tracer.radius_mm(lad)
    return bool(anterior < (MAX_LCX_ANTERIOR if is_wide or behind > LCX_BEHIND_MM else LCX_ANTERIOR))
