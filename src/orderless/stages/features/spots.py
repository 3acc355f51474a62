"""The brightest and darkest spot in each cell of a grid, for rare details that means would hide.

There are four planes: the image, and its differences of Gaussians at σ = 0.8, 1.6 and 3.2 pixels.
Each is standardised by its median and its median absolute deviation, which a few spots do not
change. For each plane and sign, a cell's extreme z is coded as clip(2 log₂ z − t, 0, 1) for t = 2
to 17. Each value grows with z, so the maximum over the cells codes the image's extreme.
"""

import math
from itertools import pairwise

import numpy as np
lazy import cv2

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_integer
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures

_SIGMAS = (0.8, 1.6, 3.2, 6.4)
_THRESHOLDS = np.arange(2, 18, dtype=np.float32)
_MAX_SAMPLE_COUNT = 2**14
_DEVIATIONS_PER_MAD = 1.4826
_MIN_RELATIVE_DEVIATION = 1e-3
"""Relative to the image's maximum magnitude, for backgrounds without noise."""

SPOT_DESCRIPTOR_WIDTH = 2 * len(_SIGMAS) * len(_THRESHOLDS)


class Spots(BaseExtractor):
    """Extracts 128 values for each cell of a grid: how far its extremes exceed the image's noise.

    Parameters
    ----------
    step : int
        The width of a cell in pixels.

    Examples
    --------
    >>> Spots(step=16).extract(np.eye(32)).descriptors.shape
    (4, 128)
    """

    def __init__(self, step: int = 32) -> None:
        self.step = step

    def describe(self, pixels: Floats) -> LocalFeatures:
        """Compute the descriptors of a decoded image, in row-major order.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_cells, 128) from 0 to 1, with positions and sizes.
        """
        check_integer("step", self.step, min_value=1, max_value=4096)
        height, width = pixels.shape
        row_starts = np.arange(0, height, self.step)
        column_starts = np.arange(0, width, self.step)
        stride = math.ceil(math.sqrt(pixels.size / _MAX_SAMPLE_COUNT))
        min_deviation = _MIN_RELATIVE_DEVIATION * max(pixels.max(), -pixels.min()) or 1

        def compute_extremes(plane: Floats) -> list[Floats]:
            sample = plane[::stride, ::stride]
            median = np.median(sample)
            deviation = max(_DEVIATIONS_PER_MAD * np.median(abs(sample - median)), min_deviation)
            extremes = []
            for reduction, sign in (np.maximum, 1), (np.minimum, -1):
                rows = np.array([reduction.reduce(plane[y : y + self.step]) for y in row_starts])
                cells = reduction.reduceat(rows, column_starts, axis=1)
                extremes.append(sign * (cells.ravel() - median) / deviation)
            return extremes

        finer = _blur_image(pixels, _SIGMAS[0])
        z_scores = compute_extremes(finer)
        for previous_sigma, sigma in pairwise(_SIGMAS):
            coarser = _blur_image(finer, math.sqrt(sigma**2 - previous_sigma**2))
            z_scores += compute_extremes(np.subtract(finer, coarser, out=finer))
            finer = coarser
        levels = 2 * np.log2(np.column_stack(z_scores).clip(min=1), dtype=np.float32)
        descriptors = (levels[..., None] - _THRESHOLDS).clip(0, 1).reshape(len(levels), -1)
        y = (row_starts + np.minimum(row_starts + self.step, height) - 1) / 2
        x = (column_starts + np.minimum(column_starts + self.step, width) - 1) / 2
        positions = np.stack(np.meshgrid(x, y), axis=-1, dtype=np.float32).reshape(-1, 2)
        sizes = np.full(len(positions), self.step, np.float32)
        return LocalFeatures(descriptors, positions, sizes, image_shape=(height, width))


def _blur_image(pixels: Floats, sigma: float) -> Floats:
    with single_threaded_opencv:
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.float32)
