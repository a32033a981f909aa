"""A store's foreground, read through the cache of its chunks."""

import pickle

import numpy as np

from PartVesselGen.Logic.formats.chunked_mask import with_cached_foreground
from PartVesselGen.Logic.formats.chunked_volume import open_chunked
from PartVesselGen.Logic.formats.ome_zarr import create_store
from PartVesselGen.Logic.vessels import LabelVolume


def stored(path, labels):
    store = create_store(path, labels.shape, labels.dtype.name, LabelVolume(labels, np.eye(3), np.zeros(3)))
    store.write(np.zeros(3, int), labels)
    return open_chunked(path)


def test_any_box_is_that_of_the_labels(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(0, 3, (9, 140, 261), np.uint8)
    labels[:, :128, 128:256] = 0
    mask = with_cached_foreground(stored(tmp_path / "mask.ome.zarr", labels))
    for _ in range(50):
        box = tuple(slice(*sorted(random.integers(0, size + 1, 2).tolist())) for size in labels.shape)
        assert np.array_equal(pickle.loads(pickle.dumps(mask))[box], labels[box] > 0)


def test_a_store_that_has_changed_is_read_again(tmp_path):
    path = tmp_path / "mask.ome.zarr"
    for value in 1, 0:
        labels = np.full((4, 4, 4), value, np.uint8)
        assert np.array_equal(with_cached_foreground(stored(path, labels))[:, :, :], labels > 0)
        path.rename(tmp_path / f"old {value}")
