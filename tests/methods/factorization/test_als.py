"""Alternating least squares."""

import numpy as np

import tastemap
from helpers import (
    make_growing_ratings,
    make_low_rank_matrix,
    measure_held_out_rmse,
    predict_all_ratings,
)


def test_als_recovers_a_planted_matrix():
    settings = {"regularization": 0.05, "regularization_per_rating": 0, "n_epochs": 20}
    assert measure_held_out_rmse("als", make_low_rank_matrix(), n_components=3, **settings) < 0.02


def test_als_folds_in_users_and_items_and_keeps_existing_item_factors():
    _, early, late = make_growing_ratings()
    before = tastemap.fit("als", early)
    after = before.update(late).method
    np.testing.assert_array_equal(after.item_factors[:65], before.method.item_factors)
    np.testing.assert_allclose(after.coordinates, after.place(after.ratings), atol=1e-6)
    new = after.ratings.item >= 65
    expected = after.ratings.value[new]
    predicted = predict_all_ratings(after)[after.ratings.user, after.ratings.item]
    assert np.std(expected - predicted[new]) < 0.9 * np.std(expected)
