"""Tangent planes of local patches, computed from distances alone."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.manifold.distances import compute_group_distances
from tastemap.manifold.neighbors import Neighbors


def compute_patch_axes(points: Sparse, patches: Ints, dimension: int) -> tuple[Floats, Floats]:
    """Return each patch's leading variances and unit scores, zero-padded if its rank is lower."""
    count, patch_size = patches.shape
    variances = np.empty((count, dimension))
    scores = np.empty((count, patch_size, dimension))

    def decompose_block(block: slice) -> None:
        gram = -0.5 * compute_group_distances(points, patches[block])
        gram -= gram.mean(axis=1, keepdims=True)
        gram -= gram.mean(axis=2, keepdims=True)
        # Shift the constant vector's eigenvalue down, or rounding mixes it into the weakest axes.
        gram -= np.trace(gram, axis1=1, axis2=2)[:, None, None]
        values, vectors = np.linalg.eigh(gram)
        is_significant = values[:, -dimension:] > 1e-12 * values[:, -1:]
        variances[block] = values[:, -dimension:] * is_significant
        scores[block] = vectors[:, :, -dimension:] * is_significant[:, None, :]

    map_blocks(decompose_block, count, BLOCK_CELLS // (3 * patch_size**2))
    return variances, scores


class TangentPlanes:
    """A plane for each point, fitted to it and its `neighbor_count` nearest neighbours."""

    def __init__(
        self, points: Sparse, neighbors: Neighbors, neighbor_count: int, dimension: int
    ) -> None:
        self.points = points
        self.neighbors = neighbors
        self.patches = np.column_stack(
            [np.arange(points.shape[0]), neighbors[0][:, :neighbor_count]]
        )
        variances, scores = compute_patch_axes(points, self.patches, dimension)
        # Each axis is a linear combination of the patch's points, whose weights sum to zero.
        self.axes = scores / np.sqrt(np.where(variances > 0, variances, 1))[:, None, :]
        self.offsets = np.column_stack(
            [np.zeros(len(scores)), neighbors[1][:, :neighbor_count] ** 2]
        )

    def compute_edge_sines(self, at_far_end: bool = False) -> Floats:
        """Return the sine of each edge's angle with the plane at its source, or at its target."""
        indices, distances = self.neighbors
        size, k = indices.shape

        def measure_block(block: slice) -> Floats:
            starts = np.broadcast_to(np.arange(size)[block, None], indices[block].shape)
            plane_indices, endpoints = (
                (indices[block], starts) if at_far_end else (starts, indices[block])
            )
            plane_indices = plane_indices.ravel()
            squared = compute_group_distances(
                self.points, endpoints.reshape(-1, 1), self.patches[plane_indices]
            )
            projections = np.einsum(
                "ep,epd->ed", self.offsets[plane_indices] - squared[:, 0], self.axes[plane_indices]
            )
            in_plane = np.einsum("ed,ed->e", projections, projections).reshape(-1, k) / 4
            return np.asarray(np.sqrt((1 - in_plane / distances[block] ** 2).clip(0)))

        return np.vstack(map_blocks(measure_block, size, BLOCK_CELLS // (k * self.axes[0].size)))
