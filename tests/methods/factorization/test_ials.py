"""Implicit ALS against exact, dense solves of the same objective."""

import numpy as np

import tastemap
from helpers import (
    compute_ranking_weights,
    make_growing_ratings,
    make_star_matrix,
    matrix_to_ratings,
)


def solve_exactly(history, fixed, method):
    confidence = 1 + method.alpha * np.abs(history)
    ridge = method.penalty * np.eye(fixed.shape[1])
    systems = np.einsum("ui,ik,il->ukl", confidence, fixed, fixed) + ridge
    return np.linalg.solve(systems, (confidence * (history > 0) @ fixed)[..., None])[..., 0]


def compute_loss(history, users, items, method):
    errors = (1 + method.alpha * np.abs(history)) * ((history > 0) - users @ items.T) ** 2
    return errors.sum() + method.penalty * ((users**2).sum() + (items**2).sum())


def test_it_reaches_the_loss_of_exact_alternating_least_squares():
    matrix = make_star_matrix()
    _, history = compute_ranking_weights(matrix)
    method = tastemap.fit(
        "ials", matrix_to_ratings(matrix), n_components=4, regularization=1, n_epochs=30
    ).method
    items = np.random.default_rng(0).normal(size=(70, 4))
    for _ in range(40):
        users = solve_exactly(history, items, method)
        items = solve_exactly(history.T, users, method)
    actual = compute_loss(history, method.coordinates, method.item_factors, method)
    assert actual < 1.01 * compute_loss(history, users, items, method)


def test_training_and_folded_in_users_equal_the_exact_solve():
    full, _, _ = make_growing_ratings()
    history = compute_ranking_weights(full)[1]
    method = tastemap.fit("ials", matrix_to_ratings(full), regularization=1).method
    expected = solve_exactly(history, method.item_factors, method)
    np.testing.assert_allclose(method.coordinates, expected, atol=1e-4)
    np.testing.assert_allclose(method.place(matrix_to_ratings(full)), expected, atol=1e-4)


def test_an_update_equals_the_exact_solve_and_fits_new_items():
    full, early, late = make_growing_ratings()
    history = compute_ranking_weights(full)[1]
    method = tastemap.fit("ials", early, regularization=1).update(late).method
    expected = solve_exactly(history, method.item_factors, method)
    np.testing.assert_allclose(method.coordinates[-20:], expected[-20:], atol=1e-4)
    assert np.abs(method.item_factors[-5:]).max(axis=1).min() > 1e-3
