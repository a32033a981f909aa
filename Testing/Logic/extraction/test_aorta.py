import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.foreign_centerlines import case_from_polylines
from PartVesselGen.Logic.vessels import curves, make_rows
from Testing.shapes import case_of, line


@pytest.fixture(scope="module")
def heart():
    return api.simulate(1)[0]


def with_aorta(heart):
    """One tree from the valve, through an aorta with a carotid, as a model for simulation has it."""
    middle = heart.centre_mm
    radius = curves.norm((heart.trees[0].root_mm - heart.centre_mm)[:2]) - 1
    top = np.add(middle, [0, 0, 60])
    lines = [line(middle - [0, 0, 12], middle, radius=radius).rows, line(middle, top, radius=radius).rows]
    lines.append(line(top, np.add(top, [0, 10, 50]), radius=lambda s: np.maximum(radius - s, 3.5)).rows)
    for tree in heart.trees:
        lead = make_rows(np.array([middle, tree.root_mm]), np.array([radius, tree.rows[0, 3]]))
        lines += [curves.resample_by_step(lead, 0.5), *(branch.rows.copy() for branch in tree.branches)]
    return case_of(*case_from_polylines(lines, middle[None] - [0, 0, 12]).trees)


@pytest.mark.parametrize("suffix", ["swc", "stl"])
def test_an_attached_aorta_is_left_out_of_centerlines_and_surfaces(heart, suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    api.write_case(with_aorta(heart), path)
    case = api.read_case(path, anatomy="coronary", method="voxel")
    assert [tree.name for tree in case.pieces] == ["left-coronary", "right-coronary"]
    assert {branch.name for tree in case.trees for branch in tree.branches} >= {"LM", "LAD", "LCx", "RCA"}
    for found, true in zip(case.trees, heart.trees, strict=True):
        assert curves.norm(found.root_mm - true.root_mm) < 4
        assert found.length_mm == pytest.approx(true.length_mm, rel=0.05)


def test_real_models_with_their_arch_get_the_four_names(data):
    for path in sorted((data / "vmr" / "coronary").glob("*.vtp")):
        case = api.read_case(path, anatomy="coronary", units="cm")
        assert {branch.name for tree in case.trees for branch in tree.branches} >= {"LM", "LAD", "LCx", "RCA"}
        assert case["right-coronary"].rows[:, 3].max() < 6
