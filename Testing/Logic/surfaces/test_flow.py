import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.formats.cfd import write_flow_surface
from PartVesselGen.Logic.formats.polydata import get_array, to_mesh
from PartVesselGen.Logic.formats.polydata_files import read_polydata
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.surfaces.checks import check_surface
from PartVesselGen.Logic.surfaces.phantom import phantom
from PartVesselGen.Logic.surfaces.surface import case_surface, tree_surface
from PartVesselGen.Logic.vessels import Mesh, curves
from PartVesselGen.Logic.vessels.half_edges import vertex_components
from PartVesselGen.Logic.vessels.mesh import merged
from Testing.shapes import case_of, fork, line, mask_of, random_tree


def surface_of(*parts, **options):
    case = case_of(*parts)
    return flow_surface(case, case.trees[0], **options)


def edge_lengths(mesh, where):
    corners = mesh.points_mm[mesh.triangles]
    return curves.norm(corners[:, 0] - corners[:, 1])[where(corners[:, 0])]


def test_a_fork_has_flat_square_caps_and_murrays_shares():
    trunk, one, _ = fork().branches
    thin = line((20, 0, 0), (40, -15, 0), radius=0.7, parent=0, name="D1; rm")
    surface = surface_of(api.Tree((trunk, one, thin)))
    assert check_surface(surface.mesh) == 0 and not surface.warnings
    assert [cap.name for cap in surface.caps] == ["inlet", "outlet_1", "outlet_2_D1_rm"]
    assert [cap.area_mm2 for cap in surface.caps] == pytest.approx(np.pi * np.array([2, 1.4, 0.7]) ** 2, rel=0.03)
    assert [cap.flow_share for cap in surface.caps] == pytest.approx([1, 8 / 9, 1 / 9], abs=0.01)
    expected = ((0, 0, 0), (-1, 0, 0)), ((40, 15, 0), (0.8, 0.6, 0)), ((40, -15, 0), (0.8, -0.6, 0))
    for face, (cap, (centre, normal)) in enumerate(zip(surface.caps, expected, strict=True), 2):
        assert cap.centre_mm == pytest.approx(centre, abs=0.05) and cap.normal == pytest.approx(normal)
        assert (curves.unit(surface.mesh.area_vectors[surface.faces == face]) @ normal).min() > 0.9999
    assert edge_lengths(surface.mesh, lambda p: p[:, 0] < 15).mean() == pytest.approx(0.8, rel=0.15)
    assert edge_lengths(surface.mesh, lambda p: p[:, 1] < -5).mean() == pytest.approx(0.28, rel=0.15)


def test_extensions_are_straight_and_measured_in_diameters():
    surface = surface_of(line((0, 0, 0), (20, 0, 0), radius=1.5), extension_diameters=3, edge_radii=0.3)
    assert [cap.centre_mm[0] for cap in surface.caps] == pytest.approx([-9, 29], abs=0.01)
    assert surface.mesh.volume_mm3 == pytest.approx(np.pi * 1.5**2 * 38, rel=0.005)


def test_an_extension_stops_short_of_another_vessel():
    hook = line((0, 0, 0), (30, 0, 0), (30, 20, 0), (12, 20, 0), (12, 8, 0))
    surface = surface_of(hook, extension_diameters=5)
    assert check_surface(surface.mesh) == 0 and 2 < surface.caps[1].centre_mm[1] < 5
    assert "shorter" in surface.warnings[0]


@pytest.mark.parametrize("gap", [0.1, -0.2])
def test_vessels_that_pass_each_other_are_kept_apart(gap):
    trunk, on = line((0, 0, 0), (10, 0, 0)), line((10, 0, 0), (50, 0, 0), parent=0)
    crossing = line((10, 0, 0), (20, 12, 0), (35, 12, 2 + gap), (35, -12, 2 + gap), parent=0)
    assert check_surface(surface_of(api.Tree((trunk, on, crossing))).mesh) == 0


def test_a_short_side_branch_is_extended_so_that_it_has_a_cap():
    parts = line((0, 0, 0), (15, 0, 0), radius=2), line((15, 0, 0), (30, 0, 0), radius=2, parent=0)
    surface = surface_of(api.Tree((*parts, line((15, 0, 0), (15, 2.2, 0), radius=0.7, parent=0))))
    assert len(surface.caps) == 3 and surface.caps[2].centre_mm[1] > 3


def test_a_sac_stays_closed():
    parts = line((0, 0, 0), (15, 0, 0), radius=1.5), line((15, 0, 0), (30, 0, 0), radius=1.5, parent=0)
    surface = surface_of(api.Tree((*parts, line((15, 0, 0), (15, 5, 0), radius=lambda s: 1.5 + s / 4, parent=0))))
    assert len(surface.caps) == 2 and "sac" in surface.warnings[0] and surface.mesh.points_mm[:, 1].max() > 7.5


def test_the_shortest_stenosis_that_is_accepted_is_as_deep_in_a_masks_wall_as_in_its_record():
    case = extract_case(
        mask_of(line((0, 0, 0), (40, 0, 0), radius=1.5), spacing=(0.35,) * 3).cropped_and_reoriented(), "voxel"
    )
    with pytest.raises(api.InputError, match=r"too steep.*4\.\d mm or longer"):
        api.add_lesion(case, "stenosis", severity=70, length=3)
    case = api.add_lesion(case, "stenosis", severity=70, length=4.5)
    points = flow_surface(case, case.trees[0]).mesh.points_mm - case.lesions[0].centre_mm
    assert 2 * curves.norm(points[np.abs(points[:, 0]) < 0.15, 1:]).mean() == pytest.approx(0.9, abs=0.09)


def test_the_throat_of_a_tight_stenosis_keeps_its_width():
    surface = surface_of(line((0, 0, 0), (40, 0, 0), radius=lambda s: 1.5 - 1.35 * np.exp(-(((s - 20) / 3) ** 2))))
    throat = surface.mesh.points_mm[np.abs(surface.mesh.points_mm[:, 0] - 20) < 0.1]
    assert curves.norm(throat[:, 1:]).mean() == pytest.approx(0.15, rel=0.05)


def test_a_throat_far_finer_than_the_first_grid_keeps_its_area():
    surface = surface_of(
        line((0, 0, 0), (40, 0, 0), radius=lambda s: 0.8 - 0.76 * np.exp(-(((s - 20) / 3) ** 2)), step=0.1)
    )
    throat = surface.mesh.points_mm[np.abs(surface.mesh.points_mm[:, 0] - 20) < 0.05]
    assert np.mean(curves.norm(throat[:, 1:]) ** 2) == pytest.approx(0.04**2, rel=0.1)


def test_flow_is_split_at_each_fork_and_a_fading_tip_starves_nothing():
    fading = line((20, 0, 0), (50, -22, 0), radius=lambda s: np.interp(s, [25, 37], [1.4, 0.3]), parent=0)
    side_branches = [line((40, 15, 0), (55, y, 0), radius=radius, parent=1) for y, radius in ((15, 1.0), (30, 0.5))]
    shares = [cap.flow_share for cap in surface_of(api.Tree((*fork().branches[:2], fading, *side_branches))).caps]
    assert shares == pytest.approx([1, 1 / 2, 4 / 9, 1 / 18], abs=0.01)


def test_an_oval_lumen_stays_oval_and_a_pruned_branch_stays_away():
    side = line((20, 0, 0), (20, 0, 15), radius=0.9)
    volume = mask_of(line((0, 0, 0), (40, 0, 0), radius=1.5), side, spacing=(0.3, 0.2, 0.3))
    case = extract_case(
        replace(volume, axes_mm=np.eye(3) * 0.3, origin_mm=volume.origin_mm * [1, 1.5, 1]).cropped_and_reoriented(),
        "voxel",
    )
    tree = case.trees[0]
    case = api.prune(case, tree.name, max(range(len(tree.branches)), key=lambda i: tree.branches[i].rows[-1, 2]))
    points = flow_surface(case, case.trees[0]).mesh.points_mm
    ring = points[(points[:, 0] > 6) & (points[:, 0] < 12)]
    assert np.ptp(ring, axis=0)[1:] == pytest.approx([4.5, 3.0], abs=0.2) and points[:, 2].max() < 4


def test_a_real_tree_passes_and_lies_on_its_mask(data):
    case = api.read_case(data / "coronary-masks" / "Diseased_1.nii.gz", anatomy="coronary", method="voxel")
    surface = flow_surface(case, case.trees[0])
    box = case.mask.around(surface.mesh.points_mm, 2)
    wall = surface.mesh.points_mm[np.unique(surface.mesh.triangles[surface.faces == 1])]
    inside, outside = (KDTree(box.to_mm(np.argwhere(box.labels == value))).query(wall)[0] for value in (1, 0))
    assert check_surface(surface.mesh) == 0 and np.median(np.abs(inside - outside)) < box.voxel_mm / 2


@settings(max_examples=4)
@given(st.integers(0, 10**6))
def test_any_tree_gives_a_valid_surface_whose_outlets_take_all_the_flow(seed):
    tree = random_tree(np.random.default_rng(seed), depth=2, widest_fork=3)
    surface = surface_of(tree, edge_radii=0.6)
    assert check_surface(surface.mesh) >= 0 and sum(cap.flow_share for cap in surface.caps[1:]) == pytest.approx(1)
    assert len(surface.caps) == len(tree.tips_mm) + 1 or "stay closed" in surface.warnings[0]


def test_the_folder_is_in_lps_and_its_faces_make_up_the_model(tmp_path):
    write_flow_surface(surface_of(fork(), edge_radii=0.6), api.Origin.SIMULATED, tmp_path / "tree")
    model = read_polydata(tmp_path / "tree" / "model.vtp", ".vtp")[0]
    ids, rows = (
        get_array(model.GetCellData(), "ModelFaceID"),
        list(csv.DictReader((tmp_path / "tree/faces.csv").open())),
    )
    assert check_surface(to_mesh(model)) == 0 and [row["id"] for row in rows] == ["1", "2", "3", "4"]
    for row in rows:
        face = to_mesh(read_polydata(tmp_path / "tree" / f"{row['name']}.stl", ".stl")[0])
        assert len(face.triangles) == (ids == int(row["id"])).sum() and row["origin"] == "simulated"
        assert curves.norm(face.area_vectors).sum() == pytest.approx(float(row["area_mm2"]), rel=1e-4)
    assert [float(rows[2][key]) for key in ("centre_x_mm", "centre_y_mm", "normal_x")] == pytest.approx(
        [-40, -15, -0.8], abs=0.05
    )


def test_a_tree_rooted_within_a_vessel_is_refused():
    with pytest.raises(api.InputError, match="no inlet"):
        surface_of(api.Tree((line((0, 0, 0), (9, 0, 0)), line((0, 0, 0), (-9, 0, 0)))))


def test_each_fault_of_a_surface_is_found():
    tube = tree_surface(api.Tree((line((0, 0, 0), (12, 0, 0)),)))
    points, triangles = tube.points_mm, tube.triangles
    pierced = points.copy()
    pierced[np.abs(points - [6, 1, 0]).sum(axis=1).argmin()] = 6.1, -3, 0.1
    pinched = np.where(triangles == points[:, 0].argmax(), points[:, 0].argmin(), triangles)
    assert check_surface(tube) == 0
    for fault, mesh in {
        "not closed": Mesh(points, triangles[1:]),
        "not manifold": Mesh(points, np.vstack([triangles, triangles[:1]])),
        "meet in a point": Mesh(points, pinched).part(np.arange(len(points)) != points[:, 0].argmax()),
        "2 bodies": merged([tube, Mesh(points + 20, triangles)]),
        "faces inwards": Mesh(points, triangles[:, ::-1]),
        "intersects itself": Mesh(pierced, triangles),
    }.items():
        with pytest.raises(api.InputError, match=fault):
            check_surface(mesh)


def test_trees_that_cross_become_one_body_and_others_stay_apart():
    crossing = line((0, 0, 0), (20, 0, 0)), line((10, -10, 0.5), (10, 10, 0.5))
    assert check_surface(case_surface(case_of(*crossing))) == 0
    assert vertex_components(case_surface(case_of(*crossing, line((0, 0, 9), (20, 0, 9))))).max() == 1


@pytest.mark.parametrize("wall", [0.6, 1.5])
def test_a_phantom_is_a_hollow_solid_with_open_ends(wall):
    tube, forked = case_of(line((0, 0, 0), (30, 0, 0), radius=1.5)), case_of(fork())
    mesh = phantom(tube, tube.trees[0], wall)
    assert check_surface(mesh) == 1 and np.ptp(mesh.points_mm[:, 0]) == pytest.approx(30, abs=0.15)
    assert mesh.volume_mm3 == pytest.approx(np.pi * ((1.5 + wall) ** 2 - 1.5**2) * 30, rel=0.06)
    assert check_surface(phantom(forked, forked.trees[0], wall)) == 2
