"""Rows are kept, counted or refused, and a second file must fit the first."""

import pandas as pd
import pytest

from tastemap import TastemapError, read_ratings

TRAIN = "item,user,rating\n037,ann,5\n074,ann,1\n037,bo,3\n111,bo,4\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("user,item,rating\nbo,74,2\n", "the item '74' where the data set has '074'"),
        ("user,item,rating\nBo,074,2\n", "the user 'Bo' where the data set has 'bo'"),
        ("074,cy,2\n111,cy,3\n", "its users, such as '074', are the data set's items"),
    ],
)
def test_retyped_or_swapped_ids_are_refused(read_text, content, cause):
    with pytest.raises(TastemapError, match=cause):
        read_text(content, dataset=read_text(TRAIN).ratings)


@pytest.mark.parametrize(
    "content", ["cy,074,2\ncy,74,3\n", "111,037,2\n111,074,3\n", "user,item,rating\n111,new,2\n"]
)
def test_ids_that_are_only_new_are_kept(read_text, content):
    assert len(read_text(content, dataset=read_text(TRAIN).ratings).ratings)


def test_no_row_is_dropped_uncounted(read_text):
    text = (
        "Title\nuser,item,rating\na,x,1\na,x,2\nb,x,\nb,y,n/a\n,y,3\n\nc,y,99\nuser,item,rating\n"
    )
    summary = read_text(text + "d,y,5\nTotal,,9\n", not_rated=99).to_dict()
    assert summary["dropped"] == {
        "duplicates": 1, "without_rating": 2, "not_rated": 1, "without_id": 1, "empty": 1,
        "totals": 1, "repeated_headers": 1, "returns": 0, "no_weight": 0,
        "returned": 0, "fees": 0, "ignored_items": 0, "bulk_guests": 0, "k_core": 0,
    }  # fmt: skip
    assert (summary["ratings"], summary["rows_above_table"]) == (2, 1)
    assert summary["rows_read"] == summary["entries_read"] == 10


def test_shuffled_rows_give_the_same_ratings(write_file):
    frame = read_ratings("demo:3000").to_frame()
    shuffled = write_file(frame.sample(frac=1, random_state=0).to_csv(index=False))
    pd.testing.assert_frame_equal(read_ratings(shuffled).to_frame(), frame)
