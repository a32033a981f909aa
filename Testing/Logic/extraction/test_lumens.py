from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import METHODS, extract_case
from PartVesselGen.Logic.surfaces.cfd import flow_surface
from PartVesselGen.Logic.vessels import LabelVolume
from PartVesselGen.Logic.vessels.mesh import merged
from Testing.solids import mask, prism, sampled, surface, tubes

SECTIONS = {  # With the area, and the least and the greatest width.
    "ellipse": (lambda x, y: 2 * np.hypot(x / 6, y / 2) - 2, 12 * np.pi, 4, 12),
    "slot": (lambda x, y: np.hypot(np.maximum(abs(x) - 5, 0), y) - 1.5, 30 + 2.25 * np.pi, 3, 13),
    "crescent": (lambda x, y: np.maximum(np.hypot(x, y) - 8, 8 - np.hypot(x, y - 4)), 63.3, 9.3, 16),
}
FORK = tubes(((0, 0, 0), (0, 0, 20), 3), ((0, 0, 20), (12, 0, 40), 2.2), ((0, 0, 20), (-12, 0, 40), 2.2))
FORK_BOX = (-16, -5, -5), (16, 5, 44)


@pytest.mark.parametrize("name", SECTIONS)
@pytest.mark.parametrize(("heights", "seed"), [((2, 58), None), ((-3, 63), 1)])
def test_a_flat_lumen_has_one_centerline_its_widths_and_its_area(name, heights, seed):
    section, area, least, greatest = SECTIONS[name]
    volume = mask(prism(section, 60), (-10, -10, heights[0]), (10, 10, heights[1]), voxel=0.5, seed=seed)
    case = extract_case(volume)
    result = api.measure(case)
    ((branch,), (vessel,)) = result.branches, result.vessels
    assert 53 < branch["length_mm"] < 59 and vessel["stenosis_percent"] < 8 and not case.quality.warnings
    assert (branch["least_width_mm"], branch["greatest_width_mm"]) == pytest.approx((least, greatest), abs=0.6)
    assert [cap.area_mm2 for cap in flow_surface(case, case.trees[0]).caps] == pytest.approx([area] * 2, rel=0.06)


def test_a_flat_lumen_keeps_its_side_branches_and_shows_its_stenosis():
    def solid(p):
        size = 1 - 0.55 * np.exp(-(((p[..., 2] - 45) / 5) ** 2))
        flat = prism(lambda x, y: 2 * (np.hypot(x / 6, y / 2) - size), 70)(p)
        return np.minimum(flat, tubes(((0, 0, 22), (20, 0, 28), 1.2), ((0, 0, 12), (0, 12, 16), 1.2))(p))

    result = api.measure(extract_case(mask(solid, (-8, -4, -3), (24, 16, 73), seed=3), "voxel"))
    assert result.trees[0]["tips"] == 3 and result.vessels[0]["stenosis_percent"] == pytest.approx(55, abs=6)


def test_a_real_false_lumen_is_one_vessel(data):
    assert len(api.read_case(data / "aorta-ct" / "aorta_false_lumen.nii.gz").trees[0].branches) == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_wide_vessel_has_its_width(method):
    (tree,) = extract_case(mask(tubes(((0, 0, -9), (0, 0, 39), 8)), (-9, -9, 0), (9, 9, 30)), method).trees
    assert tree.rows[:, 3] == pytest.approx(8, rel=0.02) and tree.rows[:, 4] == pytest.approx(64 * np.pi, rel=0.02)


@pytest.mark.parametrize("density", [0.01, 0.2, 0.5, 0.9])
def test_noise_is_refused(density):
    voxels = np.random.default_rng(0).random((40,) * 3) < density
    with pytest.raises(api.InputError, match="like noise"):
        extract_case(LabelVolume(voxels.view(np.uint8), np.eye(3), np.zeros(3)).cropped_and_reoriented())


def test_a_hollow_wall_is_refused_as_a_mask_and_as_one_surface_or_two():
    def wall(p):
        return np.abs(FORK(p)) - 0.5

    linings = [surface(lambda p, out=out: FORK(p) - out, (-16, -5, 2), (16, 5, 36)) for out in (0, 0.7)]
    for source in mask(wall, *FORK_BOX, seed=2), surface(wall, *FORK_BOX), merged(linings):
        with pytest.raises(api.InputError, match="hollow wall"):
            extract_case(source, "voxel")


def without_slices(axis, slices):
    field = sampled(FORK, *FORK_BOX)
    labels = (field.labels < 0).astype(np.uint8)
    np.moveaxis(labels, axis, 0)[slices] = 0
    return replace(field, labels=labels).cropped_and_reoriented()


def test_a_single_slice_is_refused():
    with pytest.raises(api.InputError, match="single slice"):
        extract_case(without_slices(1, np.arange(26) != 12))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("step", [2, 5])
def test_many_empty_slices_are_refused(axis, step):
    with pytest.raises(api.InputError, match="empty slices"):
        extract_case(without_slices(axis, np.s_[::step]))


def test_a_few_empty_slices_are_interpolated_and_flagged():
    case = extract_case(without_slices(2, [30, 95]), "voxel")
    (tree,), (vessel,) = case.pieces, api.measure(case).vessels
    assert [branch.bridged.any() for branch in tree.branches] == [True] * 3 and vessel["stenosis_percent"] < 8
    assert case.quality.pieces_bridged == 3 and "empty slices" in case.quality.warnings[0]
