"""The weighted ridge regressions of implicit ALS, one for each row, by conjugate gradients.

A row's system matrix is F'F + λI plus a rank-one term for each stored entry. The fixed factors F
are rotated so that F'F is diagonal. An iteration then costs O(k) for each entry, with no O(k²)
term, and the diagonal serves as the preconditioner.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks

ROWS_PER_BLOCK = 2048
TOLERANCE = 1e-9
"""Bound on the squared residual, in the preconditioner's norm."""


def diagonalize_gram(fixed: Floats, free: Floats) -> Floats:
    """Rotate both factor matrices in place so that `fixed.T @ fixed` is diagonal.

    `free @ fixed.T` is unchanged. Returns the diagonal.
    """
    grams = map_blocks(lambda rows: fixed[rows].T @ fixed[rows], len(fixed), 8 * ROWS_PER_BLOCK)
    eigenvalues, rotation = np.linalg.eigh(np.sum(grams, axis=0))

    def rotate_factors(factors: Floats) -> None:
        map_blocks(
            lambda rows: np.copyto(factors[rows], factors[rows] @ rotation),
            len(factors),
            ROWS_PER_BLOCK,
        )

    rotate_factors(fixed)
    rotate_factors(free)
    return np.asarray(np.maximum(eigenvalues, 0))


def solve_rows(
    matrix: Sparse, fixed: Floats, diagonal: Floats, free: Floats, iterations: int
) -> Floats:
    """Refine the factors `free` in place, one row for each row of `matrix`, and return them.

    An entry c has confidence 1 + |c|. Its target is 1 if c > 0, and 0 otherwise.
    """
    indptr = matrix.indptr.astype(np.int64)
    indices = matrix.indices.astype(np.int32, copy=False)

    def solve_block(rows: slice) -> None:
        _solve_rows(
            indptr[rows.start :], indices, matrix.data, fixed, diagonal, free[rows], iterations
        )

    map_blocks(solve_block, len(free), ROWS_PER_BLOCK // 4)
    return free


@kernel
def _solve_rows(
    indptr: Ints,
    indices: Ints,
    values: Floats,
    fixed: Floats,
    diagonal: Floats,
    free: Floats,
    iterations: int,
) -> None:
    rank = len(diagonal)
    zero = np.float32(0)
    one = np.float32(1)
    preconditioner = one / diagonal
    weights = np.empty(4, np.float32)
    direction = preconditioner.copy()
    product = preconditioner.copy()
    residual = preconditioner.copy()
    for row in range(len(free)):
        solution = free[row]
        direction[:] = solution
        previous_norm = zero
        # Iteration 0 computes A x - b for the initial solution x, which gives the residual.
        for iteration in range(iterations + 1):
            for j in range(rank):
                product[j] = diagonal[j] * direction[j]
            # Unrolled by four, so that the memory loads overlap. Surplus lanes get zero weight.
            last = indptr[row + 1] - 1
            for entry in range(indptr[row], last + 1, 4):
                f0 = fixed[indices[entry]]
                f1 = fixed[indices[min(entry + 1, last)]]
                f2 = fixed[indices[min(entry + 2, last)]]
                f3 = fixed[indices[min(entry + 3, last)]]
                w0 = w1 = w2 = w3 = zero
                for j in range(rank):
                    w0 += f0[j] * direction[j]
                    w1 += f1[j] * direction[j]
                    w2 += f2[j] * direction[j]
                    w3 += f3[j] * direction[j]
                weights[0], weights[1], weights[2], weights[3] = w0, w1, w2, w3
                for lane in range(4):
                    value = values[entry + lane] if entry + lane <= last else zero
                    weights[lane] *= abs(value)
                    if iteration == 0 and value > 0:
                        weights[lane] -= one + value
                w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
                for j in range(rank):
                    product[j] += w0 * f0[j] + w1 * f1[j] + w2 * f2[j] + w3 * f3[j]
            if iteration == 0:
                for j in range(rank):
                    residual[j] = -product[j]
            else:
                curvature = zero
                for j in range(rank):
                    curvature += direction[j] * product[j]
                step_size = previous_norm / curvature
                for j in range(rank):
                    solution[j] += step_size * direction[j]
                    residual[j] -= step_size * product[j]
            residual_norm = zero
            for j in range(rank):
                residual_norm += residual[j] * residual[j] * preconditioner[j]
            if residual_norm < TOLERANCE:
                break
            beta = residual_norm / previous_norm if iteration else zero
            for j in range(rank):
                direction[j] = residual[j] * preconditioner[j] + beta * direction[j]
            previous_norm = residual_norm
