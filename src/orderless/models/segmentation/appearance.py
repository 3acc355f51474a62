"""The colour and texture of an image on a grid of nodes, which is much finer than the windows.

A node has four values: its mean brightness, red − green and yellow − blue, and the logarithm of its
texture energy. A pixel's energy is the smaller of its two differences along each axis, so a step
edge has none. Each value is then standardised, and one that is constant is dropped.
"""

from typing import NamedTuple

import numpy as np
lazy import cv2

from orderless._numerics.jit import kernel
from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.arrays import Floats, Integers
from orderless.io.images.bands import compose_colour
from orderless.io.images.masks import Mask, MaskedPixels

MIN_VARIANCE = 1e-3
"""This is added to the variance of a window, so that noise in flat regions does not matter."""

_MIN_ENERGY_FRACTION = 0.1
_CONSTANT_TOLERANCE = 1e-5
_EDGE_SUPPORT = (3, 5)
"""The nodes that are compared on each side of an edge: across it, and along it."""
_EDGE_REGULARISATION = 0.3
_HALF_COST_CONTRAST = 0.1
_MIN_EDGE_COST = 0.04
_MIN_HOMOGENEITY_GAIN = 0.6
_TIE_BREAK_SCALE = 1e-6


class Appearance(NamedTuple):
    """The nodes of a rectangle of an image."""

    values: Floats
    """Shape (rows, columns, n), with n from 1 to 4."""
    colours: Floats
    """The mean RGB, of shape (rows, columns, 3)."""
    energies: Floats
    """The texture energy, in the units of `colours`."""
    mask: Mask
    """True at the nodes that have a valid pixel."""


def convert_to_rgb(pixels: Floats) -> Floats:
    """Return contiguous RGB for pixels with any number of bands."""
    return np.ascontiguousarray(pixels if pixels.shape[2] == 3 else compose_colour(pixels))


def measure_appearance(
    image: MaskedPixels, node_rows: Integers, node_columns: Integers
) -> Appearance:
    """Return the nodes of `image`, given the node of each row and of each column of pixels."""
    pixel_mask = np.ones(image.pixels.shape[:2], bool) if image.mask is None else image.mask
    sums = np.zeros((node_rows[-1] + 1, node_columns[-1] + 1, 5))
    _sum_nodes(convert_to_rgb(image.pixels), pixel_mask, node_rows, node_columns, sums)
    mask = sums[..., 4] > 0
    red, green, blue, energy = np.moveaxis(sums[..., :4] / np.maximum(sums[..., 4:], 1), 2, 0)
    brightness = (red + green + blue) / 3
    planes = []
    if mask.any():
        log_energy = np.log(energy / (energy[mask].mean() or 1) + _MIN_ENERGY_FRACTION)
        magnitude = abs(brightness).max()
        for plane in brightness, red - green, (red + green) / 2 - blue, log_energy:
            deviation = plane[mask].std()
            if deviation > _CONSTANT_TOLERANCE * (1 if plane is log_energy else magnitude):
                planes.append((plane - plane[mask].mean()) * mask / deviation)
    values = np.stack(planes or [np.zeros(mask.shape)], axis=2, dtype=np.float32)
    colours = np.stack([red, green, blue], axis=2, dtype=np.float32)
    return Appearance(values, colours, energy.astype(np.float32), mask)


def compute_edge_costs(appearance: Appearance, window_nodes: int) -> tuple[Floats, Floats]:
    """Return the cost of a boundary to the right of each node, and of one below it.

    It falls from about 1 as the difference between the two sides grows, relative to the variance
    within them and to the mean of that variance within a window's distance.
    """
    values, _, _, mask = appearance
    right_costs = _compute_horizontal_costs(values, mask, window_nodes)
    transposed_values = np.ascontiguousarray(values.transpose(1, 0, 2))
    lower_costs = _compute_horizontal_costs(transposed_values, mask.T, window_nodes).T
    return right_costs, np.ascontiguousarray(lower_costs)


def find_homogeneous_squares(
    appearance: Appearance, size: int, *, spacing: int, window_nodes: int
) -> Integers:
    """Return the top left node (row, column) of each square that avoids the edges around it.

    Such a square of `size` valid nodes has the lowest variance of those within `spacing` nodes, and
    a clearly lower one than the mean of those within half a window.
    """
    values, _, _, mask = appearance
    row_count, column_count = np.subtract(mask.shape, size - 1)
    if min(row_count, column_count) < 1:
        return np.empty((0, 2), np.int32)
    corners = np.s_[:row_count, :column_count]
    variances = _compute_box_moments(values, (size, size), anchor=(0, 0))[1][corners]
    log_variances = np.log(variances + MIN_VARIANCE).mean(axis=2, dtype=float)
    gains = _average_boxes(log_variances, (window_nodes + 1,) * 2) - log_variances
    # In a flat region many squares are equal, and only one of them must be the minimum.
    log_variances += _TIE_BREAK_SCALE * np.add(*np.indices(log_variances.shape) * [[[1]], [[0.01]]])
    invalid_fractions = _average_boxes((~mask).astype(float), (size, size), anchor=(0, 0))
    is_valid = invalid_fractions[corners] * size * size < 0.5
    log_variances[~is_valid] = np.inf
    with single_threaded_opencv:
        minima = cv2.erode(log_variances, np.ones((2 * spacing + 1,) * 2, np.uint8))
    is_selected = is_valid & (log_variances == minima) & (gains > _MIN_HOMOGENEITY_GAIN)
    return np.argwhere(is_selected).astype(np.int32)


def _compute_horizontal_costs(values: Floats, mask: Mask, window_nodes: int) -> Floats:
    costs = np.zeros(mask.shape, np.float32)
    if mask.shape[1] < 2:
        return costs
    depth, length = _EDGE_SUPPORT
    means, variances = _compute_box_moments(values, _EDGE_SUPPORT, anchor=(0, length // 2))
    left_columns = (np.arange(1, mask.shape[1]) - depth).clip(0)
    pooled_variances = variances.take(left_columns, axis=1) + variances[:, 1:]
    mean_variances = _average_boxes(pooled_variances, (2 * window_nodes + 1,) * 2).clip(0)
    pooled_variances += _EDGE_REGULARISATION * mean_variances + _CONSTANT_TOLERANCE
    ratios = np.square(means.take(left_columns, axis=1) - means[:, 1:]) / pooled_variances
    contrasts = sum(np.moveaxis(ratios, 2, 0)) / ratios.shape[2]
    costs[:, :-1] = _MIN_EDGE_COST + 1 / (1 + contrasts / _HALF_COST_CONTRAST)
    costs[:, :-1] *= mask[:, :-1] & mask[:, 1:]
    return costs


def _compute_box_moments(
    values: Floats, size: tuple[int, int], anchor: tuple[int, int]
) -> tuple[Floats, Floats]:
    means = _average_boxes(values, size, anchor)
    return means, (_average_boxes(values * values, size, anchor) - means * means).clip(0)


def _average_boxes[Values: np.ndarray](
    values: Values, size: tuple[int, ...], anchor: tuple[int, int] = (-1, -1)
) -> Values:
    """Return the mean of the box of `size` (width, height) that has each node at `anchor`."""
    with single_threaded_opencv:
        means = cv2.blur(values, size, anchor=anchor, borderType=cv2.BORDER_REFLECT)
    return means.reshape(values.shape)  # type: ignore[return-value]


@kernel
def _sum_nodes(
    pixels: Floats, mask: Mask, node_rows: Integers, node_columns: Integers, sums: np.ndarray
) -> None:
    """Add the red, green, blue and energy of each valid pixel, and 1, to the sums of its node."""
    height, width, _ = pixels.shape
    grey = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            grey[y, x] = pixels[y, x, 0] + pixels[y, x, 1] + pixels[y, x, 2]
    for y in range(height):
        above = grey[abs(y - 1) % height]
        row = grey[y]
        below = grey[y + 1 if y + 1 < height else max(y - 1, 0)]
        row_sums = sums[node_rows[y]]
        for x in range(width):
            if mask[y, x]:
                left = row[x - 1 if x else min(1, width - 1)]
                right = row[x + 1 if x + 1 < width else max(x - 1, 0)]
                energy = min(abs(left - row[x]), abs(right - row[x]))
                energy += min(abs(above[x] - row[x]), abs(below[x] - row[x]))
                node = np.uint32(node_columns[x])
                for band in range(3):
                    row_sums[node, band] += pixels[y, x, band]
                row_sums[node, 3] += energy
                row_sums[node, 4] += 1
