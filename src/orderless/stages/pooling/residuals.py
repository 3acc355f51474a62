"""Pools the residuals of Fisher and VLAD codes over a pyramid, and normalises them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.parallel import map_batches
from orderless.stages.coding.coder import Codes, ResidualSettings

_BATCH_SIZE = 16_384


def sum_residuals(
    codes: Codes, settings: ResidualSettings, cell_indices: Integers, levels: int
) -> Floats:
    """Return the sums for the cells of all levels, of shape (n_cells, n_words, order, d).

    `cell_indices` has the index of each feature's cell within the finest level.
    """
    sum_batch = partial(_sum_batch, codes, settings, cell_indices, 4**levels)
    rows = range(len(cell_indices) or 1)  # An image without features still needs one batch.
    first_sums, *other_sums = map_batches(
        sum_batch, rows, min_size=_BATCH_SIZE, max_size=_BATCH_SIZE
    )
    cell_shape = first_sums.shape[1:]
    level_sums = [sum(other_sums, first_sums)]
    for level in reversed(range(levels)):
        child_sums = level_sums[0].reshape(2**level, 2, 2**level, 2, *cell_shape)
        level_sums.insert(0, child_sums.sum(axis=(1, 3)).reshape(-1, *cell_shape))
    return np.concatenate(level_sums) if levels else np.ascontiguousarray(level_sums[0])


def _sum_batch(
    codes: Codes, settings: ResidualSettings, cell_indices: Integers, cell_count: int, rows: range
) -> Floats:
    """Return the sums of the finest level for the features in `rows`."""
    batch = slice(rows.start, rows.stop)
    descriptors = codes.features.descriptors[batch]
    weights = codes.starts[rows.start : rows.stop + 1], codes.words, codes.weights
    return settings.residuals.compute_moments(
        descriptors, weights, cell_indices[batch], cell_count
    ).sums


def normalise_residuals(
    sums: Floats, settings: ResidualSettings, scale: float, cell_norms: NDArray[np.float64]
) -> None:
    """Multiply `sums` by `scale`, normalise them, and multiply each cell by its norm, in place."""
    rows = sums.reshape(len(sums) * len(settings.gains), -1)
    gains = settings.gains * np.float32(scale)
    options = settings.root, settings.word_norm, settings.region_norm
    # The appended counts have the fraction `counts` of the vector's squared norm.
    residual_norms = cell_norms * (1 - settings.counts) ** 0.5
    _normalise_rows(rows, gains, options, residual_norms)


@kernel
def _normalise_rows(
    rows: Floats, gains: Floats, options: tuple[bool, float, bool], cell_norms: NDArray[np.float64]
) -> None:
    """Normalise `rows`, which has one row for each word of each cell, in place."""
    root, word_norm, region_norm = options
    n_words, order = gains.shape
    dimension = rows.shape[1] // order
    word_scales = np.empty(n_words)
    for cell in range(len(cell_norms)):
        cell_squared_norm = 0.0
        for word in range(n_words):
            row = cell * n_words + word
            for moment in range(order):
                values = rows[row, moment * dimension : (moment + 1) * dimension]
                gain = gains[word, moment]
                for k in range(dimension):
                    value = values[k] * gain
                    values[k] = np.copysign(np.sqrt(abs(value)), value) if root else value
            squared_norm = _compute_squared_norm(rows, row)
            word_scales[word] = squared_norm ** (-word_norm / 2) if squared_norm > 0 else 0
            cell_squared_norm += squared_norm * word_scales[word] ** 2
        divisor = np.sqrt(cell_squared_norm) if region_norm and cell_squared_norm else 1
        cell_scale = cell_norms[cell] / divisor
        for word in range(n_words):
            values = rows[cell * n_words + word]
            gain = np.float32(cell_scale * word_scales[word])
            for k in range(len(values)):
                values[k] *= gain


@kernel
def _compute_squared_norm(rows: Floats, row: int) -> float:
    """Return the squared L2 norm of `rows[row]` in float64, so that outliers cannot overflow it."""
    # Four independent accumulators let the additions overlap.
    sum_0 = sum_1 = sum_2 = sum_3 = 0.0
    for k in range(0, rows.shape[1] - 3, 4):
        sum_0 += np.float64(rows[row, k]) ** 2
        sum_1 += np.float64(rows[row, k + 1]) ** 2
        sum_2 += np.float64(rows[row, k + 2]) ** 2
        sum_3 += np.float64(rows[row, k + 3]) ** 2
    for k in range(rows.shape[1] // 4 * 4, rows.shape[1]):
        sum_0 += np.float64(rows[row, k]) ** 2
    return sum_0 + sum_1 + sum_2 + sum_3
