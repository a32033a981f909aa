from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import to_image
from PartVesselGen.Logic.formats.labels import SCHEMES
from PartVesselGen.Logic.formats.segment_names import labelled_by_names
from PartVesselGen.Logic.scene.inputs import save_input
from PartVesselGen.Logic.scene.standalone import StandaloneScene
from PartVesselGen.Logic.vessels import LabelVolume
from PartVesselGen.Logic.vessels.volume import SegmentName
from Testing.dicom import write_dicom_seg
from Testing.shapes import fork, mask_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def named(*labels, scheme="scct", code=(), is_chosen=False):
    """The vessel name and the new value of each segment."""
    segments = [SegmentName(value, label, code, is_chosen) for value, label in enumerate(labels, 1)]
    values = np.arange(1, len(labels) + 1).reshape(-1, 1, 1)
    volume, table = labelled_by_names(
        LabelVolume(values, np.eye(3), np.zeros(3), segment_names=segments), SCHEMES[scheme]
    )
    return [(table[value], value) for value in volume.labels.ravel()]


@pytest.mark.parametrize(
    ("vessel", "spellings"),
    [
        ("LM", "LM,LMCA,Left Main,left_main_coronary_artery,LeftMainStem,LM (simulated)"),
        ("LAD", "lad,Left Anterior Descending Artery,LAD lumen,RIVA,p-LAD,mLAD,LAD_dist,Proximal LAD"),
        ("LCx", "LCX,Cx,LCx,left circumflex,Circumflex Coronary Artery,pCx,d-LCX,mid and distal LCx"),
        ("RCA", "RCA,Right Coronary Artery,p-RCA,Mid Right Coronary Artery,right coronary artery distal"),
        ("D1", "D1,1st Diagonal,first diagonal branch,Diag 1,LAD_D1"),
        ("OM2", "OM2,OM 2,2nd obtuse marginal"),
        ("R-PDA", "R-PDA,RPDA,PDA,right posterior descending artery"),
        ("L-PDA", "L-PDA,LPDA,PDA left"),
        ("R-PLB", "RPLB,R-PLB,RPL"),
        ("L-PLB", "LPLB,left posterolateral branch"),
        ("RI", "RI,Ramus,ramus intermedius,Intermediate artery"),
    ],
)
def test_the_usual_spellings_name_their_artery(vessel, spellings):
    assert {name for name, _ in named(*spellings.split(","))} == {vessel}


def test_parts_keep_their_scct_numbers_and_minor_branches_are_unnamed_vessels():
    assert named("dLAD", "p-RCA", "D3", "Tertiary") == [("LAD", 8), ("RCA", 1), ("", 19), ("", 19)]
    assert named("ICA left", "R_Pcom", "ba", scheme="topcow") == [("L-ICA", 6), ("R-Pcom", 8), ("BA", 1)]


@pytest.mark.parametrize("other", ["LAD plaque", "Left coronary artery", "Left ventricle", "Segment_2"])
def test_a_segment_that_names_no_artery_is_a_vessel_only_if_it_was_chosen(other):
    with pytest.raises(api.InputError, match=f"no vessel named '{other}'"):
        named("LM", other)
    assert named("LM", other, is_chosen=True) == [("LM", 5), ("", 19)]


def test_counted_names_say_nothing_but_those_of_an_imported_label_map_keep_its_values():
    with pytest.raises(api.InputError, match="numbers do not say"):
        named("Segment_1", "Segment_2", "Segment_3")
    assert named("Segment_1", "Segment_5", "Segment_11") == [("RCA", 1), ("LM", 5), ("LCx", 11)]


def test_a_code_names_a_segment_in_any_scheme_and_may_not_contradict_its_label():
    assert named("a", code=("SCT", "91748002", "")) == [("LAD", 7)]
    assert named("a", code=("SRT", "T-43107", "")) == [("LM", 5)]
    assert named("a", code=("BARI", "15", "1st Diagonal Coronary Artery")) == [("D1", 9)]
    with pytest.raises(api.InputError, match="'RCA' is coded as the LAD"):
        named("RCA", code=("SCT", "91748002", ""))


@pytest.fixture(scope="module")
def left_tree():
    """The values 1, 2 and 3 are the LCx, the LAD and the left main."""
    mask = mask_of(fork(), spacing=(0.7, 0.7, 0.7))
    right, anterior, _ = np.moveaxis(mask.to_mm(np.moveaxis(np.indices(mask.labels.shape), 0, -1)), -1, 0)
    return replace(mask, labels=(mask.labels * np.select([right < 20, anterior > 0], [3, 2], 1)).astype(np.uint8))


def assert_named_right(item, **options):
    case = api.read_case(item, labels="scct", method="voxel", **options)
    middles_mm = {branch.name: branch.points_mm.mean(axis=0) for branch in case.trees[0].branches}
    assert middles_mm.keys() == {"LM", "LAD", "LCx"}
    assert middles_mm["LM"][0] < 20 and middles_mm["LAD"][1] > 3 and middles_mm["LCx"][1] < -3
    assert not case.segment_starts_mm  # An artery that is labelled as a whole is not all proximal.


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_a_dicom_seg_is_named_by_its_labels_and_codes(kind, left_tree, tmp_path):
    types = {"Segment 3": codes.SCT.LeftMainCoronaryArtery}
    write_dicom_seg(tmp_path / "SEG0001", left_tree, ["Circumflex", "LAD", "Segment 3"], kind, types)
    assert_named_right(tmp_path / "SEG0001")


@pytest.mark.parametrize("has_padding_value", [True, False])
def test_a_label_map_seg_with_one_vessel_is_read(has_padding_value, left_tree, tmp_path):
    write_dicom_seg(tmp_path / "a.dcm", replace(left_tree, labels=left_tree.labels.clip(0, 1)), ["vessel"], "LABELMAP")
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    assert dataset.SegmentSequence[0].SegmentLabel == "Background"
    if not has_padding_value:
        dataset.pop("PixelPaddingValue", None)
    dataset.save_as(tmp_path / "a.dcm")
    assert len(api.read_case(tmp_path / "a.dcm", method="voxel").trees[0].tips_mm) == 2


def test_slicers_segments_are_named_alike_from_the_file_the_node_and_the_panels_copy(left_tree, tmp_path):
    layers = [to_image(replace(left_tree, labels=np.uint8(left_tree.labels == value))) for value in (1, 2, 3)]
    image = sitk.Compose(layers)
    for index, name in enumerate(["Cx", "LAD", "Tronc commun é"]):
        for key, value in {"ID": f"s{index}", "Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    entry = "List~SCT^123037004^Anatomical Structure~SCT^3227004^Left main~^^~Anatomic codes~^^~^^"
    image.SetMetaData("Segment2_Tags", f"Segmentation.Status:inprogress|TerminologyEntry:{entry}|")
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    assert_named_right(tmp_path / "a.seg.nrrd")

    standalone = StandaloneScene()
    node = standalone.scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "b")
    storage = standalone.scene.AddNewNodeByClass("vtkMRMLSegmentationStorageNode")
    storage.SetFileName(str(tmp_path / "a.seg.nrrd"))
    storage.ReadData(node)
    assert_named_right(node)
    assert_named_right(save_input(node, tmp_path, ["s0", "s1", "s2"]))
