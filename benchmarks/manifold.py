"""The manifold transformers beside scikit-learn's, as pairs of calls for the harness to time.

tastemap gets the rows unchanged. scikit-learn, whose LLE rejects sparse rows, gets a dense copy
made outside the timed call. Both sides' fits include the neighbour search.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import manifold as sklearn_manifold

from tastemap import manifold
from tastemap._utils.arrays import Floats, Ints, Matrix, Sparse
from tastemap.manifold.diagnostics import procrustes
from tastemap.manifold.shapes import swiss_roll
from tastemap.ratings.table import Ratings


class CallPair(NamedTuple):
    run_tastemap: Callable[[], Floats]
    run_peer: Callable[[], Floats]
    agree: Callable[[Floats, Floats], bool]
    """Whether the results of the two calls are the same."""


def build_user_rows(ratings: Ratings) -> Sparse:
    """Each user's ratings less their mean, at unit length."""
    return _build_unit_rows(ratings.user, ratings.item, ratings.value)


def build_genre_rows(ratings: Ratings, genre_items: Ints, min_ratings: int = 10) -> Sparse:
    """Restrict the rows to a genre, and to users with `min_ratings` unequal ratings in it."""
    keep_mask = np.isin(ratings.item, genre_items)
    keep_mask &= np.bincount(ratings.user, keep_mask)[ratings.user] >= min_ratings
    rows = _build_unit_rows(
        ratings.user[keep_mask], ratings.item[keep_mask], ratings.value[keep_mask]
    )
    return rows[abs(rows).sum(axis=1) > 0]


def sample_roll(size: int = 5000) -> Floats:
    """Benchmark it with 12 neighbours and 2 components."""
    return swiss_roll(size).points


def build_isomap_pair(points: Matrix, n_neighbors: int = 20, n_components: int = 14) -> CallPair:
    return _pair_fits("Isomap", points, n_neighbors=n_neighbors, n_components=n_components)


def build_lle_pair(points: Matrix, n_neighbors: int = 20, n_components: int = 14) -> CallPair:
    return _pair_fits(
        "LocallyLinearEmbedding", points, n_neighbors=n_neighbors, n_components=n_components
    )


def build_transform_pair(points: Matrix, n_neighbors: int = 20, n_components: int = 14) -> CallPair:
    """Transform the last row. Both sides are fitted on the other rows here, untimed."""
    dense = _to_dense(points)
    settings = {"n_neighbors": n_neighbors, "n_components": n_components}
    model = manifold.Isomap(**settings).fit(points[:-1])
    peer = sklearn_manifold.Isomap(**settings).fit(dense[:-1])
    signs = np.sign((model.embedding_ * peer.embedding_).sum(axis=0))
    row = points[-1:]
    dense_row = dense[-1:]
    return CallPair(
        lambda: model.transform(row),
        lambda: peer.transform(dense_row),
        lambda a, b: bool(np.linalg.norm(a * signs - b) < 1e-3 * np.linalg.norm(b)),
    )


def _pair_fits(name: str, points: Matrix, **settings: Any) -> CallPair:
    dense = _to_dense(points)
    return CallPair(
        lambda: getattr(manifold, name)(**settings).fit_transform(points),
        lambda: getattr(sklearn_manifold, name)(**settings).fit_transform(dense),
        lambda a, b: procrustes(a, b) < 1e-8,
    )


def _to_dense(points: Matrix) -> Floats:
    return np.asarray(points.toarray() if sparse.issparse(points) else points)


def _build_unit_rows(users: Ints, items: Ints, values: Floats) -> Sparse:
    users, items = (np.unique(ids, return_inverse=True)[1] for ids in (users, items))
    values = values - (np.bincount(users, values) / np.bincount(users))[users]
    lengths = np.sqrt(np.bincount(users, values**2))
    return sparse.csr_array((values / np.where(lengths > 0, lengths, 1)[users], (users, items)))
