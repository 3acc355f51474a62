"""The orientations and RootSIFT descriptors of blobs, at a constant cost for each blob.

Lowe visits every pixel near a blob. Instead, a 17 × 17 grid, scaled and rotated with the blob, is
sampled from its layer; the layer's blur is about the grid's step, so there is little aliasing. The
16 × 16 gradients of the grid are accumulated into a histogram of orientations, and then, at each
dominant orientation, into 4 × 4 cells of 8 orientations.

A frame is a row (x, y, layer, angle) in the octave's pixels. The layout of a descriptor is that of
`DenseSIFT`, in the coordinates of its frame.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel, no_refcount_kernel
from orderless._numerics.polar import to_polar
from orderless._runtime.arrays import Floats
from orderless.stages.features.blobs import BASE_SIGMA, LAYER, SCALES_PER_OCTAVE, X, Y

type _Buffers = tuple[Floats, NDArray[np.int32], Floats, Floats]
"""The gradients, and for each sample its pixel offset, its four pixels and its value."""

ANGLE = 3
"""The column index of a frame's angle, which is in radians."""

_GRID_SIZE = 16
"""The number of gradients along each side of the grid."""
_SAMPLE_COUNT = 304
"""The 17 × 17 samples, padded to a multiple of the tile width."""
_PAIR_TILE_WIDTH = 2 * _GRID_SIZE
_ORIENTATION_STEP = 0.6
"""The grid step for the orientation histogram, in units of the blob's σ."""
_DESCRIPTOR_STEP = 1.0
"""The grid step for the descriptor, in units of the blob's σ."""
_CELL_SIZE = 3.5
"""The width of a descriptor's cell, in grid steps."""
_BIN_COUNT = 36
_MIN_PEAK_RATIO = 0.8
"""A dominant orientation exceeds this fraction of the histogram's maximum."""
_CLIP_THRESHOLD = 0.2

BASE_PATCH_SIZE = 4 * _CELL_SIZE * _DESCRIPTOR_STEP * BASE_SIGMA
"""The width of a descriptor's patch at layer 0, in the octave's pixels."""

_SAMPLE_INDICES = np.array(np.divmod(np.arange(_SAMPLE_COUNT).clip(max=17**2 - 1), 17))
_SAMPLE_OFFSETS = (_SAMPLE_INDICES - _GRID_SIZE / 2).astype(np.float32)
_GRADIENT_OFFSETS = np.arange(_GRID_SIZE) - (_GRID_SIZE - 1) / 2
_RADII = np.hypot(_GRADIENT_OFFSETS[:, None], _GRADIENT_OFFSETS).ravel()
_ORIENTATIONS = np.arange(8, dtype=np.float32).reshape(8, 1)
_ORIENTATION_WINDOW = np.exp(-((_RADII * _ORIENTATION_STEP / 1.8) ** 2) / 2).astype(np.float32)
_DESCRIPTOR_WINDOW = np.exp(-((_GRADIENT_OFFSETS[:, None] / (2 * _CELL_SIZE)) ** 2) / 2)
_CELL_DISTANCES = abs(_GRADIENT_OFFSETS[:, None] / _CELL_SIZE - (np.arange(4) - 1.5))
_CELL_WEIGHTS = (np.maximum(0, 1 - _CELL_DISTANCES) * _DESCRIPTOR_WINDOW).astype(np.float32)
"""The weight of each of 16 gradients in each of 4 cells along one axis, as they are separable."""
_CELL_WEIGHT_ROWS = np.ascontiguousarray(_CELL_WEIGHTS.T)

_select_even_lanes = tiles.make_permutation(list(range(0, 2 * _GRID_SIZE, 2)))
_select_odd_lanes = tiles.make_permutation(list(range(1, 2 * _GRID_SIZE, 2)))


@kernel
def assign_orientations(layers: Floats, blobs: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return frames for up to two dominant orientations of each blob, and their blob indices."""
    frames = np.empty((2 * len(blobs), 4), np.float32)
    blob_indices = np.empty(2 * len(blobs), np.intp)
    frame_count = 0
    buffers = _allocate_buffers()
    gradients = buffers[0]
    rows = layers.reshape(-1, layers.shape[2])
    histogram = np.empty(_BIN_COUNT + 2, np.float32)
    buffer = np.empty(_BIN_COUNT, np.float32)
    for n in range(len(blobs)):
        _sample_gradients(rows, layers.shape[1], blobs[n], _ORIENTATION_STEP, 0.0, buffers)
        histogram[:] = 0
        for k in range(_GRID_SIZE**2):
            bin_position = gradients[1, k] * np.float32(_BIN_COUNT / 8)
            lower_bin = np.uint32(bin_position)
            weight = gradients[0, k] * _ORIENTATION_WINDOW[k]
            histogram[lower_bin] += weight - weight * (bin_position - np.float32(lower_bin))
            histogram[lower_bin + 1] += weight * (bin_position - np.float32(lower_bin))
        histogram[0] += histogram[_BIN_COUNT]
        histogram[1] += histogram[_BIN_COUNT + 1]
        for _ in range(2):
            _smooth_histogram(histogram, buffer)
            _smooth_histogram(buffer, histogram)
        threshold = _MIN_PEAK_RATIO * np.float64(histogram[:_BIN_COUNT].max())
        for _ in range(2):
            peak_bin, angle = _find_highest_peak(histogram, threshold, buffer)
            if peak_bin >= 0:
                frames[frame_count, X] = blobs[n, X]
                frames[frame_count, Y] = blobs[n, Y]
                frames[frame_count, LAYER] = blobs[n, LAYER]
                frames[frame_count, ANGLE] = angle
                blob_indices[frame_count] = n
                buffer[peak_bin] = -1  # Exclude this bin from the search for the second peak.
                frame_count += 1
    return frames[:frame_count], blob_indices[:frame_count]


@inlined
def _smooth_histogram(histogram: Floats, out: Floats) -> None:
    """Write the circular convolution of `histogram` with (¼, ½, ¼) to `out`."""
    for b in range(_BIN_COUNT):
        left = histogram[b - 1 if b else _BIN_COUNT - 1]
        right = histogram[b + 1 if b < _BIN_COUNT - 1 else 0]
        out[b] = np.float32(0.25) * (left + right) + np.float32(0.5) * histogram[b]


@inlined
def _find_highest_peak(histogram: Floats, threshold: float, mask: Floats) -> tuple[int, float]:
    """Return the bin and interpolated angle of the highest peak above `threshold`, or bin −1.

    Bins at which `mask` is negative are skipped.
    """
    peak_bin = -1
    angle = 0.0
    for b in range(_BIN_COUNT):
        left = histogram[b - 1 if b else _BIN_COUNT - 1]
        right = histogram[b + 1 if b < _BIN_COUNT - 1 else 0]
        if histogram[b] > max(threshold, left) and histogram[b] >= right and mask[b] >= 0:
            offset = (left - right) / (2 * (left + right - 2 * histogram[b]))
            peak_bin = b
            threshold = histogram[b]
            angle = (b + offset) * (2 * np.pi / _BIN_COUNT) % (2 * np.pi)
    return peak_bin, angle


@kernel
def describe_frames(layers: Floats, frames: Floats, descriptors: Floats) -> None:
    """Fill `descriptors`, of shape (len(frames), 128), with the RootSIFT of each frame."""
    buffers = _allocate_buffers()
    gradients = buffers[0]
    rows = layers.reshape(-1, layers.shape[2])
    bins = np.empty((8 * _GRID_SIZE, _GRID_SIZE), np.float32)
    column_sums = np.empty((8, _GRID_SIZE), np.float32)
    flat_sums = column_sums.reshape(_GRID_SIZE, 8)
    histograms = np.empty((16, 8), np.float32)
    descriptor = histograms.reshape(1, 128)
    for n in range(len(frames)):
        angle = float(frames[n, ANGLE])
        _sample_gradients(rows, layers.shape[1], frames[n], _DESCRIPTOR_STEP, angle, buffers)
        orientations = tiles.load_tile(_ORIENTATIONS, 0, 0, 8, 1)
        for i in range(_GRID_SIZE):
            magnitudes = tiles.load_tile(gradients, 0, i * _GRID_SIZE, 1, _GRID_SIZE)
            angles = tiles.load_tile(gradients, 1, i * _GRID_SIZE, 1, _GRID_SIZE)
            fractions = max(abs(abs(angles - orientations) - 4) - 3, 0)  # 1 − distance modulo 8.
            tiles.store_tile(bins, 8 * i, 0, fractions * magnitudes)
        for cell_row in range(4):
            sums = tiles.make_tile(0, 8, _GRID_SIZE)
            for i in range(_GRID_SIZE):
                weight = _CELL_WEIGHTS[i, cell_row]
                if weight > 0:
                    sums += tiles.load_tile(bins, 8 * i, 0, 8, _GRID_SIZE) * weight
            tiles.store_tile(column_sums, 0, 0, tiles.interleave_rows(sums))
            row_cells = tiles.make_tile(0, 4, 8)
            for j in range(_GRID_SIZE):
                weights = tiles.load_tile(_CELL_WEIGHT_ROWS, 0, j, 4, 1)
                row_cells = row_cells + weights * tiles.load_tile(flat_sums, j, 0, 1, 8)
            tiles.store_tile(histograms, 4 * cell_row, 0, row_cells)
        cells = tiles.load_tile(descriptor, 0, 0, 1, 128)
        cells = min(cells, _CLIP_THRESHOLD * np.sqrt(tiles.reduce_sum(cells * cells)))
        cells = tiles.compute_signed_sqrt(cells * (1 / max(tiles.reduce_sum(cells), 1e-30)))
        tiles.store_tile(descriptors, n, 0, cells)


@inlined
def _allocate_buffers() -> _Buffers:
    return (
        np.empty((2, _SAMPLE_COUNT), np.float32),
        np.empty(_SAMPLE_COUNT, np.int32),
        np.empty((2, 2 * _SAMPLE_COUNT), np.float32),
        np.empty((1, _SAMPLE_COUNT), np.float32),
    )


@no_refcount_kernel
def _sample_gradients(
    rows: Floats, height: int, blob: Floats, step: float, angle: float, buffers: _Buffers
) -> None:
    """Write the grid's gradient magnitudes, and their angles from 0 to 8, to the first buffer.

    `rows` has the rows of all layers. Only the loop that copies pixels is not vectorised.
    """
    out, offsets, corners, samples = buffers
    width = rows.shape[1]
    first_row = int(blob[LAYER] + 0.5) * height
    step *= BASE_SIGMA * 2 ** (blob[LAYER] / SCALES_PER_OCTAVE)
    step_cos = np.float32(step * np.cos(angle))
    step_sin = np.float32(step * np.sin(angle))
    max_x = np.float32(width - 1.01)
    max_y = np.float32(height - 1.01)
    centre_x = blob[X]
    centre_y = blob[Y]
    for k in range(_SAMPLE_COUNT):
        u = _SAMPLE_OFFSETS[1, k]
        v = _SAMPLE_OFFSETS[0, k]
        x = min(max(centre_x + step_cos * u - step_sin * v, np.float32(0)), max_x)
        y = min(max(centre_y + step_sin * u + step_cos * v, np.float32(0)), max_y)
        offsets[k] = np.int32(y) * width + np.int32(x)
        out[0, k] = x - np.float32(np.int32(x))
        out[1, k] = y - np.float32(np.int32(y))
    for k in range(_SAMPLE_COUNT):
        # A tile's column may exceed the width, and then continues in the following rows.
        tiles.store_tile(corners, 0, 2 * k, tiles.load_tile(rows, first_row, offsets[k], 2, 2))
    for k in range(0, _SAMPLE_COUNT, _GRID_SIZE):
        x_fractions = tiles.load_tile(out, 0, k, 1, _GRID_SIZE)
        top = _interpolate_pairs(corners, 0, k, x_fractions)
        bottom = _interpolate_pairs(corners, 1, k, x_fractions)
        y_fractions = tiles.load_tile(out, 1, k, 1, _GRID_SIZE)
        tiles.store_tile(samples, 0, k, top + y_fractions * (bottom - top))
    for i in range(_GRID_SIZE):
        k = i * (_GRID_SIZE + 1)
        top_left = tiles.load_tile(samples, 0, k, 1, _GRID_SIZE)
        top_right = tiles.load_tile(samples, 0, k + 1, 1, _GRID_SIZE)
        diagonal = tiles.load_tile(samples, 0, k + _GRID_SIZE + 2, 1, _GRID_SIZE) - top_left
        antidiagonal = top_right - tiles.load_tile(samples, 0, k + _GRID_SIZE + 1, 1, _GRID_SIZE)
        tiles.store_tile(out, 0, i * _GRID_SIZE, diagonal + antidiagonal)
        tiles.store_tile(out, 1, i * _GRID_SIZE, diagonal - antidiagonal)
    for k in range(_GRID_SIZE**2):
        magnitude, direction = to_polar(out[0, k], out[1, k])
        out[0, k] = magnitude
        out[1, k] = direction + np.float32(8) if direction < 0 else direction


@inlined
def _interpolate_pairs(corners: Floats, row: int, k: int, fractions: tiles.Tile) -> tiles.Tile:
    """Interpolate linearly within each of 16 pairs of adjacent pixels, from pair `k`."""
    pairs = tiles.load_tile(corners, row, 2 * k, 1, _PAIR_TILE_WIDTH)
    left = _select_even_lanes(pairs)
    values: tiles.Tile = left + fractions * (_select_odd_lanes(pairs) - left)
    return values
