"""An image pyramid with a scale factor of √2 between levels."""

from functools import lru_cache

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import gil_kernel, kernel
from orderless._runtime.arrays import Floats, Integers

_TAP_COUNT = 8

type _ResamplingFilter = tuple[Integers, Floats]
"""For each output pixel along an axis: its first input pixel, and `_TAP_COUNT` weights."""


def build_pyramid(pixels: Floats, level_count: int) -> list[Floats]:
    """Return `pixels` and its reductions, each downsampled from the previous level."""
    height, width = pixels.shape
    pyramid = [np.require(pixels, np.float32, ["C", "W"])]
    for level in range(1, level_count):
        source = pyramid[-1]
        reduction = 2 ** (level / 2)
        y_filter = _make_resampling_filter(source.shape[0], max(1, round(height / reduction)))
        x_filter = _make_resampling_filter(source.shape[1], max(1, round(width / reduction)))
        pyramid.append(_downsample_image(source, y_filter, x_filter))
    return pyramid


@lru_cache(maxsize=1024)
def _make_resampling_filter(input_length: int, output_length: int) -> _ResamplingFilter:
    """Return a Catmull–Rom filter whose support is scaled to the spacing of the output pixels."""
    centres = (np.arange(output_length) + 0.5) * input_length / output_length - 0.5
    max_first_pixel = max(input_length - _TAP_COUNT, 0)
    first_pixels = (np.floor(centres) - _TAP_COUNT // 2 + 1).clip(0, max_first_pixel)
    input_pixels = first_pixels[:, None] + np.arange(_TAP_COUNT)
    distances = abs(input_pixels - centres[:, None]) * output_length / input_length
    inner_weights = (1.5 * distances - 2.5) * distances * distances + 1
    outer_weights = ((2.5 - distances / 2) * distances - 4) * distances + 2
    weights = np.where(distances < 1, inner_weights, outer_weights)
    weights *= (distances < 2) & (input_pixels < input_length)
    weights /= weights.sum(axis=1, keepdims=True)
    return first_pixels.astype(np.int32), weights.astype(np.float32)


@kernel
def _downsample_image(
    pixels: Floats, y_filter: _ResamplingFilter, x_filter: _ResamplingFilter
) -> Floats:
    """Return `pixels` resampled vertically, then horizontally."""
    first_rows, row_weights = y_filter
    first_columns, column_weights = x_filter
    height, width = pixels.shape
    out = np.empty((len(first_rows), len(first_columns)), np.float32)
    filtered_row = np.empty((1, width + _TAP_COUNT), np.float32)
    for i in range(len(first_rows)):
        # Filtering the differences from one pixel keeps a constant image exactly constant.
        offset = pixels[0, 0]
        filtered_row[:] = 0
        for t in range(min(_TAP_COUNT, height)):
            row = pixels[first_rows[i] + t]
            weight = row_weights[i, t]
            for x in range(width):
                filtered_row[0, x] += weight * (row[x] - offset)
        for j in range(len(first_columns)):
            values = tiles.load_tile(filtered_row, 0, np.uint32(first_columns[j]), 1, _TAP_COUNT)
            weights = tiles.load_tile(column_weights, j, 0, 1, _TAP_COUNT)
            out[i, j] = offset + tiles.reduce_sum(values * weights)
    return out


@gil_kernel
def scale_positions(positions: Floats, x_scale: float, y_scale: float, out: Floats) -> None:
    """Write `positions` to `out`, scaled about the top left corner of the image."""
    for i in range(len(positions)):
        out[i, 0] = (positions[i, 0] + 0.5) * x_scale - 0.5
        out[i, 1] = (positions[i, 1] + 0.5) * y_scale - 0.5
