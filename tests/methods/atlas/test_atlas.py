"""Atlas against known answers, planted data and MovieLens."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tastemap
from helpers import make_ratings_frame
from tastemap.methods.atlas import gibbs, temporal
from tastemap.methods.atlas.item_kernel import _compute_nystrom_features
from tastemap.methods.atlas.posterior import IMPLICIT_SHRINKAGE, pad_rows
from tastemap.methods.linalg.item_svd import get_item_vectors
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.synthetic import generate

pytestmark = pytest.mark.filterwarnings("ignore::tastemap.errors.TastemapWarning")

RATINGS = generate(n_users=400, n_items=150, n_ratings=18_000, seed=1)


def split_ratings(ratings, fraction=0.2):
    test_mask = np.random.default_rng(0).random(len(ratings)) < fraction
    return ratings.take(~test_mask), ratings.to_frame()[test_mask]


TRAIN, TEST = split_ratings(RATINGS)
HISTORY = dict(zip(TRAIN.items.ids[:12], [5, 4, 1, 2, 5, 3, 4, 1, 5, 5, 2, 4], strict=True))


def compute_rmse(model, test):
    return np.sqrt(np.mean((model.predict(test) - test.rating) ** 2))


def compute_coverage(model, test, level=0.9):
    bounds = model.predict_interval(test, level)
    return test.rating.between(bounds.low, bounds.high).mean()


@pytest.fixture(scope="module")
def model():
    return tastemap.fit("atlas", TRAIN)


@pytest.fixture(scope="module")
def drifting():
    """Each user rates in five sessions, and each session has its own offset."""
    rng = np.random.default_rng(2)
    session = rng.integers(5, size=len(RATINGS))
    offset = rng.normal(0, 0.6, (len(RATINGS.users), 5))[RATINGS.user, session]
    time = session * 3e7 + rng.uniform(0, 60, len(RATINGS))
    train, test = split_ratings(replace(RATINGS, value=RATINGS.value + offset, time=time))
    return tastemap.fit("atlas_time", train), test


def predict_with_gp(posterior, rated, values, query_items, drift=0, cross_drift=0, noise_share=1):
    """The textbook posterior mean over functions, against which the weights are checked."""
    damped = len(rated) + IMPLICIT_SHRINKAGE
    axes = posterior.item_factors.astype(float)
    mean = posterior.item_means + axes @ posterior.implicit_factors[rated].sum(axis=0) / damped
    kernel = (
        axes
        * (posterior.prior_variance + posterior.implicit_variance * IMPLICIT_SHRINKAGE / damped)
        @ axes.T
    )
    covariance = (
        kernel[np.ix_(rated, rated)]
        + noise_share * np.diag(posterior.compute_observation_variance(rated))
        + drift
    )
    weights = np.linalg.solve(covariance, values - mean[rated])
    return mean[query_items] + (kernel[np.ix_(query_items, rated)] + cross_drift) @ weights


def test_a_new_user_gets_the_gaussian_process_posterior(model):
    rated = model.ratings.items.get_rows(HISTORY)
    values = np.array([*HISTORY.values()])
    expected = predict_with_gp(model.method.posterior, rated, values, np.arange(150))
    predicted = model.predict_new(HISTORY, model.ratings.items)
    np.testing.assert_allclose(predicted, expected.clip(1, 5), atol=1e-5)


def test_a_known_user_is_placed_as_a_new_one_would_be(model):
    own = TRAIN.to_frame().query("user_id == '7'")
    pairs = pd.DataFrame({"user_id": "7", "item_id": list(TRAIN.items)})
    np.testing.assert_allclose(model.predict_new(own, TRAIN.items), model.predict(pairs), atol=1e-5)


def test_the_sampler_draws_from_the_exact_posterior():
    # Every row has the same three ratings, so each is a chain of its own.
    rng = np.random.default_rng(0)
    chains = 20_000
    other_vectors = np.float32([[0.5, 1], [-0.5, 2], [0, -0.5]])
    values = np.float32([1, 2, -1])
    weights = np.float32([1, 0.5, 2])
    prior_precision = np.float32([2, 3])
    expected = np.float32([1, -1])
    edges = np.arange(chains + 1, dtype=np.int32) * 3
    columns = np.tile(np.int32([0, 1, 2]), chains)
    vectors = np.zeros((chains, 2), np.float32)
    errors = np.empty(chains, np.float32)
    for _ in range(60):
        normals = gibbs.DRAW_SCALE * rng.standard_normal(vectors.shape, np.float32)
        gibbs._draw_rows(
            edges, columns, np.tile(values, chains), other_vectors, weights, vectors,
            np.full(chains, 1.5, np.float32), np.tile(expected, (chains, 1)), prior_precision,
            np.float32(gibbs.OVERRELAXATION), normals, errors,
        )  # fmt: skip

    design = np.column_stack([np.ones(3), other_vectors[:, 1]]) * weights[:, None]
    targets = (values - other_vectors[:, 0]) * weights
    covariance = np.linalg.inv(1.5 * design.T @ design + np.diag(prior_precision))
    mean = covariance @ (1.5 * design.T @ targets + prior_precision * expected)
    np.testing.assert_allclose(vectors.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(vectors.T), covariance, atol=0.005)
    np.testing.assert_allclose(errors, ((targets - vectors @ design.T) ** 2).sum(axis=1), rtol=1e-3)


def test_blocks_and_threads_do_not_change_the_fit(model, monkeypatch):
    monkeypatch.setattr(gibbs, "RATINGS_PER_BLOCK", 4_000)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    pd.testing.assert_frame_equal(tastemap.fit("atlas", TRAIN).embedding, model.embedding)


def test_the_features_reproduce_the_kernel():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 3))
    features = _compute_nystrom_features(points, np.full(40, 1 / 40), 2.5, rng)
    kernel = np.exp(-2.5 / 2 * ((points[:, None] - points) ** 2).sum(axis=2))
    np.testing.assert_allclose(features @ features.T, kernel, atol=1e-4)


def test_padding_covers_each_entry_once():
    counts = np.random.default_rng(0).integers(0, 70, 900) ** 2 // 30
    owner = np.repeat(np.arange(900), counts)
    seen = []
    for rows, indices, mask in pad_rows(np.r_[0, np.cumsum(counts)]):
        assert (owner[indices] == rows[:, None]).all()
        seen.extend(indices[mask > 0])
    assert sorted(seen) == list(range(counts.sum()))


def test_the_sphere_keeps_two_audiences_apart():
    rows = [(u, f"{u % 2}-{i}", 3) for u in range(40) for i in range(6) if (u // 2 + i) % 6]
    ratings = tastemap.read_ratings(make_ratings_frame(rows))
    sphere = get_item_vectors(ratings)
    side = np.array([id_[0] for id_ in ratings.items])
    cosines = sphere @ sphere.T
    together = side[:, None] == side
    assert cosines[together].min() > 0.7
    assert np.abs(cosines[~together]).max() < 1e-3


def test_it_beats_matrix_factorisation_on_planted_tastes(model):
    assert compute_rmse(model, TEST) < 0.95 * compute_rmse(tastemap.fit("als", TRAIN), TEST)


def test_it_finds_no_taste_in_pure_noise():
    train, test = split_ratings(generate(300, 100, 12_000, signal=0, bias=0, noise=1, step=0))
    assert compute_rmse(tastemap.fit("atlas", train), test) < 1.015 * test.rating.std()


@pytest.mark.parametrize("noise", [0.3, 1.2])
def test_the_noise_is_learnt_and_intervals_hold_their_share(noise):
    train, test = split_ratings(generate(400, 100, 20_000, noise=noise, curvature=0.5, step=0))
    fitted = tastemap.fit("atlas", train)
    assert fitted.notes["noise"] == pytest.approx(noise, rel=0.12)
    assert compute_coverage(fitted, test) == pytest.approx(0.9, abs=0.025)
    assert compute_coverage(fitted, test, 0.5) == pytest.approx(0.5, abs=0.04)


def test_intervals_narrow_as_a_history_grows(model):
    own = TRAIN.to_frame().query("user_id == @TRAIN.users.ids[@TRAIN.user_counts.argmax()]")
    unrated = sorted(set(TRAIN.items) - set(own.item_id))
    pairs = pd.DataFrame({"user_id": "new", "item_id": unrated})
    few, many = (
        model.update(part.assign(user_id="new")).predict_interval(pairs, 0.5)
        for part in (own[:2], own)
    )
    assert (many.high - many.low).mean() < 0.8 * (few.high - few.low).mean()


def test_the_choice_of_items_alone_says_what_a_newcomer_likes():
    # Fans rate what they like more often, and everyone gives the shared items a 3.
    rng = np.random.default_rng(0)
    rows = []
    for user in range(300):
        own, other = ("a", "b") if user % 2 else ("b", "a")
        rows += [(user, f"{own}-shared{i}", 3) for i in rng.choice(12, 8, replace=False)]
        rows += [(user, f"{own}{rng.integers(4)}", 5), (user, f"{other}{rng.integers(4)}", 1)]
    fitted = tastemap.fit("atlas", make_ratings_frame(rows))
    liked, disliked = fitted.predict_new({f"a-shared{i}": 3 for i in range(8)}, ["a0", "b0"])
    assert liked > disliked + 2


def test_a_list_states_the_same_ratings_and_intervals_as_predict(model):
    result = model.recommend("7").assign(user_id="7")
    np.testing.assert_allclose(result.predicted_rating, model.predict(result))
    np.testing.assert_allclose(result[["low", "high"]], model.predict_interval(result))
    assert result.predicted_rating.between(result.low, result.high).all()


def test_ratings_that_are_all_alike_rank_by_audience_alone():
    ratings = replace(TRAIN, value=np.ones(len(TRAIN)))
    first, second = (tastemap.fit("atlas", ratings, seed=seed) for seed in (0, 1))
    pd.testing.assert_frame_equal(first.recommend_all(), second.recommend_all(), rtol=0.01)


def test_the_distance_between_users_is_the_difference_of_their_predictions(model):
    posterior = model.method.posterior
    (a, b) = model.embedding.to_numpy()[:2]
    squares = np.average((posterior.item_factors @ (a - b)) ** 2, weights=model.ratings.item_counts)
    assert np.linalg.norm(a - b) == pytest.approx(np.sqrt(squares), rel=1e-3)


def test_an_item_that_nobody_rated_is_guessed_from_its_genres():
    # Even users love the genre of the even items, and odd users that of the odd ones.
    rng = np.random.default_rng(0)
    rows = [(u, i, 1 if (u + i) % 2 else 5) for u in range(60) for i in rng.choice(80, 25)]
    genres = {str(item): (("even", "odd")[item % 2],) for item in range(82)}
    ratings = tastemap.read_ratings(make_ratings_frame(rows)).with_catalogue(Catalogue({}, genres))
    pairs = pd.DataFrame({"user_id": 0, "item_id": [80, 81, 82]})
    even, odd, unlisted = tastemap.fit("atlas", ratings).predict(pairs)
    assert even > 4.2 > unlisted > 1.8 > odd


def test_new_items_are_placed_by_their_raters():
    late = TRAIN.item % 8 == 0
    arrivals = TRAIN.to_frame()[late]
    test = TEST[TEST.item_id.isin(arrivals.item_id)]
    early = tastemap.fit("atlas", TRAIN.take(~late))
    updated = early.update(arrivals)
    in_steps = early.update(arrivals[:40]).update(arrivals[40:])

    assert compute_rmse(updated, test) < 0.85 * compute_rmse(early, test)
    np.testing.assert_allclose(in_steps.predict(test), updated.predict(test), atol=1e-4)
    assert updated.recommend_all().item_id.isin(arrivals.item_id).any()


def test_temporal_effects_are_found_and_used_only_when_the_time_is_given(drifting):
    timed, test = drifting
    undated = test.drop(columns="rated_at")
    assert compute_rmse(timed, test) < 0.9 * compute_rmse(timed, undated)
    baseline = tastemap.fit("atlas", timed.ratings)
    np.testing.assert_allclose(timed.predict(undated), baseline.predict(test))


def test_factors_and_temporal_effects_are_solved_together(drifting):
    method = drifting[0].method
    history = method.ratings.take_users(np.array([3]))
    drift = method.temporal
    query_items = np.arange(5)
    when = np.arange(5) * 3e7 + 30

    def compute_kernel(a, b):
        return np.exp(-np.abs(a[:, None] - b)[..., None] / temporal.TIME_SCALES) @ drift.variances

    expected = predict_with_gp(
        method.posterior, history.item, history.value, query_items,
        compute_kernel(history.time, history.time), compute_kernel(when, history.time),
        drift.noise_share,
    )  # fmt: skip
    np.testing.assert_allclose(
        drift.predict_ratings(method.posterior, history, 0, query_items, when), expected, 1e-5
    )


def test_cutting_long_histories_into_segments_costs_little(drifting, monkeypatch):
    unsegmented = compute_rmse(*drifting)
    monkeypatch.setattr(temporal, "SEGMENT_LENGTH", 40)
    assert unsegmented < compute_rmse(*drifting) < 1.03 * unsegmented


def test_ratings_with_few_or_no_times_are_served():
    undated = tastemap.fit("atlas_time", replace(TRAIN, time=np.full(len(TRAIN), np.nan)))
    assert "no ratings with times" in undated.notes["temporal"]
    patchy = replace(TRAIN, time=np.where(np.arange(len(TRAIN)) % 3, np.nan, TRAIN.time))
    assert compute_rmse(tastemap.fit("atlas_time", patchy), TEST) == pytest.approx(
        compute_rmse(undated, TEST), 0.01
    )


def test_the_linear_control_has_no_curvature():
    with pytest.raises(tastemap.TastemapError, match="Unknown setting 'curvature'"):
        tastemap.fit("atlas_linear", TRAIN, curvature=1)
    ratings = generate(100, 300, 5_000)
    assert "landmarks" in tastemap.fit("atlas", ratings).notes
    assert "landmarks" not in tastemap.fit("atlas_linear", ratings).notes


@pytest.mark.slow
def test_movielens(real_data):
    directory = real_data / "ml-100k"
    train = tastemap.read_ratings(directory / "u1.base", items=directory / "u.item")
    test = tastemap.read_ratings(directory / "u1.test").to_frame()
    fitted = tastemap.fit("atlas_time", train)
    undated = test.drop(columns="rated_at")
    assert compute_rmse(fitted, test) < compute_rmse(fitted, undated) - 0.005 < 0.875
    assert 0.88 < compute_coverage(fitted, undated) < 0.92


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_tiny_input_on_any_scale_gives_finite_answers(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 40)
    unit = 10.0 ** rng.integers(-6, 5)
    frame = make_ratings_frame(rng.integers(rng.integers(1, 9, 3), size=(n, 3)))
    frame = frame.assign(rating=frame.rating * unit, rated_at=1e9 + rng.integers(500, size=n))
    settings = {"n_components": rng.choice([1, 32]), "sweeps": rng.choice([2, 36, 300])}
    frame = frame.drop_duplicates(["user_id", "item_id"])
    ratings = tastemap.read_ratings(frame, scale=(0, 8 * unit))
    fitted = tastemap.fit("atlas_time", ratings, **{name: int(v) for name, v in settings.items()})
    fitted = fitted.update(frame[:2].assign(item_id="new", user_id=["new", 0][: len(frame)]))
    answers = [
        fitted.predict(frame),
        fitted.predict_interval(frame),
        fitted.recommend(history={})[["score", "predicted_rating", "low", "high"]],
        fitted.embedding,
        fitted.item_embedding,
    ]
    assert all(np.isfinite(np.asarray(answer)).all() for answer in answers)
