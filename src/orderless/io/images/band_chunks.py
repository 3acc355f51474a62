"""Applies OpenCV's filters and warps, some of which take at most 4 bands, to any band count."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
lazy import cv2

from orderless._runtime.arrays import Floats

_MAX_OPENCV_BANDS = 4


def map_band_chunks(
    function: Callable[[Floats], ArrayLike], pixels: Floats, chunk_size: int = _MAX_OPENCV_BANDS
) -> Floats:
    """Apply `function` to each `chunk_size` bands of `pixels`, of shape (height, width, bands)."""
    chunks = [
        np.atleast_3d(function(np.ascontiguousarray(pixels[..., start : start + chunk_size])))
        for start in range(0, pixels.shape[2], chunk_size)
    ]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=2)


def resize_bands(pixels: Floats, shape: tuple[int, int]) -> Floats:
    """Return `pixels` at `shape` (height, width), averaged if it is reduced by over a tenth."""
    if pixels.shape[:2] == shape:
        return pixels
    is_reduced = shape[0] * shape[1] < 0.8 * pixels.shape[0] * pixels.shape[1]
    interpolation = cv2.INTER_AREA if is_reduced else cv2.INTER_CUBIC
    return map_band_chunks(
        lambda chunk: cv2.resize(chunk, shape[::-1], interpolation=interpolation), pixels
    )


def average_bands(pixels: Floats) -> Floats:
    """Return the mean of the bands, of shape (height, width). `mean(axis=2)` is much slower."""
    band_count = pixels.shape[2]
    weights = np.full(band_count, 1 / band_count, np.float32)
    if band_count > _MAX_OPENCV_BANDS:
        return pixels @ weights
    return np.asarray(cv2.transform(pixels, weights[None]), np.float32)
