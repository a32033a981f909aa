import gzip
import struct
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from PartVesselGen.Logic import api
from PartVesselGen.Logic.formats.images import write_label_volume
from PartVesselGen.Logic.formats.reading import FileOptions, read_file
from Testing.shapes import fork, mask_of


@pytest.fixture(scope="module")
def volume():
    return mask_of(fork(), spacing=(0.5, 0.6, 0.7))


@pytest.fixture
def clean(volume, tmp_path):
    write_label_volume(volume, tmp_path / "clean.nii")
    return tmp_path / "clean.nii"


def assert_same(path, clean, **options):
    got, wanted = api.read_case(path, method="voxel", **options), api.read_case(clean, method="voxel")
    np.testing.assert_allclose(got.trees[0].rows, wanted.trees[0].rows, atol=0.05)


@pytest.mark.parametrize("order", ["RAS", "LPS", "PIL", "SRA"])
@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mha"])
def test_flipped_or_permuted_axes_give_the_same_anatomy(order, suffix, clean, tmp_path):
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(clean), order), tmp_path / f"a.{suffix}")
    assert_same(tmp_path / f"a.{suffix}", clean)


def test_a_nifti_written_without_itk_is_in_ras_even_if_slightly_skewed(volume, tmp_path):
    header = bytearray(352)
    struct.pack_into(
        "<i36x8h14x2h2x8ff", header, 0, 348, 3, *volume.labels.shape, 1, 1, 1, 1, 2, 8, 1, 0.5, 0.6, 0.7, *[1] * 4, 352
    )
    affine = np.column_stack([volume.axes_mm.T + np.eye(3, k=1) * 0.002, volume.origin_mm])
    struct.pack_into("<h24x12f16x4s", header, 254, 1, *affine.ravel(), b"n+1")
    (tmp_path / "a.nii").write_bytes(header + volume.labels.tobytes("F"))
    (tree,) = api.read_case(tmp_path / "a.nii", method="voxel").trees
    assert sorted(tree.tips_mm.tolist(), key=lambda tip: tip[1]) == pytest.approx(
        np.array([[40, -15, 0], [40, 15, 0]]), abs=0.8
    )


@pytest.mark.parametrize(
    "store",
    [
        lambda x: x * np.uint8(255),
        lambda x: x * np.float32(0.9999),
        lambda x: np.where(x, 1.0, np.nan),
        lambda x: x * np.float32(0.9882),
        lambda x: x * np.float32(0.004),
        lambda x: 2 * x.astype(np.int8) - 1,
        lambda x: -x.astype(np.int8),
        lambda x: x.astype(np.int8) - 1,
        lambda x: 2 - x,
        lambda x: np.where(x, 300.5, -1024),
        lambda x: x * (1000 + np.arange(len(x), dtype=np.int16) // 9)[:, None, None],
    ],
)
def test_labels_stored_in_other_ways_give_the_same_result(store, volume, clean, tmp_path, monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.formats.volume_file.SLAB_VOXELS", 2000)
    write_label_volume(replace(volume, labels=store(volume.labels)), tmp_path / "a.nrrd")
    assert_same(tmp_path / "a.nrrd", clean)


@pytest.mark.parametrize("name", ["A.NII.GZ", "b.Nii.Gz", "Zoë Müller (2).nii.gz", "a.b.c.nii.gz"])
def test_odd_names_give_the_same_result(name, clean, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(clean.read_bytes()))
    assert_same(tmp_path / name, clean)


def test_a_gzipped_file_is_not_confused_with_its_unzipped_namesake(clean, volume, tmp_path):
    write_label_volume(replace(volume, origin_mm=volume.origin_mm + 50, labels=volume.labels[::-1]), tmp_path / "b.nii")
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress(clean.read_bytes()))
    assert_same(tmp_path / "b.nii.gz", clean)


def test_a_volume_with_a_single_time_point_is_read(clean, tmp_path):
    sitk.WriteImage(sitk.JoinSeries([sitk.ReadImage(clean)]), tmp_path / "a.nii.gz")
    assert_same(tmp_path / "a.nii.gz", clean)


def test_centimetres_are_scaled_when_said(volume, clean, tmp_path):
    write_label_volume(
        replace(volume, axes_mm=volume.axes_mm / 10, origin_mm=volume.origin_mm / 10), tmp_path / "a.mha"
    )
    assert_same(tmp_path / "a.mha", clean, units="cm")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda x, noise: x * 0, "empty"),
        (lambda x, noise: (x * 400 + noise * 50 - 100).astype(np.int16), "grey"),
        (lambda x, noise: (x * 150 + noise * 50).astype(np.uint8), "grey"),
        (lambda x, noise: x * noise, "grey"),
        (lambda x, noise: (noise > 0.9995).astype(np.uint8), "specks"),
    ],
)
def test_what_is_not_a_mask_is_refused_with_its_cause(make, cause, volume, tmp_path):
    labels = make(volume.labels.astype(int), np.random.default_rng(0).random(volume.labels.shape))
    write_label_volume(replace(volume, labels=labels), tmp_path / "a.nrrd")
    with pytest.raises(api.InputError, match=cause):
        api.read_case(tmp_path / "a.nrrd")


def test_a_huge_volume_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.nrrd").write_text("NRRD0004\ntype: uchar\ndimension: 3\nsizes: 2000 2000 2000\nencoding: raw\n\n0")
    with pytest.raises(api.InputError, match="limit"):
        api.read_case(tmp_path / "a.nrrd")


def test_a_segment_of_a_layered_segmentation_is_chosen_by_name(volume, clean, tmp_path):
    image = sitk.ReadImage(clean)
    layered = sitk.Compose(image * 0 + 3, image * 3)
    for number, name in enumerate(["Heart", "Artère"]):
        for key, value in {"Name": name, "Layer": number, "LabelValue": 3}.items():
            layered.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(layered, tmp_path / "a.seg.nrrd")
    assert_same(tmp_path / "a.seg.nrrd", clean, segments="artère")
    for segments in ((), "Aorta"):
        with pytest.raises(api.InputError, match="'Heart', 'Artère'"):
            api.read_case(tmp_path / "a.seg.nrrd", segments=segments)


def test_slicers_own_segmentation_has_the_right_lung_on_the_right(data):
    def middle(name):
        volume = read_file(data / "formats" / "SegmentationOverlapping.seg.nrrd", FileOptions(segments=(name,)))
        return volume.to_mm(np.argwhere(volume.labels).mean(axis=0))

    assert middle("right lung")[0] > 30 and middle("left lung")[0] < -30
    assert np.abs(middle("overlapping sphere")).max() < 400


@pytest.mark.parametrize("name", ["a.nrrd", "a.mhd", "a.seg.nrrd"])
def test_a_large_file_is_streamed_with_the_same_result(name, clean, tmp_path, monkeypatch):
    image = sitk.Cast(sitk.ReadImage(clean), sitk.sitkInt16)
    if name == "a.seg.nrrd":
        image = sitk.Compose(image * 0, image * 3)
        for key, value in {"Name": "vessel", "Layer": "1", "LabelValue": "3"}.items():
            image.SetMetaData(f"Segment0_{key}", value)
    sitk.WriteImage(image, tmp_path / name, useCompression=name != "a.mhd")
    for limit in "STREAMED_BYTES", "MAX_ARRAY_BYTES":
        monkeypatch.setattr(f"PartVesselGen.Logic.formats.nrrd_metaimage.{limit}", 0)
    assert_same(tmp_path / name, clean)


def test_a_store_whose_background_is_not_zero_is_read_right_or_refused(volume, tmp_path):
    for name, labels in {"signed": 2 * volume.labels.astype(np.int8) - 1, "shifted": 2 - volume.labels}.items():
        write_label_volume(replace(volume, labels=labels), tmp_path / f"{name}.nrrd")
    api.export(tmp_path, tmp_path / "stores", "zarr")
    assert len(api.read_case(tmp_path / "stores" / "signed.ome.zarr").trees[0].tips_mm) == 2
    with pytest.raises(api.InputError, match="background"):
        api.read_case(tmp_path / "stores" / "shifted.ome.zarr")


def test_a_header_whose_voxel_file_is_missing_says_so(clean, tmp_path):
    sitk.WriteImage(sitk.ReadImage(clean), tmp_path / "a.mhd")
    (tmp_path / "a.raw").unlink()
    with pytest.raises(api.InputError, match=r"a\.raw, which is missing"):
        api.read_case(tmp_path / "a.mhd")


@pytest.mark.parametrize(("background", "vessel"), [(-1, 1), (1, 2), (2, 1), (0, -1)])
def test_a_vessel_that_fills_most_of_its_crop_is_not_taken_for_background(background, vessel, tmp_path):
    inside = np.broadcast_to(np.hypot(*np.mgrid[-6:7, -6:7]) < 6.5, (50, 13, 13))
    sitk.WriteImage(sitk.GetImageFromArray(np.where(inside, vessel, background).astype(np.int8)), tmp_path / "a.nrrd")
    assert np.count_nonzero(read_file(tmp_path / "a.nrrd", FileOptions()).labels) == inside.sum() > inside.size / 2


def test_a_unit_that_is_no_length_stops_only_the_commands_that_can_be_given_one(clean, tmp_path):
    sitk.WriteImage(sitk.ReadImage(clean), path := tmp_path / "a.nrrd")
    path.write_bytes(path.read_bytes().replace(b"kinds:", b'space units: "pixel" "pixel" "pixel"\nkinds:', 1))
    with pytest.raises(api.InputError, match=r"'pixel'.*`units`"):
        api.read_case(path)
    assert_same(path, clean, units="mm")
    assert api.score(path, clean).scores["dice"] == 1
