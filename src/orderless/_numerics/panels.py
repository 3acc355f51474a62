"""Packs a matrix into panels, so that a kernel reads it sequentially, one tile at a time."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined
from orderless._numerics.tiles import CACHE_LINE_BYTES, ROWS, WIDTH, Tile
from orderless._runtime.arrays import Floats

_FLOAT32_BYTES = 4


def allocate_aligned(*shape: int) -> Floats:
    """Return an uninitialised array that starts on a cache line, so that no load spans two."""
    size = math.prod(shape)
    buffer = np.empty(size + CACHE_LINE_BYTES // _FLOAT32_BYTES, np.float32)
    address = buffer.__array_interface__["data"][0]
    start = (-address % CACHE_LINE_BYTES) // _FLOAT32_BYTES
    return buffer[start : start + size].reshape(shape)


def as_panels(matrix: Floats, width: int) -> Floats:
    """Return `panels[p, k, j] = matrix[p * width + j, k]`, zero-padded after the last row."""
    panel_count = math.ceil(len(matrix) / width)
    panels = allocate_aligned(panel_count, matrix.shape[1], width)
    panels[-1] = 0
    for index, panel in enumerate(panels):
        rows = matrix[index * width : (index + 1) * width]
        panel[:, : len(rows)] = rows.T
    return panels


def cache_per_array[Result](
    function: Callable[[NDArray[Any]], Result],
) -> Callable[[NDArray[Any]], Result]:
    """Return a wrapper that caches `function(array)` for the lifetime of `array`.

    A packed layout depends on the processor, so estimators, which are pickled, do not store it.
    """
    results: dict[int, Result] = {}

    def get_result(array: NDArray[Any]) -> Result:
        key = id(array)
        if key not in results:
            results[key] = function(array)
            weakref.finalize(array, results.pop, key, None)
        return results[key]

    return get_result


@inlined
def multiply_panel(matrix: Floats, i: int, panel: Floats) -> Tile:
    """Return the tile `matrix[i : i + ROWS] @ panel`, for a panel of `WIDTH` columns."""
    sums: Tile = tiles.make_tile(0, ROWS, WIDTH)
    for k in range(len(panel)):
        sums += tiles.load_tile(matrix, i, k, ROWS, 1) * tiles.load_tile(panel, k, 0, 1, WIDTH)
    return sums
