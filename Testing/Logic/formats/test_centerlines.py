from dataclasses import replace

import numpy as np
import pytest
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.vtp import case_from_polydata
from PartVesselGen.Logic.vessels import Quality, Tree, with_tree_names
from Testing.shapes import case_of, cohort, farthest, line

SWC = "1 11 0 0 0 2 -1\n2 11 10 0 0 2 1\n3 11 10 5 0 1 2\n4 11 10 0 7 1 2\n"


@pytest.fixture
def case():
    piece = line((0, 50, 0), (0, 60, 0), name='Ré "x" <b>')
    piece.rows[:, 4], piece.rows[3:6, 5] = 2.5, 1
    quality = Quality(0.97, 1, 2, 3, ("look",))
    loose = with_tree_names([Tree((piece,))], "loose")
    return replace(cohort(1)[0], loose=loose, origin=api.Origin.SIMULATED, quality=quality, provenance={"a": 1})


def test_vtp_loses_nothing(case, tmp_path):
    api.write_case(case, tmp_path / "a.vtp")
    back = api.read_case(tmp_path / "a.vtp")
    assert (back.origin, back.quality, back.provenance, len(back.loose)) == (case.origin, case.quality, {"a": 1}, 1)
    for got, wanted in zip(back.pieces, case.pieces, strict=True):
        assert (got.name, got.kind) == (wanted.name, wanted.kind)
        assert [(b.parent, b.name) for b in got.branches] == [(b.parent, b.name) for b in wanted.branches]
        np.testing.assert_array_equal(got.rows, wanted.rows)


def test_vtp_is_lps_and_names_its_radius_as_vmtk_does(tmp_path):
    api.write_case(case_of(line((1, 2, 3), (1, 2, 9), radius=0.7)), tmp_path / "a.vtp")
    reader = vtkXMLPolyDataReader(file_name=str(tmp_path / "a.vtp"))
    reader.Update()
    assert reader.GetOutput().GetPoint(0) == (-1, -2, 3)
    assert reader.GetOutput().GetPointData().GetArray("MaximumInscribedSphereRadius").GetValue(0) == 0.7


def test_swc_keeps_geometry_kinds_origin_and_loose_pieces(case, tmp_path):
    api.write_case(case, tmp_path / "a.swc")
    back = api.read_case(tmp_path / "a.swc")
    assert (back.origin, len(back.loose)) == (case.origin, 1)
    for got, wanted in zip(back.pieces, case.pieces, strict=True):
        assert (got.kind, len(got.branches)) == (wanted.kind, len(wanted.branches))
        assert farthest(got.rows[:, :4], wanted.rows[:, :4]) < 1e-5


@pytest.mark.parametrize(
    "text",
    [
        SWC,
        "\ufeff# é\r\n\r\n" + SWC.replace("\n", " \r\n"),
        SWC.replace(" ", "\t"),
        SWC.replace(" ", ","),
        SWC.replace("-1", "0"),
        "\n".join(reversed(SWC.splitlines())),
    ],
)
def test_swc_is_read_however_it_was_saved(text, tmp_path):
    (tmp_path / "A.SWC").write_bytes(text.encode())
    (tree,) = api.read_case(tmp_path / "A.SWC").trees
    assert (tree.kind, tree.length_mm, list(tree.root_mm)) == (api.Kind.LEFT_CORONARY, 22, [0, 0, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SWC + "5 3 1 1", "line 5"),
        (SWC.replace("10 5", "10,5 5"), "line 3"),
        (SWC.replace("10 5", "nan 5"), "line 3"),
        (SWC + "5 3 1 1 1 1 9", "parent 9"),
        (SWC + "4 3 1 1 1 1 2", "same id"),
        (SWC.replace("-1", "4"), "loop"),
        ("# nothing\n", "no points"),
    ],
)
def test_a_bad_swc_is_refused_with_its_cause(text, cause, tmp_path):
    (tmp_path / "a.swc").write_text(text)
    with pytest.raises(api.InputError, match=cause):
        api.read_case(tmp_path / "a.swc")


def test_vmtks_repeated_paths_become_one_tree(data):
    (tree,) = api.read_case(data / "formats" / "vmtk-aorta-centerline.vtp").trees
    assert len(tree.branches) == 3
    assert tree.root_mm == pytest.approx([-222.1, -175.87, 21.67], abs=0.01)
    assert 100 < tree.length_mm < 125


@pytest.mark.parametrize(
    ("header", "types", "anatomy"),
    [("", [3], "unknown"), ("", [2, 3, 4], "unknown"), ("# BraVa\n", [3], "cerebral"), ("", range(2, 8), "cerebral")],
)
def test_swc_types_are_arteries_only_in_bravas_files_and_ours(header, types, anatomy, tmp_path):
    trees = (
        f"{2 * n} {kind} {9 * n} 0 0 1 -1\n{2 * n + 1} {kind} {9 * n} 9 0 1 {2 * n}\n"
        for n, kind in enumerate(types, 1)
    )
    (tmp_path / "a.swc").write_text(header + "".join(trees))
    assert api.read_case(tmp_path / "a.swc").anatomy == anatomy


def test_a_repeated_point_makes_no_tip_and_a_stub_shorter_than_it_is_wide_is_measured(tmp_path):
    (tmp_path / "a.swc").write_text("1 0 0 0 0 9 -1\n2 0 0 0 0 9 1\n3 0 1e-6 0 0 9 1\n")
    assert api.measure(tmp_path / "a.swc").trees[0]["tips"] == 1


@pytest.mark.parametrize(
    ("old", "new"), [('"name": "left-mca"', '"name": 3'), ('"loops_cut": 3', '"loops_cut": []'), ('{"a": 1}', "7")]
)
def test_a_case_record_with_values_of_the_wrong_type_is_refused(old, new, case):
    data = case.to_polydata()
    record = data.GetFieldData().GetAbstractArray("PartVesselGenCase")
    assert old in record.GetValue(0)
    record.SetValue(0, record.GetValue(0).replace(old, new))
    with pytest.raises(api.InputError, match="case record"):
        case_from_polydata(data, np.ones(3))
