"""t-SNE of a neighbour graph in two dimensions, and the trustworthiness of the result.

It needs only the order of each point's neighbours, so it suits any method's similarity.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import split_blocks

PHASES = (50, 4.0, 0.8), (80, 1.0, 0.85)
"""Step count, exaggeration and momentum. The first phase sets the global structure."""
MAX_STEP_LENGTH = 3.0
BLOCK_ROWS = 64
"""Rows of the kernel that fit in the processor's cache."""


def compute_layout(neighbors: Ints, weights: Floats, seed: int = 0) -> Floats:
    """Return two coordinates per row of `neighbors`, which is nearest first and padded with -1.

    Affinity decays with a neighbour's rank. A point of weight w counts as w coincident points.
    """
    point_count = len(neighbors)
    weights = weights / weights.mean()
    head, rank = np.nonzero(neighbors >= 0)
    tail = neighbors[head, rank]
    affinity = weights[head] / (rank + 1) ** 1.5
    affinity /= 2 * affinity.sum() or 1
    points = np.random.default_rng(seed).normal(0, 1e-2, (2, point_count))
    for steps, exaggeration, momentum in PHASES if point_count > 1 else ():
        velocity = np.zeros_like(points)
        gains = np.ones_like(points)
        for _ in range(steps):
            offsets = points.take(head, axis=1) - points.take(tail, axis=1)
            pulls = offsets * (exaggeration * affinity / (1 + offsets[0] ** 2 + offsets[1] ** 2))
            attraction = [
                np.bincount(head, pull, point_count) - np.bincount(tail, pull, point_count)
                for pull in pulls
            ]
            gradient = np.array(attraction) / weights - _compute_repulsion(points, weights)
            gains = np.where(gradient * velocity < 0, gains + 0.2, gains * 0.8).clip(0.01)
            velocity = momentum * velocity - point_count / exaggeration * gains * gradient
            velocity /= np.maximum(np.hypot(*velocity) / MAX_STEP_LENGTH, 1)
            points += velocity
    points -= points.mean(axis=1, keepdims=True)
    principal_axes = np.linalg.eigh(points @ points.T)[1][:, ::-1]
    return np.asarray(points.T @ principal_axes)


def compute_trustworthiness(
    points: Floats, sample: Ints, ranked: Ints, n_neighbors: int = 10
) -> float:
    """Return Venna and Kaski's trustworthiness at `sample`, whose neighbours `ranked` orders.

    It is 1 if neighbours on the plane are true neighbours, and near 0.5 if they are random.
    Points that a row of `ranked` omits are tied, and share the mean of the remaining ranks.
    """
    point_count = len(points)
    rows = np.arange(len(sample))[:, None]
    k = min(n_neighbors, (point_count - 1) // 2)
    if k < 1:
        return float("nan")
    tied_ranks = ((ranked >= 0).sum(axis=1, keepdims=True) + point_count) / 2
    ranks = np.tile(tied_ranks, point_count + 1)  # the last column takes each -1
    ranks[rows, ranked] = np.arange(1, ranked.shape[1] + 1)
    distances = np.hypot(*(points[sample, None] - points).transpose(2, 0, 1))
    distances[rows[:, 0], sample] = np.inf
    intrusion = (ranks[rows, np.argpartition(distances, k - 1)[:, :k]] - k).clip(0)
    return float(1 - 2 * intrusion.mean() / (2 * point_count - 3 * k - 1))


def _compute_repulsion(points: Floats, weights: Floats) -> Floats:
    """Exact over all pairs. One product gives 1 + d², and a second the squared kernel's sums."""
    squares = (points**2).sum(axis=0)
    ones = np.ones(points.shape[1])
    left = np.column_stack([*(-2 * points), 1 + squares, ones]).astype(np.float32)
    right = np.vstack([*points, ones, squares]).astype(np.float32)
    sums = np.empty_like(left)
    weighted = (right * weights).T.astype(np.float32)
    for block in split_blocks(len(left), BLOCK_ROWS):
        kernel = left[block] @ right
        kernel *= kernel
        sums[block] = np.reciprocal(kernel, out=kernel) @ weighted
    total = weights @ ((left.astype(float) * sums).sum(axis=1) - weights)  # no pair with itself
    return np.asarray((points * sums[:, 2] - sums[:, :2].T) / max(total, 1e-12))
