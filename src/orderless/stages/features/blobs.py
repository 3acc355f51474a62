"""Blob detection: extrema of the difference of Gaussians in position and scale (Lowe 2004).

An octave has six layers of increasing blur; layer s has σ = `BASE_SIGMA` · 2^(s/3). The next octave
starts from every second pixel of layer 3. A quadratic fitted to the neighbours of an extremum gives
its sub-pixel position, scale and response. Ridges, whose principal curvatures have a ratio of 20 or
more, are rejected.
"""

from collections.abc import Iterator

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel, no_refcount_kernel
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats

BASE_SIGMA = 1.1
SCALES_PER_OCTAVE = 3
X, Y, LAYER, RESPONSE = range(4)
"""The column indices of an array of blobs. Positions are in the octave's pixels."""

_LAYER_COUNT = SCALES_PER_OCTAVE + 3
_BORDER = 3
_MAX_CURVATURE_RATIO = 20
_MAX_OFFSET = 1.5
"""The maximum distance in pixels, along each axis, from an extremum to its refined position."""
_MIN_SIDE = 16 + 2 * _BORDER
"""A row of this length contains a complete tile on any processor."""
_WIDE_TILE = 4 * LANES
"""A tile of several registers has independent sums, and shares the address computations."""
_INPUT_SIGMA = 0.4
"""The blur that the input image is assumed to have."""

_LAYER_VARIANCES = BASE_SIGMA**2 * 4 ** (np.arange(_LAYER_COUNT) / SCALES_PER_OCTAVE)
_INCREMENTAL_SIGMAS = np.sqrt(np.diff([_INPUT_SIGMA**2, *_LAYER_VARIANCES]))
"""For each layer, the σ of the Gaussian filter that computes it from the previous layer."""
_FILTER_RADII = np.rint(3.5 * _INCREMENTAL_SIGMAS).astype(np.intp)


def _make_half_filters() -> Floats:
    """Return the weights of each layer's symmetric Gaussian filter, from its centre outwards."""
    offsets = np.arange(_FILTER_RADII.max() + 1)
    weights = np.exp(-((offsets / _INCREMENTAL_SIGMAS[:, None]) ** 2) / 2)
    weights *= offsets <= _FILTER_RADII[:, None]
    totals = 2 * weights.sum(axis=1, keepdims=True) - 1
    return np.asarray(weights / totals, np.float32)


_HALF_FILTERS = _make_half_filters()


def build_octaves(pixels: Floats) -> Iterator[Floats]:
    """Yield the layers of each octave, of shape (6, height, width), from the finest octave."""
    base_image = pixels
    first_layer = 0
    while min(base_image.shape) >= _MIN_SIDE:
        layers = np.empty((_LAYER_COUNT, *base_image.shape), np.float32)
        _fill_octave(np.require(base_image, np.float32, ["C", "W"]), first_layer, layers)
        yield layers
        base_image = layers[SCALES_PER_OCTAVE, ::2, ::2]
        first_layer = 1


@kernel
def _fill_octave(base_image: Floats, first_layer: int, layers: Floats) -> None:
    """Fill `layers` by repeated blurring. If `first_layer` is 1, layer 0 is `base_image` itself."""
    for y in range(len(base_image) * first_layer):
        for x in range(base_image.shape[1]):
            layers[0, y, x] = base_image[y, x]
    for s in range(first_layer, len(layers)):
        source = layers[s - 1] if s else base_image
        _blur_image(source, _HALF_FILTERS[s], _FILTER_RADII[s], layers[s])


@kernel
def _blur_image(source: Floats, half_filter: Floats, radius: int, out: Floats) -> None:
    """Filter vertically, then horizontally. Each border is reflected about its last pixel."""
    if source.shape[1] >= _WIDE_TILE:
        _blur_in_tiles(source, half_filter, radius, out, _WIDE_TILE)
    else:
        _blur_in_tiles(source, half_filter, radius, out, LANES)


@inlined
def _blur_in_tiles(
    source: Floats, half_filter: Floats, radius: int, out: Floats, tile_width: int
) -> None:
    height, width = source.shape
    padded_row = np.empty((1, width + 2 * radius), np.float32)
    for y in range(height):
        for start in range(0, width, tile_width):
            x = min(start, width - tile_width)  # The last tile overlaps the previous tile.
            sums = tiles.load_tile(source, y, x, 1, tile_width) * half_filter[0]
            for t in range(1, radius + 1):
                lower_row = height - 1 - abs(height - 1 - y - t)
                above = tiles.load_tile(source, abs(y - t), x, 1, tile_width)
                below = tiles.load_tile(source, lower_row, x, 1, tile_width)
                sums += (above + below) * half_filter[t]
            tiles.store_tile(padded_row, 0, radius + x, sums)
        last_column = radius + width - 1
        for t in range(1, radius + 1):
            padded_row[0, radius - t] = padded_row[0, radius + t]
            padded_row[0, last_column + t] = padded_row[0, last_column - t]
        for start in range(0, width, tile_width):
            x = radius + min(start, width - tile_width)
            sums = tiles.load_tile(padded_row, 0, x, 1, tile_width) * half_filter[0]
            for t in range(1, radius + 1):
                left = tiles.load_tile(padded_row, 0, x - t, 1, tile_width)
                right = tiles.load_tile(padded_row, 0, x + t, 1, tile_width)
                sums += (left + right) * half_filter[t]
            tiles.store_tile(out, y, x - radius, sums)


@kernel
def find_blobs(layers: Floats, min_response: float) -> Floats:
    """Return the blobs of an octave whose response exceeds `min_response`, of shape (n, 4)."""
    _, height, width = layers.shape
    # Two strict extrema of the same sign are never adjacent, which bounds the number of blobs.
    blobs = np.empty((height * width, 4), np.float32)
    blob_count = 0
    rows = layers.reshape(-1, width)
    # A ring buffer of three rows for each difference of Gaussians, which fits in the CPU cache.
    differences = np.zeros((3 * (SCALES_PER_OCTAVE + 2), width), np.float32)
    bounds = np.empty((2 * SCALES_PER_OCTAVE, width), np.float32)
    for y in range(_BORDER - 2, height - _BORDER):
        for start in range(0, width, LANES):
            x = min(start, width - LANES)  # The last tile overlaps the previous tile.
            _add_difference_rows(rows, y, x, differences, bounds)
        for start in range(_BORDER, width - _BORDER if y >= _BORDER else 0, LANES):
            x = min(start, width - _BORDER - LANES)
            for s in range(1, SCALES_PER_OCTAVE + 1):
                centre = tiles.load_tile(differences, 3 * s + (y - 1) % 3, x, 1, LANES)
                mask = _find_extrema(centre, bounds, s, x, min_response / 2) >> (start - x)
                while mask:
                    extremum = s, y, start + trailing_zeros(mask)
                    response = _refine_extremum(layers, extremum, blobs, blob_count)
                    blob_count += response > min_response
                    mask &= mask - 1
    return blobs[:blob_count].copy()


@inlined
def _add_difference_rows(rows: Floats, y: int, x: int, differences: Floats, bounds: Floats) -> None:
    """Add a tile of row `y` + 1 to the ring buffer, and compute the `bounds` around row `y`.

    Rows 2s − 2 and 2s − 1 of `bounds` are the maximum and minimum over three rows and three scales.
    """
    height = len(rows) // _LAYER_COUNT
    fine = tiles.load_tile(rows, y + 1, x, 1, LANES)
    previous_max = previous_min = earlier_max = earlier_min = fine
    for s in range(SCALES_PER_OCTAVE + 2):
        coarse = tiles.load_tile(rows, (s + 1) * height + y + 1, x, 1, LANES)
        below = coarse - fine
        tiles.store_tile(differences, 3 * s + y % 3, x, below)
        above = tiles.load_tile(differences, 3 * s + (y + 1) % 3, x, 1, LANES)
        centre = tiles.load_tile(differences, 3 * s + (y + 2) % 3, x, 1, LANES)
        maximum = max(max(above, centre), below)
        minimum = min(min(above, centre), below)
        if s >= 2:
            tiles.store_tile(bounds, 2 * s - 4, x, max(max(earlier_max, previous_max), maximum))
            tiles.store_tile(bounds, 2 * s - 3, x, min(min(earlier_min, previous_min), minimum))
        earlier_max, previous_max = previous_max, maximum
        earlier_min, previous_min = previous_min, minimum
        fine = coarse


@inlined
def _find_extrema(centre: tiles.Tile, bounds: Floats, s: int, x: int, threshold: float) -> int:
    """Return a bit mask of the pixels from column `x` that are extrema among their 26 neighbours.

    The absolute value of an extremum must be at least `threshold`.
    """
    maximum = tiles.make_tile(threshold, 1, LANES)
    minimum = tiles.make_tile(-threshold, 1, LANES)
    for offset in range(-1, 2):
        maximum = max(maximum, tiles.load_tile(bounds, 2 * s - 2, x + offset, 1, LANES))
        minimum = min(minimum, tiles.load_tile(bounds, 2 * s - 1, x + offset, 1, LANES))
    return int(tiles.mask_less_equal(min(maximum - centre, centre - minimum), 0))


@no_refcount_kernel
def _refine_extremum(
    layers: Floats, extremum: tuple[int, int, int], blobs: Floats, n: int
) -> float:
    """Fill `blobs[n]` and return its response; 0 for a ridge or an offset over `_MAX_OFFSET`."""
    s, y, x = extremum

    def get_difference(ds: int, dy: int, dx: int) -> float:
        return float(layers[s + ds + 1, y + dy, x + dx] - layers[s + ds, y + dy, x + dx])

    centre = get_difference(0, 0, 0)
    hessian_xx = get_difference(0, 0, 1) + get_difference(0, 0, -1) - 2 * centre
    hessian_yy = get_difference(0, 1, 0) + get_difference(0, -1, 0) - 2 * centre
    hessian_xy = (
        get_difference(0, 1, 1)
        - get_difference(0, 1, -1)
        - get_difference(0, -1, 1)
        + get_difference(0, -1, -1)
    ) / 4
    determinant = hessian_xx * hessian_yy - hessian_xy * hessian_xy
    trace = hessian_xx + hessian_yy
    if trace**2 * _MAX_CURVATURE_RATIO >= (_MAX_CURVATURE_RATIO + 1) ** 2 * determinant:
        return 0.0
    gradient_x = (get_difference(0, 0, 1) - get_difference(0, 0, -1)) / 2
    gradient_y = (get_difference(0, 1, 0) - get_difference(0, -1, 0)) / 2
    gradient_s = (get_difference(1, 0, 0) - get_difference(-1, 0, 0)) / 2
    hessian_ss = get_difference(1, 0, 0) + get_difference(-1, 0, 0) - 2 * centre
    offset_x = (hessian_xy * gradient_y - hessian_yy * gradient_x) / determinant
    offset_y = (hessian_xy * gradient_x - hessian_xx * gradient_y) / determinant
    offset_s = -gradient_s / hessian_ss if hessian_ss else 0.0  # Within ±½ at an extremum.
    if max(abs(offset_x), abs(offset_y)) > _MAX_OFFSET:
        return 0.0
    linear_term = gradient_x * offset_x + gradient_y * offset_y + gradient_s * offset_s
    response = abs(centre + linear_term / 2)
    blobs[n, X] = x + offset_x
    blobs[n, Y] = y + offset_y
    blobs[n, LAYER] = s + offset_s
    blobs[n, RESPONSE] = response
    return response
