from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.scene import case_nodes
from PartVesselGen.Logic.scene.inputs import points_in, save_input
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels.volume import RunLengthMask
from Testing.Logic.scene.mrml import ROTATION, SHIFT, added, put_under, put_under_warp
from Testing.shapes import case_of, fork, mask_of


@pytest.fixture
def node(scene):
    original = added(scene, replace(case_of(fork()), mask=RunLengthMask.of(mask_of(fork()))))
    points = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    points.AddControlPoint([10, 1, 0])
    node = api.add_lesion(original, "stenosis", point=points, length=8)
    assert not case_nodes.case_of(original).lesions
    return node


def test_the_lesions_and_the_mask_survive_a_saved_scene(node, scene, tmp_path):
    case = case_nodes.case_of(node)
    assert points_in(scene.GetFirstNodeByName("case-stenosis lesions")) == pytest.approx(np.array([[10, 0, 0]]))
    assert node.GetName() == "case-stenosis (derived from a patient)"
    api.write_case(node, tmp_path / "a.mrb")
    other = StandaloneScene()
    other.load(tmp_path / "a.mrb")
    (loaded,) = filter(case_nodes.is_case_node, other.scene.GetNodes())
    again = api.read_case(save_input(loaded, tmp_path))
    assert again.lesions == case.lesions
    for key, value in vars(RunLengthMask.of(mask_of(fork()))).items():
        assert np.array_equal(getattr(again.mask, key), value)


@pytest.mark.parametrize("how", ["linear", "hardened", "warped"])
def test_the_lesion_follows_the_centerline_and_the_mask_does_too_or_is_dropped(how, node):
    before = case_nodes.case_of(node)
    (put_under_warp if how == "warped" else put_under)(node)
    if how == "hardened":
        node.HardenTransform()
    case = case_nodes.case_of(node)
    centre = [20, 0, 0] if how == "warped" else ROTATION @ [10, 0, 0] + SHIFT
    assert case.lesions[0].centre_mm == pytest.approx(centre, abs=1e-3)
    if how == "linear":
        assert case.mask.origin_mm == pytest.approx(ROTATION @ before.mask.origin_mm + SHIFT)
    else:
        assert case.mask is None and "round tubes" in case.quality.warnings[0]
