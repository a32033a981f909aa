"""Lesions, artery states and segments, on a heart whose answers are known."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from PartVesselGen.Logic import api
from PartVesselGen.Logic.coronary import simulator
from PartVesselGen.Logic.findings.records import band_of
from PartVesselGen.Logic.findings.wording import percent_text
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.measures.paths import named_path
from PartVesselGen.Logic.vessels import BRIDGED, Tree, curves
from Testing.shapes import case_of, line, mask_of


def narrowed(*lesions, radius=1.5):
    return lambda s: radius * (1 - sum(loss * np.exp(-(((s - at) / 2) ** 2)) for at, loss in lesions))


def by_vessel(rows):
    return {row["vessel"]: row for row in rows}


@pytest.fixture(scope="module")
def heart():
    return simulator.simulate_case(6, 9, "right")


@pytest.fixture(scope="module")
def mask(heart):
    return api.rasterise(heart, 0.45)


def point_on(heart, vessel, at_mm):
    path = named_path(heart.trees[vessel == "RCA"], vessel)
    return curves.at(path.rows, np.array([path.start_mm + at_mm]))[0, :3]


def erased(mask, heart, vessel, start_mm, stop_mm):
    indices, labels = np.argwhere(mask.labels), mask.labels.copy()
    for at in np.arange(start_mm + 2.5, stop_mm - 2):
        labels[tuple(indices[curves.norm(mask.to_mm(indices) - point_on(heart, vessel, at)) < 2.6].T)] = 0
    return replace(mask, labels=labels)


def read(volume, folder, **options):
    write_label_volume(volume, folder / "mask.nrrd")
    return api.read_case(folder / "mask.nrrd", anatomy="coronary", method="voxel", **options)


@given(st.lists(st.floats(0.3, 0.9), min_size=1, max_size=3))
def test_every_narrowing_is_listed_and_the_worst_is_the_vessels_stenosis(losses):
    lesions = list(zip((20, 45, 70), losses, strict=False))
    result = api.measure(case_of(line((0, 0, 0), (100, 0, 0), radius=narrowed(*lesions))))
    assert [(row["at_mm"], row["stenosis_percent"] / 100) for row in result.lesions] == [
        (pytest.approx(at, abs=0.3), pytest.approx(loss, abs=0.02)) for at, loss in lesions
    ]
    for row in result.lesions:
        assert row["area_stenosis_percent"] == pytest.approx(100 - 100 * row["least_area_mm2"] / (np.pi * 2.25), abs=2)
        assert 3.5 < row["length_mm"] < 6.5 and row["band"] == band_of(row["stenosis_percent"])
    assert result.vessels[0]["stenosis_percent"] == max(row["stenosis_percent"] for row in result.lesions)
    burden = sum(4 * np.sqrt(np.log(4 * loss)) for loss in losses)
    assert result.vessels[0]["narrowed_mm"] == pytest.approx(burden, abs=0.4 * len(losses))


@pytest.mark.parametrize(
    ("percent", "band", "text"),
    [(24.9, "1-24", "24%"), (49.7, "25-49", "49%"), (50, "50-69", "50%"), (69.99, "70-99", "70%")],
)
def test_a_percent_is_shown_within_its_band(percent, band, text):
    assert (band_of(percent), percent_text(percent)) == (band, text)


def test_a_short_break_at_a_throat_is_a_lesion_and_a_long_gap_gives_no_percent():
    branch = line((0, 0, 0), (100, 0, 0), radius=narrowed((30, 0.85), (65, 0.85)))
    branch.rows[118:123, BRIDGED] = branch.rows[245:275, BRIDGED] = 1
    result = api.measure(case_of(branch))
    throat, gap = result.lesions
    assert throat["band"] == "70-99" and "occluded" in throat["reason"]
    assert (gap["band"], gap["stenosis_percent"], gap["reason"]) == ("not assessable", None, "the mask has a gap")
    assert result.vessels[0]["state"] == "interrupted"


def test_a_mask_that_narrows_and_does_not_recover_has_no_lesion(tmp_path):
    volume = mask_of(
        line((0, 0, 0), (50, 0, 0), radius=lambda s: np.interp(s, [38, 42], [1.5, 0.6])), spacing=(0.3,) * 3
    )
    write_label_volume(volume, tmp_path / "m.nrrd")
    result = api.measure(tmp_path / "m.nrrd", method="voxel", roots_mm=[(0, 0, 0)])
    assert [row["reason"] for row in result.lesions] == ["the mask fades out"]
    assert result.vessels[0]["stenosis_percent"] < 10


def test_a_tight_narrowing_near_a_masks_end_is_mentioned_and_its_vessel_has_no_low_percent(tmp_path):
    volume = mask_of(line((0, 0, 0), (50, 0, 0), radius=narrowed((41, 0.7))), spacing=(0.3,) * 3)
    write_label_volume(volume, tmp_path / "m.nrrd")
    result = api.compare(tmp_path / "m.nrrd", "none", method="voxel", roots_mm=[(0, 0, 0)])
    assert "narrows by half or more at 4" in repr(result) and result.report["vessels"][0]["stenosis_percent"] is None


def test_both_branches_that_labels_give_one_name_are_graded(heart):
    case = api.add_lesion(heart, "stenosis", vessel="OM1", severity=50, length=8, at=15)
    case = api.add_lesion(case, "stenosis", vessel="OM2", severity=60, length=8, at=15)
    left = case.trees[0]
    left = replace(left, branches=tuple(replace(b, name="LCx") if "OM" in b.name else b for b in left.branches))
    lesions = [row for row in api.measure(replace(case, trees=(left, case.trees[1]))).lesions if row["assessable"]]
    assert sorted(row["stenosis_percent"] for row in lesions) == pytest.approx([50, 60], abs=1)
    assert any(row["vessel"].startswith("LCx branch") for row in lesions)


def test_a_binary_mask_gives_the_simulators_names_and_segments_in_their_table(heart, mask, tmp_path):
    write_label_volume(mask, tmp_path / "m.nrrd")
    result = api.measure(tmp_path / "m.nrrd", tmp_path / "t.csv", anatomy="coronary", method="voxel")
    rows = list(csv.DictReader((tmp_path / "t.segments.csv").read_text().splitlines()))
    assert [int(row["segment"]) for row in rows] == [*range(1, 10), *range(11, 15), 16, 17]
    for row, true in zip(rows, api.measure(heart).segments, strict=True):
        middles = [[float(each[f"middle_{axis}_mm"]) for axis in "ras"] for each in (row, true)]
        assert curves.norm(np.subtract(*middles)) < 4 and (row["name"], row["dominance"]) == (true["name"], "right")
    assert {row["state"] for row in result.vessels} == {"complete"}
    assert not any(row["assessable"] for row in result.lesions) and (tmp_path / "t.lesions.csv").exists()
    api.measure(case_of(line((0, 0, 0), (40, 0, 0))), tmp_path / "t.csv", overwrite=True)
    assert not (tmp_path / "t.segments.csv").exists()


def test_scct_labels_give_the_segments_their_borders(heart, mask, tmp_path):
    indices, labels = np.argwhere(mask.labels), mask.labels.copy()
    marks = [
        ("RCA", 15, 1),
        ("RCA", 25, 2),
        ("RCA", 95, 2),
        ("RCA", 105, 3),
        ("LM", 0, 5),
        ("LAD", 30, 6),
        ("LCx", 30, 11),
    ]
    distances = [curves.norm(mask.to_mm(indices) - point_on(heart, vessel, at)) for vessel, at, _ in marks]
    labels[tuple(indices.T)] = np.array([label for *_, label in marks])[np.argmin(distances, axis=0)]
    write_label_volume(replace(mask, labels=labels), tmp_path / "m.nrrd")
    rows = api.read_case(tmp_path / "m.nrrd", labels="scct", method="voxel").to_pandas("segments").set_index("segment")
    assert rows["from_mm"][[2, 3]].tolist() == pytest.approx([20, 100], abs=2.5) and 7 not in rows.index


@pytest.mark.parametrize(("vessel", "start"), [("RCA", 12), ("RCA", 60), ("LAD", 10), ("LCx", 10)])
def test_an_artery_is_joined_across_a_long_gap_and_is_never_normal(heart, mask, tmp_path, vessel, start):
    case = read(erased(mask, heart, vessel, start, start + 16), tmp_path)
    row = by_vessel(api.measure(case).vessels)[vessel]
    assert row["state"] == "interrupted" and row["stenosis_percent"] is None and 12 < row["bridged_mm"] < 22
    true = by_vessel(api.measure(heart).vessels)[vessel]
    # This LCx ends in two twigs that touch in the mask, and may follow either.
    assert row["length_mm"] + row["bridged_mm"] == pytest.approx(true["length_mm"], abs=8 if vessel == "LCx" else 5)
    assert all(curves.norm(a.root_mm - b.root_mm) < 3 for a, b in zip(case.trees, heart.trees, strict=True))
    unjoined = read(erased(mask, heart, vessel, start, start + 16), tmp_path, max_gap_mm=0)
    assert not any(branch.bridged.any() for tree in unjoined.pieces for branch in tree.branches)


def test_an_rca_without_its_origin_is_interrupted_and_has_no_proximal_diameter(heart, mask, tmp_path):
    report = api.compare(read(erased(mask, heart, "RCA", -5, 45), tmp_path), count=8).report
    assert "origin" in by_vessel(report["vessels"])["RCA"]["reason"]
    assert not any(row["percentile"] for row in report["measures"] if row["measure"].startswith(("RCA", "right")))


def test_an_artery_breaks_off_at_its_end_and_is_not_bridged_to_a_speck(heart, tmp_path):
    rca = named_path(heart.trees[1], "RCA").rows
    stump, speck = (api.Branch(curves.at(rca, np.arange(*span, 0.2))) for span in ((0, 40), (46, 49)))
    case = read(mask_of(heart.trees[0], stump, speck, spacing=(0.6,) * 3), tmp_path)
    row = by_vessel(api.measure(case).vessels)["RCA"]
    assert "breaks off" in row["reason"] and row["bridged_mm"] == 0 and row["stenosis_percent"] is None


def test_a_lone_tree_gets_its_side_only_where_that_is_clear(heart, tmp_path):
    left = read(api.rasterise(replace(heart, trees=heart.trees[:1]), 0.6), tmp_path)
    states = {name: row["state"] for name, row in by_vessel(api.measure(left).vessels).items()}
    assert (left.trees[0].name, states["LAD"], states["RCA"]) == ("left-coronary", "complete", "not found")
    middle = api.Branch(curves.at(named_path(heart.trees[1], "RCA").rows, np.arange(40, 75, 0.2)))
    piece = read(mask_of(middle), tmp_path)
    assert piece.trees[0].name == "unidentified-coronary" and not api.measure(piece).segments
    assert "labels" in api.measure(piece).cases[0]["warnings"]
    for named in (
        api.rename(piece, "unidentified-coronary", "right-coronary"),
        read(mask_of(middle), tmp_path, labels={1: "RCA"}),
    ):
        assert by_vessel(api.measure(named).vessels)["RCA"]["state"] == "interrupted"


@pytest.mark.parametrize("dominance", ["right", "left"])
def test_a_long_left_main_keeps_its_ostium_and_the_dominance_is_found(monkeypatch, dominance):
    monkeypatch.setattr(simulator, "LEFT_MAIN_LENGTH_MM", (26, 2))
    hearts = [simulator.simulate_case(1, number, dominance) for number in range(6)]
    bare = [case_of(*(Tree(tuple(replace(b, name="") for b in t.branches)) for t in each.trees)) for each in hearts]
    found = []
    for heart, case in zip(hearts, api.extract(bare, anatomy="coronary"), strict=True):
        assert (
            curves.norm(case.trees[0].root_mm - heart.trees[0].root_mm) < 1 and case.trees[0].branches[0].name == "LM"
        )
        found.append(api.measure(case).segments[0]["dominance"])
    assert set(found) <= {dominance, "unknown"} and found.count(dominance) >= 5


def test_a_generated_hearts_diagonal_and_marginal_take_lesions():
    (case,) = api.generate("coronary", stenosis=["vessel=D1,severity=60,length=6", "vessel=OM1,severity=40,length=6"])
    found = {row["segment"]: row["stenosis_percent"] for row in api.measure(case).lesions if row["assessable"]}
    assert found == pytest.approx({9: 60, 12: 40}, abs=3)


def test_a_moved_reference_regrades_one_lesion():
    case = case_of(line((0, 0, 0), (100, 0, 0), radius=lambda s: narrowed((30, 0.5), (60, 0.4))(s) * (1.3 - s / 200)))
    first, second = api.measure(case, references="tree-1:30:5").lesions
    assert first["reference_diameter_mm"] == pytest.approx(3 * 1.275, abs=0.02) and "moved" in first["reason"]
    assert (first["stenosis_percent"], second["stenosis_percent"]) == pytest.approx((54.9, 40), abs=1)
    for bad, cause in (
        ("tree-1:45:5", "no lesion at 45"),
        ("LAD:30:5", "no vessel"),
        ("tree-1:30:500", "is not on"),
        ("30", "VESSEL"),
    ):
        with pytest.raises(api.InputError, match=cause):
            api.measure(case, references=bad)
