"""Popularity as a count, and as a count that fades."""

from dataclasses import replace

import numpy as np
import pytest

import tastemap
from helpers import make_star_matrix, matrix_to_ratings
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

DAY = 86_400


def make_clicks(user, item, day):
    users, items = (
        Vocabulary.from_ids(f"{n:04}" for n in range(max(rows) + 1)) for rows in (user, item)
    )
    user = np.array(user)
    item = np.array(item)
    time = np.array(day) * float(DAY)
    return Ratings.from_rows(users, items, user, item, np.ones(len(user)), time, feedback="clicks")


def fit_counts(name, ratings, **settings):
    return tastemap.fit(name, ratings, **settings).method.counts


def make_log(lifetime):
    """100 days, in which each item is in demand for about its lifetime."""
    rng = np.random.default_rng(0)
    day = rng.uniform(0, 100, 6000)
    peak = np.linspace(0, 100, 150)
    demand = rng.lognormal(size=150) * np.exp(-np.abs(day[:, None] - peak) / lifetime)
    item = (np.log(demand) + rng.gumbel(size=demand.shape)).argmax(axis=1)
    return make_clicks(np.arange(6000), item, day)


def test_popular_counts_the_users_who_liked_an_item():
    ratings = matrix_to_ratings(matrix := make_star_matrix())
    assert list(fit_counts("popular", ratings)) == list((matrix >= 4).sum(axis=0))
    assert list(fit_counts("popular", ratings, unliked_weight=1)) == list((matrix > 0).sum(axis=0))
    assert list(fit_counts("popular", make_clicks([0, 0, 0, 1, 2], [0, 0, 0, 1, 1], range(5)))) == [
        1,
        2,
    ]


def test_an_event_counts_half_after_a_half_life_and_an_undated_one_hardly_at_all():
    ratings = make_clicks([0, 1, 2, 3], [0, 1, 1, 2], [14, 7, 0, np.nan])
    assert fit_counts("trending", ratings, half_life=7) == pytest.approx([1, 0.75, 0], abs=1e-5)


@pytest.mark.parametrize("stray", [[], [30_000]])
def test_a_new_hit_overtakes_an_old_one_even_beside_a_mistyped_year(stray):
    day = [*np.linspace(0, 70, 1500), *np.linspace(70, 100, 600), *stray]
    ratings = make_clicks(range(len(day)), [0] * 1500 + [1] * 600 + [2] * len(stray), day)
    assert (fit_counts("popular", ratings).argmax(), fit_counts("trending", ratings).argmax()) == (
        0,
        1,
    )
    assert fit_counts("trending", ratings)[1] > 10


def test_the_half_life_follows_how_fast_demand_changes():
    fast, slow = (
        tastemap.fit("trending", make_log(days)).notes["half_life_days"] for days in (3, 1e6)
    )
    assert fast < 5
    assert slow > 20


def test_trending_equals_popular_without_times_or_on_a_random_fold():
    for ratings in matrix_to_ratings(make_star_matrix()), replace(make_log(3), timeless=True):
        assert list(fit_counts("trending", ratings)) == list(fit_counts("popular", ratings))


def test_a_sample_of_a_large_log_finds_a_like_half_life(monkeypatch):
    monkeypatch.setattr("tastemap.methods.baselines.popular.MAX_PAIRS", 3000)
    assert tastemap.fit("trending", make_log(3)).notes["half_life_days"] < 5
