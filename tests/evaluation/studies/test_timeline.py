from dataclasses import replace

import numpy as np
import pytest

from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=90, n_items=50, n_ratings=1800)


def make_timeline(ratings=RATINGS, waves=3, seed=0):
    return Timeline(ratings, Waves(waves=waves, arrival_reveal=5), seed)


def list_pairs(ratings):
    return list(zip(ratings.users.ids[ratings.user], ratings.items.ids[ratings.item], strict=True))


TIMES = {
    "real": RATINGS.time,
    "by the year": RATINGS.time // 3e7,
    "all equal": np.zeros(len(RATINGS)),
    "missing": np.full(len(RATINGS), np.nan),
    "partly missing": np.where(np.arange(len(RATINGS)) % 3, RATINGS.time, np.nan),
}


@pytest.mark.parametrize("times", TIMES)
def test_every_rating_is_trained_on_once_and_only_after_its_test(times):
    timeline = make_timeline(replace(RATINGS, time=TIMES[times]))
    trained = [pair for wave in range(4) for pair in list_pairs(timeline.get_batch(wave))]
    assert sorted(trained) == sorted(list_pairs(RATINGS))
    assert [len(timeline.get_ratings_through(wave).users) for wave in range(4)] == [45, 60, 75, 90]
    for wave in (1, 2, 3):
        evaluator = timeline.get_evaluator(wave)
        assert not set(evaluator.revealed.users) & set(timeline.get_ratings_through(wave - 1).users)
        assert not set(list_pairs(evaluator.revealed)) & set(list_pairs(evaluator.test))
        assert evaluator.revealed.user_counts.max() == 5
        assert sorted(list_pairs(timeline.get_merged_ratings(wave))) == sorted(
            list_pairs(timeline.get_ratings_through(wave))
        )


def test_training_events_precede_the_tested_users():
    timeline = make_timeline()
    for wave in (1, 2, 3):
        evaluator = timeline.get_evaluator(wave)
        assert timeline.get_ratings_through(wave - 1).time.max() <= evaluator.revealed.time.min()
        revealed_times, test_times = (
            ratings.to_frame().groupby("user_id").rated_at
            for ratings in (evaluator.revealed, evaluator.test)
        )
        assert (revealed_times.max()[test_times.min().index] <= test_times.min()).all()


def test_without_times_the_seed_orders_the_users():
    undated = replace(RATINGS, time=TIMES["missing"])
    first, repeated, other = (
        set(make_timeline(undated, seed=seed).get_ratings_through(0).users) for seed in (0, 0, 1)
    )
    assert first == repeated != other
