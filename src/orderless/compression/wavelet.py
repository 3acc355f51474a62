"""The CDF 9/7 wavelet transform by lifting (Daubechies and Sweldens 1998), in fixed point.

Integer arithmetic makes it exactly invertible and identical on every machine. Borders are mirrored,
so any shape has as many coefficients as pixels. They are in Mallat's layout and not normalised.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import inlined, kernel
from orderless._runtime.arrays import Integers

FRACTION_BITS = 8
"""One grey level is 2^FRACTION_BITS."""

_WEIGHT_BITS = 14
_LIFTING_WEIGHTS = tuple(
    round(weight * 2**_WEIGHT_BITS)
    for weight in (-1.586134342, -0.052980119, 0.882911076, 0.443506852)
)


def count_levels(shape: tuple[int, ...]) -> int:
    """Return the most levels, up to 6, that leave 4 coarse coefficients on the shorter side."""
    return min(max(min(shape).bit_length() - 3, 0), 6)


def analyse_image(pixels: NDArray[np.uint8]) -> Integers:
    """Return the wavelet coefficients of `pixels`, in the same shape."""
    coefficients = np.left_shift(pixels, FRACTION_BITS, dtype=np.int32, order="C")
    _analyse_levels(coefficients, count_levels(coefficients.shape))
    return coefficients


def synthesise_image(coefficients: Integers) -> Integers:
    """Transform `coefficients` to fixed-point pixels in place, and return the array."""
    _synthesise_levels(coefficients, count_levels(coefficients.shape))
    return coefficients


@kernel
def as_pixels(values: Integers) -> NDArray[np.uint8]:
    """Round and clip fixed-point `values` to 8-bit pixels."""
    pixels = np.empty(values.shape, np.uint8)
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            rounded = np.int32(values[i, j] + 2 ** (FRACTION_BITS - 1)) >> FRACTION_BITS
            pixels[i, j] = min(max(int(rounded), 0), 255)
    return pixels


@kernel
def _analyse_levels(values: Integers, level_count: int) -> None:
    for level in range(level_count):
        height, width = _get_level_shape(values, level)
        rows = values[:height, :width].copy()
        columns = np.empty((width, height), np.int32)
        # Each pass filters vertically and then transposes.
        for source, target in (rows, columns), (columns, rows):
            for lifting_step in range(4):
                _lift_rows(source, lifting_step, 1)
            for i in range(len(source)):
                target_column = _deinterleave_index(i, len(source))
                for j in range(source.shape[1]):
                    target[j, target_column] = source[i, j]
        _copy_to_top_left(rows, values)


@kernel
def _synthesise_levels(values: Integers, level_count: int) -> None:
    for level in range(level_count - 1, -1, -1):
        height, width = _get_level_shape(values, level)
        columns = np.empty((width, height), np.int32)
        rows = np.empty((height, width), np.int32) if level else values
        for source, target in (values, columns), (columns, rows):
            for i in range(len(target)):
                source_column = _deinterleave_index(i, len(target))
                for j in range(target.shape[1]):
                    target[i, j] = source[j, source_column]
            for lifting_step in range(3, -1, -1):
                _lift_rows(target, lifting_step, -1)
        if level:
            _copy_to_top_left(rows, values)


@inlined
def _get_level_shape(values: Integers, level: int) -> tuple[int, int]:
    """Return the shape of `values` divided by 2^level, rounded up."""
    return -(-values.shape[0] >> level), -(-values.shape[1] >> level)


@inlined
def _lift_rows(rows: Integers, lifting_step: int, sign: int) -> None:
    """Add `sign` × the weighted sum of its two neighbours to every second row."""
    last_row = len(rows) - 1
    weight = np.int32(_LIFTING_WEIGHTS[lifting_step])
    for i in range(1 - lifting_step % 2, last_row + 1, 2):
        row = rows[i]
        row_above = rows[abs(i - 1)]
        row_below = rows[last_row - abs(last_row - i - 1)]
        for j in range(len(row)):
            weighted_sum = np.int32(row_above[j] + row_below[j]) * weight
            update = np.int32((weighted_sum + 2 ** (_WEIGHT_BITS - 1)) >> _WEIGHT_BITS)
            row[j] += update if sign > 0 else -update


@inlined
def _deinterleave_index(index: int, length: int) -> np.uint64:
    """Map even indices to the first half of `length`, and odd indices to the second."""
    return np.uint64(index // 2 + index % 2 * ((length + 1) // 2))


@inlined
def _copy_to_top_left(source: Integers, target: Integers) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]
