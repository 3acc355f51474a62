"""SIFT descriptors on a regular grid (Lowe 2004; Lazebnik, Schmid and Ponce 2006).

Geometry. Pixel centres have integer coordinates. Along an axis of length n, a patch of size p at
step s and overhang h < p/2 has max(1, ⌊(n + 2h − p)/s⌋ + 1) positions, with spacing s and centred
in the image. Its 4 cells are c = p/4 wide, at −1.5c, −0.5c, 0.5c and 1.5c from its centre. The
gradient is zero outside the image.

Descriptor. Each pixel's gradient magnitude is divided between the two nearest of 8 orientations,
and between cells by a triangular filter of radius c. Cells are weighted by a Gaussian with σ = 2c.
Value 32·row + 8·column + o is orientation o·45°, measured from +x towards +y (down). The 128 values
h are scaled to norm 1, clipped at 0.2, and scaled to norm min(1, ‖h‖/t), so that a patch with less
contrast than t is not amplified. t is a fraction of the image's contrast, the 90th percentile of
its non-zero ‖h‖, so the descriptors are invariant to gain and bit depth.

Overlapping patches have cells in common, so each distinct cell is summed once, into a lattice.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import allocate_aligned
from orderless._numerics.polar import to_polar
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.parameters import check_integer, check_number
from orderless.io.images.masks import Mask
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import find_valid_patches

_ORIENTATIONS = np.array([[0], [1], [2], [3], [4], [-3], [-2], [-1]], np.float32)
_CELL_WEIGHTS = np.exp(-((np.arange(4) - 1.5) ** 2) / 8)
GAUSSIAN_WINDOW = np.outer(_CELL_WEIGHTS, _CELL_WEIGHTS.repeat(8)).astype(np.float32)
_CLIP_THRESHOLD = 0.2
_CONTRAST_QUANTILE = 0.9
_EPSILON = np.float32(1e-30)
_RELATIVE_ROUNDING_ERROR = np.float32(3e-7)


class DenseSIFT(BaseExtractor):
    """Extracts a SIFT descriptor for each patch of a regular grid, in row-major order.

    Parameters
    ----------
    patch_size : int
        The width of a patch in pixels, at least 4.
    step : int
        The distance between adjacent patches in pixels.
    overhang : int
        The number of pixels by which patches may extend past the border. Their centres always lie
        inside the image.
    low_contrast : float
        Patches with less than this fraction of the image's contrast have a norm below 1.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).random((32, 48))
    >>> DenseSIFT(patch_size=16, step=8).extract(image).descriptors.shape
    (15, 128)
    """

    def __init__(
        self, patch_size: int = 16, step: int = 8, overhang: int = 0, low_contrast: float = 0.05
    ) -> None:
        self.patch_size = patch_size
        self.step = step
        self.overhang = overhang
        self.low_contrast = low_contrast

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Compute the descriptors of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_patches, 128), with positions, sizes and angles of 0.
        """
        check_integer("step", self.step, min_value=1, max_value=4096)
        check_integer("overhang", self.overhang, min_value=0, max_value=4096)
        grid = PatchGrid(pixels, self.patch_size, self.step, self.overhang)
        return grid.describe_patches(grid.list_valid_patches(mask), self.low_contrast)


class PatchGrid:
    """The patches of one image, indexed in row-major order."""

    def __init__(self, pixels: Floats, patch_size: int, step: int, overhang: int) -> None:
        check_integer("patch_size", patch_size, min_value=4, max_value=4096)
        height, width = pixels.shape
        self._pixels = np.require(pixels, np.float32, ["C", "W"])
        self._patch_size = patch_size
        self._y_axis = _compute_axis_layout(height, patch_size, step, overhang)
        self._x_axis = _compute_axis_layout(width, patch_size, step, overhang)

    def __len__(self) -> int:
        return len(self._y_axis.centres) * len(self._x_axis.centres)

    def list_valid_patches(self, mask: Mask | None) -> Integers:
        """Return the indices of the patches that `mask`, of any resolution, does not exclude."""
        if mask is None:
            return np.arange(len(self), dtype=np.int32)
        y, x = np.meshgrid(self._y_axis.centres, self._x_axis.centres, indexing="ij")
        positions = np.column_stack([x.ravel(), y.ravel()]).astype(np.float32)
        is_valid = find_valid_patches(mask, positions, self._patch_size, self._pixels.shape)
        return np.flatnonzero(is_valid).astype(np.int32)

    def describe_patches(self, patch_indices: Integers, low_contrast: float) -> LocalFeatures:
        """Return the features of the patches at `patch_indices`."""
        patch_count = len(patch_indices)
        descriptors = allocate_aligned(patch_count, 128)
        positions = self.fill_descriptors(descriptors, patch_indices, low_contrast)
        sizes = np.full(patch_count, self._patch_size, np.float32)
        angles = np.zeros(patch_count, np.float32)
        return LocalFeatures(descriptors, positions, sizes, angles, self._pixels.shape)

    def fill_descriptors(
        self, descriptors: Floats, patch_indices: Integers, low_contrast: float
    ) -> Floats:
        """Fill `descriptors` for the patches at `patch_indices`, and return their positions."""
        check_number("low_contrast", low_contrast, allow_zero=True)
        axes = self._y_axis, self._x_axis
        return _compute_descriptors(
            self._pixels,
            axes,
            patch_indices,
            float(low_contrast),
            self._allocate_buffers(axes),
            descriptors.reshape(-1, 32),
        )

    def _allocate_buffers(self, axes: tuple[AxisLayout, AxisLayout]) -> tuple[Floats, Floats]:
        """Return the arrays for the gradients, and for the lattice of the cells of `axes`."""
        height, width = self._pixels.shape
        y_axis, x_axis = axes
        gradients = allocate_aligned(2, height, math.ceil(width / LANES) * LANES)
        return gradients, allocate_aligned(len(y_axis.weights), 8 * len(x_axis.weights))


class AxisLayout(NamedTuple):
    """The patches and cells along one axis of an image."""

    centres: Integers
    """The coordinate of each patch's centre."""
    first_cells: Integers
    """The index of the first of each patch's four consecutive cells."""
    first_pixels: Integers
    """The coordinate of the first pixel that contributes to each cell."""
    weights: Floats
    """Cell i sums `weights[i, t]` times pixel `first_pixels[i] + t`."""


@lru_cache(maxsize=1024)
def _compute_axis_layout(length: int, patch_size: int, step: int, overhang: int) -> AxisLayout:
    padded_length = length + min(2 * overhang, patch_size - 1)
    patch_count = max(1, (padded_length - patch_size) // step + 1)
    first_centre = (length - (patch_count - 1) * step) // 2
    centres = first_centre + step * np.arange(patch_count, dtype=np.int32)
    cell_size = patch_size / 4
    patch_cell_centres = (centres[:, None] + cell_size * (np.arange(4) - 1.5)).ravel()
    # Sorting by phase, then by coordinate, makes the cells of each patch consecutive.
    sort_keys = np.column_stack([patch_cell_centres % cell_size, patch_cell_centres])
    unique_keys, cell_indices = np.unique(sort_keys, axis=0, return_inverse=True)
    first_pixels, weights = compute_cell_filters(unique_keys[:, 1], cell_size, length)
    return AxisLayout(
        centres=centres.astype(np.int32),
        first_cells=cell_indices.ravel()[::4].astype(np.int32),
        first_pixels=first_pixels,
        weights=weights,
    )


def compute_cell_filters(
    coordinates: NDArray[np.float64], cell_size: float, length: int
) -> tuple[Integers, Floats]:
    """Return `first_pixels` and `weights` of the cells at `coordinates` on an axis of `length`."""
    cell_centres = coordinates[:, None]
    first_pixels = np.floor(cell_centres - cell_size) + 1
    last_pixels = np.ceil(cell_centres + cell_size) - 1
    tap_count = min(length, int((last_pixels - first_pixels).max()) + 1)
    first_pixels = first_pixels.clip(0, length - tap_count)
    distances = abs(first_pixels + np.arange(tap_count) - cell_centres)
    weights = np.maximum(0, 1 - distances / cell_size) / cell_size
    return first_pixels.ravel().astype(np.int32), weights.astype(np.float32)


@kernel
def _compute_descriptors(
    pixels: Floats,
    axes: tuple[AxisLayout, AxisLayout],
    patch_indices: Integers,
    low_contrast: float,
    buffers: tuple[Floats, Floats],
    descriptors: Floats,
) -> Floats:
    """Fill `descriptors`, with 4 rows of 32 values for each patch, and return the positions."""
    y_axis, x_axis = axes
    lattice = buffers[1]
    window = tiles.load_tile(GAUSSIAN_WINDOW, 0, 0, 4, 32) * fill_lattice(pixels, axes, buffers)
    norms = np.empty(len(patch_indices), np.float32)
    positions = np.empty((len(patch_indices), 2), np.float32)
    for n in range(len(patch_indices)):
        i, j = divmod(patch_indices[n], np.int32(len(x_axis.centres)))
        cells = tiles.load_tile(lattice, y_axis.first_cells[i], 8 * x_axis.first_cells[j], 4, 32)
        descriptor = cells * window
        tiles.store_tile(descriptors, 4 * n, 0, descriptor)
        norms[n] = np.sqrt(tiles.reduce_sum(descriptor * descriptor))
        positions[n, 0] = x_axis.centres[j]
        positions[n, 1] = y_axis.centres[i]
    normalise_descriptors(descriptors, norms, low_contrast)
    return positions


@kernel
def fill_lattice(
    pixels: Floats, axes: tuple[AxisLayout, AxisLayout], buffers: tuple[Floats, Floats]
) -> float:
    """Fill the gradients and the lattice in `buffers`; return the reciprocal of its maximum."""
    gradients, lattice = buffers
    compute_gradients(pixels, gradients[0], gradients[1])
    max_value = _sum_cells(gradients[0], gradients[1], axes[0], axes[1], lattice)
    # Scaling the maximum to 1 prevents overflow and underflow of squares at any pixel scale.
    return 1 / max(max_value, float(_EPSILON))


@kernel
def normalise_descriptors(descriptors: Floats, norms: Floats, low_contrast: float) -> None:
    """Clip and scale `descriptors`, which have 4 rows for each of their `norms`, in place."""
    threshold = max(np.float32(low_contrast * _compute_contrast(norms)), _EPSILON)
    for n in range(len(norms)):
        clipped = min(tiles.load_tile(descriptors, 4 * n, 0, 4, 32), _CLIP_THRESHOLD * norms[n])
        target_norm = np.float32(1) if norms[n] > threshold else norms[n] / threshold
        clipped_norm = np.sqrt(max(tiles.reduce_sum(clipped * clipped), _EPSILON))
        tiles.store_tile(descriptors, 4 * n, 0, clipped * (target_norm / clipped_norm))


@kernel
def compute_gradients(pixels: Floats, magnitudes: Floats, angles: Floats) -> None:
    """Fill `magnitudes` and `angles` from central differences, one-sided at the borders.

    Angles are in units of 45°, from −4 to 4.
    """
    height, width = pixels.shape
    x_derivatives = np.empty(width, np.float32)
    for y in range(height):
        above = pixels[max(y - 1, 0)]
        row = pixels[y]
        below = pixels[min(y + 1, height - 1)]
        for x in range(width - 2):
            x_derivatives[x + 1] = np.float32(0.5) * (row[x + 2] - row[x])
        x_derivatives[0] = row[min(1, width - 1)] - row[0]
        x_derivatives[width - 1] = row[width - 1] - row[max(width - 2, 0)]
        y_scale = np.float32(0.5) if 0 < y < height - 1 else np.float32(1)
        for x in range(width):
            dx = x_derivatives[x]
            dy = y_scale * (below[x] - above[x])
            magnitude, angles[y, x] = to_polar(dx, dy)
            # Normalisation would amplify float32 rounding errors in a constant image.
            is_significant = max(abs(dx), abs(dy)) > _RELATIVE_ROUNDING_ERROR * abs(row[x])
            magnitudes[y, x] = magnitude if is_significant else np.float32(0)
        for x in range(width, magnitudes.shape[1]):
            magnitudes[y, x] = 0
            angles[y, x] = 0


@kernel
def _sum_cells(
    magnitudes: Floats, angles: Floats, y_axis: AxisLayout, x_axis: AxisLayout, lattice: Floats
) -> float:
    """Fill `lattice` with 8 orientation bins for each cell, and return its maximum."""
    width = magnitudes.shape[1]
    orientations = tiles.load_tile(_ORIENTATIONS, 0, 0, 8, 1)
    column_sums = np.empty((width * 8 // LANES, LANES), np.float32)
    column_histograms = column_sums.reshape(width, 8)
    maxima = tiles.make_tile(0, 1, 8)
    for i, top in enumerate(y_axis.first_pixels):
        for x in range(0, width, LANES):
            sums = tiles.make_tile(0, 8, LANES)
            for t in range(y_axis.weights.shape[1]):
                distances = abs(tiles.load_tile(angles, top + t, x, 1, LANES) - orientations)
                fractions = max(abs(distances - 4) - 3, 0)  # 1 − the distance modulo 8.
                weighted = tiles.load_tile(magnitudes, top + t, x, 1, LANES) * y_axis.weights[i, t]
                sums += fractions * weighted
            tiles.store_tile(column_sums, x * 8 // LANES, 0, tiles.interleave_rows(sums))
        for j, left in enumerate(x_axis.first_pixels):
            histogram = tiles.make_tile(0, 1, 8)
            for t in range(x_axis.weights.shape[1]):
                weight = tiles.load_tile(x_axis.weights, j, t, 1, 1)
                histogram += tiles.load_tile(column_histograms, left + t, 0, 1, 8) * weight
            tiles.store_tile(lattice, i, 8 * j, histogram)
            maxima = max(maxima, histogram)
    return float(-tiles.reduce_sum(tiles.reduce_row_min(0 - maxima)))


@kernel
def _compute_contrast(norms: Floats) -> float:
    """Return the `_CONTRAST_QUANTILE` of the non-zero `norms`, or 0 if all are zero.

    Non-negative floats have the order of their bit patterns, on which bisection is faster than
    sorting.
    """
    bit_patterns = norms.view(np.int32)
    zero_count = _count_values_below(bit_patterns, 1)
    if zero_count == len(bit_patterns):
        return 0.0
    rank = zero_count + int(_CONTRAST_QUANTILE * (len(bit_patterns) - zero_count - 1))
    quantile_bits = 0
    for bit in range(30, -1, -1):
        if _count_values_below(bit_patterns, quantile_bits + (1 << bit)) <= rank:
            quantile_bits += 1 << bit
    return float(np.int32(quantile_bits).view(np.float32))


@kernel
def _count_values_below(values: Integers, limit: int) -> int:
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (values[i] < np.int32(limit)))
    return int(count)
