"""Folds and waves of a log, in which one pair may have many events."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.errors import TastemapError
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, Splitter, mask_shared_pairs
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.synthetic_clicks import generate_clicks

LOG = generate_clicks(80, 50, 3000)
MIDDLE = np.median(LOG.events.time)


def collect_events(ratings):
    pair, time = ratings.events.pair, ratings.events.time
    users, items = ratings.users.ids[ratings.user[pair]], ratings.items.ids[ratings.item[pair]]
    return set(zip(users, items, time, strict=True))


def make_fold(split, repeats):
    log = replace(LOG, repeats=repeats)
    if split == "file":
        splitter = Splitter(log.take_until(MIDDLE), SplitSettings(), LOG.take_after(MIDDLE))
    else:
        splitter = Splitter(log, SplitSettings(split=split, folds=1))
    splitter.check_protocol()
    return splitter.build_fold(1)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("split", ["random", "time", "users", "file"])
def test_train_and_test_share_no_event_and_share_pairs_only_with_repeats(split, repeats):
    fold = make_fold(split, repeats)
    history = fold.revealed or fold.train
    assert mask_shared_pairs(fold.test, history).any() == repeats
    assert not collect_events(fold.test) & (collect_events(history) | collect_events(fold.train))
    assert fold.train.timeless == (split in ("random", "users"))
    # A pair's confidence counts its training events alone.
    np.testing.assert_allclose(np.exp2(history.value) - 1, np.bincount(history.events.pair))


def test_a_split_by_time_trains_on_the_early_events_of_a_pair_that_recurs():
    fold = make_fold("time", repeats=False)
    assert len(fold.train.events) == pytest.approx(0.8 * 3000, abs=2)
    assert fold.train.time.max() < fold.test.events.time.min()


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_source_that_holds_the_test_file_is_refused(dated, repeats):
    log = LOG if dated else tastemap.read_ratings(LOG.to_frame()[["user_id", "item_id"]])
    test = log.take(np.arange(len(log)) % 5 == 0)
    with pytest.raises(TastemapError, match="test clicks are in the training clicks too"):
        Splitter(replace(log, repeats=repeats), SplitSettings(), test).check_protocol()


def test_repeat_purchases_count_as_hits_with_repeats():
    rows = [(user, item, day) for user in range(20) for item in range(3) for day in range(1, 11)]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "time"])
    log = tastemap.read_ratings(frame.assign(time=1.6e9 + 86_400 * frame.time), repeats=True)
    fold = Splitter(log, SplitSettings(split="time")).build_fold(1)
    scores = Evaluator(fold.test, fold.train).evaluate_method(
        fit_method("popular", fold.train, 0, {})
    )
    assert scores.metrics["ndcg@10"] == 1
    assert "rmse" not in scores.metrics


def test_a_partly_rated_log_is_scored_on_all_lists_and_on_its_rated_pairs():
    frame = LOG.to_frame()[["user_id", "item_id"]]
    stars = (1 + frame.item_id.astype(int) % 5).where(frame.index % 4 == 0)
    fold = Splitter(tastemap.read_ratings(frame.assign(rating=stars)), SplitSettings()).build_fold(
        1
    )
    scores = Evaluator(fold.test, fold.train).evaluate_method(fit_method("svd", fold.train, 0, {}))
    train, test = fold.train.rated, fold.test.rated
    rated_only = Evaluator(test, train).evaluate_method(fit_method("svd", train, 0, {}))
    assert scores.metrics["rmse"] == rated_only.metrics["rmse"]
    assert scores.by_user["ratings"].sum() == len(test) < len(fold.test) / 2
    assert scores.by_user["lists"].sum() > rated_only.by_user["lists"].sum()


def test_a_wave_brings_events_when_they_happen():
    timeline = Timeline(LOG, Waves(waves=3, arrival_reveal=3), seed=0)
    batches = [timeline.get_batch(wave) for wave in range(4)]
    assert sum(len(batch.events) for batch in batches) == 3000
    assert batches[0].time.max() <= batches[1].events.time.min()
    assert mask_shared_pairs(batches[1], batches[0]).any()
    evaluator = timeline.get_evaluator(2)
    assert len(evaluator.revealed.events) <= 3 * timeline.count_new_users(2)
    assert not mask_shared_pairs(evaluator.test, evaluator.revealed).any()
