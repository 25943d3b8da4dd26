"""Partial eigendecompositions of symmetric matrices, with the solver chosen by estimated cost."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, lobpcg

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap.manifold.elimination import LU

MatrixProduct = Callable[[Floats], Floats]
Spectrum = tuple[Floats, Floats]
"""Eigenvalues, and their vectors as columns."""

MAX_DENSE_SIZE = 200
"""Up to this size, a full decomposition is faster than Lanczos."""
MAX_FACTOR_ENTRIES = 150_000_000
"""The maximum entry count of a Cholesky factor."""
MIN_ELIMINATION_SIZE = 3_000
"""From this size, a matrix is faster to factorise than its square, which is much denser."""
MIN_LANCZOS_STEPS = 300
MAX_LANCZOS_STEPS = 2_000
"""The range of Lanczos iterations that are worth trying for the smallest eigenvalues."""
FALLBACK_LANCZOS_STEPS = 1_000
"""Lanczos iterations before falling back on LOBPCG, when no factor fits in memory."""
MIN_WARM_START_SIZE = 1_500
"""Below this size, Lanczos from a random vector is fast enough, and exact."""
MAX_WARM_START_STEPS = 10
WARM_START_TOLERANCE = 1e-2
"""The largest residual norm of a refined eigenvector, relative to its eigenvalue."""


def fix_signs(vectors: Floats) -> Floats:
    """Flip each column so that its entry of largest magnitude is positive."""
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
    return np.asarray(vectors * np.where(largest < 0, -1, 1))


def is_small(size: int, count: int) -> bool:
    return size <= max(MAX_DENSE_SIZE, 5 * count)


def find_top_eigenpairs(matrix: Floats, count: int, start: Floats | None = None) -> Spectrum:
    """Return the `count` largest eigenpairs of a dense matrix. `start` may approximate them."""
    size = len(matrix)
    if is_small(size, count):
        values, vectors = np.linalg.eigh(matrix.astype(np.float64))
        return values[: -count - 1 : -1], fix_signs(vectors[:, : -count - 1 : -1])
    if start is not None and size >= MIN_WARM_START_SIZE and start.shape[1] == count:
        with suppress(np.linalg.LinAlgError):
            return _refine_eigenpairs(matrix, start)
    symv = linalg.get_blas_funcs("symv", (matrix,))
    tolerance = 1e-7 if matrix.dtype == np.float32 else 1e-10
    return run_lanczos(lambda vector: symv(1, matrix.T, vector), size, count, tolerance)


def _refine_eigenpairs(matrix: Floats, start: Floats) -> Spectrum:
    """Run block Lanczos from `start`. Each step reads `matrix` once for all the vectors."""
    size, count = start.shape
    basis = images = np.empty((size, 0))
    block = start
    for _ in range(MAX_WARM_START_STEPS):
        for _ in range(2):  # one pass leaves rounding error where `block` has converged
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = np.hstack([basis, block])
        images = np.hstack([images, matrix @ block.astype(matrix.dtype)])
        values, rotation = np.linalg.eigh(basis.T @ images)
        values = values[: -count - 1 : -1]
        rotation = rotation[:, : -count - 1 : -1]
        vectors = basis @ rotation
        block = images @ rotation - vectors * values
        if (np.linalg.norm(block, axis=0) < WARM_START_TOLERANCE * values).all():
            return values, fix_signs(vectors)
    raise np.linalg.LinAlgError


def run_lanczos(
    apply_matrix: MatrixProduct,
    size: int,
    count: int,
    tolerance: float = 1e-10,
    steps: int | None = None,
) -> Spectrum:
    """Return the `count` largest eigenpairs of a matrix-free operator, in descending order."""
    basis_size = min(size, max(3 * count, 12 if steps is None else 40))
    values, vectors = eigsh(
        LinearOperator((size, size), apply_matrix, dtype=np.float64),
        count,
        which="LA",
        v0=np.random.default_rng(0).normal(size=size),
        ncv=basis_size,
        tol=tolerance,
        maxiter=None if steps is None else max(steps // (basis_size - count), 1),
        rng=0,  # or ARPACK restarts from unseeded noise
    )
    return values[::-1], fix_signs(vectors[:, ::-1])


def find_bottom_eigenpairs(
    matrix: Sparse,
    count: int,
    null_vector: Floats,
    notes: dict[str, int | float | str],
    squared: bool = False,
) -> Spectrum:
    """Return the smallest eigenpairs of a positive semi-definite matrix, without `null_vector`.

    With `squared`, the operator is `matrix.T @ matrix`, which is formed only to be factorised.
    The graph of a low-dimensional manifold has a narrow band and tiny eigenvalues, so it is
    factorised. A graph of rating rows has neither, so Lanczos is tried first, for as long as a
    factorisation would take.
    """
    size = matrix.shape[1]
    null_vector = null_vector / np.linalg.norm(null_vector)
    transposed = matrix.T.tocsr() if squared else matrix

    def apply_matrix(vectors: Floats) -> Floats:
        return np.asarray(transposed @ (matrix @ vectors) if squared else matrix @ vectors)

    def form_matrix() -> Sparse:
        return transposed @ matrix if squared else matrix

    if is_small(size, count):
        dense = form_matrix().toarray()
        values, vectors = np.linalg.eigh(
            dense + (np.trace(dense) + 1) * np.outer(null_vector, null_vector)
        )
        return values[:count], fix_signs(vectors[:, :count])

    positions, bandwidth = _minimize_bandwidth(matrix, squared)
    can_factorize = size * bandwidth <= MAX_FACTOR_ENTRIES
    # Estimated nanoseconds for a factorisation with its solves, and for one Lanczos iteration.
    factor_cost = size * bandwidth * (bandwidth / 100 + 10 + 2 * count)
    step_cost = matrix.nnz * (1 + squared) + 20 * size + 20_000
    steps = (
        min(int(factor_cost / step_cost), MAX_LANCZOS_STEPS)
        if can_factorize
        else FALLBACK_LANCZOS_STEPS
    )
    if steps > MIN_LANCZOS_STEPS:
        with suppress(ArpackNoConvergence):
            return _solve_lanczos(apply_matrix, null_vector, count, steps)
    if can_factorize and squared and matrix.shape[0] == size == bandwidth >= MIN_ELIMINATION_SIZE:
        with suppress(np.linalg.LinAlgError):
            return _solve_inverse_iteration(matrix, null_vector, count)
    if can_factorize:
        return _solve_shift_invert(
            form_matrix(), positions if bandwidth < size else None, null_vector, count
        )
    diagonal = matrix.power(2).sum(axis=0) if squared else matrix.diagonal()
    values, vectors = _solve_lobpcg(apply_matrix, diagonal, null_vector, count)
    if np.linalg.norm(apply_matrix(vectors) - vectors * values, axis=0).max() > 1e-2 * values[-1]:
        notes["eigenvectors"] = "approximate"
    return values, vectors


def _minimize_bandwidth(matrix: Sparse, squared: bool) -> tuple[Ints, int]:
    """Return each column's position in reverse Cuthill-McKee order, and the bandwidth."""
    # Linking each row's columns through one of them avoids forming the square.
    starts = matrix.indptr[:-1]
    row = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    size = matrix.shape[1]
    if matrix.shape[0] != size:
        row = matrix.indices[starts][row]
    links = sparse.csr_array((np.ones(len(row), bool), (row, matrix.indices)), (size, size))
    positions = np.argsort(reverse_cuthill_mckee(links + links.T, symmetric_mode=True))
    max_offset = np.abs(positions[row] - positions[matrix.indices]).max()
    return positions, min(int(max_offset) * (1 + squared) + 1, size)


@limit_blas_to_one_thread()
def _solve_lanczos(
    apply_matrix: MatrixProduct, null_vector: Floats, count: int, steps: int
) -> Spectrum:
    def apply_flipped(vector: Floats) -> Floats:
        return np.asarray(vector - apply_matrix(vector) - 3 * (null_vector @ vector) * null_vector)

    values, vectors = run_lanczos(apply_flipped, len(null_vector), count, 1e-9, steps=steps)
    return 1 - values, vectors


def _solve_shift_invert(
    matrix: Sparse, positions: Ints | None, null_vector: Floats, count: int
) -> Spectrum:
    """`positions` gives a banded ordering; if it is None, the factor is dense."""
    # The smallest shift that keeps a singular matrix positive definite.
    shift = 1e-12 * matrix.diagonal().max()
    solve = (
        _factorize_dense(matrix, shift)
        if positions is None
        else _factorize_banded(matrix, positions, shift)
    )

    def apply_inverse(vector: Floats) -> Floats:
        solved = solve(vector - (null_vector @ vector) * null_vector)
        return np.asarray(solved - (null_vector @ solved) * null_vector)

    with limit_blas_to_one_thread():
        values, vectors = run_lanczos(apply_inverse, len(null_vector), count, 1e-8)
    return 1 / values - shift, vectors


def _solve_inverse_iteration(matrix: Sparse, null_vector: Floats, count: int) -> Spectrum:
    """Solve for `matrix.T @ matrix`, whose inverse is too ill-conditioned for Lanczos."""
    size = len(null_vector)
    factor = LU(matrix + 1e-10 * sparse.eye_array(size, format="csr"))
    basis = np.random.default_rng(0).normal(size=(size, 2 * count + 10))
    for _ in range(50):
        for transposed in (True, False):
            basis = linalg.qr(factor.solve(basis, transposed), mode="economic")[0]
        errors = matrix @ basis
        overlap = null_vector @ basis
        gram = errors.T @ errors
        values, rotation = np.linalg.eigh(gram + np.trace(gram) * np.outer(overlap, overlap))
        values = values[:count]
        vectors = basis @ rotation[:, :count]
        residuals = matrix.T @ (matrix @ vectors) - vectors * values
        if np.linalg.norm(residuals, axis=0).max() < 1e-6 * values[-1] + 1e-9:
            return values, fix_signs(vectors)
    raise np.linalg.LinAlgError


def _factorize_dense(matrix: Sparse, shift: float) -> MatrixProduct:
    dense = matrix.toarray(order="C").T
    dense[np.diag_indices_from(dense)] += shift
    factor, _ = linalg.cho_factor(dense, overwrite_a=True, check_finite=False)
    trsv = linalg.blas.dtrsv
    return lambda vector: np.asarray(trsv(factor, trsv(factor, vector, trans=1)))


def _factorize_banded(matrix: Sparse, positions: Ints, shift: float) -> MatrixProduct:
    entries = matrix.tocoo()
    order = np.argsort(positions)
    rows = positions[entries.row]
    columns = positions[entries.col]
    lower = rows >= columns
    offsets, columns = (rows - columns)[lower], columns[lower]
    band = np.zeros((offsets.max() + 1, len(positions)), order="F")
    band[offsets, columns] = entries.data[lower]
    band[0] += shift
    factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    solve = linalg.lapack.dpbtrs
    return lambda vector: np.asarray(solve(factor, vector[order], lower=True)[0][positions])


@limit_blas_to_one_thread()
def _solve_lobpcg(
    apply_matrix: MatrixProduct, diagonal: Floats, null_vector: Floats, count: int
) -> Spectrum:
    """Hubs inflate the largest eigenvalues, which the diagonal preconditioner undoes."""
    start = np.random.default_rng(0).normal(size=(len(null_vector), count))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        values, vectors = lobpcg(
            apply_matrix,
            start,
            M=lambda vectors: vectors / diagonal[:, None],
            Y=null_vector[:, None],
            tol=1e-4,
            largest=False,
            maxiter=300,
        )
    return values, fix_signs(vectors)
