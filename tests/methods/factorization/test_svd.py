"""The SVD recommender and its three updates."""

import numpy as np
import pytest
from scipy.linalg import subspace_angles

import tastemap
from helpers import (
    fill_and_center,
    make_growing_ratings,
    make_star_matrix,
    matrix_to_ratings,
    predict_all_ratings,
    truncate_rank,
)


def reconstruct_matrix(method):
    return method.coordinates * method.singular_values @ method.basis.T


@pytest.mark.parametrize("shape", [(120, 70), (20, 90)])
def test_svd_equals_a_direct_svd_of_the_imputed_matrix(shape):
    matrix = make_star_matrix(*shape, density=0.6)
    expected = truncate_rank(fill_and_center(matrix, np.nanmean(matrix, axis=0)), 14)
    predicted = predict_all_ratings(tastemap.fit("svd", matrix_to_ratings(matrix)).method)
    np.testing.assert_allclose(predicted, expected + np.nanmean(matrix, axis=1)[:, None], atol=1e-9)


def test_an_updated_svd_follows_the_refit():
    full, early, late = make_growing_ratings()
    updated = tastemap.fit("svd", early, n_components=4).update(late).method
    refit = tastemap.fit("svd", matrix_to_ratings(full), n_components=4).method
    assert subspace_angles(updated.basis, refit.basis).max() < 0.1
    assert updated.compute_orthogonality_loss() < 1e-10


def test_an_updated_svd_regains_the_dimensions_that_a_tiny_fit_lacked():
    small = tastemap.fit("svd", matrix_to_ratings(make_star_matrix(3)))
    grown = small.update(matrix_to_ratings(make_star_matrix(seed=1), first_user=3))
    assert small.notes == {"n_components": 3}
    assert (grown.embedding.shape, grown.notes) == ((123, 14), {})


def test_a_folded_in_training_row_recovers_its_coordinates():
    matrix = make_star_matrix()
    before = tastemap.fit("svd_foldin", matrix_to_ratings(matrix))
    after = before.update(matrix_to_ratings(matrix[:30], first_user=500)).method
    np.testing.assert_allclose(after.coordinates[120:], before.method.coordinates[:30], atol=1e-10)
    np.testing.assert_array_equal(after.basis, before.method.basis)
    np.testing.assert_array_equal(after.singular_values, before.method.singular_values)
    assert (
        before.method.compute_orthogonality_loss()
        < 1e-10
        < 0.1
        < after.compute_orthogonality_loss()
    )


def test_a_folded_in_training_column_recovers_its_factors():
    matrix = make_star_matrix()
    copy = np.full((120, 71), np.nan)
    copy[:, 70] = matrix[:, 3]
    after = (
        tastemap.fit("svd_foldin", matrix_to_ratings(matrix)).update(matrix_to_ratings(copy)).method
    )
    # Not exactly: the new ratings move their users' means.
    np.testing.assert_allclose(after.basis[70], after.basis[3], atol=0.03)


def test_zha_simon_meets_its_known_answer_after_100_updates():
    matrix = make_star_matrix(users=400)
    rows = fill_and_center(matrix, np.nanmean(matrix[:100], axis=0))
    model = tastemap.fit("svd_zha_simon", matrix_to_ratings(matrix[:100]))
    expected = truncate_rank(rows[:100], 14)
    for start in range(100, 400, 3):
        model = model.update(matrix_to_ratings(matrix[start : start + 3], first_user=start))
        expected = truncate_rank(np.vstack([expected, rows[start : start + 3]]), 14)
    np.testing.assert_allclose(reconstruct_matrix(model.method), expected, atol=1e-10, rtol=0)
    assert model.method.compute_orthogonality_loss() < 1e-12


def test_zha_simon_replaces_existing_rows_and_adds_columns():
    full, early, late = make_growing_ratings()
    before = tastemap.fit("svd_zha_simon", early)
    after = before.update(late).method
    means = np.append(before.method.item_means, np.nanmean(full[:, 65:], axis=0))
    stack = fill_and_center(full, means)
    unchanged = np.setdiff1d(np.arange(120), after.ratings.users.get_rows(late.users))
    stack[unchanged, :65] = reconstruct_matrix(before.method)[unchanged]
    np.testing.assert_allclose(
        reconstruct_matrix(after), truncate_rank(stack, 14), atol=1e-10, rtol=0
    )


def test_zha_simon_absorbs_more_new_users_than_there_are_items():
    matrix = make_star_matrix(users=400, items=12, density=0.9)
    model = tastemap.fit("svd_zha_simon", matrix_to_ratings(matrix[:5]))
    after = model.update(matrix_to_ratings(matrix[5:], first_user=5)).method
    np.testing.assert_allclose(
        reconstruct_matrix(after), fill_and_center(matrix, model.method.item_means), atol=1e-9
    )
