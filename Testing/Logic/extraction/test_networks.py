from dataclasses import replace
from itertools import pairwise

import networkx
import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.blockwise import extract_blockwise
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.formats.chunked_volume import open_chunked
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.runtime.executor import Executor
from PartVesselGen.Logic.scene.case_nodes import case_of as case_in_node
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.checks import check_surface
from PartVesselGen.Logic.surfaces.surface import case_surface
from PartVesselGen.Logic.vessels import curves
from PartVesselGen.Logic.vessels.tree import scale_factors
from Testing.shapes import line
from Testing.solids import mask, sampled, tubes

CIRCLE_BOX = (-34, -34, -26), (34, 30, 12)
INLETS = np.array([(12, -3, -22), (-12, -3, -22), (0, -22, -20)])


def circle_of_willis(pcom=0.55):
    """The tubes of each TopCoW label."""
    parts = {1: [(INLETS[2], (0, -16, 0), 1.6)], 10: [((-3, 12, 0), (3, 12, 0), 0.6)]}
    for side, (pca, ica, mca, pcom_label, aca) in (1, (2, 4, 5, 8, 11)), (-1, (3, 6, 7, 9, 12)):
        top = (12 * side, 0, 0)
        knee = (3 * side, 12, 0)
        join = (8 * side, -15, 0)
        parts |= {ica: [(INLETS[int(side < 0)], top, 2.1)], mca: [(top, (30 * side, 4, 2), 1.4)]}
        parts[aca] = [(top, knee, 1.1), (knee, (4 * side, 26, 8), 1.05)]
        parts[pca] = [((0, -16, 0), join, 1.1), (join, (18 * side, -30, 2), 1.05)]
        parts[pcom_label] = [((12 * side, -1, -6), join, pcom)]
    return parts


def labelled(parts, *box, **options):
    fields = [sampled(tubes(*each), *box, **options) for each in parts.values()]
    distances = np.array([field.labels for field in fields], np.float32)
    nearest_labels = np.array(list(parts), np.uint8)[distances.argmin(axis=0)]
    labels = np.where(distances.min(axis=0) < 0, nearest_labels, 0)
    return replace(fields[0], labels=labels).cropped_and_reoriented()


def ring(limbs=(1.6, 1.3), outlet=1.9):
    parts = [((0, -30, 0), (0, -10, 0), 2.2), ((0, 10, 0), (0, 30, 0), outlet)]
    for x, radius in zip((8, -8), limbs, strict=True):
        parts += [((0, -10, 0), (x, 0, 0), radius), ((x, 0, 0), (0, 10, 0), radius)]
    return mask(tubes(*parts), (-12, -34, -4), (12, 34, 4))


def worst_stenosis(case):
    return max(row["stenosis_percent"] or 0 for row in api.measure(case).vessels)


@pytest.fixture(scope="module")
def circle():
    return replace(extract_case(labelled(circle_of_willis(), *CIRCLE_BOX), labels=SCHEMES["topcow"]), name="circle")


def test_a_labelled_circle_has_its_three_inlets_and_its_communicating_arteries(circle):
    assert [tree.name for tree in circle.trees] == ["basilar", "right-carotid", "left-carotid"]
    assert curves.norm(np.array([tree.root_mm for tree in circle.trees]) - INLETS[[2, 0, 1]]).max() < 1
    assert sorted(each.branches[0].name for each in circle.connections) == ["Acom", "L-Pcom", "R-Pcom"]
    assert worst_stenosis(circle) < 20 and not api.measure(circle).aneurysms


@pytest.mark.parametrize(("pcom", "seed"), [(0.55, None), (0.9, 2)])
def test_without_labels_the_inlets_are_found_by_their_calibre(pcom, seed):
    solid = tubes(*(tube for parts in circle_of_willis(pcom).values() for tube in parts))
    case = extract_case(mask(solid, *CIRCLE_BOX, voxel=0.5 if seed else 0.4, seed=seed), "voxel")
    roots = np.array([tree.root_mm for tree in case.trees])
    assert curves.norm(roots[:, None] - INLETS).min(axis=0).max() < 1 and len(roots) == 3 == len(case.connections)
    assert worst_stenosis(case) < 25


def test_a_circle_is_one_open_surface_with_three_inlets(circle, tmp_path):
    surface = flow_surface(circle, circle.trees[0])
    shares = {kind: [cap.flow_share for cap in surface.caps if cap.kind == kind] for kind in ("inlet", "outlet")}
    assert check_surface(surface.mesh) == 1 == check_surface(case_surface(circle)) and not surface.warnings
    assert shares["inlet"] == pytest.approx(np.array([1.6, 2.1, 2.1]) ** 3 / 22.62, abs=0.02)
    assert len(shares["outlet"]) == 6 and sum(shares["outlet"]) == pytest.approx(1)
    api.write_case(circle, tmp_path / "out", format="cfd")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["basilar"]
    assert len(list(tmp_path.glob("out/basilar/inlet_*.stl"))) == 3


def test_a_network_is_kept_in_files_the_scene_and_networkx(circle, tmp_path):
    circle.save(tmp_path / "a.vtp")
    circle.save(tmp_path / "a.swc")
    standalone = StandaloneScene()
    (node,) = api.extract(circle, scene=standalone.scene).nodes
    for case in api.read_case(tmp_path / "a.vtp"), case_in_node(node):
        assert [tree.name for tree in case.connections] == [tree.name for tree in circle.connections]
        for before, after in zip(circle.pieces, case.pieces, strict=True):
            np.testing.assert_allclose(after.rows, before.rows)
    for case in circle, api.read_case(tmp_path / "a.swc"):
        graph = case.to_networkx()
        assert networkx.is_weakly_connected(graph) and len(networkx.cycle_basis(graph.to_undirected())) == 1
        assert sum(degree == 0 for _, degree in graph.in_degree) == 3
    assert standalone.scene.GetFirstNodeByName("circle connection-1")


def test_corrections_keep_a_network_whole(circle):
    length = sum(tree.length_mm for tree in circle.pieces)
    joined = api.join(circle, "basilar", "right-carotid")
    assert (len(joined.trees), len(joined.connections), joined.quality.pieces_bridged) == (2, 2, 0)
    assert sum(tree.length_mm for tree in joined.pieces) == pytest.approx(length)
    again = api.read_case(joined, roots_mm=INLETS)
    assert (len(again.trees), len(again.connections)) == (3, 3)
    without = api.prune(circle, "basilar")
    assert len(without.connections) == 1 and [len(tree.tips) for tree in without.trees] == [3, 3]
    opened = api.prune(circle, "connection-1")
    assert sum(len(tree.branches) for tree in opened.trees) < sum(len(tree.branches) for tree in circle.trees)


@pytest.mark.parametrize("limbs", [(1.6, 1.3), (1.15, 1.1)])
def test_a_ring_has_one_outlet_stays_open_and_is_no_stenosis(limbs):
    case = extract_case(ring(limbs))
    surface = flow_surface(case, case.trees[0])
    assert (len(case.trees), len(case.trees[0].tips), len(case.connections), case.quality.loops_cut) == (1, 1, 1, 0)
    assert check_surface(surface.mesh) == 1 and [cap.flow_share for cap in surface.caps] == [1, 1]
    assert worst_stenosis(case) < 10 and case.connections[0].length_mm == pytest.approx(25.6, abs=2)


def test_a_ring_is_kept_across_blocks_and_from_other_programs_centerlines(tmp_path):
    write_label_volume(ring(), tmp_path / "ring.nrrd")
    api.export(tmp_path / "ring.nrrd", tmp_path, "zarr")
    blockwise = extract_blockwise(open_chunked(tmp_path / "ring.ome.zarr", None), None, Executor().map, 80)
    corners = (0, -10, 0), (0, 10, 0)
    lines = [line((0, -30, 0), corners[0], radius=2), line(corners[1], (0, 30, 0), radius=1.5)]
    lines += [line(corners[0], (x, 0, 0), corners[1], radius=1 + x / 40) for x in (8, -8)]
    for case in blockwise, case_from_polylines([each.rows for each in lines]):
        assert (len(case.trees), len(case.trees[0].tips), len(case.connections)) == (1, 1, 1)


def test_a_stenosis_between_two_side_branches_is_no_communicating_artery():
    def solid(p):
        trunk = np.hypot(p[..., 0], p[..., 1]) - 2 + 1.2 * np.exp(-(((p[..., 2] - 30) / 4) ** 2))
        return np.minimum(trunk, tubes(((0, 0, 23), (16, 0, 33), 1.1), ((0, 0, 37), (-16, 0, 39), 1.1))(p))

    case = extract_case(mask(solid, (-20, -4, 0), (20, 4, 70)), "voxel")
    assert len(case.pieces) == 1 and worst_stenosis(case) == pytest.approx(60, abs=6)


@pytest.mark.parametrize("other", [((6.5, 0, 0), (6.5, 0, 50), 4), ((5.8, -24, 20), (5.8, 24, 30), 4)])
def test_labels_that_touch_stay_apart(other):
    volume = labelled({1: [((0, 0, 0), (0, 0, 50), 3)], 2: [other]}, (-5, -30, -6), (12, 30, 56), voxel=0.5)
    result = api.measure(extract_case(volume, labels={1: "one", 2: "other"}))
    assert [row["tips"] for row in result.trees] == [1, 1]
    assert {row["vessel"]: row["least_diameter_mm"] for row in result.vessels} == pytest.approx(
        {"one": 5.8, "other": 7.6}, abs=0.5
    )


@pytest.mark.parametrize(("name", "trees"), [("branch", 1), ("renal vein", 2)])
def test_labels_that_fork_stay_joined_unless_one_is_a_vein(name, trees):
    parts = {1: [((0, 0, 0), (0, 0, 60), 2)], 2: [((0, 0, 15), (14, 0, 60), 1.6)]}
    assert len(extract_case(labelled(parts, (-4, -4, -4), (18, 4, 64)), labels={1: "artery", 2: name}).trees) == trees


def test_real_circles_have_their_inlets_and_no_severe_stenosis(data):
    for path in sorted((data / "circle-of-willis").glob("*.nii.gz")):
        case = api.read_case(path, labels="topcow", method="voxel")
        assert [tree.branches[0].name for tree in case.trees] == ["BA", "R-ICA", "L-ICA"]
        assert worst_stenosis(api.read_case(path, method="voxel")) < 50


def narrowed(solid, centre, axis, radius, share):
    """The solid with a smooth narrowing, which takes this share of a tube's radius."""

    def field(p):
        along = (p - centre) @ curves.unit(np.array(axis, float))
        is_near_axis = curves.norm(p - centre) ** 2 - along**2 < (radius + 1) ** 2
        return solid(p) + np.where(is_near_axis, share * radius * np.exp(-((along / 2) ** 2)), 0)

    return field


def test_a_stenosis_under_a_bypass_is_found():
    corners = (0, 0, 20), (8, 0, 24), (8, 0, 36), (0, 0, 40)
    solid = tubes(((0, 0, -5), (0, 0, 65), 2), *((a, b, 1.8) for a, b in pairwise(corners)))
    case = extract_case(mask(narrowed(solid, (0, 0, 30), (0, 0, 1), 2, 0.7), (-4, -4, 0), (12, 4, 60), voxel=0.3))
    assert len(case.connections) == 1 and worst_stenosis(case) == pytest.approx(70, abs=6)


def test_a_stenosis_in_the_first_segment_of_a_pca_is_found(circle):
    tree = circle["basilar"]
    first = next(index for index, branch in enumerate(tree.branches) if branch.name == "R-PCA")
    rows = tree.branches[first].rows.copy()
    branches = list(tree.branches)
    arcs = curves.arc_lengths(rows)
    rows *= scale_factors(1 - 0.6 * np.exp(-(((arcs[:, None] - arcs[-1] / 2) / 1.2) ** 2)))
    branches[first] = replace(branches[first], rows=rows)
    case = circle.with_pieces([replace(tree, branches=tuple(branches)), *circle.pieces[1:]])
    assert worst_stenosis(case) == pytest.approx(60, abs=8)
