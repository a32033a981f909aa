"""Every figure that is missing has its reason."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.vessels import BRIDGED, Kind, Tree
from Testing.shapes import case_of, line

FIGURES = "stenosis_percent", "least_diameter_mm", "greatest_diameter_mm", "mean_diameter_mm", "length_mm"


def unexplained_rows(measured):
    """The rows of vessels, segments and lesions that lack a figure and give no reason."""
    rows = [*measured.vessels, *measured.segments, *measured.lesions]
    return [row for row in rows if not row["reason"] and any(row.get(name, 0) is None for name in FIGURES)]


def left_tree(diameter_mm=3.0, loss=0.0, at_mm=50.0, gap_mm=0, voxel_mm=0.4):
    """A mask's left coronary tree, whose tapering LAD may have a narrowing and a gap."""

    def radius(s):
        return diameter_mm / 2 * (1 - s / 250) * (1 - loss * np.exp(-(((s - at_mm) / 3) ** 2)))

    lad = line((10, 0, 0), (110, 0, 0), radius=radius, parent=0, name="LAD", step=0.5)
    lad.rows[60 : 60 + 2 * gap_mm, BRIDGED] = 1
    left_main = line((0, 0, 0), (10, 0, 0), radius=2, name="LM", step=0.5)
    lcx = line((10, 0, 0), (10, 60, 0), radius=1.4, parent=0, name="LCx", step=0.5)
    return replace(case_of(Tree((left_main, lad, lcx), Kind.LEFT_CORONARY)), dropped_mask_voxel_mm=voxel_mm)


@settings(max_examples=20)
@given(st.floats(1.2, 4), st.floats(0, 0.8), st.floats(0, 100), st.sampled_from([0, 3, 25]), st.floats(0.3, 1.2))
def test_a_row_that_lacks_a_figure_has_a_reason(diameter_mm, loss, at_mm, gap_mm, voxel_mm):
    measured = api.measure(left_tree(diameter_mm, loss, at_mm, gap_mm, voxel_mm))
    assert measured.segments and not unexplained_rows(measured)
    assert not any(row["reason"] for row in measured.segments if row["stenosis_percent"] is not None)


def test_a_report_says_why_a_complete_artery_and_its_segment_have_no_stenosis(tmp_path):
    comparison = api.compare(left_tree(2.4, 0.7, 80), "none", tmp_path, write_scene=False)
    why = "not assessable (it narrows by half or more, but is too thin for its voxels)"
    assert f"LAD: complete; stenosis {why}" in repr(comparison) and "RCA: not found.\n" in repr(comparison)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count(f"<td>{why}") == 2  # In the tables of vessels and of segments.
    paired = api.compare(left_tree(), "none", against=left_tree(2.4, 0.7, 80)).report["other"]["segments"]
    assert [row["segment"] for row in paired if row["other_reason"]] == [8]


def test_a_heart_whose_file_holds_no_names_is_told_how_to_get_them(tmp_path):
    api.simulate(1)[0].save(tmp_path / "heart.swc")
    assert "`anatomy=coronary`" in api.measure(tmp_path / "heart.swc").cases[0]["warnings"]
    assert not api.measure(tmp_path / "heart.swc", anatomy="coronary").cases[0]["warnings"]
