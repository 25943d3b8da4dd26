"""Local PCA and its running means."""

import numpy as np
import pytest

import tastemap
from helpers import make_growing_ratings, measure_held_out_rmse, predict_all_ratings


def test_local_pca_beats_one_pca_on_a_union_of_planes():
    rng = np.random.default_rng(0)
    planes = [rng.normal(size=(150, 2)) @ rng.normal(size=(2, 80)) for _ in range(3)]
    full = np.vstack([plane + rng.normal(size=80) for plane in planes])
    settings = {"n_components": 3, "regularization": 1, "shrinkage": 1, "n_rounds": 10}
    local, single = (
        measure_held_out_rmse("local_pca", full, n_clusters=n, **settings) for n in (3, 1)
    )
    assert local < 0.25 * single


def test_running_means_equal_batch_means():
    full, early, late = make_growing_ratings()
    model = tastemap.fit("local_pca", early)
    for user in range(len(late.users)):
        model = model.update(late.take(late.user == user))
    method = model.method
    ratings = model.ratings
    residuals = np.full(full.shape, np.nan)
    residuals[ratings.user, ratings.item] = (
        method.biases.compute_residuals(ratings) / method.residual_scale
    )
    for cluster, mean in enumerate(method.cluster_stats.compute_means(0)):
        members = np.ma.masked_invalid(residuals[method.labels == cluster])
        np.testing.assert_allclose(mean, members.mean(axis=0).filled(0), atol=1e-10)


@pytest.mark.parametrize(("means", "moves"), [("updated", True), ("frozen", False)])
def test_new_users_change_existing_predictions_unless_means_are_frozen(means, moves):
    _, early, late = make_growing_ratings()
    before = tastemap.fit("local_pca", early, means=means)
    old = predict_all_ratings(before.method)
    new = predict_all_ratings(before.update(late).method)
    assert np.allclose(old[30:100], new[30:100, :65]) != moves
