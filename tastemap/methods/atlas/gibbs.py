"""Gibbs sampling of r(u, i) = b(u) + b(i) + p(u)·q(i) + noise, for ratings of unit variance.

Users and items are treated alike. Each has a vector [b, p] drawn around a linear function of its
features, and its own noise precision. The function and every variance are sampled with the vectors.
"""

from collections.abc import Iterator

import numpy as np

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks

# Overrelaxation (Adler 1981) reflects each draw past its conditional mean. The posterior stays
# invariant, and the chain mixes in several times fewer sweeps.
OVERRELAXATION = 1.8
DRAW_SCALE = (OVERRELAXATION * (2 - OVERRELAXATION)) ** 0.5
INITIAL_BIAS_VARIANCE = 0.1
INITIAL_FACTOR_VARIANCE = 0.04
INITIAL_NOISE_VARIANCE = 0.6
RATINGS_PER_BLOCK = 250_000


class Factors:
    """The latent vectors of the users or of the items, with their hyperparameters."""

    def __init__(self, matrix: Sparse, features: Floats, rank: int, dof: float) -> None:
        """Each row's noise precision has the prior Gamma(dof / 2, dof / 2)."""
        self.matrix = matrix
        self.dof = dof
        self.counts = np.diff(matrix.indptr)
        # With orthogonal features, the coefficients are independent and need no solve.
        eigenvalues, self.rotation = np.linalg.eigh(features.T @ features)
        self.eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        self.features = (features @ self.rotation).astype(np.float32)
        self.initial_variance = np.r_[
            INITIAL_BIAS_VARIANCE, np.full(rank - 1, INITIAL_FACTOR_VARIANCE)
        ]
        self.variance = self.initial_variance
        self.coefficient_variance = self.initial_variance / 2
        self.coefficients = np.zeros((len(eigenvalues), rank))
        self.vectors = np.zeros((len(features), rank), np.float32)
        self.prior_mean = np.zeros_like(self.vectors)
        self.precision = np.ones(len(features), np.float32)

    def initialize_factors(self, factors: Floats) -> None:
        self.vectors[:, 1 : 1 + factors.shape[1]] = factors
        self.coefficients = self.features.T @ self.vectors / (self.eigenvalues + 1)
        self.prior_mean = self.features @ self.coefficients.astype(np.float32)

    def draw_parameters(
        self, other: Factors, noise: float, rng: np.random.Generator, warmed_up: bool
    ) -> float:
        """Draw the vectors and hyperparameters given `other`. Returns the new noise variance."""
        step, draw_scale = (OVERRELAXATION, DRAW_SCALE) if warmed_up else (1.0, 1.0)
        errors = self._draw_vectors(other, noise, step, draw_scale, rng)

        precision = self.eigenvalues / self.variance + 1 / self.coefficient_variance
        mean = self.features.T @ self.vectors / self.variance / precision
        self.coefficients += step * (mean - self.coefficients)
        self.coefficients += draw_scale * rng.standard_normal(mean.shape) / np.sqrt(precision)
        self.prior_mean = self.features @ self.coefficients.astype(np.float32)
        if warmed_up:
            self.coefficient_variance = _estimate_variances(
                self.coefficients, self.initial_variance / 2
            )
            self.variance = _estimate_variances(
                self.vectors - self.prior_mean, self.initial_variance
            )

        noise = (float(self.precision @ errors) + INITIAL_NOISE_VARIANCE) / (self.matrix.nnz + 1)
        shape = (self.dof + self.counts) / 2
        rate = (self.dof + errors / noise) / 2
        self.precision = (rng.standard_gamma(shape) / rate).astype(np.float32)
        return float(noise)

    def _draw_vectors(
        self,
        other: Factors,
        noise: float,
        step: float,
        draw_scale: float,
        rng: np.random.Generator,
    ) -> Floats:
        normals = rng.standard_normal(self.vectors.shape, np.float32)
        normals *= draw_scale
        matrix = self.matrix
        precision = self.precision / np.float32(noise)
        other_weights = np.sqrt(other.precision)
        prior_precision = (1 / self.variance).astype(np.float32)
        errors = np.empty(len(precision), np.float32)

        def draw_block(rows: slice) -> None:
            indptr = matrix.indptr[rows.start : rows.stop + 1]
            _draw_rows(
                indptr, matrix.indices, matrix.data, other.vectors, other_weights,
                self.vectors[rows], precision[rows], self.prior_mean[rows], prior_precision,
                np.float32(step), normals[rows], errors[rows],
            )  # fmt: skip

        map_blocks(draw_block, len(precision), len(precision) * RATINGS_PER_BLOCK // matrix.nnz)
        return errors


def run_sweeps(
    users: Factors, items: Factors, sweeps: int, rng: np.random.Generator
) -> Iterator[float]:
    """Advance both sides, and yield the noise variance after each sweep past the burn-in."""
    noise = INITIAL_NOISE_VARIANCE
    for sweep in range(sweeps):
        # The first draws are far from the posterior, and would bias the variances.
        warmed_up = sweep >= 2
        noise = users.draw_parameters(items, noise, rng, warmed_up)
        noise = items.draw_parameters(users, noise, rng, warmed_up)
        if sweep >= sweeps // 5:
            yield noise


def _estimate_variances(rows: Floats, prior: Floats) -> Floats:
    """Return each column's mean square. `prior` counts as one more row, which keeps it positive."""
    return np.asarray((np.einsum("ij,ij->j", rows, rows) + prior) / (len(rows) + 1))


@kernel
def _draw_rows(
    indptr: Ints,
    columns: Ints,
    values: Floats,
    other_vectors: Floats,
    other_weights: Floats,
    vectors: Floats,
    precision: Floats,
    prior_mean: Floats,
    prior_precision: Floats,
    step: np.float32,
    normals: Floats,
    errors: Floats,
) -> None:
    """Draw `vectors` coordinate by coordinate, and write the weighted squared `errors`."""
    rank = vectors.shape[1]
    max_count = 0
    for row in range(len(vectors)):
        max_count = max(max_count, indptr[row + 1] - indptr[row])
    buffer = np.empty(rank * (max_count + 8), np.float32)
    residuals = np.empty(max_count + 8, np.float32)
    for row in range(len(vectors)):
        start = indptr[row]
        count = indptr[row + 1] - start
        width = (count + 7) // 8 * 8  # padded with zeros to whole vector registers
        design = buffer[: rank * width].reshape(rank, width)
        for entry in range(count):
            other = np.uint32(columns[start + entry])
            weight = other_weights[other]
            for axis in range(rank):
                design[axis, entry] = other_vectors[other, axis] * weight
            design[0, entry] = weight
            residuals[entry] = (values[start + entry] - other_vectors[other, 0]) * weight
        for entry in range(count, width):
            residuals[entry] = 0
            for axis in range(rank):
                design[axis, entry] = 0
        for axis in range(rank):
            current = vectors[row, axis]
            for entry in range(width):
                residuals[entry] -= current * design[axis, entry]
        for axis in range(rank):
            square = correlation = np.float32(0)
            for entry in range(width):
                square += design[axis, entry] * design[axis, entry]
                correlation += design[axis, entry] * residuals[entry]
            variance = np.float32(1) / (square * precision[row] + prior_precision[axis])
            gradient = correlation * precision[row] + prior_precision[axis] * (
                prior_mean[row, axis] - vectors[row, axis]
            )
            change = step * gradient * variance + normals[row, axis] * np.sqrt(variance)
            vectors[row, axis] += change
            for entry in range(width):
                residuals[entry] -= change * design[axis, entry]
        square = np.float32(0)
        for entry in range(width):
            square += residuals[entry] * residuals[entry]
        errors[row] = square
