"""Finds the pairs of unit vectors that are each other's nearest neighbour."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import multiply_panel
from orderless._numerics.projection import get_word_panels
from orderless._numerics.tiles import ROWS, WIDTH
from orderless._runtime.arrays import Floats, Integers


def find_mutual_neighbours(query: Floats, candidate: Floats) -> tuple[Integers, Integers]:
    """Return the row indices in `query` and in `candidate` of the pairs with a positive product.

    A row is in at most one pair. `query` must not be mutated: its panels are cached.
    """
    if not len(query) or len(candidate) < ROWS:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    return _find_mutual_neighbours(get_word_panels(query), candidate)


@kernel
def _find_mutual_neighbours(panels: Floats, rows: Floats) -> tuple[Integers, Integers]:
    """Only `ROWS` rows of the matrix of products exist at a time, so that they stay in cache."""
    column_count = len(panels) * WIDTH
    products = np.empty((ROWS, column_count), np.float32)
    column_maxima = np.zeros((1, column_count), np.float32)
    row_maxima = np.empty(len(rows), np.float32)
    best_columns = np.zeros(len(rows), np.int32)
    for start in range(0, len(rows), ROWS):
        first_row = min(start, len(rows) - ROWS)  # The last block overlaps the previous one.
        for p in range(len(panels)):
            tiles.store_tile(products, 0, p * WIDTH, multiply_panel(rows, first_row, panels[p]))
        for i in range(ROWS):
            maxima = tiles.make_tile(0, 1, WIDTH)
            for j in range(0, column_count, WIDTH):
                values = tiles.load_tile(products, i, j, 1, WIDTH)
                maxima = max(maxima, values)
                previous = tiles.load_tile(column_maxima, 0, j, 1, WIDTH)
                tiles.store_tile(column_maxima, 0, j, max(previous, values))
            negated_maximum = tiles.reduce_sum(tiles.reduce_row_min(0 - maxima))
            row_maxima[first_row + i] = -negated_maximum
            for j in range(0, column_count, WIDTH):
                negated = 0 - tiles.load_tile(products, i, j, 1, WIDTH)
                mask = tiles.mask_less_equal(negated, negated_maximum)
                if mask:
                    best_columns[first_row + i] = j + trailing_zeros(mask)
                    break
    row_indices = np.empty(len(rows), np.int32)
    count = 0
    for i, column in enumerate(best_columns):
        if row_maxima[i] > 0 and row_maxima[i] == column_maxima[0, column]:
            column_maxima[0, column] = 0  # Later rows that tie with this one are not paired.
            row_indices[count] = i
            count += 1
    return best_columns[row_indices[:count]], row_indices[:count]
