"""CSR matrices as three plain arrays, which kernels accept and SciPy can wrap."""

from collections.abc import Callable

import numpy as np

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import DataError
from orderless._runtime.parallel import map_batches

type SparseRows = tuple[Integers, Integers, Floats]
"""(starts, columns, values): row i has `values[j]` in `columns[j]`, for j in
`range(starts[i], starts[i + 1])`."""


@kernel
def to_sparse_rows(matrix: Floats) -> SparseRows:
    """Return the non-zero values of a dense matrix."""
    starts = np.empty(len(matrix) + 1, np.int32)
    columns = np.empty(matrix.size + 1, np.int32)
    values = np.empty(matrix.size + 1, np.float32)
    starts[0] = 0
    nonzero_count = 0
    for i in range(len(matrix)):
        for k in range(matrix.shape[1]):
            columns[nonzero_count] = k
            values[nonzero_count] = matrix[i, k]
            nonzero_count += matrix[i, k] != 0  # A branch would often be mispredicted.
        starts[i + 1] = nonzero_count
    return starts, columns[:nonzero_count], values[:nonzero_count]


def encode_in_batches(
    function: Callable[[Floats], SparseRows], rows: Floats, max_size: int = 1024
) -> SparseRows:
    """Return `function(rows)`, computed `max_size` rows at a time to bound its dense matrices."""
    batches = list(map_batches(function, rows, min_size=max_size // 4, max_size=max_size))
    if len(batches) < 2:
        return batches[0] if batches else function(rows)
    starts, columns, values = zip(*batches, strict=True)
    row_sizes = np.concatenate([[0], *map(np.diff, starts)])
    if row_sizes.sum() >= 2**31:
        raise DataError(
            f"the codes of {len(rows):,} descriptors have {row_sizes.sum():,} non-zero values, "
            "which overflows int32 indices; transform the descriptors in smaller batches"
        )
    return row_sizes.cumsum(dtype=np.int32), np.concatenate(columns), np.concatenate(values)
