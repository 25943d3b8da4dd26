"""Products of a few sparse rows, for which SciPy's overhead would exceed the arithmetic."""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap._utils.parallel import kernel
from tastemap.methods.linalg.item_products import CsrArrays


@kernel
def sum_vectors(weights: CsrArrays, vectors: Floats) -> Floats:
    """Return `weights @ vectors`."""
    indptr, items, values = weights
    sums = np.zeros((len(indptr) - 1, vectors.shape[1]), np.float32)
    for row in range(len(sums)):
        for entry in range(indptr[row], indptr[row + 1]):
            vector = vectors[items[entry]]
            for axis in range(len(vector)):
                sums[row, axis] += values[entry] * vector[axis]
    return sums


@kernel
def add_profile_cosines(
    weights: CsrArrays, features: CsrArrays, transposed: CsrArrays, out: Floats
) -> None:
    """Add P @ `transposed` to `out`, where P is `weights @ features` with rows of unit length."""
    indptr, items, values = weights
    feature_indptr, columns, feature_values = features
    target_indptr, targets, target_values = transposed
    profile = np.zeros(len(target_indptr) - 1, np.float32)
    for row in range(len(out)):
        square = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            for cell in range(feature_indptr[items[entry]], feature_indptr[items[entry] + 1]):
                term = values[entry] * feature_values[cell]
                square += term * (2 * profile[columns[cell]] + term)
                profile[columns[cell]] += term
        scale = np.float32(max(square, 1e-20) ** -0.5)
        for item in items[indptr[row] : indptr[row + 1]]:
            for column in columns[feature_indptr[item] : feature_indptr[item + 1]]:
                weight = profile[column] * scale
                profile[column] = 0
                if weight:
                    for cell in range(target_indptr[column], target_indptr[column + 1]):
                        out[row, np.uint32(targets[cell])] += weight * target_values[cell]


@kernel
def multiply_row_pairs(matrix: CsrArrays, width: int, first: Ints, second: Ints) -> Floats:
    """Return the inner product of each pair of rows. It is fastest if `first` has long runs."""
    indptr, columns, values = matrix
    products = np.zeros(len(first), np.float32)
    dense_row = np.zeros(width, np.float32)
    for index, row in enumerate(first):
        if index == 0 or row != first[index - 1]:
            for cell in range(indptr[row], indptr[row + 1]):
                dense_row[columns[cell]] = values[cell]
        for cell in range(indptr[second[index]], indptr[second[index] + 1]):
            products[index] += dense_row[columns[cell]] * values[cell]
        if index + 1 == len(first) or row != first[index + 1]:
            for cell in range(indptr[row], indptr[row + 1]):
                dense_row[columns[cell]] = 0
    return products
