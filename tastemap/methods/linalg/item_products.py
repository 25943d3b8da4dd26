"""Sparse matrix products with a dense or pruned result.

SciPy would first build the full product as a sparse matrix.
"""

import numpy as np
from scipy.sparse import csr_array, vstack

from tastemap._utils.arrays import Floats, Ints, Sparse
from tastemap._utils.parallel import kernel, map_blocks

NNZ_PER_BLOCK = 50_000

type CsrArrays = tuple[Ints, Ints, Floats]
"""The `indptr`, `indices` and `data` of a CSR matrix."""


def multiply_dense(left: Sparse, right: Sparse, out: Floats | None = None) -> Floats:
    """Return `left @ right` as a dense array. If `out` is given, the product is added to it."""
    product = np.zeros((left.shape[0], right.shape[1]), np.float32) if out is None else out
    operands = get_csr_arrays(left), get_csr_arrays(right)

    def multiply_block(rows: slice) -> None:
        _accumulate_product(*operands, rows.start, product[rows])

    map_blocks(multiply_block, len(product), _choose_block_size(left))
    return product


def multiply_top_k(left: Sparse, right: Sparse, k: int, shrinkage: Floats | None = None) -> Sparse:
    """Return the `k` largest entries in each row of `left @ right`, for non-negative operands.

    `shrinkage` concatenates a factor a(i) for each row and b(j) for each column. Entry (i, j) is
    divided by 1 + a(i) b(j) before the selection.
    """
    row_count = left.shape[0]
    column_count = right.shape[1]
    operands = get_csr_arrays(left), get_csr_arrays(right)
    if shrinkage is None:
        shrinkage = np.zeros(row_count + column_count, np.float32)
    row_factors, column_factors = np.split(shrinkage.astype(np.float32), [row_count])

    def multiply_block(rows: slice) -> Sparse:
        indptr, indices, values = _multiply_top_k(
            *operands, rows.start, row_factors[rows], column_factors, k
        )
        return csr_array((values, indices, indptr), (len(indptr) - 1, column_count))

    block_size = min(_choose_block_size(left), 4096)
    return vstack(map_blocks(multiply_block, row_count, block_size), format="csr")


def subtract_product(matrix: Sparse, left: Floats, right: Floats) -> None:
    """Subtract `left @ right.T` from the stored entries of `matrix`, in place."""
    arrays = get_csr_arrays(matrix)
    map_blocks(
        lambda rows: _subtract_product(arrays, rows.start, left[rows], right), len(left), 1024
    )


def scale_matrix(
    matrix: Sparse, row_scales: Floats | None = None, column_scales: Floats | None = None
) -> Sparse:
    """Return diag(row_scales) @ matrix @ diag(column_scales), with the same sparsity pattern."""
    values = matrix.data
    if row_scales is not None:
        values = values * np.repeat(row_scales, np.diff(matrix.indptr))
    if column_scales is not None:
        values = values * column_scales[matrix.indices]
    return csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def replace_rows(square: Sparse, row_indices: Ints, new_rows: Sparse) -> Sparse:
    """Return `square` resized to the width of `new_rows`, with those rows replaced.

    `row_indices` must include every row that the resizing adds.
    """
    old_size = square.shape[0]
    new_size = new_rows.shape[1]
    widened = csr_array((square.data, square.indices, square.indptr), (old_size, new_size))
    order = np.arange(new_size)
    order[row_indices] = old_size + np.arange(len(row_indices))
    return vstack([widened, new_rows], format="csr")[order]


def gather_submatrix(matrix: Sparse, rows: Ints, columns: Ints) -> Floats:
    """Return a dense submatrix. SciPy's indexing would dominate the time of an explanation."""
    arrays = matrix.indptr, matrix.indices, matrix.data
    return _gather_entries(arrays, rows.astype(np.int64), columns.astype(np.int64), matrix.shape[1])


@kernel
def select_largest(values: Floats, n: int) -> Ints:
    """Return the ascending indices of the `n` largest non-negative float32 values.

    Ties go to the lowest index.
    """
    # Non-negative floats sort like their bit patterns, so bisect on those with vectorised counts.
    bits = values.view(np.int32)
    n = min(n, len(values))
    min_bits = np.int32(2**31 - 1)
    max_bits = np.int32(0)
    for index in range(len(bits)):
        min_bits = min(min_bits, bits[index])
        max_bits = max(max_bits, bits[index])
    low = int(min_bits) - 1
    high = int(max_bits)
    tie_count = n
    while tie_count and high - low > 1:
        middle = np.int32((low + high) // 2)
        count_above = np.int32(0)
        for index in range(len(bits)):
            count_above = np.int32(count_above + (bits[index] > middle))
        if count_above > n:
            low = int(middle)
        else:
            high = int(middle)
            tie_count = n - int(count_above)
    selected = np.empty(n + 1, np.int32)
    count = 0
    for index in range(len(bits)):
        is_tie = (tie_count > 0) & (bits[index] == high)
        selected[np.uint32(count)] = index
        count += is_tie | (bits[index] > high)
        tie_count -= is_tie
    return selected[:n]


def get_csr_arrays(matrix: Sparse) -> CsrArrays:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data


def _choose_block_size(matrix: Sparse) -> int:
    return int(matrix.shape[0] * NNZ_PER_BLOCK // max(matrix.nnz, 1))


@kernel
def _accumulate_product(left: CsrArrays, right: CsrArrays, first_row: int, out: Floats) -> None:
    left_indptr, left_indices, left_values = left
    indptr, indices, values = right
    for row in range(len(out)):
        sums = out[row]
        for left_entry in range(left_indptr[first_row + row], left_indptr[first_row + row + 1]):
            right_row = left_indices[left_entry]
            weight = left_values[left_entry]
            for entry in range(np.uint64(indptr[right_row]), np.uint64(indptr[right_row + 1])):
                sums[np.uint32(indices[entry])] += weight * values[entry]


@kernel
def _gather_entries(matrix: CsrArrays, rows: Ints, columns: Ints, width: int) -> Floats:
    indptr, indices, values = matrix
    dense_row = np.zeros(width, np.float32)
    submatrix = np.empty((len(rows), len(columns)), np.float32)
    for row in range(len(rows)):
        entries = range(indptr[rows[row]], indptr[rows[row] + 1])
        for entry in entries:
            dense_row[indices[entry]] = values[entry]
        for column in range(len(columns)):
            submatrix[row, column] = dense_row[columns[column]]
        for entry in entries:
            dense_row[indices[entry]] = 0
    return submatrix


@kernel
def _subtract_product(matrix: CsrArrays, first_row: int, left: Floats, right: Floats) -> None:
    indptr, indices, values = matrix
    for row in range(len(left)):
        for entry in range(indptr[first_row + row], indptr[first_row + row + 1]):
            right_vector = right[indices[entry]]
            total = np.float32(0)
            for j in range(len(right_vector)):
                total += left[row, j] * right_vector[j]
            values[entry] -= total


@kernel
def _multiply_top_k(
    left: CsrArrays,
    right: CsrArrays,
    first_row: int,
    row_factors: Floats,
    column_factors: Floats,
    k: int,
) -> CsrArrays:
    left_indptr, left_indices, left_values = left
    indptr, indices, values = right
    width = len(column_factors)
    sums = np.zeros(width, np.float32)
    nonzero_columns = np.empty(width + 1, np.int32)
    scores = np.empty(width, np.float32)
    out_indptr = np.zeros(len(row_factors) + 1, np.int32)
    out_indices = np.empty(len(row_factors) * min(k, width), np.int32)
    out_values = np.empty(len(out_indices), np.float32)
    out_count = 0
    for row in range(len(row_factors)):
        count = 0
        for left_entry in range(left_indptr[first_row + row], left_indptr[first_row + row + 1]):
            right_row = left_indices[left_entry]
            weight = left_values[left_entry]
            for entry in range(np.uint64(indptr[right_row]), np.uint64(indptr[right_row + 1])):
                column = np.uint32(indices[entry])
                term = weight * values[entry]
                # Branchless append: the slot is overwritten unless the column is new.
                nonzero_columns[count] = column
                count += (sums[column] == 0) & (term > 0)
                sums[column] += term
        for index in range(count):
            nonzero = nonzero_columns[index]
            scores[index] = sums[nonzero] / (1 + row_factors[row] * column_factors[nonzero])
            sums[nonzero] = 0
        for index in select_largest(scores[:count], k):
            out_indices[out_count] = nonzero_columns[index]
            out_values[out_count] = scores[index]
            out_count += 1
        out_indptr[row + 1] = out_count
    return out_indptr, out_indices[:out_count].copy(), out_values[:out_count].copy()
