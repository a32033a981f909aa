from dataclasses import replace

import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from PartVesselGen.Logic import api
from PartVesselGen.Logic.scene import case_nodes
from PartVesselGen.Logic.scene.inputs import points_in, save_input
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import RADIUS, MovedReference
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


@pytest.mark.parametrize("linear", [1.5 * ROTATION, np.diag([-0.1, 0.1, 0.1]), np.diag([1.2, 1.0, 0.7])])
def test_hardening_a_scaling_transform_changes_no_size_of_a_case(linear, scene):
    heart = api.simulate(1, seed=4, stenosis="vessel=LAD,severity=60,at=14")[0]
    node = added(scene, replace(heart, references=(MovedReference("LAD", 14, 3),)))
    put_under(node, linear)
    before = case_nodes.case_of(node)
    node.HardenTransform()
    after = case_nodes.case_of(node)
    scale = abs(np.linalg.det(linear)) ** (1 / 3)
    np.testing.assert_allclose(after.trees[0].rows, before.trees[0].rows, atol=1e-3)
    assert after.lesions[0].diameter_mm == pytest.approx(scale * heart.lesions[0].diameter_mm, rel=1e-4)
    for case in (before, after):
        assert case.references[0].lesion_mm == pytest.approx(scale * 14, rel=1e-4)


def test_radii_that_were_scaled_with_the_points_are_not_scaled_again(node):
    before = case_nodes.case_of(node)
    data = node.GetPolyData()
    for array in (data.GetPoints().GetData(), data.GetPointData().GetArray("MaximumInscribedSphereRadius")):
        vtk_to_numpy(array)[:] *= 2
    assert case_nodes.case_of(node).trees[0].rows[:, RADIUS] == pytest.approx(2 * before.trees[0].rows[:, RADIUS])
