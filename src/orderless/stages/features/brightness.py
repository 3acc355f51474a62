"""The white level of an image: the scale by which descriptors become independent of gain."""

import math

import numpy as np

from orderless._runtime.arrays import Floats
from orderless.io.images.masks import Mask

_QUANTILE = 0.99
_MAX_SAMPLE_COUNT = 4096


def measure_white_level(pixels: Floats, mask: Mask | None) -> float:
    """Return the 99th percentile of the valid magnitudes, or else their maximum, or else 1."""
    stride = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _MAX_SAMPLE_COUNT))
    sample = pixels[::stride, ::stride]
    if mask is not None and mask[::stride, ::stride].any():
        sample = sample[mask[::stride, ::stride]]
    magnitudes = abs(sample).ravel()
    rank = int(_QUANTILE * (len(magnitudes) - 1))
    return float(np.partition(magnitudes, rank)[rank] or abs(pixels).max() or 1)
