"""Local tangent space alignment (Zhang and Zha 2004): align the neighbourhoods' PCAs."""

import numpy as np
from scipy import sparse

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, map_blocks
from tastemap.errors import CannotFit
from tastemap.manifold.base import estimator_dataclass
from tastemap.manifold.eigen import find_bottom_eigenpairs
from tastemap.manifold.lle import LocallyLinearEmbedding
from tastemap.manifold.neighbors import Neighbors
from tastemap.manifold.tangents import compute_patch_axes


@estimator_dataclass
class LTSA(LocallyLinearEmbedding):
    """Preserves each patch's tangent coordinates up to an affine map. `transform` is LLE's."""

    def _solve_embedding(self, neighbors: Neighbors, n_components: int) -> Floats:
        patches = _build_patches(neighbors[0])
        size, patch_size = patches.shape
        # A plane with one more dimension would fit any patch exactly, and so constrain nothing.
        dimension = min(n_components, patch_size - 2)
        if dimension < 1:
            raise CannotFit(f"LTSA needs 3 neighbours; it has {patch_size}.")
        if dimension < n_components:
            self.notes_["tangent_dimension"] = dimension

        def align_block(block: slice) -> Sparse:
            return _build_alignment_matrix(self.points_, patches[block], dimension)

        first_block, *other_blocks = map_blocks(align_block, size, BLOCK_CELLS // patch_size**2)
        alignment = sum(other_blocks, first_block)
        values, vectors = find_bottom_eigenpairs(
            alignment, n_components, np.ones(size), self.notes_
        )
        self.reconstruction_error_ = float(values.sum())
        return vectors


def _build_patches(indices: Ints) -> Ints:
    """Return each point's neighbours. A point in no patch joins its own, to be constrained."""
    uncovered = np.flatnonzero(np.bincount(indices.ravel(), minlength=len(indices)) == 0)
    patches = indices.copy()
    while len(uncovered):
        patches[uncovered, -1] = uncovered
        uncovered = np.flatnonzero(np.bincount(patches.ravel(), minlength=len(indices)) == 0)
    return patches


def _build_alignment_matrix(points: Sparse, patches: Ints, dimension: int) -> Sparse:
    """Sum each patch's projection onto the complement of its affine tangent space."""
    patch_size = patches.shape[1]
    axes = compute_patch_axes(points, patches, dimension)[1]
    projections = np.eye(patch_size) - 1 / patch_size - axes @ axes.transpose(0, 2, 1)
    rows = np.repeat(patches, patch_size, axis=1).ravel()
    columns = np.tile(patches, patch_size).ravel()
    return sparse.csr_array((projections.ravel(), (rows, columns)), (points.shape[0],) * 2)
