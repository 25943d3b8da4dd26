"""The item graph: each item's strongest links, and the low frequencies of the graph's Laplacian."""

from dataclasses import dataclass, replace

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap.methods.rows import find_dislikes, normalize_rows
from tastemap.ratings.table import Ratings

MAX_RANK = 256
DEGREE_SHRINKAGE = 5.0
"""Added to the items' degrees, so that a few stray events do not become an eigenvector."""
USER_EXPONENT = 0.3


@dataclass(frozen=True, eq=False)
class ItemGraph:
    neighbors: Ints
    """Shape (items, links): the linked items, padded with -1."""
    cosine: Floats
    """For each link, the shrunk cosine between the two items' user vectors."""
    sequence: Floats
    """For each link, the co-occurrence of the two items close together in a history."""
    eigenvectors: Floats
    """The leading eigenvectors of N'N for the degree-normalised matrix N: manifold coordinates."""
    eigenvalues: Floats

    @classmethod
    def from_ratings(cls, ratings: Ratings) -> ItemGraph:
        from tastemap.methods.linalg.item_svd import compute_item_svd

        rank = min(MAX_RANK, 8 + int(len(ratings) ** 0.5 / 3))
        singular_values, vectors = compute_item_svd(
            _normalize_matrix(ratings), rank, oversampling=16, iterations=2
        )
        return cls(*_compute_links(ratings), vectors, singular_values.astype(np.float32) ** 2)

    def embed_items(self, rank: int) -> Floats:
        """Return the items as unit vectors of at most `rank` dimensions."""
        return normalize_rows(self.eigenvectors[:, :rank] * self.eigenvalues[:rank] ** 0.5)

    def add_items(self, ratings: Ratings) -> ItemGraph:
        """Recompute the links, and embed the new items of `ratings` by the Nyström extension."""
        old_count = len(self.eigenvectors)
        normalized = _normalize_matrix(ratings)
        added = normalized[:, old_count:].T @ (normalized[:, :old_count] @ self.eigenvectors)
        added /= np.maximum(self.eigenvalues, 1e-3 * self.eigenvalues[0])
        neighbors, cosine, sequence = _compute_links(ratings)
        vectors = np.concatenate([self.eigenvectors, added])
        return replace(
            self, neighbors=neighbors, cosine=cosine, sequence=sequence, eigenvectors=vectors
        )


def compute_edge_weights(ratings: Ratings) -> Floats:
    """Return each pair's weight. Dislikes count too, since they show a shared audience."""
    weights = np.where(ratings.liked, np.float32(1), np.float32(0.6))
    weights[find_dislikes(ratings, ratings)] = 0.3
    return weights


def _normalize_matrix(ratings: Ratings) -> Sparse:
    from tastemap.methods.linalg.item_svd import normalize_by_degree

    weights = compute_edge_weights(ratings)
    user_degrees = ratings.sum_by_user(weights) + 1
    item_degrees = ratings.sum_by_item(weights) + DEGREE_SHRINKAGE
    return normalize_by_degree(ratings.matrix(weights), user_degrees, item_degrees, USER_EXPONENT)


def _compute_links(ratings: Ratings) -> tuple[Ints, Floats, Floats]:
    from tastemap.methods.atlas.lists.links import compute_links

    return compute_links(ratings, compute_edge_weights(ratings))
