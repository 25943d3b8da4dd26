import numpy as np
import pytest

from tastemap.ratings.partitioning import Partitioning, hash_users

USER_IDS = [str(number) for number in range(20_000)]


def test_the_hash_is_fixed():
    # The first four bytes of BLAKE2b-32("7"), little-endian.
    assert hash_users(["7"]).tolist() == [973_742_608 / 2**32]


def test_partitions_have_the_planned_sizes():
    partitioning = Partitioning.from_row_count(100_000, 25_000)
    assert partitioning == (0.25, 4, 100_000)
    sizes = np.bincount(partitioning.assign_users(USER_IDS))
    assert sizes == pytest.approx([5_000] * 4, rel=0.05)


def test_a_smaller_sample_is_a_subset():
    small, large = (
        Partitioning.from_row_count(row_count, 10_000).assign_users(USER_IDS) == 0
        for row_count in (90_000, 40_000)
    )
    assert 0 < small.sum() < large.sum()
    assert large[small].all()


@pytest.mark.parametrize(("gigabytes", "is_sampled"), [("3", True), ("4.1", False)])
def test_the_memory_limit_decides(monkeypatch, gigabytes, is_sampled):
    monkeypatch.setenv("TASTEMAP_MEMORY_GB", gigabytes)
    assert Partitioning.from_row_count(20_000_000, None).is_sampled == is_sampled
