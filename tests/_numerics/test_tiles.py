import numba
import numpy as np

from orderless._numerics import tiles


@numba.njit
def apply_tile_operations(matrix, out):
    block = tiles.load_tile(matrix, 1, 2, 4, 8)
    row = tiles.load_tile(matrix, 0, 3, 1, 8)
    column = tiles.load_tile(matrix, 2, 0, 4, 1)
    tiles.store_tile(out[0], 0, 0, 2 - block * row + column)
    tiles.store_tile(out[1], 0, 0, max(abs(block), 0.5) + min(row, column))
    tiles.store_tile(out[2], 0, 0, tiles.select_where_less(block, row, column, 7))
    tiles.store_tile(out[3], 0, 0, tiles.interleave_rows(block))
    tiles.store_tile(out[4], 0, 0, tiles.reduce_row_min(block) + tiles.make_tile(1, 4, 8))
    return tiles.reduce_sum(block), tiles.mask_less_equal(row, matrix[0, 5])


def test_tile_operations_match_numpy():
    matrix = np.float32(np.random.default_rng(0).normal(size=(7, 13)))
    out = np.zeros((5, 4, 8), np.float32)
    total, mask = apply_tile_operations(matrix, out)
    block = matrix[1:5, 2:10]
    row = matrix[:1, 3:11]
    column = matrix[2:6, :1]
    expected = [
        2 - block * row + column,
        np.maximum(abs(block), 0.5) + np.minimum(row, column),
        np.where(block < row, column, 7),
        block.T.reshape(4, 8),
        block.min(axis=1, keepdims=True) + np.ones((4, 8)),
    ]
    np.testing.assert_allclose(out, expected, atol=1e-6)
    np.testing.assert_allclose(total, block.sum(), atol=1e-5)
    assert mask == sum(1 << int(lane) for lane in np.flatnonzero(row <= matrix[0, 5]))
