"""Two ways to cluster users: Eigentaste's recursive rectangles, and k-means."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import vq

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.blas import limit_blas_to_one_thread

MAX_LLOYD_ITERATIONS = 15
MAX_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class Rectangles:
    """Splits the plane at the origin, then recursively quarters the four cells that touch it."""

    low: Floats
    high: Floats
    levels: int

    @classmethod
    def fit(cls, points: Floats, levels: int) -> Rectangles:
        plane = _project_to_plane(points)
        return cls(plane.min(axis=0), plane.max(axis=0), levels)

    def __len__(self) -> int:
        return 4 * (3 * self.levels - 2)

    def predict(self, points: Floats) -> Ints:
        """Return each point's cluster label."""
        plane = _project_to_plane(points)
        is_negative = plane < 0
        extents = np.where(is_negative, -self.low, self.high)
        boundaries = extents[:, :, None] / 2.0 ** np.arange(1, self.levels)
        # The depth on an axis is the number of boundaries that lie beyond the point.
        x_depth, y_depth = (np.abs(plane)[:, :, None] < boundaries).sum(axis=2).T
        cell = 3 * np.minimum(x_depth, y_depth) + np.sign(x_depth - y_depth) % 3
        quadrant = is_negative @ [1, 2]
        return np.asarray(4 * cell + quadrant)


def _project_to_plane(points: Floats) -> Floats:
    plane = np.zeros((len(points), 2))
    plane[:, : points.shape[1]] = points[:, :2]
    return plane


@dataclass(frozen=True, eq=False)
class KMeans:
    """k-means. On a small genre, scikit-learn's set-up alone takes longer than this fit."""

    centroids: Floats

    @classmethod
    @limit_blas_to_one_thread()
    def fit(cls, points: Floats, n_clusters: int, seed: int) -> KMeans:
        """Fit at most `n_clusters` centroids by Lloyd's algorithm. Empty clusters are dropped."""
        rng = np.random.default_rng(seed)
        if len(points) > MAX_SAMPLE_SIZE:
            points = points[rng.choice(len(points), MAX_SAMPLE_SIZE, replace=False)]
        model = cls(_initialize_centroids(points.astype(np.float64), n_clusters, rng))
        for _ in range(MAX_LLOYD_ITERATIONS):
            labels = model.predict(points)
            sizes = np.bincount(labels)
            sums = np.column_stack([np.bincount(labels, column) for column in points.T])
            centroids = sums[sizes > 0] / sizes[sizes > 0, None]
            if np.array_equal(centroids, model.centroids):
                break
            model = cls(centroids)
        return model

    def __len__(self) -> int:
        return len(self.centroids)

    def predict(self, points: Floats) -> Ints:
        """Return the index of each point's nearest centroid."""
        return np.asarray(vq(points.astype(np.float64), self.centroids, check_finite=False)[0])


def _initialize_centroids(points: Floats, n_clusters: int, rng: np.random.Generator) -> Floats:
    """k-means++: draw each centroid in proportion to its squared distance from the previous."""
    indices = [rng.integers(len(points))]
    squared_distances = np.full(len(points), np.inf)
    while len(indices) < n_clusters:
        offsets = points - points[indices[-1]]
        squared_distances = np.minimum(squared_distances, np.einsum("ij,ij->i", offsets, offsets))
        cumulative = np.cumsum(squared_distances)
        if not cumulative[-1]:
            break
        indices.append(np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right"))
    return points[indices]
