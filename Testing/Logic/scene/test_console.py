import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from PartVesselGen.Logic.scene.builders import markups_node
from PartVesselGen.Logic.scene.case_nodes import is_case_node
from PartVesselGen.Logic.scene.inputs import content_of
from Testing.Logic.scene.mrml import ROTATION, SHIFT, added, assert_same_vessels, inventory, loaded, put_under
from Testing.shapes import case_of, cohort, fork
from tools import make_sample as sample


def test_extract_takes_a_mask_and_roots_as_nodes_and_measure_gives_tables(scene):
    mask = api.rasterise(added(scene, case_of(fork())), 0.5)
    roots = markups_node(scene, "vtkMRMLMarkupsFiducialNode", "roots", np.array([[40.0, 15, 0]]))
    put_under(mask)
    put_under(roots)
    (node,) = api.extract(mask, roots_mm=roots, method="voxel").nodes
    assert api.read_case(node).trees[0].root_mm == pytest.approx(ROTATION @ (40, 15, 0) + SHIFT, abs=1.5)
    assert [table.GetNumberOfRows() for table in api.measure(node).nodes] == [3, 1, 1]


def test_nodes_and_files_mix_and_finished_files_reach_the_scene_too(scene, tmp_path):
    node = added(scene, case_of(fork(), name="a/b"))
    api.write_case(node, tmp_path / "file.vtp")
    api.export(tmp_path / "file.vtp", tmp_path / "out", "swc")
    report = api.export(
        [node, tmp_path / "file.vtp", scene.AddNewNodeByClass("vtkMRMLModelNode")], tmp_path / "out", "swc", jobs=2
    )
    assert [path.name for path in report.files] == ["summary.csv", "a_b.swc", "file.swc"] and len(report.failed) == 1
    assert report.nodes[0] is node and api.read_case(report.nodes[1]).name == "file"


def test_edits_change_a_case_node_in_place(scene):
    case = cohort(1)[0]
    node, tip = added(scene, case), case.trees[0].tips_mm[:1]
    for edit, arguments in (
        (api.prune, ("right-mca", 1)),
        (api.rename, ("left-mca", "M1", [0])),
        (api.join, ("right-mca", "left-mca")),
    ):
        case = edit(case, *arguments)
        assert edit(node, *arguments) is node
    api.reroot(node, markups_node(scene, "vtkMRMLMarkupsFiducialNode", "root", tip))
    assert_same_vessels(api.read_case(node), api.reroot(case, tip[0]))
    before = inventory(scene)
    with pytest.raises(api.InputError, match="no tree"):
        api.prune(node, "left-mca")
    assert inventory(scene) == before


def test_made_cases_go_into_the_scene(scene):
    hearts = api.simulate(4, 5, scene=scene)
    (variant,) = api.generate("coronary", like=hearts[0])
    assert all(map(is_case_node, (*hearts, variant))) and hearts[0].GetName() == "0000 (simulated)"
    assert_same_vessels(api.read_case(hearts[1]), api.simulate(2, 5)[1])
    evaluation = api.evaluate(hearts[:2], hearts[2:])
    assert evaluation.nodes[0].GetNumberOfRows() == len(evaluation.scores)


def test_slips_at_the_console_are_refused(scene):
    node = added(scene, case_of(fork()))
    for call, cause in (
        (lambda: api.measure(None), "type NoneType"),
        (lambda: api.simulate(scene=True), "Give an MRML scene"),
        (lambda: api.measure(node, roots_mm=node), "not a point list"),
        (lambda: api.measure(node, units="cm"), "a scene is in mm"),
        (lambda: api.reroot(node, scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")), "list is empty"),
    ):
        with pytest.raises(api.InputError, match=cause):
            call()


def test_the_sample_is_what_its_function_makes_and_loads_as_one_segment(scene, tmp_path):
    sample.write_sample(tmp_path / "new.seg.nrrd")
    made, node = (
        read_file(tmp_path / "new.seg.nrrd", FileOptions()),
        loaded(scene, "vtkMRMLSegmentationNode", api.SAMPLE),
    )
    shipped = content_of(node, sample.SEGMENT)
    assert np.array_equal(shipped.labels, made.labels) and shipped.origin_mm == pytest.approx(made.origin_mm)
    assert node.GetSegmentation().GetNumberOfSegments() == 1 and api.SAMPLE.stat().st_size < 150_000
    vessels = api.measure(node, anatomy="coronary", method="voxel").vessels
    worst = max(vessels, key=lambda row: row["stenosis_percent"] or 0)
    assert worst["vessel"] == "LAD" and worst["stenosis_percent"] == pytest.approx(55, abs=5)
