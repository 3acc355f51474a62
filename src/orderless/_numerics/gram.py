"""Multithreaded Gram matrices whose rounding does not depend on the thread count.

The blocks of rows have a fixed size, and each is computed by single-threaded BLAS.
"""

from functools import partial
from typing import Any

from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.parallel import map_each

_BLOCK_SIZE = 384


def add_gram(columns: NDArray[Any], out: NDArray[Any], title: str | None = None) -> None:
    """Add `columns.T @ columns` to `out`. Only the upper triangle of `out` is complete."""
    starts = range(0, len(out), _BLOCK_SIZE)
    with single_threaded_blas:
        blocks = map_each(partial(_compute_row_block, columns), starts, title)
        for start, block in zip(starts, blocks, strict=True):
            out[start : start + _BLOCK_SIZE, start:] += block


def _compute_row_block(columns: NDArray[Any], start: int) -> NDArray[Any]:
    block: NDArray[Any] = columns[:, start : start + _BLOCK_SIZE].T @ columns[:, start:]
    return block
