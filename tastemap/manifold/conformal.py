"""Conformal eigenmaps (Sha and Saul 2005): the linear map of LLE that best preserves angles."""

import numpy as np
from scipy.optimize import minimize

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import BLOCK_CELLS, split_blocks
from tastemap.manifold.base import estimator_dataclass
from tastemap.manifold.distances import compute_group_distances
from tastemap.manifold.eigen import fix_signs
from tastemap.manifold.lle import LocallyLinearEmbedding
from tastemap.manifold.neighbors import Neighbors

PATCH_NEIGHBORS = 6
"""Angles are preserved in the triangles among a point and this many nearest neighbours."""
MAX_EIGENVECTORS = 40
"""The cost grows as the fourth power of the number of eigenvectors that are mixed."""


@estimator_dataclass
class ConformalEigenmaps(LocallyLinearEmbedding):
    """Maps `n_components + n_spare` LLE axes linearly so that local triangles stay similar."""

    n_spare: int = 8

    def _solve_embedding(self, neighbors: Neighbors, n_components: int) -> Floats:
        size = self.points_.shape[0]
        n_components = self._cap_parameter("n_components", min(n_components, MAX_EIGENVECTORS))
        basis = super()._solve_embedding(
            neighbors, min(n_components + self.n_spare, size - 1, MAX_EIGENVECTORS)
        )
        patches = np.column_stack([np.arange(size), neighbors[0][:, :PATCH_NEIGHBORS]])
        metric = _optimize_metric(
            _build_distortion_form(self.points_, patches, basis), basis.shape[1]
        )
        values, vectors = np.linalg.eigh(metric)
        mixing = (vectors * np.sqrt(values.clip(0)))[:, ::-1]
        return fix_signs(basis @ mixing[:, :n_components])


def _build_distortion_form(points: Sparse, patches: Ints, basis: Floats) -> Floats:
    """Return the error in squared side lengths, as a quadratic form in a metric's upper triangle.

    Each patch has a free scale factor, whose optimum is projected out.
    """
    first, second = np.triu_indices(patches.shape[1], 1)
    rows, columns = np.triu_indices(basis.shape[1])
    form = np.zeros((len(rows), len(rows)))
    for block in split_blocks(len(patches), BLOCK_CELLS // (8 * len(first) * len(rows))):
        block_patches = patches[block]
        sides = compute_group_distances(points, block_patches)[:, first, second]
        sides /= np.linalg.norm(sides, axis=1, keepdims=True)
        differences = basis.T[:, block_patches[:, first]] - basis.T[:, block_patches[:, second]]
        products = differences[rows] * differences[columns]
        projections = np.einsum("fps,ps->fp", products, sides)
        products = products.reshape(len(rows), -1)
        form += products @ products.T - projections @ projections.T
    multiplicity = 2 - (rows == columns)
    return np.asarray(form * np.outer(multiplicity, multiplicity))


def _optimize_metric(form: Floats, size: int) -> Floats:
    """Return the positive semi-definite matrix of trace 1 that minimises `form`."""
    upper = np.triu_indices(size)
    epsilon = 1e-15 * np.trace(form) or 1.0

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        root = parameters.reshape(size, size)
        trace = parameters @ parameters
        entries = (root.T @ root)[upper] / trace
        form_product = np.zeros((size, size))
        form_product[upper] = form @ entries
        distortion = max(entries @ form_product[upper], 0)
        gradient = 2 * root @ (form_product + form_product.T) - 4 * distortion * root
        # The logarithm makes the solver's tolerances relative.
        return np.log(distortion + epsilon), gradient.ravel() / (trace * (distortion + epsilon))

    start = np.eye(size).ravel()
    solution = minimize(
        compute_loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 500}
    ).x
    root = solution.reshape(size, size)
    return np.asarray(root.T @ root / (solution @ solution))
