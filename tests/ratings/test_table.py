"""Pairs, their scale, what counts as liked, and clicks in memory."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tastemap
from tastemap.errors import TastemapError
from tastemap.persistence import archive
from tastemap.ratings.events import Events
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.reading import read_more
from tastemap.ratings.scale import infer_scale
from tastemap.ratings.synthetic import generate_demo
from tastemap.ratings.table import Ratings

nan = np.nan


def make_clicks(*rows):
    """Build clicks from (user, item, weight, time) or (user, item, weight, time, rating)."""
    user, item, weight, time, *rating = zip(*rows, strict=True)
    users = Vocabulary.from_ids(sorted(set(user)))
    items = Vocabulary.from_ids(sorted(set(item)))
    columns = (
        users.get_rows(user),
        items.get_rows(item),
        np.array(weight, float),
        np.array(time, float),
    )
    return Ratings.from_rows(users, items, *columns, None, "clicks", *map(np.array, rating))


def get_pairs(ratings):
    names = ratings.users.ids[ratings.user] + ratings.items.ids[ratings.item]
    return dict(zip(names, zip(ratings.value, ratings.time, strict=True), strict=True))


@pytest.mark.parametrize("outlier", [6, 7, 10, 50, -3])
def test_an_outlier_rating_is_named_and_never_sets_the_scale(tmp_path, outlier):
    frame = generate_demo().to_frame()
    frame.loc[99, "rating"] = outlier
    frame.to_csv(path := tmp_path / "r.csv", index=False)
    with pytest.raises(TastemapError, match=f"line 101.*{outlier}"):
        tastemap.read_ratings(path)
    retained = tastemap.read_ratings(path, real_rating=outlier)
    assert (retained.scale, retained.liked_from) == ((1, 5), 4)


@pytest.mark.parametrize("rating", [5.2, 5.7])
def test_a_rating_just_past_the_scale_leaves_the_threshold_alone(rating):
    frame = generate_demo().to_frame()
    frame.loc[99, "rating"] = rating
    assert tastemap.read_ratings(frame).liked_from == 4


@pytest.mark.parametrize(
    "counts",
    [
        {0: 12, 1: 1212, 5: 9000, 8: 24000, 10: 12000},
        {1: 1, 3: 400, 4: 900, 5: 800},
        {0: 1, 1: 9, 2: 20, 3: 30, 4: 20, 5: 9},
        {1: 20, 2: 30, 3: 40, 4: 20, 5: 1},
        {1: 20, 2: 30, 3: 40, 4: 20, 5: 12, 6: 8, 7: 1},
    ],
)
def test_a_rare_end_of_a_real_scale_stays(counts):
    actual = infer_scale(np.array(list(counts), float), np.array(list(counts.values())))
    assert actual == (min(counts), max(counts))


def test_a_stated_scale_survives_everything_and_an_inferred_one_is_inferred_again():
    stated = tastemap.read_ratings("demo", scale="0-10", liked_from=3)
    subset = (
        stated.take(stated.value < 4).take_users(np.arange(9)).merge(generate_demo(99)).sort_ids()
    )
    subset = archive.load(archive.dumps(subset.resolve_scale()), Ratings)
    assert (subset.scale, subset.liked_from) == ((0, 10), 3)
    low = generate_demo().take(generate_demo().value < 4)
    assert (low.scale, low.resolve_scale().scale) == ((1, 5), (1, 3))


def test_an_update_must_fit_the_scale():
    new = pd.DataFrame({"user_id": ["a", "a"], "item_id": ["1", "2"], "rating": [4, 7]})
    for source in (new, tastemap.read_ratings(new)):
        with pytest.raises(TastemapError, match="7 is off the scale of 1 to 5"):
            read_more(source, generate_demo())


@pytest.fixture(scope="module")
def log():
    return make_clicks(("b", "y", 1, 5), ("a", "x", 2, 9), ("a", "x", 1, 1), ("a", "y", 3, 7))


def test_the_events_of_a_pair_add_up(log):
    assert get_pairs(log) == {"ax": (2, 9), "ay": (2, 7), "by": (1, 5)}
    assert (log.liked.all(), log.rated) == (True, None)


def test_a_cutoff_splits_the_events_of_a_pair(log):
    assert get_pairs(log.take_until(5)) == {"ax": (1, 1), "by": (1, 5)}
    assert get_pairs(log.take_until(5).merge(log.take_after(5))) == get_pairs(log)


def test_events_follow_their_pairs_into_a_subset(log):
    assert log.take_users(np.array([1, 0])).events.pair.tolist() == [0, 1, 1, 2]
    assert get_pairs(log.reindex_items(Vocabulary.from_ids("x"))) == {"ax": (2, 9)}
    assert len(archive.load(archive.dumps(log), Ratings).take(log.item == 0).events) == 2


def test_a_log_saved_before_sessions_and_returns_keeps_its_digest(log):
    old_events = object.__new__(Events)
    names = "pair", "weight", "time", "rating"
    vars(old_events).update({name: getattr(log.events, name) for name in names})
    old_log = replace(log, log=old_events)
    del vars(old_log)["ledger"], vars(old_log)["detect_fees"]
    assert archive.compute_hash(
        archive.load(archive.dumps(old_log), Ratings)
    ) == archive.compute_hash(log)


def test_a_partly_rated_log_keeps_every_row():
    log = make_clicks(
        ("a", "x", 1, 1, nan), ("a", "x", 1, 8, 1), ("a", "y", 1, 2, 5), ("b", "x", 1, 3, nan)
    )
    assert get_pairs(log.rated) == {"ax": (1, 8), "ay": (5, 2)}
    assert log.liked.tolist() == [False, True, True]
    assert log.take_until(5).liked.all()


def test_pairs_are_found_by_row_or_by_id():
    log = make_clicks(("a", "x", 1, 1), ("b", "x", 1, 1), ("b", "y", 1, 1))
    assert log.get_pair_indices(np.array([[0], [1]]), np.array([0, 1, -1])).tolist() == [
        [0, -1, -1],
        [1, 2, -1],
    ]
    assert log.find_pairs(make_clicks(("b", "y", 1, 1), ("c", "x", 1, 1))).tolist() == [2, -1]


@settings(
    derandomize=True, deadline=None, max_examples=60, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, st.integers(0, 2) | st.none()), min_size=1))
def test_the_latest_rating_of_a_pair_wins_else_the_last_row(rows):
    ids = Vocabulary.from_ids("abcd")
    user, item, time = np.array(rows, dtype=float).T
    built = Ratings.from_rows(
        ids, ids, user.astype(int), item.astype(int), np.arange(len(rows)), time
    )
    for user_row, item_row, retained in zip(built.user, built.item, built.value, strict=True):
        duplicate_rows = [
            index for index, row in enumerate(rows) if row[:2] == (user_row, item_row)
        ]
        dated = not np.isnan(time[duplicate_rows]).any()
        assert retained == max(
            duplicate_rows, key=lambda index: (time[index] if dated else 0, index)
        )
    assert len(built) == len({row[:2] for row in rows})


def test_a_logs_frame_reads_back_as_the_same_clicks_and_not_as_ratings():
    log = tastemap.read_ratings("demo:clicks:2000")
    reread = tastemap.read_ratings(log.to_frame())
    assert reread.rated is None
    np.testing.assert_allclose(reread.value, log.value, rtol=1e-6)
