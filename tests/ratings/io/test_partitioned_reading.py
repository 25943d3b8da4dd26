"""A source that is read in partitions gives the same rows and summary as one read whole."""

import gzip

import duckdb
import numpy as np
import pandas as pd
import pytest

from tastemap.errors import TastemapError
from tastemap.ratings.io import partitioning
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.partitioning import Partitioner
from tastemap.ratings.io.reading import read
from tastemap.ratings.synthetic import generate
from tastemap.ratings.table import Ratings


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(partitioning, "BATCH_ROWS", 800)
    monkeypatch.setattr("tastemap.ratings.io.formats.files.STREAM_ROWS", 300)


@pytest.fixture(scope="module")
def films():
    return (
        generate(n_users=150, n_items=60, n_ratings=3_000).to_frame().sample(frac=1, random_state=0)
    )


@pytest.fixture(scope="module")
def orders():
    """Order lines with guests, returns, a fee, and days that only late rows tell from months."""
    rng = np.random.default_rng(0)
    order = np.sort(rng.integers(900, size=3_000))
    customer = np.where(order % 9, (order * 7 % 200).astype(str), "NULL")
    item = rng.integers(10_000, 10_060, len(order)).astype(str)
    frame = pd.DataFrame(
        {
            "invoice": [f"A{number}" for number in order],
            "customer_id": customer,
            "sku": item,
            "title": [f"Mug {id_}" for id_ in item],
            "quantity": rng.choice([1, 2, -1], len(order), p=[0.6, 0.35, 0.05]),
            "date": (pd.Timestamp("2024-03-01") + pd.to_timedelta(order // 40, "D")).strftime(
                "%d/%m/%Y"
            ),
        }
    )
    frame.loc[::97, ["sku", "title"]] = "POST", "Postage"
    frame.loc[1_500, ["sku", "title", "quantity"]] = "19999", "A rare teapot", 1
    return frame


def read_in_partitions(path, **options):
    partitions = []
    partitioner = Partitioner(1_000, None, lambda _, ratings: partitions.append(ratings))
    reading = read(path, None, ReadOptions(**options), partitioner=partitioner)
    return reading, [reading.ratings, *partitions]


def list_events(ratings):
    frame = ratings.to_events().to_frame()
    if ratings.feedback == "ratings":
        frame["rating"] = ratings.value
    return frame.sort_values(list(frame)).reset_index(drop=True)


def assert_same_as_whole(path):
    reading, partitions = read_in_partitions(path)
    expected = read(path)
    assert len(partitions) > 2
    pd.testing.assert_frame_equal(
        list_events(Ratings.merge_all(partitions)), list_events(expected.ratings)
    )
    summary, expected_summary = reading.to_dict(), expected.to_dict()
    assert summary.pop("mean_rating") == pytest.approx(expected_summary.pop("mean_rating"))
    assert summary == expected_summary
    assert reading.ratings.catalogue.titles == expected.ratings.catalogue.titles
    for index, ratings in enumerate(partitions):
        assert set(reading.partitioning.assign_users(ratings.without_guests().users)) == {index}


def write_parts(frame, directory):
    for year, part in zip((2023, 2024), (frame[:1_700], frame[1_700:]), strict=True):
        (directory / f"year={year}").mkdir(parents=True)
        part.to_parquet(directory / f"year={year}/part-0.parquet", index=False)


def write_duckdb(frame, path):
    with duckdb.connect(path) as database:
        database.from_df(frame).create("ratings")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("r.csv", lambda frame, path: frame.to_csv(path, index=False)),
        (
            "r[1].parquet",
            lambda frame, path: frame.to_parquet(path, index=False, row_group_size=700),
        ),
        (
            "r.jsonl",
            lambda frame, path: frame.to_json(
                path, orient="records", lines=True, date_format="iso"
            ),
        ),
        ("r.duckdb", write_duckdb),
        ("parts", write_parts),
    ],
)
def test_each_format(tmp_path, films, name, write):
    write(films, tmp_path / name)
    assert_same_as_whole(tmp_path / name)


def test_an_untidy_compressed_file_whose_last_rating_of_a_pair_wins(tmp_path, films):
    frame = films.drop(columns="rated_at").astype({"user_id": float})
    frame = pd.concat([frame, frame[:300].assign(rating=1)])
    lines = frame.to_csv(index=False, sep=";").splitlines()
    lines[2_000] += ";;"
    text = "\n".join(["Ratings of 2024", "", *lines[:900], "", lines[0], *lines[900:]])
    (tmp_path / "r.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_same_as_whole(tmp_path / "r.csv.gz")


def test_orders_with_guests_returns_and_fees(tmp_path, orders):
    orders.to_csv(tmp_path / "orders.csv", index=False)
    assert_same_as_whole(tmp_path / "orders.csv")


def test_orders_whose_first_line_alone_names_the_customer(tmp_path, orders):
    frame = orders.replace({"customer_id": {"NULL": ""}})
    frame.loc[frame.invoice.duplicated(), "customer_id"] = ""
    frame.to_csv(tmp_path / "orders.csv", index=False)
    assert_same_as_whole(tmp_path / "orders.csv")


@pytest.mark.parametrize("row", [1_234, 2_345, 2_999])
def test_an_error_names_the_line_in_the_source(tmp_path, films, row):
    frame = films.astype({"rating": object}).reset_index(drop=True)
    frame.loc[row, "rating"] = "superb!"
    frame.to_csv(tmp_path / "r.csv", index=False)
    with pytest.raises(TastemapError, match=f"line {row + 2}: the rating 'superb!'"):
        read_in_partitions(tmp_path / "r.csv")


def test_a_k_core_needs_the_whole_source(tmp_path, films):
    films.to_csv(tmp_path / "r.csv", index=False)
    with pytest.raises(TastemapError, match=r"sample.rows cannot be used with"):
        read_in_partitions(tmp_path / "r.csv", k_core=5)
