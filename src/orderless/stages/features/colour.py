"""Local colour statistics, after Clinchant and others (2007), in opponent colours.

By default the image is divided by its mean brightness, which makes descriptors invariant to gain.
The descriptor of a grid cell is the mean and the standard deviation of brightness, red − green and
yellow − blue in three concentric square windows. A mirrored image has the same descriptors.
"""

from collections.abc import Iterator

import numpy as np

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_choice, check_integer
from orderless.io.images.masks import Mask
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import drop_invalid_features

_WINDOW_RADII = (0, 1, 2)
"""The number of cells by which each window extends to each side of its central cell."""


class LocalColour(BaseExtractor):
    """Extracts 18 colour statistics for each cell of a grid, in row-major order.

    An image with more than three bands gets 18 statistics for each three of them.

    Parameters
    ----------
    step : int
        The width of a cell in pixels. The windows are 1, 3 and 5 cells wide.
    mirror : bool
        Whether to mark the features of the right half as mirrored, so that they are pooled with
        those of the left half.
    absolute : bool
        Whether to keep the pixels' own values, so that the descriptors depend on gain.

    Examples
    --------
    >>> LocalColour(step=4).extract(np.ones((8, 12, 3))).descriptors.shape
    (6, 18)
    """

    colour = True

    def __init__(self, step: int = 4, mirror: bool = False, *, absolute: bool = False) -> None:
        self.step = step
        self.mirror = mirror
        self.absolute = absolute

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Compute the colour statistics of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width, 3)
            The RGB image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_cells, 18), with positions and sizes.
        """
        check_integer("step", self.step, min_value=1, max_value=4096)
        check_choice("mirror", self.mirror, (False, True))
        check_choice("absolute", self.absolute, (False, True))
        height, width, _ = pixels.shape
        row_count = max(1, round(height / self.step))
        column_count = max(1, round(width / self.step))
        gain = 1.0
        if not self.absolute:
            valid_pixels = pixels if mask is None else pixels[mask]
            gain /= float(abs(valid_pixels).mean(dtype=float)) or 1
        descriptors = np.hstack(
            [
                _compute_statistics(triple, gain, row_count, column_count)
                for triple in _split_bands(pixels)
            ]
        )
        y, x = np.indices((row_count, column_count), np.float32).reshape(2, -1) + 0.5
        positions = np.column_stack([x * (width / column_count), y * (height / row_count)]) - 0.5
        sizes = np.full(len(x), (2 * _WINDOW_RADII[-1] + 1) * self.step, np.float32)
        mirrored = x > column_count / 2 if self.mirror else None
        features = LocalFeatures(
            descriptors, positions, sizes, image_shape=(height, width), mirrored=mirrored
        )
        return drop_invalid_features(features, mask)


def _split_bands(pixels: Floats) -> Iterator[Floats]:
    """Yield the bands in contiguous triples, the last one padded with zeros."""
    for start in range(0, pixels.shape[2], 3):
        triple = pixels[..., start : start + 3]
        if missing_count := 3 - triple.shape[2]:
            triple = np.pad(triple, ((0, 0), (0, 0), (0, missing_count)))
        yield np.require(triple, np.float32, ["C", "W"])


@kernel
def _compute_statistics(pixels: Floats, gain: float, row_count: int, column_count: int) -> Floats:
    """Return the three means, then the three standard deviations, of each window of each cell."""
    height, width, _ = pixels.shape
    # Summed-area tables of the three colours (0 to 2), their squares (3 to 5) and the pixel count.
    sums = np.zeros((row_count + 1, column_count + 1, 7))
    cell_columns = (2 * np.arange(width) + 1) * column_count // (2 * width) + 1
    for y in range(height):
        row_sums = sums[(2 * y + 1) * row_count // (2 * height) + 1]
        for x in range(width):
            red = pixels[y, x, 0] * gain
            green = pixels[y, x, 1] * gain
            blue = pixels[y, x, 2] * gain
            opponent_colours = (red + green + blue) / 3, red - green, (red + green) / 2 - blue
            for c, value in enumerate(opponent_colours):
                row_sums[cell_columns[x], c] += value
                row_sums[cell_columns[x], 3 + c] += value * value
            row_sums[cell_columns[x], 6] += 1
    for i in range(1, row_count + 1):
        for j in range(1, column_count + 1):
            for c in range(7):
                sums[i, j, c] += sums[i - 1, j, c] + sums[i, j - 1, c] - sums[i - 1, j - 1, c]
    descriptors = np.empty((row_count * column_count, 6 * len(_WINDOW_RADII)), np.float32)
    window_sums = np.empty(7)
    for i in range(row_count):
        for j in range(column_count):
            for r, radius in enumerate(_WINDOW_RADII):
                top = max(i - radius, 0)
                bottom = min(i + radius + 1, row_count)
                left = max(j - radius, 0)
                right = min(j + radius + 1, column_count)
                for c in range(7):
                    window_sums[c] = sums[bottom, right, c] - sums[top, right, c]
                    window_sums[c] -= sums[bottom, left, c] - sums[top, left, c]
                for c in range(3):
                    mean = window_sums[c] / window_sums[6]
                    descriptors[i * column_count + j, 6 * r + c] = mean
                    variance = max(window_sums[3 + c] / window_sums[6] - mean * mean, 0)
                    descriptors[i * column_count + j, 6 * r + 3 + c] = np.sqrt(variance)
    return descriptors
