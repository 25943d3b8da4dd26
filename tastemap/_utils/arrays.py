"""Type aliases for arrays."""

from typing import Any

from numpy.typing import NDArray

# The aliases only document the dtype: NumPy's stubs cannot follow dtypes through arithmetic.
type Floats = NDArray[Any]
type Ints = NDArray[Any]
type Bools = NDArray[Any]
type Texts = NDArray[Any]
type Sparse = Any
"""A `scipy.sparse.csr_array`."""
type Matrix = Any
"""Dense or sparse."""
