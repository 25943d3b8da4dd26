import pickle

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.evaluation.studies import arrivals
from tastemap.evaluation.studies.arrivals import WaveTask, run_wave
from tastemap.evaluation.studies.timeline import Timeline, Waves
from tastemap.evaluation.studies.update_strategies import list_default_strategies
from tastemap.persistence import archive
from tastemap.ratings.synthetic import generate
from tastemap.ratings.synthetic_clicks import generate_clicks

RATINGS = generate(n_users=90, n_items=50, n_ratings=1800)


def make_timeline(ratings=RATINGS, waves=3, seed=0):
    return Timeline(ratings, Waves(waves=waves, arrival_reveal=5), seed)


def run_waves(timeline, strategy):
    results = []
    for wave in range(1, timeline.plan.waves + 1):
        results.append(
            run_wave(timeline, WaveTask(strategy, {}, wave, results[-1].after if results else None))
        )
    return results


def drop_timings(result):
    return {name: value for name, value in result.metrics.items() if "seconds" not in name}


@pytest.mark.parametrize("strategy", list_default_strategies("ratings"))
@pytest.mark.slow
def test_each_strategy_runs_waves_of_ratings(strategy):
    first, last = run_waves(make_timeline(waves=2), strategy)
    assert first.metrics["rmse"] == first.metrics["refit_rmse"]  # both are the base model
    assert last.metrics["rmse"] != last.metrics["refit_rmse"]
    assert (last.metrics["users_absorbed"], last.metrics["ratings_known"]) == (45, len(RATINGS))
    assert 0 <= last.metrics["drift"] <= 1
    assert {"mae", "ndcg@10", "update_seconds", "place_seconds", "drift_angle"} <= set(last.metrics)
    assert last.after is None


@pytest.mark.parametrize("strategy", list_default_strategies("clicks"))
@pytest.mark.slow
def test_each_strategy_runs_waves_of_clicks(strategy):
    log = generate_clicks(90, 50, 2500)
    first, last = run_waves(make_timeline(log, waves=2), strategy)
    assert first.metrics["ndcg@10"] == first.metrics["refit_ndcg@10"] > 0
    assert last.metrics["ratings_known"] == len(log)
    assert not {"rmse", "refit_rmse", "mae"} & set(last.metrics)


def test_the_variants_differ_from_their_methods():
    scores = {
        name: run_waves(make_timeline(waves=2), name)[1].metrics
        for name in ("local_pca", "local_pca_frozen", "isomap", "isomap_incremental")
    }
    assert scores["local_pca"]["rmse"] != scores["local_pca_frozen"]["rmse"]
    assert scores["isomap"]["drift"] != scores["isomap_incremental"]["drift"]


def test_a_wave_is_what_the_public_model_gives():
    timeline = make_timeline()
    model = tastemap.fit("svd_zha_simon", timeline.get_ratings_through(0)).update(
        timeline.get_batch(1)
    )
    evaluator, errors = timeline.get_evaluator(2), []
    histories = dict(list(evaluator.revealed.to_frame().groupby("user_id")))
    for user, test_rows in evaluator.test.to_frame().groupby("user_id"):
        errors += list(model.predict_new(histories[user], test_rows.item_id) - test_rows.rating)
    second = run_waves(timeline, "svd_zha_simon")[1]
    assert second.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    assert second.metrics["mae"] == pytest.approx(np.mean(np.abs(errors)))


def test_a_wave_updates_the_model_that_it_is_given():
    timeline = make_timeline()
    first, second, _ = run_waves(timeline, "svd_foldin")
    base, after = (
        archive.load(result.after, tuple, timeline.get_merged_ratings(wave))[0]
        for wave, result in enumerate((first, second), 1)
    )
    assert np.array_equal(after.basis[: len(base.basis)], base.basis)
    base.singular_values = 2 * base.singular_values
    scores = archive.load(first.after, tuple, timeline.get_merged_ratings(1))[1]
    altered = archive.dumps((base, scores), without=base.ratings)
    assert drop_timings(run_wave(timeline, WaveTask("svd_foldin", {}, 2, altered))) != drop_timings(
        second
    )


@pytest.mark.parametrize("strategy", ["svd_zha_simon", "local_pca", "isomap_incremental"])
def test_replaying_from_the_base_equals_loading(strategy):
    loaded = run_waves(make_timeline(), strategy)[2]
    assert drop_timings(run_wave(make_timeline(), WaveTask(strategy, {}, 3))) == pytest.approx(
        drop_timings(loaded)
    )


def test_a_worker_needs_only_what_it_is_sent():
    timeline = make_timeline()
    first, second, _ = run_waves(timeline, "als")
    payload = pickle.loads(pickle.dumps((timeline, WaveTask("als", {}, 2, first.after))))
    assert drop_timings(run_wave(*payload)) == drop_timings(second)


@pytest.mark.slow
def test_on_movielens_the_update_stays_near_the_refit_and_folding_in_drifts(real_data):
    timeline = make_timeline(tastemap.read_ratings(real_data / "ml-100k"))
    folded, updated = (
        run_waves(timeline, name)[2].metrics for name in ("svd_foldin", "svd_zha_simon")
    )
    assert (updated["users_absorbed"], updated["ratings_known"]) == (471, 100_000)
    assert updated["rmse"] == pytest.approx(updated["refit_rmse"], rel=0.02)
    assert updated["drift"] < folded["drift"]


def test_folding_in_loses_orthogonality_and_zha_simon_does_not():
    folded, updated = (
        run_waves(make_timeline(), name)[2] for name in ("svd_foldin", "svd_zha_simon")
    )
    assert folded.metrics["orthogonality_loss"] > 0.1
    assert updated.metrics["orthogonality_loss"] < 1e-8


def test_more_waves_than_users_and_users_with_nothing_to_test():
    tiny = generate(n_users=4, n_items=10, n_ratings=12)
    results = run_waves(make_timeline(tiny, waves=4), "svd_zha_simon")
    assert [result.metrics["users_absorbed"] for result in results] == [1, 2, 2, 2]
    assert "rmse" not in results[3].metrics


def test_with_equal_counts_the_standard_error_is_the_usual_one():
    gaps = np.random.default_rng(0).normal(size=30)
    assert arrivals._compute_standard_error(gaps, np.ones(30)) == pytest.approx(
        pd.Series(gaps).sem()
    )
