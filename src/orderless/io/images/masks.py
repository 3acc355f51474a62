"""Finds the invalid pixels of an image, and fills them from the valid ones."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy from scipy.ndimage import uniform_filter

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError
from orderless.io.images.decoded import Pixels, split_rows

type Mask = NDArray[np.bool_]

_MAX_PIXEL_MAGNITUDE = np.float64(1e37)
"""Sums of larger pixel values overflow float32."""
_SMOOTHING_PASS_COUNT = 2


class MaskedPixels(NamedTuple):
    """An image whose invalid pixels have been filled smoothly from the valid ones."""

    pixels: Floats
    """Shape (height, width) or (height, width, bands)."""
    mask: Mask | None
    """Shape (height, width), true where a pixel is valid. None if all are valid."""


def find_no_data(values: Pixels, no_data: float | None) -> Mask:
    """Return true where `values` is NaN or `no_data`."""
    is_float = values.dtype.kind == "f"
    is_invalid: Mask = np.isnan(values) if is_float else np.zeros(values.shape, bool)
    if no_data is None:
        return is_invalid
    if not is_float:
        if no_data.is_integer():
            is_invalid |= values == (int(no_data) if values.dtype.kind != "b" else no_data)
        return is_invalid
    with np.errstate(over="ignore"):
        is_invalid |= values == values.dtype.type(no_data)
    if _MAX_PIXEL_MAGNITUDE <= abs(no_data) < math.inf:
        # Programs round the limits of float32 to any number of digits in the tag.
        is_extreme = (values if no_data > 0 else -values) >= _MAX_PIXEL_MAGNITUDE
        is_invalid |= is_extreme & np.isfinite(values)
    return is_invalid


def can_occur_as_data(no_data: float | None, dtype: np.dtype) -> bool:
    """Return whether valid pixels may have the value `no_data` in some of their bands."""
    return no_data is not None and (no_data == 0 or dtype == np.uint8)


def find_valid_pixels(
    pixels: Pixels, plane_indices: Sequence[int], no_data: float | None, user_mask: Mask | None
) -> Mask | None:
    """Return the mask of the planes at `plane_indices`, or None if all pixels are valid.

    `pixels` has shape (height, width, planes). A pixel is invalid if any of those planes is. But 0
    and 8-bit values also occur as data, so such a `no_data` must be in all planes. Raise
    `DataError` if a valid pixel is infinite.
    """
    values = np.asarray(pixels)
    entry_mask = np.ma.getmask(pixels)
    is_finite = _is_finite(values)
    if is_finite and no_data is None and entry_mask is np.ma.nomask:
        return user_mask
    is_data_value = can_occur_as_data(no_data, values.dtype)
    mask = np.ones(values.shape[:2], bool) if user_mask is None else user_mask.copy()
    for rows in split_rows(*mask.shape):
        if is_data_value:
            planes = np.moveaxis(find_no_data(values[rows], no_data), 2, 0)
            mask[rows] &= ~reduce(np.logical_and, planes)  # Faster than `all` on a short axis.
        for index in plane_indices:
            mask[rows] &= ~find_no_data(values[rows, :, index], None if is_data_value else no_data)
            if isinstance(entry_mask, np.ndarray):
                mask[rows] &= ~entry_mask[rows, :, index]
        for index in () if is_finite else plane_indices:
            if not _is_finite(values[rows, :, index][mask[rows]]):
                raise DataError("it has infinite pixels (of magnitude 1e37 or more)")
    return None if mask.all() else mask


def _is_finite(values: Pixels) -> bool:
    if values.dtype.kind != "f" or values.size == 0:
        return True
    return bool(np.maximum(-values.min(), values.max()) < _MAX_PIXEL_MAGNITUDE)


def fill_invalid_pixels(weighted_planes: list[Floats], weights: Floats) -> list[Floats]:
    """Return each plane divided by `weights`, and interpolated where the weight is 0.

    This is the push-pull algorithm of Gortler et al. (1996): a pixel without weight takes its value
    from the same computation at half the resolution, and is then smoothed with its neighbours. At
    least one weight must be positive.
    """
    is_valid = weights > 0
    if is_valid.all():
        return [plane / weights for plane in weighted_planes]
    coarse_planes = fill_invalid_pixels(
        [reduce_plane(plane, (2, 2)) for plane in weighted_planes], reduce_plane(weights, (2, 2))
    )
    height, width = weights.shape
    box = 0, 0, width / 2, height / 2
    is_invalid = ~is_valid
    filled_planes = []
    for plane, coarse_plane in zip(weighted_planes, coarse_planes, strict=True):
        image = Image.fromarray(coarse_plane)
        filled = np.array(image.resize((width, height), Image.Resampling.BILINEAR, box))
        np.divide(plane, weights, out=filled, where=is_valid)
        for _ in range(_SMOOTHING_PASS_COUNT):
            np.copyto(filled, uniform_filter(filled, 3), where=is_invalid)
        filled_planes.append(filled)
    return filled_planes


def reduce_plane(plane: Pixels, factors: tuple[int, int]) -> Floats:
    """Return the mean of each block of `factors` (width, height) pixels, as float32."""
    values = plane.astype(np.float32, copy=False)
    return values if factors == (1, 1) else np.asarray(Image.fromarray(values).reduce(factors))
