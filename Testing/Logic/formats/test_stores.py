import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from PartVesselGen.Logic import api
from PartVesselGen.Logic.extraction.blockwise import extract_blockwise
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.formats.blocks import serial_map
from PartVesselGen.Logic.formats.chunked_volume import open_chunked
from PartVesselGen.Logic.formats.images import to_image, write_label_volume
from PartVesselGen.Logic.formats.ome_zarr import create_store
from Testing.shapes import farthest, fork, line, mask_of, points_of, random_tree


def store(path, volume):
    create_store(path, volume.labels.shape, volume.labels.dtype.name, volume).write((0, 0, 0), volume.labels)
    return open_chunked(path)


def write_slices(folder, values, numbers=None, **options):
    folder.mkdir()
    for number, plane in zip(numbers or range(8, 8 + len(values)), values, strict=True):
        tifffile.imwrite(folder / f"25um_slice{number}.TIF", plane, **options)
    return folder


@pytest.fixture(scope="module")
def volume():
    return mask_of(fork(), spacing=(0.5, 0.4, 0.6), axes=Rotation.random(rng=1).as_matrix())


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nii", "a.nrrd", "packed.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_a_file_becomes_a_store_with_the_same_voxels_in_the_same_place(name, volume, tmp_path, monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.formats.ome_zarr.SLAB_BYTES", 100_000)
    scan = replace(volume, labels=(volume.labels * np.arange(volume.labels.shape[2]) * 7 - 300).astype(np.int16))
    sitk.WriteImage(to_image(scan), tmp_path / name, useCompression=name.startswith("packed"))
    stored = open_chunked(api.export(tmp_path / name, tmp_path / "out", "zarr").files[0])
    assert (stored[np.s_[:, :, :]] == scan.labels).all() and stored.dtype == "int16"
    assert stored.axes_mm == pytest.approx(scan.axes_mm, abs=1e-5) and stored.origin_mm == pytest.approx(
        scan.origin_mm, abs=1e-4
    )


def test_a_volume_that_is_too_large_is_refused_from_its_header_with_the_command_that_works(
    volume, cli, tmp_path, monkeypatch
):
    write_label_volume(volume, tmp_path / "organ.nii.gz")
    monkeypatch.setattr("PartVesselGen.Logic.formats.volume_file.MAX_VOXELS", 1000)
    status, _, errors = cli("extract", tmp_path / "organ.nii.gz", "--out", tmp_path / "lines")
    assert status == 2 and "export on it with --format zarr" in errors
    assert cli("export", tmp_path / "organ.nii.gz", "--format", "zarr", "--out", tmp_path / "stores")[0] == 0
    for status in ("done", "skipped"):
        (row,) = json.loads(cli("extract", tmp_path / "stores", "--out", tmp_path / "lines", "--json")[1])["cases"]
        assert (row["case"], row["tips"], row["status"]) == ("organ", 2, status)
    assert farthest(points_of(*api.read_case(tmp_path / "lines" / "organ.vtp").trees), points_of(fork())) < 1.5


def test_a_cut_off_file_leaves_no_store_and_a_users_store_is_kept(volume, tmp_path):
    write_label_volume(volume, path := tmp_path / "a.nii")
    (tmp_path / "mine" / "a.ome.zarr" / "0").mkdir(parents=True)
    with pytest.raises(api.InputError, match="already there"):
        api.export(path, tmp_path / "mine", "zarr")
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(api.InputError, match="cut off"):
        api.export(path, tmp_path / "out", "zarr")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_tiff_slices_are_read_in_the_order_of_their_numbers(compression, volume, tmp_path):
    folder = write_slices(tmp_path / "stack", volume.labels * 255, compression=compression)
    with pytest.raises(api.InputError, match="`voxel_mm`"):
        api.read_case(folder)
    case = api.read_case(folder, voxel_mm=(0.6, 0.4, 0.5))
    assert case.name == "stack" and case.trees[0].length_mm == pytest.approx(70, abs=2)
    stored = open_chunked(api.export(folder, tmp_path / "out", "zarr", voxel_mm=0.5).files[0])
    assert (stored[np.s_[:, :, :]] == volume.labels * 255).all()


def test_a_folder_of_masks_with_screenshots_is_no_stack(volume, tmp_path):
    write_label_volume(volume, write_slices(tmp_path / "masks", np.ones((3, 9, 9), np.uint8)) / "a.nrrd")
    assert [row["case"] for row in api.measure(tmp_path / "masks", method="voxel").cases] == ["a"]


def test_voxel_size_is_for_unsized_volumes_alone_and_follows_the_axes_names(volume, tmp_path):
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    image = {"multiscales": [{"axes": [{"name": name} for name in "xyz"], "datasets": [level]}]}
    root = zarr.create_group(tmp_path / "a.zarr", attributes={"bioformats2raw.layout": 3})
    root.create_group("0", attributes=image).create_array("0", data=volume.labels)
    assert open_chunked(tmp_path / "a.zarr", (1, 2, 3)).spacing_mm.tolist() == [1, 2, 3]
    assert open_chunked(store(tmp_path / "b.zarr", volume).path, (9, 9, 9)).spacing_mm == pytest.approx(
        volume.spacing_mm
    )
    with pytest.raises(api.InputError, match="`units` is for files"):
        api.export(tmp_path / "a.zarr", tmp_path / "out", "zarr", voxel_mm=25, units="um")


def test_a_store_of_specks_is_refused(volume, tmp_path):
    speck = np.zeros((9, 9, 9), np.uint8)
    speck[4, 4, 4] = 1
    with pytest.raises(api.InputError, match="only specks"):
        api.read_case(store(tmp_path / "a.zarr", replace(volume, labels=speck)).path)


def test_a_mended_stack_leaves_no_unfinished_copy(tmp_path):
    folder = write_slices(tmp_path / "stack", np.ones((4, 9, 9), np.uint8))
    whole = (last := folder / "25um_slice11.TIF").read_bytes()
    last.write_bytes(whole[:40])
    with pytest.raises(api.InputError, match="cut off"):
        api.export(folder, tmp_path / "out", "zarr", voxel_mm=1)
    last.write_bytes(whole)
    api.export(folder, tmp_path / "out", "zarr", voxel_mm=1)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [".partvesselgen", "stack.ome.zarr"]


def test_a_faulty_stack_names_its_fault(tmp_path):
    planes = np.ones((4, 9, 9), np.uint8)
    with pytest.raises(api.InputError, match="skip or repeat a number after 3"):
        api.read_case(write_slices(tmp_path / "gap", planes, [1, 2, 3, 5]), voxel_mm=1)
    last = write_slices(tmp_path / "odd", planes) / "25um_slice11.TIF"
    tifffile.imwrite(last, planes[0, 1:])
    with pytest.raises(api.InputError, match=r"slice11\.TIF: its size"):
        api.read_case(last.parent, voxel_mm=1)
    last.write_bytes(last.read_bytes()[:40])
    with pytest.raises(api.InputError, match=r"slice11\.TIF: it is cut off"):
        api.read_case(last.parent, voxel_mm=1)


def test_another_programs_store_has_its_units_and_no_channels(volume, tmp_path):
    axes = [{"name": "t"}, {"name": "c"}, *({"name": name, "unit": "micrometer"} for name in "zyx")]
    level = {"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 500, 400, 600]}]}
    group = zarr.create_group(
        tmp_path / "b.zarr", attributes={"ome": {"multiscales": [{"axes": axes, "datasets": [level]}]}}
    )
    group.create_array("s0", data=volume.labels[None, None])
    assert api.read_case(tmp_path / "b.zarr").trees[0].length_mm == pytest.approx(70, abs=2)
    assert api.read_case(tmp_path / "b.zarr", labels={1: "LAD"}, method="voxel").trees[0].branches[0].name == "LAD"
    group.create_array("s0", data=np.stack([volume.labels] * 2)[None], overwrite=True)
    with pytest.raises(api.InputError, match="several channels"):
        api.read_case(tmp_path / "b.zarr")


@settings(max_examples=3)
@given(st.integers(0, 10**6), st.integers(20, 48))
def test_blocks_of_any_size_give_the_centerlines_of_the_whole(tmp_path_factory, seed, edge):
    volume = mask_of(random_tree(np.random.default_rng(seed)), line((30, 0, 0), (30, 0, 25)), spacing=(0.4,) * 3)
    whole = extract_case(volume.cropped_and_reoriented(), "voxel")
    joined = extract_blockwise(store(tmp_path_factory.mktemp("blocks") / "a.zarr", volume), None, serial_map(), edge)
    assert len(joined.pieces) == len(whole.pieces) and joined.quality.mask_covered > 0.98
    assert sum(t.length_mm for t in joined.pieces) == pytest.approx(sum(t.length_mm for t in whole.pieces), rel=0.03)
    assert farthest(points_of(*joined.pieces), points_of(*whole.pieces)) < 2


def test_a_thick_vessel_along_a_face_and_a_ring_across_faces_are_traced_once(tmp_path):
    turns = np.linspace(0, 2 * np.pi, 60)
    ring = line(*np.column_stack([30 + 14 * np.cos(turns), 14 * np.sin(turns), 0 * turns + 16]))
    volume = mask_of(line((0, 0, 0), (60, 0, 0), radius=6), ring)
    face = int(np.rint(volume.to_indices(np.zeros(3))[1]))
    case = extract_blockwise(store(tmp_path / "a.zarr", volume), 0, serial_map(), face)
    assert sorted(tree.length_mm for tree in case.pieces) == pytest.approx([60, 88], abs=4)
    assert [len(tree.tips_mm) for tree in case.pieces] == [1, 1]


def test_a_stored_scan_is_segmented_as_it_is_in_memory(segmenter, tmp_path, monkeypatch):
    monkeypatch.setattr("PartVesselGen.Logic.runtime.executor.Executor.map", lambda _, *call: serial_map()(*call))
    monkeypatch.setattr("PartVesselGen.Logic.formats.ome_zarr.CHUNK", 8)
    monkeypatch.setattr("PartVesselGen.Logic.segmentation.blockwise.BLOCK_SIDE", 16)
    scan = shutil.copy(min(segmenter.images.iterdir()), tmp_path / "a.nii.gz")
    api.segment(scan, segmenter.model, tmp_path / "memory")
    report = api.segment(
        api.export(scan, tmp_path, "zarr").files, segmenter.model, tmp_path / "blocks", probabilities=True
    )
    assert api.score(report.files[0], tmp_path / "memory" / "a.nii.gz").scores["dice"] > 0.93
    assert api.score(report.files[1], report.files[0]).scores["auc"] > 0.99
    assert sorted(path.name for path in (tmp_path / "blocks").iterdir()) == [
        ".partvesselgen",
        "a.ome.zarr",
        "probabilities",
    ]
