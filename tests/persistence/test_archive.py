"""Mapped archives, and files that cannot be loaded."""

import numpy as np
import pytest

import tastemap
from tastemap.errors import TastemapError
from tastemap.persistence import archive
from tastemap.persistence.npz import MappedFile
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=70, n_items=90, n_ratings=1500, seed=2)


def test_a_file_that_is_not_a_model_raises(tmp_path):
    (tmp_path / "notes").write_text("hello")
    with pytest.raises(TastemapError, match="not a model"):
        tastemap.load(tmp_path / "notes")


def test_a_model_from_a_newer_format_raises(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tastemap.persistence.archive.FORMAT", 99)
        tastemap.fit("bias", RATINGS).save(tmp_path / "model")
    with pytest.raises(TastemapError, match="newer tastemap"):
        tastemap.load(tmp_path / "model")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_array_is_a_view_of_the_mapping_and_outlives_its_file(tmp_path, order):
    expected = np.asarray(np.random.default_rng(0).random((300, 70)), order=order)
    path = tmp_path / "arrays.npz"
    archive.save([np.arange(3, dtype=np.int8), expected], path)
    assert np.array_equal(np.load(path)["1"], expected)
    file = MappedFile(path)
    path.unlink()
    small, large = archive.load(file, list)
    assert small.tolist() == [0, 1, 2]
    assert np.array_equal(large, expected)
    assert large.flags.aligned
    assert np.shares_memory(large, np.frombuffer(file.buffer, np.uint8))
