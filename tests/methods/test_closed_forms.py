"""Properties of the methods with exact solvers, beyond the common contract."""

import numpy as np
import pytest

import tastemap
from helpers import make_star_matrix, matrix_to_ratings, predict_all_ratings

METHOD_NAMES = [
    "als",
    "svd",
    "svd_foldin",
    "svd_zha_simon",
    "eigentaste",
    "iterative_pca",
    "local_pca",
    "ease",
]


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_results_are_equivariant_to_the_rating_scale(name):
    matrix = make_star_matrix()
    factor = 0.25
    shift = -0.25
    original = tastemap.fit(name, matrix_to_ratings(matrix))
    rescaled = tastemap.fit(name, matrix_to_ratings(factor * matrix + shift))
    expected = factor * predict_all_ratings(original.method) + shift
    np.testing.assert_allclose(predict_all_ratings(rescaled.method), expected, atol=1e-3)
    assert (original.recommend_all(3).item_id == rescaled.recommend_all(3).item_id).mean() > 0.99


DEGENERATE = {
    "one user": make_star_matrix(1, 70, 1),
    "one item": make_star_matrix(70, 1, 1),
    "constant": 0 * make_star_matrix() + 0.1,
    "identical users": np.tile(make_star_matrix(1, 70, 1), (200, 1)),
    "no co-rated items": np.where(np.eye(70), make_star_matrix(70, 70, 1), np.nan),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", METHOD_NAMES)
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_ratings_fit_update_and_save(name, case, tmp_path):
    fitted = tastemap.fit(name, matrix_to_ratings(DEGENERATE[case]))
    updated = fitted.update(matrix_to_ratings(DEGENERATE[case]))
    for model in fitted, updated.update(matrix_to_ratings(make_star_matrix(30, 100))):
        model.save(tmp_path / "model")
        method = tastemap.load(tmp_path / "model").method
        assert np.isfinite(method.coordinates).all()
        assert np.isfinite(method.item_coordinates()).all()
        assert np.isfinite(method.rank(method.training_queries)).all()
        if method.predicts_ratings:
            assert np.isfinite(model.predict(model.ratings.to_frame())).all()
            assert np.isfinite(model.predict_new({}, model.ratings.items.ids[:1])).all()
        np.testing.assert_array_equal(
            predict_all_ratings(method), predict_all_ratings(model.method)
        )
