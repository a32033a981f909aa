"""Vessel that a model grew, or that bridges a gap, is never read back as measured."""

from dataclasses import replace

import numpy as np
import pytest

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.findings.reading import read_findings
from PartVesselGen.Logic.formats.polydata import add_text, write_polydata
from PartVesselGen.Logic.scene.case_nodes import is_case_node, parts_of
from PartVesselGen.Logic.scene.segmentation import add_segmentation
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import AREA, BRIDGED, GROWN, Kind, Tree, curves, is_invented
from Testing.shapes import case_of, line, mask_of

INVENTED_MM = 20.0
"""At this distance along R, both cases hold invented vessel."""


@pytest.fixture(scope="module")
def cases():
    """A tube 3 mm wide whose mask breaks between two tapering ends, and one that a model has continued."""
    before = line((0, 0, 0), (18.5, 0, 0), radius=lambda s: np.interp(s, [14, 18.5], [1.5, 0.8]))
    after = line((21.5, 0, 0), (40, 0, 0), radius=lambda s: np.interp(s, [0, 4.5], [0.8, 1.5]))
    bridged = extract_case(mask_of(before, after, spacing=(0.4,) * 3).cropped_and_reoriented(), "voxel")
    assert bridged.trees[0].has_gaps
    grown = line((15, 0, 0), (40, 0, 0), radius=1.5, parent=0)
    grown.rows[1:, GROWN] = 1
    completed = case_of(Tree((line((0, 0, 0), (15, 0, 0), radius=1.5), grown), Kind.RIGHT_CORONARY))
    return {"bridged": replace(bridged, name="case"), "completed": replace(completed, origin=api.Origin.DERIVED)}


def assert_not_measured(case):
    """The case has vessel, but none that counts as observed at INVENTED_MM, and no lesion."""
    findings = read_findings(case)
    rows = np.concatenate([curves.resample_by_step(b.rows, 0.1) for t in findings.case.pieces for b in t.branches])
    observed_mm = rows[~is_invented(rows), 0]
    assert np.abs(observed_mm - INVENTED_MM).min() > 0.2
    assert not any(vessel.lesions for vessel in findings.graded.values())


def assert_flagged_or_refused(source, is_refused):
    if is_refused:
        with pytest.raises(api.InputError, match="invented vessel"):
            api.read_case(source, method="voxel")
    else:
        assert_not_measured(api.read_case(source, method="voxel"))


@pytest.mark.parametrize("kind", ["bridged", "completed"])
@pytest.mark.parametrize(
    ("format", "pattern", "refused"),
    [
        ("vtp", "out.vtp", []),
        ("swc", "out.swc", []),
        ("stl", "out.stl", ["completed"]),
        ("nii.gz", "out.nii.gz", ["completed"]),
        ("nrrd", "out.nrrd", ["completed"]),
        ("cfd", "out.cfd/*/[mw]*", ["bridged", "completed"]),
        ("phantom", "out.phantom/*.stl", ["bridged", "completed"]),
        ("openfoam", "out.openfoam/**/wall*.stl", ["bridged"]),
    ],
)
def test_every_format_flags_or_omits_invented_vessel_or_is_refused(cases, tmp_path, kind, format, pattern, refused):
    api.write_case(cases[kind], tmp_path / f"out.{format}", edge_radii=0.8, inflow_ml_s=1)
    paths = list(tmp_path.glob(pattern))
    assert paths
    for path in paths:
        assert_flagged_or_refused(path, kind in refused)


@pytest.mark.parametrize("kind", ["bridged", "completed"])
def test_no_node_of_a_saved_scene_is_read_as_measured_where_it_is_invented(cases, tmp_path, kind):
    one_branch = api.Branch(cases[kind].trees[0].rows)
    api.write_case(replace(cases[kind], trees=(Tree((one_branch,), name="tube"),)), tmp_path / "out.mrb")
    standalone = StandaloneScene()
    standalone.load(tmp_path / "out.mrb")
    (node,) = [node for node in standalone.scene.GetNodes() if is_case_node(node)]
    surface, curve, *_ = parts_of(node)
    curve.GetStorageNode().SetFileName(str(tmp_path / "curve.mrk.json"))
    curve.GetStorageNode().WriteData(curve)
    for source in node, curve, tmp_path / "curve.mrk.json":
        assert_flagged_or_refused(source, is_refused=False)
    assert_flagged_or_refused(surface, is_refused=True)
    assert_flagged_or_refused(add_segmentation(standalone.scene, node), is_refused=kind == "completed")


@pytest.mark.parametrize("kind", ["bridged", "completed"])
def test_swc_keeps_its_flags_when_another_program_renumbers_it_and_drops_the_comments(cases, tmp_path, kind):
    api.write_case(cases[kind], tmp_path / "ours.swc")
    table = np.loadtxt(tmp_path / "ours.swc")
    table[:, 0] += 100
    table[1:, 6] += 100
    np.savetxt(tmp_path / "theirs.swc", table[::-1])
    case = api.read_case(tmp_path / "theirs.swc")
    assert_not_measured(case)
    assert case.trees[0].kind is cases[kind].trees[0].kind


def test_swc_keeps_the_lumen_areas_and_voxel_size_by_which_a_mask_is_graded(cases, tmp_path):
    api.write_case(cases["bridged"], tmp_path / "a.swc")
    case = api.read_case(tmp_path / "a.swc")
    np.testing.assert_allclose(case.trees[0].rows[:, AREA], cases["bridged"].trees[0].rows[:, AREA], rtol=1e-5)
    assert case.voxel_mm == pytest.approx(0.4, rel=1e-3)


def test_swc_is_refused_if_another_program_has_reset_the_types_of_its_invented_points(cases, tmp_path):
    api.write_case(cases["completed"], tmp_path / "ours.swc")
    (tmp_path / "theirs.swc").write_text((tmp_path / "ours.swc").read_text().replace(" 19 ", " 12 "))
    with pytest.raises(api.InputError, match="invented points"):
        api.read_case(tmp_path / "theirs.swc")


def test_another_programs_own_swc_types_are_not_taken_for_flags(tmp_path):
    (tmp_path / "a.swc").write_text("1 5 0 0 0 2 -1\n2 6 5 0 0 2 1\n3 18 9 0 0 2 2\n4 19 14 0 0 2 3\n")
    assert not is_invented(api.read_case(tmp_path / "a.swc").trees[0].rows).any()


def test_an_older_swc_that_may_have_been_completed_warns(tmp_path):
    (tmp_path / "a.swc").write_text("# PartVesselGen origin: derived from a patient\n1 0 0 0 0 2 -1\n2 0 5 0 0 2 1\n")
    assert "does not flag" in api.read_case(tmp_path / "a.swc").quality.warnings[0]


def test_centerlines_that_have_lost_their_case_record_keep_their_flags(cases, tmp_path):
    data = cases["bridged"].to_polydata()
    data.GetFieldData().Initialize()
    add_text(data, "SPACE", "RAS")
    write_polydata(data, tmp_path / "lines.vtp")
    assert_not_measured(api.read_case(tmp_path / "lines.vtp"))


@pytest.mark.parametrize("format", ["nii.gz", "stl"])
def test_a_gap_shorter_than_the_vessel_is_wide_stays_open(tmp_path, format):
    tube = line((0, 0, 0), (40, 0, 0), radius=1.5)
    tube.rows[np.abs(tube.points_mm[:, 0] - 18) < 0.3, BRIDGED] = 1
    api.write_case(case_of(tube), tmp_path / f"out.{format}", spacing_mm=0.4)
    case = api.read_case(tmp_path / f"out.{format}", method="voxel")
    assert case.trees[0].has_gaps
    assert_not_measured(case)
