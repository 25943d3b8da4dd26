"""Truncated SVD, and the dense linear algebra that the factor models share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.sparse.linalg import LinearOperator, aslinearoperator, svds

from tastemap._utils.arrays import Floats, Matrix, Sparse
from tastemap._utils.blas import limit_blas_to_one_thread

type SvdFactors = tuple[Floats, Floats, Floats]
"""U, S and V (not its transpose), in descending order of singular value."""


@dataclass(frozen=True, eq=False)
class SparsePlusLowRank:
    """The matrix `sparse + left @ right.T`, which is multiplied without being materialised."""

    sparse: Sparse
    left: Floats
    right: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def T(self) -> SparsePlusLowRank:
        return SparsePlusLowRank(self.sparse.T, self.right, self.left)

    def __matmul__(self, other: Floats) -> Floats:
        return np.asarray(self.sparse @ other + self.left @ (self.right.T @ other))

    def __getitem__(self, rows: slice) -> SparsePlusLowRank:
        return SparsePlusLowRank(self.sparse[rows], self.left[rows], self.right)

    def to_dense(self) -> Floats:
        dense = self.left @ self.right.T
        entries = self.sparse.tocoo()
        dense[entries.coords] += entries.data
        return np.asarray(dense)

    def to_operator(self) -> Any:
        return LinearOperator(
            self.shape,
            matvec=self.__matmul__,
            rmatvec=self.T.__matmul__,
            matmat=self.__matmul__,
            rmatmat=self.T.__matmul__,
            dtype=self.left.dtype,
        )


@limit_blas_to_one_thread()
def compute_truncated_svd(matrix: Matrix, k: int, seed: int = 0) -> SvdFactors:
    """Return at most `k` components of an array, sparse array or linear operator.

    The entry of largest magnitude in each column of V is positive.
    """
    operator = aslinearoperator(matrix)
    row_count, column_count = operator.shape
    rng = np.random.default_rng(seed)
    if min(row_count, column_count) <= 4 * k:
        if column_count <= row_count:
            dense = operator @ np.eye(column_count)
        else:
            dense = (operator.T @ np.eye(row_count)).T
        u, s, vt = np.linalg.svd(dense, full_matrices=False)
    elif (operator @ rng.standard_normal(column_count)).any():
        u, s, vt = svds(operator, k, rng=rng)
    else:  # Lanczos iteration cannot start on a zero matrix.
        u = np.eye(row_count, k)
        s = np.zeros(k)
        vt = np.eye(k, column_count)
    order = np.argsort(-s, kind="stable")[:k]
    v = vt[order].T
    signs = np.sign(v[np.abs(v).argmax(axis=0), np.arange(len(order))])
    return u[:, order] * signs, s[order], v * signs


@limit_blas_to_one_thread()
def refine_svd(matrix: Matrix, initial_v: Floats, iterations: int = 1) -> SvdFactors:
    """Run subspace iteration from `initial_v`. The result satisfies `matrix @ V == U * S`."""
    v = initial_v
    for _ in range(iterations):
        v = np.ascontiguousarray(compute_thin_qr(matrix.T @ (matrix @ v))[0])
    scores = matrix @ v
    s, rotation = compute_ritz_rotation(scores.T @ scores, v, initial_v)
    return scores @ rotation / np.maximum(s, 1e-30).astype(v.dtype), s, v @ rotation


def compute_ritz_rotation(gram: Floats, basis: Floats, reference: Floats) -> tuple[Floats, Floats]:
    """Return the singular values, and the rotation from `basis` to the singular vectors.

    `gram` is the Gram matrix projected on `basis`. The vectors' signs match those of `reference`.
    """
    eigenvalues, rotation = np.linalg.eigh(gram.astype(np.float64))
    rotation = rotation[:, ::-1].astype(basis.dtype)
    rotation[:, np.einsum("ij,ij->j", basis.T @ reference, rotation) < 0] *= -1
    return np.sqrt(np.maximum(eigenvalues[::-1], 0)), rotation


def compute_thin_qr(vectors: Floats) -> tuple[Floats, Floats]:
    q, r = qr(vectors, mode="economic", check_finite=False)
    return q, r


def measure_orthogonality_loss(*bases: Floats) -> float:
    """Return the largest spectral norm of B'B - I among the bases B."""
    errors = (np.linalg.eigvalsh(basis.T.astype(np.float64) @ basis) - 1 for basis in bases)
    return max(float(np.abs(error).max(initial=0)) for error in errors)


def pad_rows(array: Floats, row_count: int) -> Floats:
    """Return a copy of `array`, extended with zeros to `row_count` rows."""
    zeros = np.zeros((row_count - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, zeros])
