"""Accuracy on public ratings, under the published protocols."""

import numpy as np
import pytest

import tastemap
from tastemap.errors import TastemapWarning
from tastemap.inference.prediction import predict

pytestmark = pytest.mark.slow
GAUGE = ["5", "7", "8", "13", "15", "16", "17", "18", "19", "20"]


@pytest.fixture(scope="module")
def folds(real_data):
    paths = ([real_data / f"ml-100k/u{n}.{part}" for part in ("base", "test")] for n in range(1, 6))
    return [(tastemap.read_ratings(base), tastemap.read_ratings(test)) for base, test in paths]


@pytest.mark.filterwarnings("ignore::tastemap.errors.TastemapWarning")
def test_als_on_movielens(folds):
    errors = [
        tastemap.fit("als", base).predict(test.to_frame()) - test.value for base, test in folds
    ]
    assert np.mean([np.sqrt(np.mean(error**2)) for error in errors]) <= 0.915


def test_ease_on_movielens(folds):
    ideal = np.cumsum(1 / np.log2(np.arange(2, 12)))
    scores = []
    for base, test in folds:
        liked = test.to_frame().query("rating >= 4")
        hits = tastemap.fit("ease", base).recommend_all(10).merge(liked, on=["user_id", "item_id"])
        gains = (1 / np.log2(hits["rank"] + 1)).groupby(hits.user_id).sum()
        ideal_dcg = liked.groupby("user_id").size().map(lambda count: ideal[min(count, 10) - 1])
        scores.append(gains.div(ideal_dcg, fill_value=0).mean())
    assert np.mean(scores) >= 0.395


def test_eigentaste_reproduces_its_paper_on_jester(real_data):
    """Half the users are new, and reveal only the gauge.

    The paper's error includes the gauge items. The stricter comparison excludes them.
    """
    ratings = tastemap.read_ratings(real_data / "jester/jester_dataset_1_1.zip")
    new_user_mask = (np.random.default_rng(0).random(len(ratings.users)) < 0.5)[ratings.user]
    gauge = np.isin(ratings.item, ratings.items.get_rows(GAUGE))
    training = ratings.take(~new_user_mask)
    gauge_ratings = ratings.take(new_user_mask & gauge)
    eigentaste = tastemap.fit("eigentaste", training, gauge=GAUGE).method
    item_mean = tastemap.fit("item_mean", training).method

    def compute_nmae(method, test):
        user = gauge_ratings.users.get_rows(test.users)[test.user]
        queries = method.fold_in_users(gauge_ratings)
        predicted, _ = predict(method, queries, user, test.items, test.item, test.time)
        return (
            np.mean(np.bincount(test.user, np.abs(predicted - test.value)) / test.user_counts) / 20
        )

    all_test = ratings.take(new_user_mask)
    non_gauge_test = ratings.take(new_user_mask & ~gauge)
    assert compute_nmae(eigentaste, all_test) == pytest.approx(0.187, abs=0.005)
    assert compute_nmae(item_mean, all_test) == pytest.approx(0.203, abs=0.005)
    assert compute_nmae(eigentaste, non_gauge_test) < compute_nmae(item_mean, non_gauge_test) - 0.01


@pytest.mark.parametrize(
    ("name", "max_rmse"), [("bias", 0.96), ("cosine", 0.94), ("isomap", 0.95), ("lle", 0.95)]
)
def test_error_on_the_first_movielens_fold(real_data, name, max_rmse):
    test = tastemap.read_ratings(real_data / "ml-100k/u1.test").to_frame()
    with pytest.warns(TastemapWarning, match="unknown item"):
        predicted = tastemap.fit(name, real_data / "ml-100k/u1.base").predict(test)
    assert np.sqrt(np.mean((predicted - test.rating) ** 2)) <= max_rmse
