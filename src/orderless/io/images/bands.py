"""Scales the bands of a multi-band image, and reduces them to grey or RGB."""

from collections.abc import Sequence

import numpy as np

from orderless._runtime.arrays import Floats
from orderless.io.images.masks import Mask

_CONSTANT_TOLERANCE = 1e-6
"""A smaller standard deviation, relative to the mean, is the rounding error of float32."""
_PIXEL_QUANTILE = 0.99
_IMAGE_QUANTILE = 0.75
"""Above the median, since a band may hold only noise in the images of some classes."""
_MAX_SAMPLE_COUNT = 2**16
_MAX_SCALED_MAGNITUDE = 1e30


def reduce_bands(pixels: Floats, mask: Mask | None) -> Floats:
    """Return the mean of the bands, each divided by its standard deviation within `mask`.

    `pixels` has shape (height, width, bands). Constant bands are omitted; if all are, the result
    is 0.
    """
    grey = np.zeros(pixels.shape[:2], np.float32)
    varying_band_count = 0
    for band in np.moveaxis(pixels, 2, 0):
        values = (band if mask is None else band[mask]).astype(np.float64)
        deviation = values.std()
        if deviation > _CONSTANT_TOLERANCE * abs(values.mean()):
            grey += band / deviation
            varying_band_count += 1
    grey /= max(varying_band_count, 1)
    return grey


def divide_bands(pixels: Floats, scales: Floats) -> None:
    """Divide each band by its scale in place, and clip the values that would overflow."""
    with np.errstate(over="ignore"):
        pixels /= scales
    np.clip(pixels, -_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE, out=pixels)


def compose_colour(pixels: Floats) -> Floats:
    """Return RGB whose component i is the mean of bands i, i + 3, and so on.

    Two bands are shown as magenta and green.
    """
    if pixels.shape[2] == 2:
        return np.take(pixels, [0, 1, 0], axis=2)
    return np.dstack([pixels[..., index::3].mean(axis=2) for index in range(3)])


def measure_band_magnitudes(pixels: Floats, mask: Mask | None) -> Floats:
    """Return the 99th percentile of each band's absolute values, or their maximum if it is 0."""
    magnitudes = []
    for band in np.moveaxis(pixels, 2, 0):
        values = abs(band.ravel() if mask is None else band[mask])
        sample = values[:: max(1, values.size // _MAX_SAMPLE_COUNT)]
        magnitudes.append(np.quantile(sample, _PIXEL_QUANTILE) or values.max())
    return np.array(magnitudes, np.float32)


def compute_band_scales(image_magnitudes: Sequence[Floats]) -> Floats:
    """Return the upper quartile of each band's non-zero magnitudes, or 1 if it has none."""
    scales = [
        np.quantile(magnitudes[magnitudes > 0], _IMAGE_QUANTILE) if magnitudes.any() else 1
        for magnitudes in np.transpose(image_magnitudes)
    ]
    return np.array(scales, np.float32)
