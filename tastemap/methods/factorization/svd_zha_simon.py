"""Incremental SVD updates for new rows and columns (Zha and Simon 1999)."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag, qr

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.blas import limit_blas_to_one_thread
from tastemap._utils.parallel import BLOCK_CELLS, split_blocks
from tastemap.methods.factorization.svd import Svd, SvdSettings
from tastemap.methods.linalg.svd import SparsePlusLowRank, SvdFactors, compute_thin_qr

UPDATE_BATCH_SIZE = 128
"""The cost of one step is quadratic in its rows, so a larger update is split."""


class ZhaSimonSettings(SvdSettings):
    reorthogonalize_every: Annotated[
        int, Field(ge=1, description="Updates between reorthogonalisations of U and V.")
    ] = 20


class SvdZhaSimon(Svd):
    """`Svd` whose update computes the rank-k SVD of the old U S V' stacked on the new rows."""

    Settings = ZhaSimonSettings
    settings: ZhaSimonSettings
    update_count = 0

    @limit_blas_to_one_thread()
    def absorb(self, before: Self, changed: Ints) -> None:
        histories = self.ratings.take_users(changed)
        old_count = len(self.basis)
        self.extend_means(histories)
        # An existing user's old row is removed, and their complete new row is appended.
        unchanged = np.setdiff1d(np.arange(len(self.coordinates)), changed, assume_unique=True)
        factors = self.coordinates[unchanged], self.singular_values, self.basis
        self.update_count += 1
        is_due = self.update_count % self.settings.reorthogonalize_every == 0
        if is_due or len(unchanged) < len(self.coordinates):
            factors = _reorthogonalize_factors(factors)

        if old_count < len(self.item_means):
            # The unchanged users have rated no new item, so their new columns are all imputed.
            users, items = self.build_imputation_factors(self.ratings)
            factors = _append_columns(factors, users[unchanged], items[old_count:])
        rows = self.build_imputed_matrix(histories)
        u, s, v = _append_rows(factors, rows, self.settings.n_components)
        self.coordinates = self.set_factors((u[np.argsort(np.append(unchanged, changed))], s, v))


def _append_rows(factors: SvdFactors, rows: SparsePlusLowRank, k: int) -> SvdFactors:
    """Return the rank-k SVD of U S V' stacked on `rows`."""
    u, s, v = factors
    for batch in split_blocks(rows.shape[0], min(UPDATE_BATCH_SIZE, BLOCK_CELLS // len(v))):
        new_rows = rows[batch]
        projected = new_rows @ v
        residual = SparsePlusLowRank(
            new_rows.sparse, np.hstack([new_rows.left, -projected]), np.hstack([new_rows.right, v])
        )
        # Q is not needed: the new V is also the stacked matrix's transpose times the new U / S.
        r = qr(residual.to_dense().T, mode="raw", overwrite_a=True, check_finite=False)[1]
        core = np.block([[np.diag(s), np.zeros((len(s), len(r)))], [projected, r.T]])
        core_u, singular_values, _ = np.linalg.svd(core, full_matrices=False)
        rank = min(k, int((singular_values > 1e-7 * singular_values[0]).sum()))
        rotation = core_u[: len(s), :rank]
        new_u = core_u[len(s) :, :rank]
        v = ((v * s) @ rotation + new_rows.T @ new_u) / singular_values[:rank]
        u = np.vstack([u @ rotation, new_u])
        s = singular_values[:rank]
    return u, s, v


def _append_columns(factors: SvdFactors, left: Floats, right: Floats) -> SvdFactors:
    """Return the SVD of U S V' with the columns `left @ right.T` appended."""
    u, s, v = factors
    return _reorthogonalize_factors(
        (np.hstack([u, left]), np.append(s, np.ones(left.shape[1])), block_diag(v, right))
    )


def _reorthogonalize_factors(factors: SvdFactors) -> SvdFactors:
    """Return the SVD of the product U S V', where U and V need not be orthonormal."""
    u, s, v = factors
    left_q, left_r = compute_thin_qr(u)
    right_q, right_r = compute_thin_qr(v)
    core_u, s, core_vt = np.linalg.svd((left_r * s) @ right_r.T, full_matrices=False)
    return left_q @ core_u, s, right_q @ core_vt.T
