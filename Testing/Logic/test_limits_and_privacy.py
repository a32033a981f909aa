"""Huge or damaged input is served or refused in little memory, and a saved file gives away no patient."""

import gzip
import os
import stat
import tracemalloc

import nibabel
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

from PartVesselGen.Logic import api
from PartVesselGen.Logic.comparison.measures import measure_case
from PartVesselGen.Logic.extraction import vmtk, voxel_graph
from PartVesselGen.Logic.extraction.pipeline import extract_case
from PartVesselGen.Logic.formats.atomic import atomic
from PartVesselGen.Logic.generator.default.case_prior import CasePrior
from PartVesselGen.Logic.generator.model import load_model, read_tensors, write_tensors
from PartVesselGen.Logic.generator.shipped import locate_model
from PartVesselGen.Logic.measures.cohort_quantiles import private_quantiles
from PartVesselGen.Logic.runtime.devices import choose_device
from Testing.shapes import cohort, farthest, fork, line, mask_of, points_of

BRIEF = {"key_graph_epochs": 1, "segment_epochs": 1, "refinement_epochs": 1, "refinement_width": 8}


def test_a_float_mask_takes_a_byte_a_voxel(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((500, 500, 400))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)) + gzip.compress(bytes(10**7)) * 40)
    tracemalloc.start()
    with pytest.raises(api.InputError, match="empty"):
        api.read_case(tmp_path / "a.nii.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * 500 * 500 * 400


def test_a_thick_mask_is_traced_on_fewer_nodes_with_the_same_result(monkeypatch):
    volume = mask_of(
        line((0, 0, 0), (60, 9, 0), radius=8), line((30, 4, 0), (30, 4, 30), radius=0.9)
    ).cropped_and_reoriented()
    (dense,) = extract_case(volume, "voxel").trees
    monkeypatch.setattr(voxel_graph, "DENSE_NODES", 1000)
    monkeypatch.setattr(voxel_graph, "MAX_NODES", np.count_nonzero(volume.labels) // 2)
    (sparse,) = extract_case(volume, "voxel").trees
    assert len(sparse.tips_mm) == len(dense.tips_mm) == 2 and farthest(points_of(sparse), points_of(dense)) < 1.5
    assert np.median(sparse.branches[0].radii_mm) == pytest.approx(np.median(dense.branches[0].radii_mm), rel=0.02)
    monkeypatch.setattr(voxel_graph, "MAX_NODES", 1000)
    with pytest.raises(api.InputError, match=r"limit is 1,000.*zarr"):
        extract_case(volume, "voxel")


def test_vmtk_gives_the_same_spheres_when_a_large_wall_is_split(monkeypatch):
    volume, calls, call = mask_of(fork()).cropped_and_reoriented(), [], vmtk.worker.call
    (whole,) = extract_case(volume, "vmtk").trees
    monkeypatch.setattr(vmtk, "MAX_WALL_POINTS", 500)
    monkeypatch.setattr(vmtk.worker, "call", lambda *given, **named: calls.append(1) or call(*given, **named))
    (split,) = extract_case(volume, "vmtk").trees
    assert len(calls) > 2 and split.rows[:, :4] == pytest.approx(whole.rows[:, :4], abs=0.05)


@pytest.mark.parametrize(
    ("far", "cause"), [("1e9", "stray point"), ("3000", "stray point"), ("1e300", "absurdly large")]
)
def test_a_stray_point_is_named(far, cause, tmp_path):
    (tmp_path / "a.swc").write_text(f"1 0 0 0 0 1 -1\n2 0 10 0 0 1 1\n3 0 {far} 0 0 1 2\n")
    with pytest.raises(api.InputError, match=cause):
        api.export(tmp_path / "a.swc", tmp_path / "out", "stl")


def test_a_case_too_long_for_its_radii_gets_no_surface():
    with pytest.raises(api.InputError, match="too long"):
        api.tree_surface(api.Tree((line((0, 0, 0), (1e9, 0, 0), step=1e8),)))


@pytest.mark.parametrize("has_fingerprint", [True, False])
@pytest.mark.parametrize("place", [0.3, 0.6, 0.9])
def test_a_model_with_a_hole_of_zeros_is_refused(has_fingerprint, place, tmp_path):
    tensors, header = read_tensors(locate_model("cerebral"))
    write_tensors(
        path := tmp_path / "a", tensors, {k: v for k, v in header.items() if has_fingerprint or k != "fingerprint"}
    )
    assert load_model(path).fingerprint == header["fingerprint"]
    with path.open("r+b") as file:
        file.seek(int(place * (path.stat().st_size - 2**16)))
        file.write(bytes(2**16))
    with pytest.raises(api.InputError, match="damaged"):
        load_model(path)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        *(
            ("settings", key, 10**6)
            for key in ("key_graph_width", "key_graph_latent", "segment_width", "segment_layers")
        ),
        ("settings", "segment_latent", 19),
        ("settings", "recipe", "other"),
        ("layouts", "slots", [[3, 0, ""]] * 10**4),
        ("layouts", "seen", [[99]]),
        ("layouts", "counts", [0]),
        ("card", "cohort", {}),
        ("card", "trained_on", None),
        ("card", "reference", {"cases": 3, "traits": {"x": [40, 1]}, "kinds": {}}),
    ],
)
def test_a_models_header_is_checked_before_anything_is_built(part, key, value, tmp_path):
    tensors, header = read_tensors(locate_model("cerebral"))
    write_tensors(tmp_path / "a", tensors, header | {part: header[part] | {key: value}})
    with pytest.raises(api.InputError, match="damaged"):
        load_model(tmp_path / "a")


@pytest.mark.parametrize("size", ["key_graph_width", "key_graph_latent", "segment_width", "segment_layers"])
def test_networks_that_cannot_be_trained_are_refused_before_the_cases_are_read(size, tmp_path):
    with pytest.raises(api.InputError, match="networks would have over"):
        api.train(tmp_path / "absent", tmp_path / "a", **{size: 10**6})


def numbers_in(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, float) else [number for part in parts for number in numbers_in(part)]


@pytest.mark.parametrize("count", [2, 11])
def test_a_model_holds_no_patients_own_measures(count, tmp_path):
    cases = [case.transformed(np.eye(3) * (1.0123 + number / 97)) for number, case in enumerate(cohort(count))]
    api.train(cases, path := tmp_path / "a", **BRIEF)
    tensors, header = read_tensors(path)
    assert ("reference" in header["card"]) == (count == 11)
    own = np.array([(tree.length_mm, tree.span_mm) for case in cases for tree in case.trees]).ravel()
    assert not np.isclose(np.array(numbers_in(header["card"]["cohort"]))[:, None], own, rtol=1e-6).any()
    for trait, (known, *quantiles) in header["card"].get("reference", {"traits": {}})["traits"].items():
        values = [each.value for case in cases for each in measure_case(case) if each.name == trait]
        assert known >= 10 or not quantiles
        assert (
            len(set(values)) < count
            or not np.isclose(np.array(quantiles)[:, None], [min(values), max(values)], 1e-4).any()
        )
    log_tips = tensors["key_graphs.outlines.quantiles"][:, 0].numpy()
    assert count > 2 or np.allclose(np.diff(log_tips, 2), 0, atol=1e-5)
    assert api.compare(cases[0], path, count=12).report["cohort"]["cases"] == (11 if count == 11 else 12)


@given(st.integers(0, 10**6), st.integers(10, 200))
def test_private_quantiles_rise_and_do_not_depend_on_the_extremes(seed, count):
    values, scores = np.sort(np.random.default_rng(seed).lognormal(size=count)), np.linspace(-3, 3, 25)
    quantiles = private_quantiles(values, scores)
    assert (np.diff(quantiles) > 0).all() and not np.isin(quantiles, values).any()
    assert private_quantiles(np.array([-99, *values[1:-1], 999]), scores) == pytest.approx(quantiles)


@pytest.mark.parametrize("count", [12, 40])
def test_private_quantiles_cover_new_cases_about_as_they_say(count):
    random = np.random.default_rng(0)
    ranges = np.array([private_quantiles(random.normal(size=count), ndtri([0.05, 0.95])) for _ in range(2000)])
    new = random.normal(size=len(ranges))
    assert 0.8 < ((ranges[:, 0] < new) & (new < ranges[:, 1])).mean() < 0.93


def test_the_voxels_of_what_is_pruned_are_not_saved(tmp_path):
    other = line((0, 40, 0), (30, 40, 0), radius=2)
    case = extract_case(mask_of(fork(), other).cropped_and_reoriented(), "voxel")
    tree = min(case.trees, key=lambda tree: tree.rows[:, 1].mean())
    rest = api.prune(case, next(each.name for each in case.trees if each is not tree))
    branch = next(number for number, each in enumerate(tree.branches) if each.points_mm[-1, 1] < -10)
    api.prune(rest, tree.name, branch).save(tmp_path / "a.vtp")
    mask = api.read_case(tmp_path / "a.vtp").mask
    voxels, kept = mask.indices() @ mask.axes_mm + mask.origin_mm, mask_of(*fork().branches[:2])
    assert farthest(voxels, kept.to_mm(np.argwhere(kept.labels))) < 1.5
    assert len(voxels) == pytest.approx(np.count_nonzero(kept.labels), rel=0.05)


def test_a_model_file_is_neither_mapped_nor_private_nor_read_only(tmp_path):
    """On Windows, a mapped or read-only file cannot be replaced, and a private folder's files stay private."""
    with atomic(tmp_path / "a") as scratch:
        scratch.touch()
        (plain := tmp_path / "plain").mkdir()
        assert scratch.parent.stat().st_mode == plain.stat().st_mode
    plain.chmod(0o555 if os.getuid() == 0 else 0o755)
    write_tensors(path := plain / "model", {"weights": torch.ones(9999)}, {})
    tensors, _ = read_tensors(path)
    mapped = [each.path for each in psutil.Process().memory_maps()]
    assert str(path) not in mapped and tensors["weights"].sum() == 9999 and path.stat().st_mode & stat.S_IWUSR


def test_mps_is_a_device_where_torch_has_it(monkeypatch):
    for is_available in True, False:
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda is_available=is_available: is_available)
        if is_available:
            assert choose_device("mps").type == "mps" and len(api.generate("coronary", device="mps")) == 1
        else:
            with pytest.raises(api.InputError, match="finds no device"):
                choose_device("mps")


def test_a_tree_that_one_patient_alone_has_is_not_kept_in_the_prior():
    summary = np.array([[np.log(7), 3.38, 13.7, -2.63, 28.63, 7.11, -56.26, 0.31, 0.62, 0.93, 0.44]])
    prior = CasePrior(1, summary.size, covariates=0)
    prior.fit(summary, np.array([0]), np.array([0]), np.zeros((1, 0)))
    medians = prior.quantiles[0, :, 4].numpy()
    assert medians[1:7].tolist() == [3, 14, -3, 29, 7, -56] and np.abs(medians - summary).min() > 0.004
