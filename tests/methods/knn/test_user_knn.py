"""Known answers of the predictor that all neighbourhood methods share."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from helpers import make_ratings_frame
from tastemap.ratings.corated import count_corated_items
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=70, n_items=90, n_ratings=1500, seed=2)


def to_dense(values):
    return RATINGS.matrix(values).toarray()


def test_pearson_is_the_shrunken_correlation_on_corated_items():
    method = tastemap.fit("pearson", RATINGS, overlap=7).method
    x = to_dense(method.biases.compute_residuals(RATINGS))
    rated = to_dense(np.ones(len(RATINGS)))
    n = rated @ rated.T
    expected = x @ x.T / np.sqrt((x**2 @ rated.T) * (rated @ x.T**2) + 1e-30) * n / (n + 7)
    np.fill_diagonal(expected, -np.inf)
    users, distances = method.find_nearest_users(method.training_queries, 10)
    np.testing.assert_allclose(1 - distances, -np.sort(-expected)[:, :10], atol=1e-5)
    np.testing.assert_array_equal(
        count_corated_items(RATINGS, users), np.take_along_axis(n, users, 1)
    )


def test_a_prediction_is_the_biases_plus_the_neighbors_shrunken_mean_residual():
    model = tastemap.fit("cosine", RATINGS, n_voters=15, shrinkage=2)
    method = model.method
    user = 4
    neighbors, weights = (part[user] for part in method.get_neighborhoods(method.training_queries))
    x = to_dense(method.biases.compute_residuals(RATINGS))
    rated = to_dense(np.ones(len(RATINGS)))
    baseline = (
        method.biases.mean + method.biases.compute_user_biases(RATINGS)[user] + method.biases.item
    )
    expected = baseline + weights @ x[neighbors] / (weights @ rated[neighbors] + 2)
    pairs = pd.DataFrame({"user_id": RATINGS.users.ids[user], "item_id": RATINGS.items.ids})
    np.testing.assert_allclose(model.predict(pairs), expected.clip(1, 5), atol=1e-5)
    assert weights.mean() == pytest.approx(1)
    assert (np.diff(weights) <= 0).all()


@pytest.mark.parametrize("name", ["pearson", "cosine", "pca", "isomap", "lle"])
def test_each_user_gets_the_one_item_that_their_community_likes(name):
    noise = np.random.default_rng(0).random((60, 30))
    rows = [
        (u, i, 5 - noise[u, i] / 2 if i % 3 == u % 3 else 1 + noise[u, i])
        for u in range(60)
        for i in range(30)
        if i != u % 30 and i != (u + 1) % 30
    ]
    sizes = {} if name in ("pearson", "cosine") else {"n_components": 2}
    lists = tastemap.fit(name, make_ratings_frame(rows), n_voters=15, **sizes).recommend_all(n=1)
    assert [int(user) % 30 for user in lists.user_id] == [int(item) for item in lists.item_id]


@pytest.mark.parametrize("name", ["pearson", "cosine"])
def test_users_who_share_one_item_and_disagree_are_not_near(name):
    rows = [("ann", "x", 5), ("ann", "p", 4), ("bob", "x", 1), ("bob", "q", 4)]
    rows += [(user, item, 3 + user % 2) for user in range(8) for item in "pqrs"]
    assert "bob" not in set(
        tastemap.fit(name, make_ratings_frame(rows)).similar_users("ann", n=4).user_id
    )
