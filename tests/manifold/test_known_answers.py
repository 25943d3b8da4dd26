import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn import decomposition
from sklearn import manifold as sklearn_manifold

from tastemap import manifold
from tastemap.manifold import eigen, scaling
from tastemap.manifold.diagnostics import procrustes
from tastemap.manifold.elimination import LU
from tastemap.manifold.graph import build_connectivity
from tastemap.manifold.lle import build_error_matrix
from tastemap.manifold.shapes import sheet, swiss_roll


def make_rating_rows(size, seed=0):
    """Return sparse unit rows with four latent factors."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(size, 4)) @ rng.normal(size=(4, 300)) + rng.normal(size=(size, 300))
    rows *= rng.random(rows.shape) < 0.2
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


# Between them these reach the dense, factorised and matrix-free eigensolvers.
each_case = pytest.mark.parametrize(
    ("points", "k", "d"),
    [
        (make_rating_rows(110), 12, 5),
        (swiss_roll(610).points, 10, 2),
        (make_rating_rows(810), 12, 5),
    ],
    ids=["few", "roll", "ratings"],
)


def assert_same_embedding(actual, expected, points, tolerance=1e-4):
    """Fit on all but ten points, and transform those. The axes must agree up to sign."""
    first, second = (
        np.vstack([model.fit_transform(points[10:]), model.transform(points[:10])])
        for model in (actual, expected)
    )
    signs = np.sign((first * second).sum(axis=0))
    np.testing.assert_allclose(first * signs, second, atol=tolerance * np.abs(second).max())


@each_case
def test_isomap_equals_scikit_learn(points, k, d):
    assert_same_embedding(
        manifold.Isomap(k, d), sklearn_manifold.Isomap(n_neighbors=k, n_components=d), points
    )


@each_case
def test_lle_equals_scikit_learn(points, k, d):
    expected = sklearn_manifold.LocallyLinearEmbedding(
        n_neighbors=k, n_components=d, eigen_solver="dense"
    )
    assert_same_embedding(manifold.LocallyLinearEmbedding(k, d), expected, points)


def test_ltsa_equals_scikit_learn():
    expected = sklearn_manifold.LocallyLinearEmbedding(
        n_neighbors=12, method="ltsa", eigen_solver="dense"
    )
    assert_same_embedding(manifold.LTSA(12), expected, swiss_roll(500).points)


def test_ltsa_spends_no_axis_on_a_point_with_zero_in_degree():
    points, flat = sheet(300)
    embedding = manifold.LTSA().fit_transform(np.vstack([points, points[0] * 10]))[:300]
    assert np.linalg.lstsq(np.c_[embedding, np.ones(300)], flat)[1].max() < 1e-6


@each_case
@pytest.mark.parametrize("transformer_class", [manifold.PCA, manifold.ClassicalMDS])
def test_pca_and_mds_equal_scikit_learns_pca(transformer_class, points, k, d):
    assert_same_embedding(
        transformer_class(d), decomposition.PCA(d, svd_solver="full"), points, 1e-7
    )


@each_case
def test_kernel_pca_equals_scikit_learn(points, k, d):
    gamma = manifold.KernelPCA().fit(points[10:]).gamma_
    assert 1 / gamma == pytest.approx(pdist(points[10:], "sqeuclidean").mean(), rel=0.02)
    expected = decomposition.KernelPCA(d, kernel="rbf", gamma=gamma, eigen_solver="dense")
    assert_same_embedding(manifold.KernelPCA(d), expected, points, 1e-7)


@each_case
def test_laplacian_eigenmaps_equal_scikit_learn(points, k, d):
    # scikit-learn counts a point among its own neighbours.
    expected = sklearn_manifold.SpectralEmbedding(
        d, n_neighbors=k + 1, random_state=0
    ).fit_transform(points)
    np.testing.assert_allclose(
        manifold.LaplacianEigenmaps(k, d).fit_transform(points), expected, atol=1e-6
    )


def test_diffusion_map_keeps_diffusion_distances():
    points = np.random.default_rng(0).normal(size=(40, 2))
    heat = np.exp(-((points[:, None] - points) ** 2).sum(axis=2) / 4)
    heat /= np.outer(heat.sum(axis=1), heat.sum(axis=1))
    walks = np.linalg.matrix_power(heat / heat.sum(axis=1, keepdims=True), 2)
    expected = pdist(walks / np.sqrt(heat.sum(axis=1) / heat.sum()))
    model = manifold.DiffusionMap(39, 39, bandwidth=2, time=2)
    np.testing.assert_allclose(pdist(model.fit_transform(points)), expected, atol=1e-7)


def test_conformal_eigenmaps_distort_angles_less_than_lle():
    points = swiss_roll(600).points
    corners = manifold.nearest(points, 2)[0]

    def compute_angles(coordinates):
        sides = coordinates[corners] - coordinates[:, None]
        sides /= np.linalg.norm(sides, axis=2, keepdims=True)
        return np.arccos((sides[:, 0] * sides[:, 1]).sum(axis=1).clip(-1, 1))

    def measure_distortion(model):
        return np.abs(compute_angles(model.fit_transform(points)) - compute_angles(points)).mean()

    before = measure_distortion(manifold.LocallyLinearEmbedding())
    assert measure_distortion(manifold.ConformalEigenmaps()) < before / 3


def test_isomap_unrolls_a_swiss_roll():
    points, flat = swiss_roll()
    assert procrustes(manifold.Isomap().fit_transform(points), flat) < 0.005


@pytest.mark.parametrize(
    "model", [manifold.LandmarkIsomap(299, 3, n_landmarks=8), manifold.ClassicalMDS(3, 8)]
)
def test_landmarks_are_exact_on_euclidean_data(model):
    points, flat = sheet(300)
    np.testing.assert_allclose(pdist(model.fit_transform(points)), pdist(flat), atol=1e-5)
    assert not model.embedding_[:, 2].any()
    assert model.notes_["landmarks"] == 8


@pytest.mark.slow
def test_isomap_switches_to_landmarks():
    points, flat = swiss_roll(scaling.EXACT_POINTS + 1)
    model = manifold.Isomap().fit(points)
    assert model.geodesics_.shape == (len(points), model.notes_["landmarks"]) == (10_001, 1_000)
    assert procrustes(model.embedding_, flat) < 0.001


@pytest.mark.filterwarnings("ignore")
def test_two_clusters_are_bridged_as_scikit_learn_does():
    points = sheet(200).points + np.array([[0], [5]] * 100)
    assert_same_embedding(manifold.Isomap(10), sklearn_manifold.Isomap(n_neighbors=10), points)


def test_lle_notes_a_collapsed_cluster():
    points = make_rating_rows(200) + np.array([[0], [5]] * 100)
    assert manifold.LocallyLinearEmbedding().fit(points).notes_["collapsed"] > 0.4
    assert manifold.LocallyLinearEmbedding().fit(swiss_roll().points).notes_ == {}


@pytest.mark.parametrize(
    "transformer_class", [manifold.Isomap, manifold.LocallyLinearEmbedding, manifold.PCA]
)
def test_the_order_of_rows_and_columns_does_not_matter(transformer_class):
    points, rng = make_rating_rows(300), np.random.default_rng(0)
    rows, columns = rng.permutation(300), rng.permutation(300)
    shuffled = transformer_class().fit_transform(points[rows][:, columns])
    np.testing.assert_allclose(shuffled, transformer_class().fit_transform(points)[rows], atol=1e-4)


def test_a_spectrum_too_large_to_factorise_is_iterated_and_noted_if_inexact(monkeypatch):
    affinity = build_connectivity(manifold.nearest(sheet(400).points, 10))
    laplacian = sparse.csr_array(sparse.diags_array(affinity.sum(axis=1)) - affinity)
    monkeypatch.setattr(eigen, "MAX_FACTOR_ENTRIES", 0)
    monkeypatch.setattr(eigen, "FALLBACK_LANCZOS_STEPS", 1)
    notes = {}
    values, _ = eigen.find_bottom_eigenpairs(laplacian, 3, np.ones(400), notes)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(laplacian.toarray())[1:4], rtol=1e-3)
    assert notes == {}
    # LLE's eigenvalues on a flat sheet are far below the solver's tolerance.
    lle = manifold.LocallyLinearEmbedding().fit(sheet(400).points)
    assert lle.notes_["eigenvectors"] == "approximate"


@pytest.mark.parametrize("name", ["Isomap", "LocallyLinearEmbedding"])
@pytest.mark.slow
def test_movielens_users_are_embedded_as_by_scikit_learn(name, real_data):
    users, items, ratings, _ = np.loadtxt(real_data / "ml-100k" / "u1.base", dtype=int).T
    means = np.bincount(users - 1, ratings) / np.bincount(users - 1)
    rows = sparse.csr_array((ratings - means[users - 1], (users - 1, items - 1))).toarray()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    actual, expected = (
        getattr(module, name)(n_neighbors=20, n_components=14).fit_transform(rows)
        for module in (manifold, sklearn_manifold)
    )
    assert procrustes(actual, expected) < 1e-9


@pytest.mark.parametrize("closed_groups", [0, 2])
def test_elimination_finds_the_spectrum_of_a_dense_solver(closed_groups):
    # Each group of points whose neighbours are all within it adds an eigenvalue of zero.
    groups = [make_rating_rows(10, seed) + 5 * (seed + 1) for seed in range(closed_groups)]
    points = sparse.csr_array(np.vstack([make_rating_rows(700), *groups]))
    errors = build_error_matrix(points, manifold.nearest(points, 8))
    null = np.full(points.shape[0], points.shape[0] ** -0.5)
    assert LU(errors + sparse.eye_array(len(null))).rounds
    values, vectors = eigen._solve_inverse_iteration(errors, null, 5)
    square = (errors.T @ errors).toarray()
    np.testing.assert_allclose(values, np.linalg.eigvalsh(square)[1:6], rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(square @ vectors, vectors * values, atol=1e-7)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(5), atol=1e-9)
    np.testing.assert_allclose(null @ vectors, 0, atol=1e-7)
