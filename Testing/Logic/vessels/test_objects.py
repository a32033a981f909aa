"""Cases and cohorts as a notebook meets them."""

import copy
import pickle

import networkx
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from Testing.shapes import case_of, fork, line, mask_of


@pytest.fixture(scope="module")
def hearts():
    return api.simulate(7)


def test_everything_prints_in_a_few_lines(hearts):
    many = case_of(*(line((0, y, 0), (9, y, 0)) for y in range(300)))
    for item in (hearts, hearts[0], hearts[0].trees[0], hearts[0].trees[0].branches[0], many, api.measure(hearts)):
        assert len(repr(item)) < 600 and repr(item).count("\n") < 8
    assert repr(case_of(fork())) == "Case case (imported), trees: 1\n  Tree tree-1: 3 branches, 2 tips, 70 mm"
    assert repr(hearts).startswith("Cohort: 7 simulated\n  Case 0000 (simulated)")


def test_trees_and_cases_are_found_by_name(hearts):
    assert "0001" in hearts and hearts[0] in hearts and "nobody" not in hearts
    assert hearts["0003"]["right-coronary"] is hearts[3].trees[1] and "left-coronary" in hearts[0]
    assert [row["case"] for row in hearts[1:3].rows] == ["0001", "0002"]
    with pytest.raises(KeyError, match="Choose from left-coronary, right-coronary"):
        hearts[0]["left-mca"]
    for clone in (pickle.loads(pickle.dumps(hearts)), copy.copy(hearts)):
        assert clone.rows == hearts.rows and len(clone) == 7


def test_a_fork_is_the_same_as_a_table_a_graph_and_polydata():
    case = case_of(fork())
    assert case.to_pandas()["length_mm"].tolist() == pytest.approx([20, 25, 25])
    graph = case.to_networkx()
    assert networkx.is_arborescence(graph) and graph.nodes["tree-1", 1]["position_mm"] == (40, 15, 0)
    assert networkx.shortest_path_length(graph, ("tree-1", -1), ("tree-1", 2), "length_mm") == pytest.approx(45)
    assert case.to_polydata().GetBounds() == (0, 40, -15, 15, 0, 0) and case.to_polydata().GetNumberOfLines() == 3
    with pytest.raises(api.InputError, match="no table 'cases'"):
        case.to_pandas("cases")


def test_a_cohort_converts_as_its_cases_do(hearts, tmp_path):
    branches = [sum(len(tree.branches) for tree in case.trees) for case in hearts]
    assert hearts.to_pandas().groupby("case").size().tolist() == branches
    assert np.bincount(vtk_to_numpy(hearts.to_polydata().GetCellData().GetArray("CaseId"))).tolist() == branches
    assert networkx.number_weakly_connected_components(hearts.to_networkx()) == 14
    figure = hearts[:5].plot()
    assert [axes.get_title()[:16] for axes in figure.axes] == [f"000{n} (simulated)" for n in range(5)]
    assert figure._repr_png_().startswith(b"\x89PNG")
    hearts.save(tmp_path)
    assert api.extract(tmp_path).to_pandas().equals(hearts.to_pandas())


def test_a_cohort_of_nodes_has_the_same_conveniences(hearts):
    standalone = StandaloneScene()
    nodes = api.simulate(2, scene=standalone.scene)
    assert nodes["0001"] is nodes[1] and nodes.to_pandas("trees").equals(hearts[:2].to_pandas("trees"))


def test_extract_without_a_folder_returns_the_cases_and_writes_nothing(tmp_path):
    write_label_volume(mask_of(fork()), tmp_path / "a.nrrd")
    (tmp_path / "b.nrrd").write_text("?")
    cases = api.extract(tmp_path, method="voxel")
    assert isinstance(cases, api.Cohort) and len(cases["a"]["tree-1"].tips_mm) == 2
    assert list(cases.failed) == ["b"] and len(list(tmp_path.iterdir())) == 2
