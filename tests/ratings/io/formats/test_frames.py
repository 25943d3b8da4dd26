"""Tables in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.frames import read_pairs

DEMO = read_ratings("demo:600")
FRAME, ITEMS = DEMO.to_frame(), DEMO.catalogue.to_frame()


def assert_equals_demo(ratings):
    pd.testing.assert_frame_equal(ratings.to_frame(), FRAME)


def test_frames_long_and_wide():
    wide = FRAME.pivot(index="user_id", columns="item_id", values="rating")
    long_frame = FRAME.iloc[:, :3]
    unnamed = long_frame.set_axis(range(3), axis=1)
    for frame in (
        wide,
        wide.T,
        wide.reset_index(),
        long_frame.set_index(["user_id", "item_id"]),
        unnamed,
    ):
        pd.testing.assert_frame_equal(read_ratings(frame).to_frame().iloc[:, :3], long_frame)
    assert read_ratings(FRAME, ITEMS).catalogue.genres == DEMO.catalogue.genres


def test_arrow_and_polars():
    polars = pl.from_pandas(FRAME).with_columns(pl.col("item_id").cast(pl.Categorical))
    for table in pa.table(FRAME), pa.table(FRAME).to_reader(100), polars, polars.lazy():
        assert_equals_demo(read_ratings(table))
    with pytest.raises(TastemapError, match="not list"):
        read_ratings([1])


def test_typed_columns():
    frame = pd.DataFrame(
        {
            "user": [1.0, 2.0, None],
            "item": pd.Categorical(["a", "b", "b"], categories=["z", "b", "a"]),
            "rating": pd.array([3.7, 0, 1], dtype="float32"),
            "time": pd.to_datetime(["2024-01-01 01:00"] * 3).tz_localize("Europe/Paris"),
        }
    )
    ratings = read_ratings(frame)
    assert (list(ratings.users), list(ratings.items)) == (["1", "2"], ["a", "b"])
    assert ratings.value.tolist() == [3.7, 0]
    assert ratings.time.tolist() == [1_704_067_200] * 2


@pytest.mark.parametrize(
    "time",
    [
        [1_706_659_200_000] * 2,
        ["31.01.2024"] * 2,
        pd.PeriodIndex(["2024-01-31"] * 2, freq="D"),
        pd.to_datetime(["2024-01-31"] * 2),
    ],
)
def test_a_frame_is_read_alike_for_a_fit_and_for_predictions(tmp_path, time):
    frame = pd.DataFrame(
        {"user_id": ["7.0", "12.0"], "item_id": 3.0, "rating": 4, "rated_at": time}
    )
    frame.to_parquet(tmp_path / "r.parquet")
    for dataset in read_ratings(frame), read_ratings(tmp_path / "r.parquet"):
        assert dataset.time.tolist() == [1_706_659_200] * 2
    users, user, items, _, times = read_pairs(frame, dataset)
    assert (users.ids[user].tolist(), list(items)) == (["7", "12"], ["3"])
    assert np.array_equal(times, dataset.time)
    assert len(read_pairs(frame[:0], dataset)[1]) == 0


def test_pairs_may_have_the_column_names_that_a_fit_takes():
    frame = pd.DataFrame({"userId": ["a"], "movieId": ["x"], "rating": 4, "timestamp": 10**9})
    users, _, items, _, time = read_pairs(frame, read_ratings(frame))
    assert (list(users), list(items), list(time)) == (["a"], ["x"], [10**9])
