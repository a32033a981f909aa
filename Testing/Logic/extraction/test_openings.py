import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.extraction.winding import winding_numbers
from PartVesselGen.Logic.formats.polydata import write_stl
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.vessels import MARK, OPENING, Mesh, curves
from PartVesselGen.Logic.vessels.mesh import merged
from Testing.solids import mask, sampled, surface, tubes


def openings(case):
    rows = np.concatenate([tree.rows for tree in case.pieces])
    return rows[rows[:, MARK] == OPENING, :3]


def cap_areas(case):
    return [cap.area_mm2 for cap in flow_surface(case, case.trees[0]).caps]


def stenosis(case):
    return max(row["stenosis_percent"] for row in api.measure(case).vessels)


@settings(max_examples=5)
@given(st.floats(20, 90), st.sampled_from([mask, surface]))
def test_a_vessel_that_leaves_at_any_angle_ends_there_at_its_full_width(angle, kind):
    way = curves.unit(np.array([np.cos(np.radians(angle)), 0.1, np.sin(np.radians(angle))]))
    reach = np.array([(10 * way[0] + 3) / way[2] + 4, 12, 10])
    case = extract_case(kind(tubes((-99 * way, 99 * way, 3)), -reach, reach, voxel=0.5), "voxel")
    assert len(case.trees[0].branches) == 1 and stenosis(case) < 5
    assert np.abs(openings(case)[:, 2]) == pytest.approx([10, 10], abs=0.5)
    assert cap_areas(case) == pytest.approx([9 * np.pi] * 2, rel=0.05)


def test_a_vessel_may_leave_through_a_corner_of_the_image():
    case = extract_case(mask(tubes(((-50,) * 3, (50,) * 3, 3)), (-12,) * 3, (12,) * 3), "voxel")
    assert len(case.pieces) == 1 and cap_areas(case) == pytest.approx([9 * np.pi] * 2, rel=0.05)


@pytest.mark.parametrize("top", [2.5, 0])
def test_a_bend_that_the_border_shaves_is_no_outlet_and_no_stenosis(top):
    def arch(p):
        return np.maximum(np.hypot(np.hypot(p[..., 0], p[..., 2] + 25) - 25, p[..., 1]) - 3, -p[..., 2] - 22)

    case = extract_case(mask(arch, (-32, -6, -26), (32, 6, top)), "voxel")
    assert len(case.trees[0].branches) == 1 and not len(openings(case)) and stenosis(case) < 10


def test_a_tight_crop_of_round_ends_opens_nothing():
    volume = mask(tubes(((0, 0, 0), (20, 10, 15), 2.5)), (-5, -5, -5), (25, 15, 20))
    cropped = type(volume)(
        volume.labels[2:-2, 2:-2, 2:-2], volume.axes_mm, volume.to_mm(np.full(3, 2))
    ).cropped_and_reoriented()
    whole, tight = (extract_case(each, "voxel") for each in (volume, cropped))
    assert not len(openings(tight)) and tight.trees[0].length_mm == pytest.approx(whole.trees[0].length_mm)


@pytest.mark.parametrize("kind", [mask, surface])
@pytest.mark.parametrize(("radius", "stub"), [(2.4, 2), (1, 0.75)])
def test_a_short_outlet_is_kept_and_capped_where_it_was_cut(kind, radius, stub):
    solid = tubes(((0, 0, -9), (0, 0, 40), 3), ((0, 0, 15), (20, 0, 15), radius))
    case = extract_case(kind(solid, (-4, -4, 0), (3 + stub, 4, 30), voxel=0.25), "voxel")
    side = min(flow_surface(case, case.trees[0]).caps, key=lambda cap: cap.area_mm2)
    assert len(openings(case)) == 3 and side.area_mm2 == pytest.approx(np.pi * radius**2, rel=0.15)
    assert side.centre_mm == pytest.approx([3 + stub, 0, 15], abs=0.3)


def test_a_hole_in_the_wall_and_a_buried_rim_are_no_openings():
    trunk = surface(tubes(((0, 0, -9), (0, 0, 49), 3)), (-5, -5, 0), (5, 5, 40))
    side = surface(tubes(((-20, 0, 10), (40, 0, 40), 2)), (0, -5, 14), (20, 5, 36))
    case = extract_case(merged([trunk.part(curves.norm(trunk.points_mm - [-3, 0, 10]) > 0.8), side]), "voxel")
    assert len(openings(case)) == 3 == len(case.trees[0].branches)


def test_solids_that_overlap_are_united_however_they_are_wound():
    trunk = surface(tubes(((0, 0, 0), (0, 0, 40), 3)), (-5, -5, -5), (5, 5, 45))
    side = surface(tubes(((0, 0, 20), (20, 0, 30), 2)), (-5, -5, 15), (25, 5, 35))
    case = extract_case(merged([trunk, trunk, Mesh(side.points_mm, side.triangles[:, ::-1])]), "voxel")
    assert len(case.trees[0].tips) == 2 and not case.connections and stenosis(case) < 5


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_the_winding_number_counts_the_solids_around_each_voxel(seed):
    balls = [tubes((centre, centre, 4)) for centre in np.random.default_rng(seed).uniform(-2, 2, (2, 3))]
    box = (-8,) * 3, (8,) * 3
    meshes = [surface(ball, *box, seed=seed) for ball in balls]
    fields = [sampled(ball, *box).labels for ball in balls]
    outward = merged([Mesh(m.points_mm, m.triangles[:, :: int(np.sign(m.volume_mm3))]) for m in meshes])
    counts = winding_numbers(sampled(balls[0], *box).to_indices(outward.points_mm)[outward.triangles], fields[0].shape)
    clear = np.abs(fields).min(axis=0) > 0.05
    assert (counts == np.less(fields, 0).sum(axis=0))[clear].all() and counts.max() == 2


def test_a_thick_surface_keeps_its_thinnest_branch():
    solid = tubes(((0, 0, -9), (0, 0, 49), 6), ((0, 0, 8), (30, 0, 14), 0.35))
    case = extract_case(surface(solid, (-7, -7, 0), (11, 7, 18), voxel=0.15), "voxel")
    assert sorted(cap_areas(case)) == pytest.approx(np.pi * np.array([0.35, 6, 6]) ** 2, rel=0.2)


def test_real_surfaces_are_rooted_at_an_opening_and_lose_none(data):
    for name, count in ("aneurisk/surfaces/0089.vtp", 4), ("formats/vampy-artery.vtp", 3):
        case = api.read_case(data / name, method="voxel")
        assert case.trees[0].rows[0, MARK] == OPENING and len(openings(case)) == count == len(cap_areas(case))
    assert stenosis(api.read_case(data / "formats" / "vmtk-aorta-surface-two-segments.vtp", method="voxel")) < 25


def test_an_open_pipe_of_long_triangles_keeps_its_rims(tmp_path):
    corners = np.arange(32)
    turns = 2 * np.pi * corners / 32
    ring = np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    nexts = np.roll(corners, -1)
    triangles = np.hstack([[corners, nexts, corners + 32], [nexts, nexts + 32, corners + 32]]).T
    write_stl(Mesh(np.vstack([4 * ring, 1.5 * ring + [0, 0, 80]]), triangles), api.Origin.IMPORTED, tmp_path / "a.stl")
    case = api.read_case(tmp_path / "a.stl", method="voxel")
    assert case["tree-1"].rows[[0, -1], 3] == pytest.approx([4, 1.5], abs=0.15) and len(openings(case)) == 2
