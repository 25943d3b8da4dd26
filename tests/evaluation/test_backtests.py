from dataclasses import replace

import numpy as np
import pytest

import tastemap
from tastemap.evaluation.backtests import Backtest, WindowTask, evaluate_window
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.windows import DAY, BacktestSettings, Window
from tastemap.inference.top_k import find_top_items
from tastemap.methods.registry import list_default_methods
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.synthetic import generate

WINDOW = Window(60 * DAY, 80 * DAY)


def make_events(feedback):
    """A tenth of the users join during the window. A click is sometimes repeated."""
    base, rng = generate(n_users=150, n_items=80, n_ratings=4500), np.random.default_rng(0)
    rows = np.arange(len(base)) if feedback == "ratings" else rng.integers(len(base), size=6000)
    user, item = base.user[rows], base.item[rows]
    time = rng.uniform(np.where(user % 10, 0, 61), 100) * DAY
    value = base.value[rows] if feedback == "ratings" else np.ones(len(rows))
    return replace(base, feedback=feedback).with_rows(
        base.users, base.items, user, item, value, time
    )


def alter_after(ratings, after):
    """Replace the items, values and times of the events past `after`. Some items are new."""
    log, rng = ratings.events, np.random.default_rng(1)
    late, items = log.time > after, ratings.items.union(type(ratings.items).from_ids(["x", "y"]))
    user, item = ratings.user[log.pair], ratings.item[log.pair]
    value = ratings.value if ratings.feedback == "ratings" else log.weight
    item = np.where(late & (rng.random(len(log)) < 0.1), len(items) - 1 - user % 2, item)
    value = np.where(late, rng.integers(4, 9, len(log)), value)
    time = np.where(late, after + rng.uniform(1, 30 * DAY, len(log)), log.time)
    return ratings.with_rows(ratings.users, items, user, item, value, time).resolve_scale()


def make_backtest(ratings, **protocol):
    return Backtest(ratings, BacktestSettings(), SplitSettings(**protocol))


@pytest.mark.parametrize(
    ("name", "feedback"),
    [(name, kind) for kind in ("ratings", "clicks") for name in list_default_methods(kind)],
)
@pytest.mark.slow
def test_altering_events_after_a_cut_off_changes_no_list_made_at_it(name, feedback, monkeypatch):
    lists = []
    evaluate_method = Evaluator.evaluate_method

    def record_lists(self, method, **options):
        lists.append(
            method.ratings.items.ids[
                find_top_items(method, method.training_queries, 10)[0]
            ].tolist()
        )
        return evaluate_method(self, method, **options)

    monkeypatch.setattr(Evaluator, "evaluate_method", record_lists)
    ratings, task = make_events(feedback), WindowTask(WINDOW, name, {})
    original = evaluate_window(make_backtest(ratings, tune=2), task)
    original_lists = lists[-1]
    altered = evaluate_window(make_backtest(alter_after(ratings, WINDOW.cutoff), tune=2), task)
    assert lists[-1] == original_lists
    assert original.fit.trials == altered.fit.trials
    assert (
        original.scores["returning"].metrics["ndcg@10"]
        != altered.scores["returning"].metrics["ndcg@10"]
    )


@pytest.mark.parametrize(
    ("feedback", "repeats"), [("ratings", False), ("clicks", False), ("clicks", True)]
)
def test_recall_is_what_the_public_model_gives(feedback, repeats):
    ratings = replace(make_events(feedback), repeats=repeats)
    scores = evaluate_window(make_backtest(ratings), WindowTask(WINDOW, "ease", {})).scores
    model = tastemap.fit("ease", ratings.take_until(WINDOW.cutoff))
    later = ratings.take_after(WINDOW.cutoff, WINDOW.end)
    history = model.ratings.to_frame().groupby("user_id").item_id.agg(set)
    recalls = []
    for user, items in later.take(later.liked).to_frame().groupby("user_id").item_id:
        if user in history and (relevant := set(items) - (set() if repeats else history[user])):
            recalls.append(len(relevant & set(model.recommend(user).item_id)) / len(relevant))
    assert scores["returning"].metrics["recall@10"] == pytest.approx(np.mean(recalls))
    assert scores["returning"].by_user["lists"].sum() == len(recalls)
    assert 0 < scores["new"].by_user["lists"].sum() <= 15


@pytest.mark.parametrize("feedback", ["ratings", "clicks"])
def test_a_window_depends_on_its_data_and_on_nothing_later(feedback):
    ratings = make_events(feedback).resolve_scale(liked_from=4)

    def hash_window(other):
        return make_backtest(other).hash_window(WINDOW)

    def add_genre(item):
        return ratings.with_catalogue(ratings.catalogue.merge(Catalogue({}, {item: ("New",)})))

    equivalent = [
        ratings.take_until(WINDOW.end),
        alter_after(ratings, WINDOW.end),
        add_genre("unrated"),
    ]
    assert set(map(hash_window, equivalent)) == {hash_window(ratings)}
    changed = [
        alter_after(ratings, WINDOW.end - DAY),
        replace(ratings, repeats=True),
        add_genre("1"),
    ]
    assert hash_window(ratings) not in map(hash_window, changed)
