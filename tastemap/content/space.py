"""A linear map from items' content to their positions on the behavioural manifold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, hstack

from tastemap._utils.arrays import Bools, Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import split_blocks
from tastemap.content.features import build_fields
from tastemap.methods.linalg.item_products import (
    CsrArrays,
    get_csr_arrays,
    multiply_dense,
    scale_matrix,
)
from tastemap.methods.linalg.item_svd import compute_item_svd, multiply_gram, normalize_by_degree
from tastemap.methods.linalg.row_sums import add_profile_cosines, multiply_row_pairs, sum_vectors
from tastemap.methods.rows import find_dislikes, normalize_rows
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

MAX_TRAINING_ITEMS = 20_000
MAX_TRAINING_PAIRS = 1_000_000
"""The map is learnt from the most popular items and a sample of users, so its cost is bounded."""
MAX_RANK = 256
DEGREE_SHRINKAGE = 5.0
RIDGE_PENALTY = 2.0
RIDGE_ITERATIONS = 6
FIELD_SAMPLE_SIZE = 1_000
MIN_FIELD_WEIGHT = 0.02
"""As a fraction of the largest weight. An item may have no other field."""
FEATURE_WEIGHT = 2 / 3
"""The weight of the features' cosine in a similarity. The positions' cosine has the rest."""


@dataclass(frozen=True, eq=False)
class ContentSpace:
    """Two vectors of length at most 1 for each item. Both are zero if nothing is known of it."""

    features: Sparse
    positions: Floats
    """The spectral coordinates of a training item, and the predicted ones of any other."""

    @classmethod
    @limit_blas_to_one_thread()
    def fit(cls, ratings: Ratings, items: Vocabulary, is_established: Bools) -> ContentSpace:
        """`items` starts with the rated items, and `is_established` masks those to learn from."""
        rows, coordinates = compute_spectral_coordinates(ratings, is_established)
        fields = build_fields(ratings.catalogue, items.ids.tolist())
        features = _combine_fields(fields, rows, coordinates) if fields else _make_empty(len(items))
        counts = ratings.item_counts[rows]
        reliability = np.sqrt(counts / (counts + DEGREE_SHRINKAGE), dtype=np.float32)
        weights = solve_ridge(
            scale_matrix(features[rows], reliability), coordinates * reliability[:, None]
        )
        positions = normalize_rows(features @ weights)
        positions[rows] = coordinates
        return cls(features, positions)

    def take_rows(self, rows: Ints) -> ContentSpace:
        return ContentSpace(self.features[rows], self.positions[rows])

    def compute_similarities(self, item_weights: CsrArrays, targets: ContentSpace) -> Floats:
        """Compare the direction of each row's weighted sum of items with each of `targets`.

        Returns shape (rows, targets), with values from -1 to 1.
        """
        positions = normalize_rows(sum_vectors(item_weights, self.positions))
        similarities = positions * np.float32(1 / FEATURE_WEIGHT - 1) @ targets.positions.T
        add_profile_cosines(item_weights, self._feature_arrays, targets._transposed, similarities)
        return np.asarray(similarities * np.float32(FEATURE_WEIGHT))

    def compute_paired_similarities(self, first: Ints, second: Ints) -> Floats:
        """Return the similarity between the items in corresponding rows."""
        first, second = first.astype(np.intp), second.astype(np.intp)
        width = self.features.shape[1]
        similarities = FEATURE_WEIGHT * multiply_row_pairs(
            self._feature_arrays, width, first, second
        )
        for block in split_blocks(len(first), 10_000):
            cosines = np.vecdot(self.positions[first[block]], self.positions[second[block]])
            similarities[block] += (1 - FEATURE_WEIGHT) * cosines
        return similarities

    @cached_property
    def _feature_arrays(self) -> CsrArrays:
        return get_csr_arrays(self.features)

    @cached_property
    def _transposed(self) -> CsrArrays:
        return get_csr_arrays(self.features.T.tocsr())


def compute_spectral_coordinates(ratings: Ratings, is_eligible: Bools) -> tuple[Ints, Floats]:
    """Return the rows of the training items, and their unit vectors on the behavioural manifold."""
    counts = ratings.item_counts * is_eligible
    rows = np.sort(np.argsort(-counts, kind="stable")[:MAX_TRAINING_ITEMS])
    rows = rows[counts[rows] > 0]
    if not len(rows):
        return rows, np.empty((0, 1), np.float32)
    if step := counts[rows].sum() // MAX_TRAINING_PAIRS:
        ratings = ratings.take_users(np.arange(0, len(ratings.users), step + 1))
    edge_weights = np.where(find_dislikes(ratings, ratings), np.float32(0.3), np.float32(1))
    matrix = ratings.matrix(edge_weights)[:, rows]
    degrees = matrix.sum(axis=1) + 1, matrix.sum(axis=0) + DEGREE_SHRINKAGE
    rank = min(MAX_RANK, 8 + int(matrix.nnz**0.5 / 1.5))
    singular_values, vectors = compute_item_svd(
        normalize_by_degree(matrix, *degrees, user_exponent=0.5), rank, 16, iterations=2
    )
    return rows, normalize_rows(vectors * singular_values).astype(np.float32)


def solve_ridge(features: Sparse, targets: Floats) -> Floats:
    """Return the W that minimises |features W - targets|² + `RIDGE_PENALTY` |W|².

    Conjugate gradients solve the dual system for all columns at once, in time linear in
    `features.nnz`.
    """
    transposed = features.T.tocsr()
    dual = np.zeros_like(targets)
    residual = targets.copy()
    direction = targets.copy()
    squares = np.einsum("ij,ij->j", residual, residual)
    for _ in range(RIDGE_ITERATIONS):
        product = multiply_gram(transposed, direction) + RIDGE_PENALTY * direction
        step = squares / (np.einsum("ij,ij->j", direction, product) + 1e-20)
        dual += step * direction
        residual -= step * product
        previous_squares = squares
        squares = np.einsum("ij,ij->j", residual, residual)
        direction = residual + squares / (previous_squares + 1e-20) * direction
    return np.asarray(transposed @ dual)


def _combine_fields(fields: list[Sparse], rows: Ints, coordinates: Floats) -> Sparse:
    """Weight each field by how well its cosines predict the cosines of the items' coordinates.

    The weights are those of a non-negative regression over the pairs of a sample of items.
    """
    from scipy.optimize import nnls

    weights = np.zeros(len(fields))
    if len(fields) > 1 and len(rows) > 2:
        sample = slice(None, None, len(rows) // FIELD_SAMPLE_SIZE + 1)
        sampled_fields = [field[rows[sample]] for field in fields]
        pairs = np.triu_indices(len(rows[sample]), 1)
        cosines = np.array(
            [multiply_dense(field, field.T.tocsr())[pairs] for field in sampled_fields], float
        )
        cosines -= cosines.mean(axis=1, keepdims=True)
        weights = nnls(cosines.T, (coordinates[sample] @ coordinates[sample].T)[pairs])[0]
    weights = np.maximum((weights + 1e-9) / (weights.max() + 1e-9), MIN_FIELD_WEIGHT)
    scaled = [field * np.float32(w**0.5) for field, w in zip(fields, weights, strict=True)]
    # An item that lacks a field is described by the others.
    totals = weights @ np.array([np.diff(field.indptr) > 0 for field in fields])
    return scale_matrix(hstack(scaled, "csr"), np.maximum(totals, 1e-9) ** -0.5)


def _make_empty(row_count: int) -> Sparse:
    return csr_array((row_count, 1), dtype=np.float32)
