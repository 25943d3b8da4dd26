"""Eigentaste, iterative PCA, and the partitions that they share."""

import numpy as np
import pytest

import tastemap
from helpers import (
    make_growing_ratings,
    make_low_rank_matrix,
    make_star_matrix,
    matrix_to_ratings,
    measure_held_out_rmse,
    predict_all_ratings,
)
from tastemap.errors import CannotFit
from tastemap.methods.clustered.partitions import KMeans, Rectangles


def test_iterative_pca_recovers_a_planted_matrix():
    # Subtracting the biases adds two to the rank.
    settings = {"n_components": 5, "rebuild": True, "max_refills": 300}
    assert measure_held_out_rmse("iterative_pca", make_low_rank_matrix(), **settings) < 0.02


def test_iterative_pca_stops_early_on_noise():
    noise = np.random.default_rng(0).normal(size=(200, 80))
    assert tastemap.fit("iterative_pca", matrix_to_ratings(noise)).notes["refills"] <= 2


@pytest.mark.parametrize("name", ["eigentaste", "iterative_pca"])
@pytest.mark.parametrize("clustering", ["rectangles", "kmeans"])
def test_clusters_recover_planted_groups(name, clustering):
    rng = np.random.default_rng(0)
    full = np.repeat(rng.normal(size=(3, 40)), 200, axis=0)
    train_mask = rng.random(full.shape) < 0.8
    model = tastemap.fit(
        name,
        matrix_to_ratings(np.where(train_mask, full, np.nan)),
        clustering=clustering,
        shrinkage=0,
    )
    assert np.nanmean(np.abs(predict_all_ratings(model.method) - full)[~train_mask]) < 0.1


def test_rectangles_halve_towards_the_origin():
    grid = np.stack(np.meshgrid(*[np.arange(-15.5, 16)] * 2), axis=-1).reshape(-1, 2)
    rectangles = Rectangles(np.full(2, -16.0), np.full(2, 16.0), levels=4)
    areas = np.bincount(rectangles.predict(grid))
    assert len(rectangles) == 40
    assert sorted(areas) == [4] * 16 + [16] * 12 + [64] * 12
    assert len(set(rectangles.predict(np.array([[15.0, 15.0], [99.0, 99.0]])))) == 1


def test_kmeans_finds_no_more_centroids_than_distinct_points():
    points = np.repeat(np.eye(3), 50, axis=0)
    kmeans = KMeans.fit(points, 10, seed=0)
    assert len(kmeans) == 3
    np.testing.assert_array_equal(kmeans.centroids[kmeans.predict(points)], points)


def test_eigentaste_is_the_pca_of_the_gauge_correlations():
    matrix = make_star_matrix(density=1)
    model = tastemap.fit(
        "eigentaste", matrix_to_ratings(matrix), gauge="i0001, i0004, i0006, i0009"
    )
    top_eigenvalues = np.linalg.eigvalsh(np.corrcoef(matrix[:, [1, 4, 6, 9]].T))[::-1][:2]
    covariance = np.cov(model.embedding.T, bias=True)
    np.testing.assert_allclose(covariance, np.diag(top_eigenvalues), atol=1e-10)


def test_eigentaste_reports_missing_gauge_ratings():
    matrix = make_star_matrix()
    notes = tastemap.fit("eigentaste", matrix_to_ratings(matrix), gauge=["i0001", "i0002", 7]).notes
    assert notes["users_lacking_gauge"] == np.isnan(matrix[:, 1:3]).any(axis=1).sum()
    assert notes["unrated_gauge_items"] == "7"
    with pytest.raises(CannotFit, match="gauge"):
        tastemap.fit("eigentaste", matrix_to_ratings(matrix), gauge=[7])


def test_updated_cluster_means_equal_the_member_means():
    full, early, late = make_growing_ratings()
    method = tastemap.fit("eigentaste", early, shrinkage=0).update(late).method
    labels = method.partition.predict(method.coordinates)
    predicted = predict_all_ratings(method)
    for user, label in enumerate(labels):
        means = np.ma.masked_invalid(full[labels == label]).mean(axis=0).filled(np.nan)
        np.testing.assert_allclose(predicted[user], means, atol=1e-10)
