"""Extracts features from only the valid pixels of an image.

The reader has filled the invalid pixels smoothly from the valid ones, so they add no edges. A
feature is valid if its centre is, and at least half of its patch. An extractor whose `describe` has
a `mask` parameter applies that rule itself, before it measures contrast or counts features.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import cast

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError
from orderless.io.images.masks import Mask
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import Extractor

_MIN_VALID_FRACTION = 0.5


def describe_valid_pixels(extractor: Extractor, pixels: Floats, mask: Mask | None) -> LocalFeatures:
    """Return the valid features of `pixels`, for any extractor. With no `mask`, all are valid."""
    if mask is None:
        return extractor.describe(pixels)
    if _has_mask_parameter(type(extractor)):
        return cast(Callable[..., LocalFeatures], extractor.describe)(pixels, mask=mask)
    return drop_invalid_features(extractor.describe(pixels), mask)


def drop_invalid_features(features: LocalFeatures, mask: Mask | None) -> LocalFeatures:
    """Return the valid features. `mask` has the shape of their image."""
    if mask is None:
        return features
    if features.positions is None:
        raise ImageError("image", "it has masked pixels, but the extractor gives no positions")
    sizes = 1 if features.sizes is None else features.sizes
    return features.take(np.flatnonzero(find_valid_patches(mask, features.positions, sizes)))


def find_valid_patches(
    mask: Mask, positions: Floats, sizes: Floats | float, image_shape: tuple[int, ...] | None = None
) -> Mask:
    """Return whether each square patch is valid. Parts outside the image do not count.

    `positions` (x, y) and `sizes` are in the pixels of `image_shape`, by default the mask's own.
    """
    mask_size = np.array(mask.shape[::-1])
    scales = mask_size / (image_shape or mask.shape)[::-1]
    centres = (positions + 0.5) * scales  # Pixel i covers the interval from i to i + 1.
    radii = np.reshape(sizes, (-1, 1)) / 2 * scales
    x, y = centres.astype(np.intp).clip(0, mask_size - 1).T
    left, top = np.rint(centres - radii).astype(np.intp).clip(0, mask_size).T
    right, bottom = np.rint(centres + radii).astype(np.intp).clip(0, mask_size).T
    sums = np.pad(mask, (1, 0)).cumsum(axis=0, dtype=np.int32).cumsum(axis=1, dtype=np.int32)
    valid_counts = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    areas = (right - left) * (bottom - top)
    is_valid: Mask = mask[y, x] & (valid_counts >= _MIN_VALID_FRACTION * areas)
    return is_valid


@cache
def _has_mask_parameter(extractor_class: type[Extractor]) -> bool:
    return "mask" in inspect.signature(extractor_class.describe).parameters
