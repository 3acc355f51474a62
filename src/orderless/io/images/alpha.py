"""Distinguishes alpha from a band by its values, and composites an image over a background."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from orderless.io.images.decoded import Pixels
from orderless.io.images.masks import Mask, find_valid_pixels

_WHITE_THRESHOLD = 0.9
"""A foreground whose mean exceeds this fraction of full scale in every channel is white."""
_INTEGER_FULL_SCALES = 255, 4095, 65535
_FLOAT_FULL_SCALES = 1, *_INTEGER_FULL_SCALES
_FULL_SCALE_TOLERANCE = 1.001
_MAX_SAMPLE_AREA = 256 * 256
_MIN_OPAQUE_LEVEL = 0.98
"""Matting and resampling leave opaque pixels slightly below full scale."""
_MIN_OPAQUE_FRACTION = 0.5
_MIN_TRANSPARENT_FRACTION = 0.05


class AlphaScales(NamedTuple):
    """The constants that `flatten_alpha` needs from the whole image."""

    opaque_level: float
    background_level: float


def is_last_plane_alpha(pixels: Pixels, no_data: float | None, user_mask: Mask | None) -> bool:
    """Return whether the last plane of `pixels` has the values of alpha, not of a measurement.

    That is so if half of its non-zero pixels are opaque, if it is constant or a horizontal or
    vertical ramp, or if it has opaque pixels and the other planes are constant where it is 0.
    """
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _MAX_SAMPLE_AREA))
    grid = np.s_[::step, ::step]
    sample_mask = None if user_mask is None else user_mask[grid]
    sample = np.ma.masked_invalid(pixels[grid]) if pixels.dtype.kind == "f" else pixels[grid]
    mask = find_valid_pixels(sample, range(pixels.shape[2]), no_data, sample_mask)
    values = np.asarray(sample)
    planes = [plane.ravel() if mask is None else plane[mask] for plane in np.moveaxis(values, 2, 0)]
    alpha = planes.pop()
    if alpha.size == 0 or alpha.min() < 0:
        return False
    max_alpha = float(alpha.max())
    if max_alpha == 0:
        return all(plane.min() == plane.max() for plane in planes)
    if alpha.min() == max_alpha or (mask is None and _is_ramp(values[..., -1])):
        return True
    is_integer = alpha.dtype.kind in "iu"
    full_scale = _infer_full_scale(max_alpha, is_integer)
    opaque_count = np.count_nonzero(alpha >= np.float64(_MIN_OPAQUE_LEVEL * full_scale))
    if opaque_count == 0 or full_scale not in _FLOAT_FULL_SCALES:
        return False
    is_transparent = alpha == 0
    if opaque_count >= _MIN_OPAQUE_FRACTION * np.count_nonzero(alpha):
        return True
    if is_transparent.mean() < _MIN_TRANSPARENT_FRACTION:
        return False
    hidden_planes = [plane[is_transparent] for plane in planes]
    return all(plane.min() == plane.max() for plane in hidden_planes)


def _is_ramp(plane: Pixels) -> bool:
    for rows in plane, plane.T:
        profile = rows[0]
        is_monotonic = (profile[1:] >= profile[:-1]).all() or (profile[1:] <= profile[:-1]).all()
        if is_monotonic and (rows == profile).all():
            return True
    return False


def compute_alpha_scales(
    strips: Iterable[list[Pixels]], max_alpha: float, is_integer: bool
) -> AlphaScales:
    """Choose a white background, as viewers do, or a black one if the foreground is white.

    Each of `strips` is a list of planes, of which the last is alpha.
    """
    opaque_level = _infer_full_scale(max_alpha, is_integer)
    max_value = max_alpha
    opacity_sums = []
    plane_sums = []
    for *planes, alpha in strips:
        opacity = np.divide(alpha, opaque_level, dtype=np.float32)
        premultiplied = [np.multiply(plane, opacity, dtype=np.float32) for plane in planes]
        max_value = max(max_value, *(plane.max() for plane in premultiplied))
        opacity_sums.append(opacity.sum())
        plane_sums.append([plane.sum() for plane in premultiplied])
    white_level = _infer_full_scale(max_value, is_integer)
    min_plane_sum = min(map(sum, zip(*plane_sums, strict=True)))
    is_white = min_plane_sum > _WHITE_THRESHOLD * white_level * sum(opacity_sums)
    return AlphaScales(opaque_level, background_level=0 if is_white else white_level)


def is_opaque(alpha: Pixels) -> bool:
    """Return whether every value of `alpha` is at full scale."""
    return bool(alpha.min() == _infer_full_scale(alpha.max(), alpha.dtype.kind in "iu"))


def flatten_alpha(planes: list[Pixels], scales: AlphaScales) -> list[Pixels]:
    """Composite all but the last of `planes`, which is alpha, over the background."""
    opacity = np.divide(planes[-1], scales.opaque_level, dtype=np.float32)
    flattened = [np.multiply(plane, opacity, dtype=np.float32) for plane in planes[:-1]]
    if scales.background_level:
        background = np.subtract(1, opacity, out=opacity)
        background *= scales.background_level
        for plane in flattened:
            plane += background
    return flattened


def _infer_full_scale(max_value: float, is_integer: bool) -> float:
    """Return the smallest standard full-scale value that covers `max_value`, to within 0.1%."""
    full_scales = _INTEGER_FULL_SCALES if is_integer else _FLOAT_FULL_SCALES
    covering_scales = (scale for scale in full_scales if max_value <= scale * _FULL_SCALE_TOLERANCE)
    return next(covering_scales, float(max_value))
