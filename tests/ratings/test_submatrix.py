import pandas as pd
import pytest

from tastemap.errors import CannotFit, TastemapError
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read
from tastemap.ratings.submatrix import Thresholds, build_submatrix
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=150, n_items=100, n_ratings=6000, seed=1)
GENRE = max(RATINGS.genre_items, key=lambda genre: len(RATINGS.genre_items[genre]))


def test_a_submatrix_meets_its_thresholds_or_gives_the_counts():
    dense = build_submatrix(RATINGS, GENRE, Thresholds(min_user_ratings=8, min_item_ratings=20))
    assert dense.user_counts.min() >= 8
    assert dense.item_counts.min() >= 20
    assert all(GENRE in RATINGS.catalogue.genres[item] for item in dense.items)
    with pytest.raises(CannotFit, match="0 and 0 have enough"):
        build_submatrix(RATINGS, GENRE, Thresholds(min_user_ratings=500))


def make_clicks(pairs):
    return pd.DataFrame(map(tuple, pairs.split()), columns=["user_id", "item_id"])


def test_k_core_is_iterative_and_counts_pairs():
    # Removing w leaves c with one item, and removing c leaves z with one user.
    reading = read(make_clicks("ax ay az bx by by cz cw cw"), options=ReadOptions(k_core=2))
    assert (list(reading.ratings.users), list(reading.ratings.items)) == (["a", "b"], ["x", "y"])
    assert (reading.ratings.event_count, reading.dropped["k_core"]) == (5, 4)


def test_k_core_does_not_filter_a_test_or_inbox_file():
    options = ReadOptions(k_core=2)
    dataset = read(make_clicks("ax ay bx by"), options=options).ratings
    assert len(read(make_clicks("cx"), options=options, dataset=dataset).ratings) == 1


def test_k_core_keeps_the_times_of_returns():
    frame = make_clicks("ax ay az bx by bz az").assign(
        quantity=[2] * 6 + [-1], time=["2025-01-01"] * 6 + ["2025-02-01"]
    )
    ratings = read(frame, options=ReadOptions(k_core=2)).ratings
    assert ratings.events.weight.sum() == 11
    assert ratings.take_until(ratings.time.max()).events.weight.sum() == 12


def test_an_empty_k_core_is_refused():
    with pytest.raises(TastemapError, match="k_core=3 leaves none of the 2 users and 2 items"):
        read(make_clicks("ax ay bx by"), options=ReadOptions(k_core=3))
