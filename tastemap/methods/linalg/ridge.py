"""One small ridge regression for each row of a sparse matrix."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import kernel, map_blocks

NNZ_PER_BLOCK = 200_000
CHUNK_SIZE = 128
"""Entries gathered for one matrix product: few enough to stay in cache and on one BLAS thread."""


@limit_blas_to_one_thread()
def solve_ridge_observed(
    matrix: Sparse, features: Floats, offsets: Floats, penalties: Floats | float
) -> tuple[Floats, Floats]:
    """For each row, minimise Σ (entry - offset - feature·w)² + Σ penalty w² over stored entries.

    `features` and `offsets` have one row for each column of `matrix`. `penalties` are positive, and
    broadcast to the shape of the weights. Returns the weights w and each row's loss.
    """
    row_count = matrix.shape[0]
    feature_count = features.shape[1]
    weights_shape = row_count, feature_count
    weights = np.array(np.broadcast_to(penalties, weights_shape), np.float32, order="C")
    losses = np.empty(row_count, np.float32)
    design = np.empty((len(features), feature_count + 1), np.float32)
    design[:, :-1] = features
    design[:, -1] = offsets
    indptr = matrix.indptr.astype(np.int64)
    indices = matrix.indices.astype(np.int32, copy=False)
    values = matrix.data.astype(np.float32, copy=False)

    def solve_block(rows: slice) -> None:
        _solve_rows(indptr[rows.start :], indices, values, design, weights[rows], losses[rows])

    map_blocks(solve_block, row_count, row_count * NNZ_PER_BLOCK // max(matrix.nnz, 1))
    return weights, losses


@limit_blas_to_one_thread()
def solve_ridge_full(
    matrix: Sparse, features: Floats, offsets: Floats, penalty: float
) -> tuple[Floats, Floats]:
    """As `solve_ridge_observed`, but entries that are not stored are fitted too, as zeros."""
    targets = matrix @ features - offsets @ features
    gram = features.T @ features + penalty * np.eye(features.shape[1])
    weights = np.linalg.solve(gram, targets.T).T
    squared_norms = matrix.power(2).sum(axis=1) - 2 * (matrix @ offsets) + offsets @ offsets
    return weights, squared_norms - np.vecdot(weights, targets)


@kernel
def _solve_rows(
    indptr: Ints, indices: Ints, values: Floats, design: Floats, weights: Floats, losses: Floats
) -> None:
    """Overwrite `weights`, which holds the penalties on entry, and `losses`.

    The target is appended as a last feature, so one product gives the normal equations, and one
    factorisation gives both the solution and the loss.
    """
    width = np.uint64(design.shape[1])
    one = np.uint64(1)
    target = width - one
    chunk = np.empty((CHUNK_SIZE, design.shape[1]), np.float32)
    product = np.empty((design.shape[1], design.shape[1]), np.float32)
    gram = np.empty_like(product)
    lower = np.empty_like(product)
    dual_system = np.empty(product.shape)
    for row in range(len(weights)):
        w = weights[row]
        if 2 * (indptr[row + 1] - indptr[row]) < design.shape[1]:
            entries = slice(indptr[row], indptr[row + 1])
            losses[row] = _solve_dual(indices[entries], values[entries], design, dual_system, w)
            continue
        for i in range(width):
            for j in range(width):
                gram[i, j] = 0
        for start in range(indptr[row], indptr[row + 1], CHUNK_SIZE):
            count = min(CHUNK_SIZE, indptr[row + 1] - start)
            for offset in range(count):
                column = np.uint32(indices[start + offset])
                for i in range(width):
                    chunk[offset, i] = design[column, i]
                chunk[offset, target] = values[start + offset] - design[column, target]
            np.dot(chunk[:count].T, chunk[:count], product)
            for i in range(width):
                for j in range(width):
                    gram[i, j] += product[i, j]
        # LDL' factorisation: `gram` becomes L D, and `lower` becomes L.
        for j in range(width):
            inverse_pivot = np.float32(0)
            for i in range(j, width):
                total = gram[i, j]
                for m in range(j):
                    total -= gram[i, m] * lower[j, m]
                if i == j and j < target:
                    inverse_pivot = np.float32(1) / (max(total, np.float32(0)) + w[j])
                gram[i, j] = total
                lower[i, j] = total * inverse_pivot
        losses[row] = gram[target, target]
        # Back substitution.
        for j in range(target):
            w[j] = lower[target, j]
        for step in range(target):
            pivot = target - one - step
            for j in range(pivot):
                w[j] -= lower[pivot, j] * w[pivot]


@kernel
def _solve_dual(
    columns: Ints, values: Floats, design: Floats, system: Floats, weights: Floats
) -> float:
    """Solve a row with few entries as (X P⁻¹ X' + I) a = y and w = P⁻¹ X' a. Return the loss y'a.

    `weights` holds the penalties P on entry. `system` is scratch space, with y as its last column.
    """
    count = len(columns)
    feature_count = len(weights)
    for m in range(feature_count):
        weights[m] = 1 / weights[m]
    for i in range(count):
        for j in range(i, count):
            total = np.float64(i == j)
            for m in range(feature_count):
                total += np.float64(design[columns[i], m]) * design[columns[j], m] * weights[m]
            system[i, j] = total
        system[i, count] = values[i] - design[columns[i], feature_count]
    # Gaussian elimination on the upper triangle, then back substitution.
    loss = 0.0
    for pivot in range(count):
        loss += system[pivot, count] ** 2 / system[pivot, pivot]
        for i in range(pivot + 1, count):
            factor = system[pivot, i] / system[pivot, pivot]
            for j in range(i, count + 1):
                system[i, j] -= factor * system[pivot, j]
    for i in range(count - 1, -1, -1):
        for j in range(i + 1, count):
            system[i, count] -= system[i, j] * system[j, count]
        system[i, count] /= system[i, i]
    for m in range(feature_count):
        total = np.float64(0)
        for i in range(count):
            total += design[columns[i], m] * system[i, count]
        weights[m] *= total
    return loss
