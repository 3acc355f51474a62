"""Histograms of gradient orientation on a grid of cells, for matching across illumination changes.

Each pixel's gradient magnitude m becomes m / (G * m + 0.3 · mean(m)), where G is a Gaussian with
σ = 0.75 cells, so that dark and bright regions contribute equally. That value is divided linearly
between the two nearest of 6 orientations modulo 180°, and bilinearly between the four nearest
cells. Bin b is the orientation b · 30°. A descriptor is the square root of a cell's 6 sums, each
divided by the cell's area.

An axis of n pixels has round(n / 8) cells of equal size, which cover it exactly.

That normalisation would amplify vignetting and its quantisation steps, which all frames of a blank
wall or a covered lens have in common. So an image that a polynomial fits closely has no cells.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._numerics.jit import kernel
from orderless._numerics.thread_limits import single_threaded_blas, single_threaded_opencv
from orderless._runtime.arrays import Floats
from orderless.stages.features.dense_sift import compute_gradients
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures

CELL_SIZE = 8
ORIENTATION_COUNT = 6

_NORMALISATION_SIGMA = 0.75 * CELL_SIZE
_NORMALISATION_WINDOW = 3 * CELL_SIZE + 1
_CONTRAST_FLOOR = 0.3
"""Relative to the mean magnitude. It limits the amplification of noise in uniform regions."""
_POLYNOMIAL_DEGREE = 4
_MIN_RELATIVE_RESIDUAL = 0.12
"""The polynomial's RMS residual, over the standard deviation. Photographs have 0.2 or more."""
_MIN_RELATIVE_RESIDUAL_IF_FAINT = 0.3
"""It applies if the residual is below `_QUANTISATION_STEP`, and so may be due to rounding."""
_QUANTISATION_STEP = 1 / 255


class GradientCells(BaseExtractor):
    """Extracts a histogram of 6 unsigned gradient orientations for each cell of 8 × 8 pixels.

    The histograms are invariant to gain and to contrast inversion. Cells without any gradient are
    omitted, as are all those of an image that has only smooth shading. An index with the recipe
    "places" stores the histograms, and forms its patches from them.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((32, 48))
    >>> GradientCells().extract(image).descriptors.shape
    (24, 6)
    """

    def describe(self, pixels: Floats) -> LocalFeatures:
        """Compute the histograms of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_cells, 6) in row-major order, with positions and sizes.
        """
        height, width = pixels.shape
        row_count = max(1, round(height / CELL_SIZE))
        column_count = max(1, round(width / CELL_SIZE))
        magnitudes, angles = np.empty((2, height, width), np.float32)
        compute_gradients(np.require(pixels, np.float32, ["C", "W"]), magnitudes, angles)
        if _has_only_shading(pixels):
            magnitudes[:] = 0
        if max_magnitude := magnitudes.max():
            magnitudes /= max_magnitude  # Sums then neither overflow nor underflow.
            window = _NORMALISATION_WINDOW, _NORMALISATION_WINDOW
            with single_threaded_opencv:
                local_means = cv2.GaussianBlur(magnitudes, window, _NORMALISATION_SIGMA)
            magnitudes /= local_means + _CONTRAST_FLOOR * magnitudes.mean()
        sums = _sum_orientations(magnitudes, angles, row_count, column_count)
        rows, columns = np.nonzero(sums.any(axis=2))
        cell_extent = np.array([width / column_count, height / row_count])
        descriptors = np.sqrt(sums[rows, columns] / np.float32(cell_extent.prod()))
        positions = (np.column_stack([columns, rows]) + 0.5) * cell_extent - 0.5
        sizes = np.full(len(rows), cell_extent.mean(), np.float32)
        return LocalFeatures(
            descriptors, positions.astype(np.float32), sizes, image_shape=(height, width)
        )


def _has_only_shading(pixels: Floats) -> bool:
    """Return whether a polynomial in x and y fits `pixels` closely."""
    deviations = pixels - pixels.mean(dtype=float)
    y_basis, x_basis = map(_build_polynomial_basis, pixels.shape)
    variance = np.square(deviations).mean()
    with single_threaded_blas:
        explained_variance = np.square(y_basis.T @ deviations @ x_basis).sum() / pixels.size
    residual_variance = variance - explained_variance
    is_faint = residual_variance < _QUANTISATION_STEP**2
    min_residual = _MIN_RELATIVE_RESIDUAL_IF_FAINT if is_faint else _MIN_RELATIVE_RESIDUAL
    return bool(residual_variance < min_residual**2 * variance)


@lru_cache
def _build_polynomial_basis(length: int) -> NDArray[np.floating]:
    """Return orthonormal columns that span the polynomials on `length` pixels."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, length), _POLYNOMIAL_DEGREE + 1)).Q


@kernel
def _sum_orientations(
    magnitudes: Floats, angles: Floats, row_count: int, column_count: int
) -> Floats:
    """Return sums of shape (row_count, column_count, 6), for `angles` in units of 45°."""
    height, width = magnitudes.shape
    # The vertical pass. The outer rows and columns receive what lies beyond the outer centres.
    column_sums = np.zeros((row_count + 2, width, ORIENTATION_COUNT), np.float32)
    for y in range(height):
        row_position = (y + 0.5) * row_count / height + 0.5
        upper = column_sums[int(row_position)]
        lower = column_sums[int(row_position) + 1]
        lower_weight = np.float32(row_position - int(row_position))
        upper_weight = np.float32(1) - lower_weight
        for x in range(width):
            bin_position = (angles[y, x] + np.float32(4)) * np.float32(ORIENTATION_COUNT / 4)
            whole_bins = np.uint32(bin_position)
            second_part = magnitudes[y, x] * (bin_position - np.float32(whole_bins))
            first_part = magnitudes[y, x] - second_part
            first_bin = whole_bins % np.uint32(ORIENTATION_COUNT)
            second_bin = (whole_bins + np.uint32(1)) % np.uint32(ORIENTATION_COUNT)
            upper[x, first_bin] += upper_weight * first_part
            upper[x, second_bin] += upper_weight * second_part
            lower[x, first_bin] += lower_weight * first_part
            lower[x, second_bin] += lower_weight * second_part
    sums = np.zeros((row_count, column_count + 2, ORIENTATION_COUNT), np.float32)
    for x in range(width):
        column_position = (x + 0.5) * column_count / width + 0.5
        left = int(column_position)
        right_weight = np.float32(column_position - left)
        for row in range(row_count):
            for orientation in range(ORIENTATION_COUNT):
                value = column_sums[row + 1, x, orientation]
                sums[row, left, orientation] += (np.float32(1) - right_weight) * value
                sums[row, left + 1, orientation] += right_weight * value
    return sums[:, 1:-1].copy()
