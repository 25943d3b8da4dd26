import gzip
from functools import partial

import pandas as pd
import pyarrow.parquet as pq
import pytest

from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read_user_cells
from tastemap.warehouse.erasure.redaction import redact_file
from tastemap.warehouse.erasure.users import ErasedUsers, hash_id

HEADER = b"item;user;rating;note\r\n"
ERASED_ROW = b"1;7;5;mine\r\n"
OTHER_ROWS = b"7;17;4;kept\r\n2;8;3;7 of 10\r\n"


def erase_from(path, *user_ids, target=None):
    erased_users = ErasedUsers("", frozenset(hash_id("", id_) for id_ in user_ids), user_ids)
    return redact_file(path, erased_users, partial(read_user_cells, options=ReadOptions()), target)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (ERASED_ROW + OTHER_ROWS + ERASED_ROW, OTHER_ROWS),
        (OTHER_ROWS, OTHER_ROWS),
        (OTHER_ROWS + b"1;7;;no rating\r\n;7;4;no item\r\n1;7;superb;invalid\r\n", OTHER_ROWS),
    ],
)
def test_only_the_users_rows_are_removed_though_an_item_has_the_same_id(tmp_path, rows, expected):
    path = tmp_path / "a.csv"
    path.write_bytes(HEADER + rows)
    assert erase_from(path, "7") == (rows != expected)
    assert path.read_bytes() == HEADER + expected


def test_a_file_with_no_other_user_is_deleted(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes(HEADER + ERASED_ROW)
    assert erase_from(path, "7")
    assert list(tmp_path.iterdir()) == []


def test_return_rows_of_several_users_are_removed_during_a_move(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("user,item,quantity\nuser,1,-1\nbob,1,2\nann,2,-3\n")
    erase_from(path, "user", "ann", target=tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == "user,item,quantity\nbob,1,2\n"
    assert not path.exists()


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"user": pd.Categorical(["ann", "bob"]), "item": "x", "quantity": [-1, 2]}),
        pd.DataFrame({"user": ["ann", "bob"], "x": [None, 4], "y": [None, 5]}),
        pd.DataFrame({"item": ["x", "y"], "ann": [1, None], "bob": [4, 5], "cy": [3, 2]}),
    ],
    ids=["long", "row per user", "column per user"],
)
def test_a_user_is_removed_from_a_parquet_file(tmp_path, frame):
    path = tmp_path / "a.parquet"
    frame.to_parquet(path)
    assert erase_from(path, "ann")
    assert b"ann" not in path.read_bytes()
    content = str(pq.read_table(path).to_pydict())
    assert "ann" not in content
    assert "bob" in content


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv.gz", gzip.compress(HEADER + ERASED_ROW + OTHER_ROWS, mtime=0)),
        ("a.csv", b"note\nask 7"),
    ],
    ids=["compressed", "unreadable"],
)
def test_a_file_that_cannot_be_edited_safely_is_named(tmp_path, caplog, name, content):
    path = tmp_path / name
    path.write_bytes(content)
    erase_from(path, "7")
    assert path.read_bytes() == content
    assert str(path) in caplog.text
