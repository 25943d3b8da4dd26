"""Logs of clicks, purchases and plays."""

import json

import numpy as np
import pandas as pd
import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.reading import read, read_more

SHOP = (
    "visitor,sku,event,quantity,time\n"
    "a,x,view,,2024-01-01\na,x,add_to_cart,1,2024-01-02\na,x,Purchase,2,2024-01-03\n"
    "a,y,view,1,2024-01-04\nb,y,purchase,-1,2024-01-05\nb,y,refund,1,2024-01-05\n"
    ",y,view,1,2024-01-06\nb,x,impression,1,2024-01-07\nb,z,hover,1,2024-01-08\n"
)
PLAYS = "".join(f"u{n % 9},s{n},{int(1.04**n)}\n" for n in range(200))


def get_weights(ratings):
    names = ratings.users.ids[ratings.user] + ratings.items.ids[ratings.item]
    return dict(zip(names, np.round(2**ratings.value - 1, 3), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "user,item\na,x\na,x\nb,y\n",
        "a,x\na,x\nb,y\n",
        "who,sku\na,x\na,x\nb,y\n",
        "customer,cheese\na,x\na,x\nb,y\n",
        "a\tx\t881250949\na\tx\t881250950\nb\ty\t881250951\n",
        "user,item,clicks\na,x,2\nb,y,1\nb,x,0\n",
        "a,x,view\na,x,click\nb,y,view\n",
        "t_dat,customer_id,article_id,price,channel_id\n"
        "2020-01-01,a,x,3.5,1\n2020-01-02,a,x,3.5,2\n2020-01-01,b,y,9,1\n",
    ],
)
def test_a_table_with_no_rating_is_clicks(read_text, content):
    ratings = read_text(content).ratings
    assert (ratings.feedback, get_weights(ratings)) == ("clicks", {"ax": 2, "by": 1})


def test_events_are_weighted_counted_and_shown(read_text):
    shop = read_text(SHOP)
    summary = json.loads(json.dumps(shop.to_dict(), allow_nan=False))
    assert get_weights(shop.ratings) == {"ax": 14, "ay": 1, "bz": 1}
    assert get_weights(shop.ratings.take_until(pd.Timestamp("2024-01-02").timestamp())) == {"ax": 4}
    dropped = {reason: n for reason, n in summary["dropped"].items() if n}
    assert dropped == {"without_id": 1, "returns": 2, "no_weight": 1}
    assert (summary["feedback"], summary["scale"], summary["entries_read"]) == ("clicks", None, 9)
    assert summary["repeat_share"] == 0.4
    assert "add_to_cart = 3" in shop.describe()["event weights"]


def test_event_weights_override_the_usual_ones(read_text):
    for overrides in "VIEW=0, purchase=10", {"view": 0, "purchase": 10, "wish": 2}:
        assert get_weights(read_text(SHOP, event_weights=overrides).ratings) == {"ax": 23, "bz": 1}
    with pytest.raises(TastemapError, match="Unknown event 'purchse'"):
        read_text(SHOP, event_weights="view=1,purchse=9")


def test_the_return_of_a_negative_quantity_is_no_purchase(read_text):
    log = read_text("user,item,event,qty\na,x,view,1\na,y,return,-1\n")
    assert get_weights(log.ratings) == {"ax": 1}


@pytest.mark.parametrize("header", ["", "user,artist,weight\n", "user,item,value\n"])
def test_play_counts_are_a_damped_confidence(read_text, header):
    ratings = read_text(header + PLAYS).ratings
    assert (ratings.feedback, ratings.value.min(), round(ratings.value.max())) == ("clicks", 1, 11)
    assert get_weights(read_text(header + "u1,s1,3\n", dataset=ratings).ratings) == {"u1s1": 3}


def test_thousands_in_a_count_are_never_taken_for_decimals(read_text):
    log = "user;item;plays\na;x;3\na;y;{}\n".format
    assert get_weights(read_text(log("1.200E+03")).ratings) == {"ax": 3, "ay": 1200}
    assert get_weights(read_text(log("1 200")).ratings) == {"ax": 3, "ay": 1200}
    assert get_weights(read_text(log("1.200"), decimal="comma").ratings) == {"ax": 3, "ay": 1200}
    with pytest.raises(TastemapError, match=r"line 3.*--decimal"):
        read_text(log("1.200"))


def test_a_column_of_ones_is_clicks(read_text):
    ones = "".join(f"{n % 9},{n},1\n" for n in range(200))
    assert read_text(ones).ratings.rated is None
    assert read_text(ones, real_rating=1).ratings.feedback == "ratings"


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("note", (4, 2)),
        ("weight", (5, 3)),
        ("elo", (1800, 1350)),
        ("total_score", (80, 35)),
        ("verdict", ("good", "bad")),
    ],
)
def test_ratings_under_an_unusual_name_never_pass_for_clicks(read_text, name, cells):
    content = "user,item,{}\na,x,{}\nb,x,{}\n".format(name, *cells)
    with pytest.raises(TastemapError, match=f"--rating-column {name}\\..*--rating-column none"):
        read_text(content)
    for options in {"feedback": "clicks"}, {"rating_column": "none"}:
        assert read_text(content, **options).ratings.feedback == "clicks"


def test_ratings_are_not_taken_for_items(read_text):
    with pytest.raises(TastemapError, match="do not look like items"):
        read_text("".join(f"{700 + n},{n % 5 + 1},2005-08-13\n" for n in range(30)))


def test_a_partly_rated_log_uses_every_row(read_text):
    text = "user,item,rating\n" + "".join(
        f"u{n % 7},i{n},{n // 10 % 5 + 1 if n % 10 == 0 else ''}\n" for n in range(100)
    )
    log = read_text(text).ratings
    assert (log.feedback, len(log), len(log.rated), log.liked.sum()) == ("clicks", 100, 10, 94)
    assert len(read_text(text, feedback="ratings").ratings) == 10
    with pytest.raises(TastemapError, match=r"line 2.*off the scale"):
        read_text("user,item,rating\na,b,8\n", dataset=log)


def test_a_melted_matrix_stays_ratings():
    wide = (
        read_ratings("demo:600")
        .to_frame()
        .pivot(index="user_id", columns="item_id", values="rating")
    )
    assert len(read_ratings(wide.reset_index().melt("user_id", value_name="rating"))) == 600


def test_more_rows_must_be_of_the_known_kind():
    more = pd.DataFrame({"user_id": ["a"], "item_id": ["1"]})
    assert len(read_more(more, read_ratings("demo:clicks:500"))) == 1
    with pytest.raises(TastemapError, match="no ratings"):
        read_more(more, read_ratings("demo:500"))


def test_the_demo_log_has_times_repeats_and_trends():
    log = read_ratings("demo:clicks", repeats=True)
    assert (log.repeats, len(log.events), log.shape) == (True, 30_000, (600, 400))
    cut, fortnight = np.quantile(log.events.time, 0.8), 14 * 86_400

    def get_top_items(part):
        return set(part.items.ids[np.argsort(-part.item_counts)[:20]])

    following = get_top_items(log.take_after(cut, cut + fortnight))
    assert len(get_top_items(log.take_after(cut - fortnight, cut)) & following) > len(
        get_top_items(log.take_until(cut)) & following
    )


@pytest.mark.parametrize(
    ("name", "items", "counts"),
    [
        ("online-retail", None, (404_755, 5860, 3768, 3753)),
        ("lastfm/user_artists.dat", "lastfm/artists.dat", (92_834, 1892, 17_632, 17_632)),
        ("gowalla/train.csv.gz", None, (810_128, 29_858, 40_981, 0)),
    ],
)
def test_public_logs_read_with_no_options(real_data, name, items, counts):
    log = read(real_data / name, items and real_data / items).ratings
    assert (
        len(log.events),
        *log.shape,
        len(log.catalogue.titles.keys() & set(log.items)),
    ) == counts
