"""The contract that every transformer satisfies."""

import copy
import sys
from functools import cached_property

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from tastemap import manifold
from tastemap.errors import CannotFit, TastemapError
from tastemap.manifold.base import GraphEmbedder
from tastemap.manifold.shapes import sheet

# umap-learn is slow to compile and to run, so it has two tests of its own.
TRANSFORMERS = [
    getattr(manifold, name) for name in manifold.__all__ if name[0].isupper() and name != "UMAP"
]
each_transformer = pytest.mark.parametrize("transformer_class", TRANSFORMERS)
each_graph_transformer = pytest.mark.parametrize(
    "transformer_class", [k for k in TRANSFORMERS if issubclass(k, GraphEmbedder)]
)


def make_cloud(size, width=8, seed=0):
    return np.random.default_rng(seed).normal(size=(size, width)) * np.linspace(3, 1, width)


def is_serializable(value):
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if isinstance(value, dict):
        return all(map(is_serializable, value.values()))
    if isinstance(value, tuple | list):
        return all(map(is_serializable, value))
    if type(value).__module__.startswith("tastemap."):
        return is_serializable(get_state(value))
    return value is None or isinstance(value, int | float | str | sparse.csr_array)


def get_state(model):
    return {
        name: value
        for name, value in vars(model).items()
        if not isinstance(getattr(type(model), name, None), cached_property)
    }


# Isomap's variants inherit its handling of input, which is what these checks probe.
@pytest.mark.parametrize(
    "transformer_class",
    [
        transformer_class
        for transformer_class in TRANSFORMERS
        if manifold.Isomap not in transformer_class.__mro__[1:]
    ],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.slow
def test_passes_scikit_learns_checks(transformer_class):
    check_estimator(transformer_class())


@each_transformer
def test_refit_on_sparse_input_equals_dense_fit(transformer_class):
    points = make_cloud(230) * (make_cloud(230, seed=1) > 0)
    model = transformer_class(n_components=3).fit(make_cloud(20))
    np.testing.assert_array_equal(
        model.fit_transform(sparse.csr_array(points)),
        transformer_class(n_components=3).fit_transform(points),
    )


@each_transformer
def test_restored_state_transforms_single_rows_and_batches_equally(transformer_class):
    model, queries = transformer_class(n_components=3).fit(make_cloud(120)), make_cloud(9, seed=1)
    assert is_serializable(model)
    loaded = transformer_class.__new__(transformer_class)
    vars(loaded).update(copy.deepcopy(get_state(model)))
    single_results = [loaded.transform(sparse.csr_array(row[None]))[0] for row in queries]
    np.testing.assert_allclose(single_results, model.transform(queries), atol=1e-10)
    np.testing.assert_allclose(model.transform(make_cloud(120)), model.embedding_, atol=1e-10)
    assert model.transform(queries[:0]).shape == (0, 3)


@each_transformer
def test_query_is_embedded_near_its_neighbors(transformer_class):
    points, flat = sheet(450)
    model = transformer_class().fit(points[:400])
    nearest_indices = manifold.nearest(model.embedding_, 1, model.transform(points[400:]))[0][:, 0]
    assert np.median(np.linalg.norm(flat[nearest_indices] - flat[400:], axis=1)) < 0.1


@each_transformer
def test_n_components_is_capped(transformer_class):
    model = transformer_class(n_components=40).fit(make_cloud(30, 50))
    assert model.embedding_.shape == (30, 29)
    assert model.notes_["n_components"] == 29
    assert np.isfinite(model.transform(make_cloud(2, 50, seed=1))).all()


@each_transformer
def test_identical_rows_share_their_coordinates(transformer_class):
    points = make_cloud(60)[[*range(60), *[7] * 200]]
    embedding = transformer_class().fit_transform(points)
    np.testing.assert_allclose(embedding[60:], embedding[[7] * 200], atol=1e-12)
    assert len(np.unique(embedding[:60].round(9), axis=0)) == 60


@each_transformer
def test_one_distinct_row_cannot_be_fitted(transformer_class):
    with pytest.raises(CannotFit):
        transformer_class().fit(np.full((20, 3), 0.1))


@each_transformer
@pytest.mark.parametrize("value", [0, 2.5, None])
def test_a_bad_setting_is_named(transformer_class, value):
    with pytest.raises(TastemapError, match="n_components"):
        transformer_class(n_components=value).fit(make_cloud(20))


@each_graph_transformer
def test_a_shared_graph_changes_nothing(transformer_class):
    points = make_cloud(80)[[*range(80), 3, 3, 9]]
    shared = manifold.nearest(points, 14)
    model = transformer_class(n_neighbors=12).fit(points, neighbors=shared)
    np.testing.assert_allclose(
        model.embedding_, transformer_class(12).fit_transform(points), atol=1e-7
    )
    np.testing.assert_array_equal(shared, manifold.nearest(points, 14))
    assert model.notes_["duplicates"] == 3
    with pytest.raises(TastemapError, match="15 or more"):
        transformer_class(n_neighbors=15).fit(points, neighbors=shared)


@each_graph_transformer
def test_n_neighbors_is_capped(transformer_class):
    assert transformer_class(n_neighbors=50).fit(make_cloud(6)).notes_["n_neighbors"] == 5


@each_graph_transformer
def test_far_clusters_are_joined(transformer_class):
    points = make_cloud(160) + 100 * np.repeat([[0], [1], [2], [4]], 40, axis=0)
    model = transformer_class(n_neighbors=6).fit(points)
    assert model.notes_["joined_components"] >= 4
    assert np.isfinite(model.embedding_).all()


@each_transformer
def test_random_state_acts_as_the_seed(transformer_class):
    points = make_cloud(40)
    assert transformer_class(random_state=np.random.RandomState(0)).fit_transform(points).shape == (
        40,
        2,
    )
    if "n_landmarks" in transformer_class().get_params():
        seeds = {"random_state": 3}, {"seed": 3}, {}
        first, same, other = (
            transformer_class(n_landmarks=9, **seed).fit_transform(points) for seed in seeds
        )
        np.testing.assert_array_equal(first, same)
        assert not np.allclose(first, other)


def test_umap_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(CannotFit, match="the umap extra"):
        manifold.UMAP().fit(make_cloud(20))


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.xdist_group("umap")
def test_umap_separates_clusters_and_keeps_serializable_state():
    pytest.importorskip("umap")
    labels = np.arange(150) % 3
    points = make_cloud(150) + 30 * np.eye(8)[labels]
    model = manifold.UMAP().fit(points[:120])
    nearest_indices = manifold.nearest(model.embedding_, 1, model.transform(points[120:]))[0][:, 0]
    np.testing.assert_array_equal(labels[nearest_indices], labels[120:])
    np.testing.assert_array_equal(manifold.UMAP().fit_transform(points[:120]), model.embedding_)
    assert is_serializable(model)
    assert manifold.UMAP(n_components=5).fit_transform(points[:3]).shape == (3, 2)
