"""Scores of arrays: shapes whose answers are known on paper, and SciPy and scikit-learn on whole volumes."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import euler_number
from skimage.morphology import skeletonize
from sklearn import metrics

from PartVesselGen.Logic.scoring.centerlines import SKELETON_HALO_VOXELS
from PartVesselGen.Logic.scoring.runs import Runs
from PartVesselGen.Logic.scoring.scores import score_arrays
from PartVesselGen.Logic.scoring.thinning import thinned

CUBIC = (1, 1, 1)
FROM_SKELETONS = ("cldice", "recall_by_radius")


def box(shape, *index):
    mask = np.zeros(shape, np.uint8)
    mask[index] = 1
    return mask


def tube(shape, centre, radius):
    _, rows, columns = np.indices(shape)
    return (np.hypot(rows - centre[0], columns - centre[1]) <= radius).astype(np.uint8)


def exact(scores):
    return {key: None if value != value else value for key, value in scores.items() if key not in FROM_SKELETONS}


def directed(source, target, spacing):
    source, target = (mask & ~ndimage.binary_erosion(mask) for mask in (source, target))
    return ndimage.distance_transform_edt(~target, spacing)[source]


def test_half_a_line_has_the_scores_worked_out_on_paper():
    scores = score_arrays(box((10, 3, 3), np.s_[:5], 1, 1), 7 * box((10, 3, 3), np.s_[:], 1, 1), (2, 1, 1), [4])
    # The five missed voxels lie 2, 4, 6, 8 and 10 mm from the prediction.
    expected = {"dice": 2 / 3, "cldice": 2 / 3, "sensitivity": 0.5, "specificity": 1, "precision": 1}
    expected |= {"assd_mm": 30 / 15, "assd_mean_of_directions_mm": 1.5, "volume_difference": 0.5, "reference_mm3": 20}
    expected |= {"hd95_mm": 9.1, "hd95_from_reference_mm": 9.1, "hd95_from_predicted_mm": 0, "voxel_mm": 2}
    expected |= {"nsd_0_voxels": 10 / 15, "nsd_1_voxel": 11 / 15, "nsd_4_mm": 12 / 15}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert math.isnan(scores["auc"])


@given(st.integers(0, 10_000), st.sampled_from([0.01, 0.2, 0.5, 0.85]), st.integers(4, 9))
def test_blocks_of_any_size_agree_with_libraries_on_the_whole_volume(seed, share, edge):
    random = np.random.default_rng(seed)
    shape, spacing = random.integers(6, 13, 3), random.uniform(0.2, 2, 3)
    predicted, truth = random.random((2, *shape)) < share
    predicted[:, : random.integers(6)] = False
    predicted[-1, -1, -1] = truth[0, 0, 0] = True
    scores = score_arrays(predicted, truth, spacing, [1.3], edge=edge)
    assert exact(scores) == exact(score_arrays(predicted, truth, spacing, [1.3]))
    out, back = directed(predicted, truth, spacing), directed(truth, predicted, spacing)
    pooled = np.concatenate([out, back])
    expected = {
        "assd_mm": pooled.mean(),
        "hd95_mm": max(np.percentile(out, 95), np.percentile(back, 95)),
        "nsd_1.3_mm": (pooled <= 1.3).mean(),
        "nsd_1_voxel": (pooled <= spacing.max() + 1e-9).mean(),
        "dice": metrics.f1_score(truth.ravel(), predicted.ravel()),
        "adjusted_rand_index": metrics.adjusted_rand_score(truth.ravel(), predicted.ravel()),
        "mutual_information": metrics.mutual_info_score(truth.ravel(), predicted.ravel()),
        "pieces_predicted": (pieces := ndimage.label(predicted, np.ones((3, 3, 3)))[1]),
        "cavities_predicted": (cavities := ndimage.label(~np.pad(predicted, 1))[1] - 1),
        "loops_predicted": pieces + cavities - euler_number(predicted, 3),
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("edge", [4, 128])
def test_a_ring_is_a_loop_and_a_hollow_is_not(edge):
    ring = box((20, 20, 20), 3, np.s_[2:18], np.s_[2:18]) - box((20, 20, 20), 3, np.s_[4:16], np.s_[4:16])
    hollow = 1 - box((20, 20, 20), *[np.s_[2:18]] * 3)  # Whole blocks lie inside it.
    scores = score_arrays(hollow, ring, CUBIC, edge=edge)
    assert [scores[f"{kind}_reference"] for kind in ("pieces", "loops", "cavities")] == [1, 1, 0]
    assert [scores[f"{kind}_predicted"] for kind in ("pieces", "loops", "cavities")] == [1, 0, 1]
    assert [scores[f"{kind}_error"] for kind in ("pieces", "loops", "cavities")] == [0, 1, 1]


@pytest.mark.parametrize("sides", [(20, 2, 2), (4, 20, 4), (2, 2, 2), (6, 6, 6), (1, 1, 1)])
def test_a_perfect_prediction_of_even_width_has_a_cldice_of_one(sides):
    mask = np.pad(np.ones(sides, np.uint8), 2)
    assert score_arrays(mask, mask, CUBIC)["cldice"] == 1


def test_a_missed_bar_of_even_width_counts_by_its_length():
    line, bar = box((20, 12, 12), np.s_[:], 1, 1), box((20, 12, 12), np.s_[:], np.s_[6:8], np.s_[6:8])
    assert score_arrays(line, line + bar, CUBIC)["cldice"] == pytest.approx(2 / 3, abs=0.03)


def test_empty_masks_have_defined_scores():
    empty, line = np.zeros((5, 5, 5), np.uint8), box((5, 5, 5), np.s_[:], 2, 2)
    keys = "dice", "cldice", "nsd_1_voxel", "assd_mm", "hd95_mm", "sensitivity", "precision", "volume_difference"
    nan = math.nan
    for pair, expected in [
        ((empty, empty), [1, 1, 1, 0, 0, nan, nan, 0]),
        ((empty, line), [0, 0, 0, nan, nan, 0, nan, 1]),
        ((line, empty), [0, 0, 0, nan, nan, nan, 0, nan]),
    ]:
        assert [score_arrays(*pair, CUBIC)[key] for key in keys] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("sharpness", [1, 8])
def test_auc_agrees_with_scikit_learn_even_where_probabilities_saturate(sharpness):
    truth = tube((24, 24, 24), (12, 12), 4)
    logits = sharpness * (np.random.default_rng(0).normal(size=truth.shape) + truth - 2)
    probabilities = (1 / (1 + np.exp(-logits))).astype(np.float32)
    probabilities[:13] = 0
    scores = score_arrays(probabilities, truth, CUBIC, edge=12)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(truth.ravel(), probabilities.ravel()), abs=1e-5)
    assert scores["dice"] == pytest.approx(metrics.f1_score(truth.ravel(), probabilities.ravel() >= 0.5))


def test_the_wall_of_a_thick_vessel_counts_as_thick_and_blocks_hardly_matter():
    thick, side_branch = tube((90, 20, 50), (10, 10), 6.5), box((90, 20, 50), 45, 10, np.s_[17:])
    whole, parts = (score_arrays(thick, thick + side_branch, (0.5, 0.5, 0.5), edge=edge) for edge in (128, 32))
    for scores in (whole, parts):
        rows = {row["from_mm"]: row for row in scores["recall_by_radius"]}
        assert rows[0.25]["recall"] == 0 and rows[0.25]["voxels"] >= 30
        assert rows[2]["recall"] > 0.999 and rows[2]["voxels"] > 0.9 * thick.sum()
        assert sum(row["voxels"] for row in rows.values()) == (thick + side_branch).sum()
    assert parts["cldice"] == pytest.approx(whole["cldice"], abs=0.01)
    assert 0.7 < whole["cldice"] < 0.9 and whole["dice"] > 0.99


class Rod:
    """A volume that is never whole in memory, and that refuses a read larger than a block and its halo."""

    shape = (40, 40, 600)

    def __init__(self, column):
        self.column = column

    def __getitem__(self, index):
        assert max(part.stop - part.start for part in index) <= 20 + 2 * SKELETON_HALO_VOXELS
        _, rows, columns = axes = np.ogrid[index]
        return (axes[0] >= 0) & (rows == 5) & (columns == self.column)


def test_far_surfaces_are_found_with_small_reads_and_calls_that_pickle():
    def run_through_pickle(function, calls, label):
        for call in calls:
            copy, arguments = pickle.loads(pickle.dumps((function, call)))
            result = pickle.dumps(copy(*arguments))
            assert len(result) < 2000
            yield pickle.loads(result)

    scores = score_arrays(Rod(3), Rod(593), (1, 1, 0.5), edge=20, run=run_through_pickle)
    assert (scores["assd_mm"], scores["hd95_mm"], scores["cldice"], scores["pieces_predicted"]) == (295, 295, 0, 1)


def test_both_halves_of_a_vessel_of_even_width_get_the_same_cldice():
    reference = box((6, 24, 12), slice(2, 4), slice(2, 22), slice(8, 10))
    reference[2:4, 20:22, 5:10] = 1
    left, right = (box(reference.shape, slice(2, 4), slice(2, 22), column) for column in (8, 9))
    one, other = (score_arrays(half, reference, CUBIC)["cldice"] for half in (left, right))
    assert 0.4 < one == pytest.approx(other, abs=0.1)


def blobs(seed, shape):
    random = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(random.normal(size=shape), random.uniform(0.3, 2))
    return noise >= np.quantile(noise, random.uniform(0.3, 0.9))


SHAPES = st.tuples(*[st.integers(1, 14)] * 3)


@given(st.integers(0, 10**6), SHAPES, st.sampled_from([1, 3]))
def test_components_of_runs_are_those_of_scipy(seed, shape, connectivity):
    mask = blobs(seed, shape)
    labels, count = ndimage.label(mask, ndimage.generate_binary_structure(3, connectivity))
    runs = Runs.of(mask, diagonals_connect=connectivity == 3)
    voxels, components = runs.voxels()
    assert runs.component_count == count
    assert np.array_equal(voxels, np.argwhere(mask)) and np.array_equal(components + 1, labels[mask])
    for axis in range(3):
        index = seed % shape[axis]
        assert np.array_equal(runs.labels_in_slice(axis, index), labels.take(index, axis))


@given(st.integers(0, 10**6), SHAPES)
def test_the_skeleton_is_that_of_scikit_image(seed, shape):
    labels, _ = ndimage.label(blobs(seed, shape), np.ones((3, 3, 3)))
    for number, slices in enumerate(ndimage.find_objects(labels), 1):
        component = labels[slices] == number
        assert np.array_equal(thinned(np.argwhere(component)), np.argwhere(skeletonize(component)))
