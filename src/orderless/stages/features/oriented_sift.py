"""Dense SIFT in which each patch is rotated to its dominant orientation.

Cells of size c are summed on a regular lattice with spacing max(1, c/2), and interpolated
bilinearly at the rotated positions. With h(φ) the histogram around a patch's centre, the dominant
orientation is θ = arg(Σ h(φ) e^(2iφ)) / 2, plus 180° if Σ h(φ) cos(φ − θ) < 0. Unlike the peak of
h, it is stable on lines, whose gradients point both ways. The patch is rotated so that θ points
down, which `RootSIFT(mirror=True)` preserves. The 8 bins are shifted by linear interpolation.
"""

import math
from functools import lru_cache
from typing import override

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.polar import to_polar
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.parameters import check_number
from orderless.stages.features.dense_sift import (
    GAUSSIAN_WINDOW,
    AxisLayout,
    PatchGrid,
    compute_cell_filters,
    fill_lattice,
    normalise_descriptors,
)

_ANGLES_PER_BIN = 8
_ANGLE_COUNT = 8 * _ANGLES_PER_BIN
_BIN_ANGLES = np.arange(8) * np.pi / 4
_HARMONICS = np.array(
    [function(order * _BIN_ANGLES) for order in (1, 2) for function in (np.cos, np.sin)], np.float32
)
_ANGLES = np.arange(_ANGLE_COUNT) * 2 * np.pi / _ANGLE_COUNT
_COSINES = np.cos(_ANGLES).astype(np.float32)
_SINES = np.sin(_ANGLES).astype(np.float32)
_RING_RADIUS = np.float32(1.25)
"""h is the sum of the central cell and of 8 cells at this distance, in units of c."""


class OrientedPatchGrid(PatchGrid):
    """The patches of one image, each rotated to its dominant orientation."""

    @override
    def fill_descriptors(
        self, descriptors: Floats, patch_indices: Integers, low_contrast: float
    ) -> Floats:
        check_number("low_contrast", low_contrast, allow_zero=True)
        height, width = self._pixels.shape
        cell_size = self._patch_size / 4
        spacing = max(1, cell_size / 2)
        axes = _make_lattice(height, cell_size, spacing), _make_lattice(width, cell_size, spacing)
        buffers = self._allocate_buffers(axes)
        gain = fill_lattice(self._pixels, axes, buffers)
        rows = descriptors.reshape(-1, 32)
        centres = self._y_axis.centres, self._x_axis.centres
        window = (GAUSSIAN_WINDOW * np.float64(gain)).astype(np.float32)
        positions, norms = _sample_patches(
            buffers[1], (cell_size, spacing), centres, patch_indices, window, rows
        )
        normalise_descriptors(rows, norms, float(low_contrast))
        return positions


@lru_cache(maxsize=1024)
def _make_lattice(length: int, cell_size: float, spacing: float) -> AxisLayout:
    """Return at least two cells, at the multiples of `spacing` that cover `length` pixels."""
    coordinates = spacing * np.arange(max(2, math.ceil((length - 1) / spacing) + 1), dtype=float)
    no_patches = np.empty(0, np.int32)
    return AxisLayout(no_patches, no_patches, *compute_cell_filters(coordinates, cell_size, length))


@kernel
def _sample_patches(
    lattice: Floats,
    geometry: tuple[float, float],
    centres: tuple[Integers, Integers],
    patch_indices: Integers,
    window: Floats,
    descriptors: Floats,
) -> tuple[Floats, Floats]:
    """Fill 4 rows of `descriptors` for each patch, and return the positions and the norms."""
    cell_size, spacing = geometry
    y_centres, x_centres = centres
    cell_step = np.float32(cell_size / spacing)
    positions = np.empty((len(patch_indices), 2), np.float32)
    norms = np.empty(len(patch_indices), np.float32)
    rotations = np.empty(len(patch_indices), np.int32)
    cells = np.empty((16, 16), np.float32)  # Each histogram twice, so that a shift is an offset.
    for n in range(len(patch_indices)):
        i, j = divmod(patch_indices[n], np.int32(len(x_centres)))
        positions[n, 0] = x_centres[j]
        positions[n, 1] = y_centres[i]
    lattice_positions = positions / np.float32(spacing)
    for n in range(len(patch_indices)):
        x, y = lattice_positions[n, 0], lattice_positions[n, 1]
        rotations[n] = _find_rotation(lattice, x, y, _RING_RADIUS * cell_step)
    for n in range(len(patch_indices)):
        x, y = lattice_positions[n, 0], lattice_positions[n, 1]
        cosine = cell_step * _COSINES[rotations[n]]
        sine = cell_step * _SINES[rotations[n]]
        for cell in range(16):
            u = np.float32(cell % 4 - 1.5)
            v = np.float32(cell // 4 - 1.5)
            histogram = _interpolate(lattice, x + cosine * u - sine * v, y + sine * u + cosine * v)
            tiles.store_tile(cells, cell, 0, histogram)
            tiles.store_tile(cells, cell, 8, histogram)
        shift = np.uint32(rotations[n] // _ANGLES_PER_BIN)
        fraction = np.float32(rotations[n] % _ANGLES_PER_BIN / _ANGLES_PER_BIN)
        squares = tiles.make_tile(0, 1, 8)
        for cell in range(16):
            lower = tiles.load_tile(cells, cell, shift, 1, 8)
            upper = tiles.load_tile(cells, cell, shift + np.uint32(1), 1, 8)
            weights = tiles.load_tile(window, cell // 4, 8 * (cell % 4), 1, 8)
            values = (lower + (upper - lower) * fraction) * weights
            tiles.store_tile(descriptors, 4 * n + cell // 4, 8 * (cell % 4), values)
            squares += values * values
        norms[n] = np.sqrt(tiles.reduce_sum(squares))
    return positions, norms


@inlined
def _find_rotation(lattice: Floats, x: np.float32, y: np.float32, radius: np.float32) -> int:
    """Return θ − 90° at lattice position (x, y), as an index of `_ANGLES`."""
    histogram = _interpolate(lattice, x, y)
    for k in range(0, _ANGLE_COUNT, _ANGLES_PER_BIN):
        histogram += _interpolate(lattice, x + radius * _COSINES[k], y + radius * _SINES[k])
    harmonics = tiles.reduce_row_sum(tiles.load_tile(_HARMONICS, 0, 0, 4, 8) * histogram)
    _, double_angle = to_polar(harmonics[2], harmonics[3])
    angle = int(double_angle * (_ANGLES_PER_BIN / 2) + (_ANGLE_COUNT + 0.5)) % _ANGLE_COUNT
    is_reversed = harmonics[0] * _COSINES[angle] + harmonics[1] * _SINES[angle] < 0
    return (angle + (1 if is_reversed else 3) * (_ANGLE_COUNT // 4)) % _ANGLE_COUNT


@inlined
def _interpolate(lattice: Floats, x: np.float32, y: np.float32) -> Floats:
    """Return the histogram at (x, y) as a tile. Positions outside `lattice` are clamped."""
    max_row = np.float32(lattice.shape[0] - 1)
    max_column = np.float32(lattice.shape[1] // 8 - 1)
    x = min(max(x, np.float32(0)), max_column)
    y = min(max(y, np.float32(0)), max_row)
    column = np.uint32(min(x, max_column - np.float32(1)))
    row = np.uint32(min(y, max_row - np.float32(1)))
    x_fraction = x - np.float32(column)
    y_fraction = y - np.float32(row)
    left = tiles.load_tile(lattice, row, 8 * column, 1, 8)
    left += (tiles.load_tile(lattice, row + 1, 8 * column, 1, 8) - left) * y_fraction
    right = tiles.load_tile(lattice, row, 8 * column + 8, 1, 8)
    right += (tiles.load_tile(lattice, row + 1, 8 * column + 8, 1, 8) - right) * y_fraction
    histogram: Floats = left + (right - left) * x_fraction
    return histogram
