"""Known answers of the recommenders built on transformers."""

import numpy as np
from scipy.spatial import procrustes
from sklearn.decomposition import PCA

import tastemap
from tastemap.manifold import LocallyLinearEmbedding
from tastemap.methods.rows import get_training_rows
from tastemap.ratings.synthetic import generate

RATINGS = generate(n_users=70, n_items=90, n_ratings=1500, seed=2)


def test_pca_and_mds_equal_each_other_and_scikit_learn():
    expected = PCA(5, svd_solver="full").fit_transform(get_training_rows(RATINGS).toarray())
    for name in ("pca", "mds"):
        assert procrustes(expected, tastemap.fit(name, RATINGS, n_components=5).embedding)[2] < 1e-8


def test_incremental_isomap_equals_a_fit_on_the_same_rows():
    late = RATINGS.user >= 60
    base = tastemap.fit("isomap", RATINGS.take(~late), incremental=True, n_components=3)
    method = base.update(RATINGS.take(late)).method
    batch = type(method.transformer)(n_neighbors=20, n_components=3).fit(
        method.build_rows(method.ratings)
    )
    assert procrustes(batch.embedding_, method.coordinates)[2] < 1e-6


def test_lle_embeds_the_most_active_users_and_folds_in_the_others():
    method = tastemap.fit("lle", RATINGS, n_landmarks=40, n_components=3).method
    rows = get_training_rows(RATINGS)
    landmarks = np.sort(np.argsort(-RATINGS.user_counts, kind="stable")[:40])
    expected = LocallyLinearEmbedding(20, 3).fit(rows[landmarks])
    assert method.notes["landmarks"] == 40
    np.testing.assert_array_equal(method.coordinates[landmarks], expected.embedding_)
    np.testing.assert_allclose(method.coordinates, expected.transform(rows))
    assert "landmarks" not in tastemap.fit("lle", RATINGS, n_landmarks=70).method.notes
