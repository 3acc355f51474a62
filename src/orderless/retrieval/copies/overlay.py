"""Registers two images, equalises their tones, and measures their local differences."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._numerics.jit import inlined, kernel
from orderless._runtime.arrays import Floats
from orderless.retrieval.copies.candidates import Transform

type Mask = NDArray[np.bool_]
type _Shape = tuple[int, ...]

_MAX_UPRIGHT_DEGREES = 1.0
_FILL_TOLERANCE = 14
_MIN_CONTENT_SPAN = 0.93
_MAX_FILL_FRACTION = 0.55
"""Rotating a square by 45° on an expanded canvas fills half of it."""
_BORDER_WIDTH = 2
_UNIT_CENTRE = np.array([0.5, 0.5, 1])
_WHITE = 255
_CLIPPING_MARGIN = 4
_TONE_SAMPLE_COUNT = 3000
_TONE_RESIDUAL_SCALES = 1000.0, 12.0, 5.0, 3.0
_SLOPE_RIDGE = 2e-4
_CURVATURE_RIDGE = 1e-3


class Detail(NamedTuple):
    """Two band-passed images, and the local mean squares of each and of their difference."""

    mean: Floats
    """The mean of the two band-passed images."""
    source: Floats
    target: Floats
    residual: Floats


def to_unit_squares(transform: Transform, from_shape: _Shape, to_shape: _Shape) -> Transform:
    """Convert a map between the pixels of two images to a map between their unit squares."""
    from_unit_square = invert_transform(_get_unit_transform(from_shape))
    return _get_unit_transform(to_shape) @ transform @ from_unit_square


def to_pixels(transform: Transform, from_shape: _Shape, to_shape: _Shape) -> Transform:
    """Return the inverse conversion of `to_unit_squares`."""
    from_unit_square = invert_transform(_get_unit_transform(to_shape))
    return from_unit_square @ transform @ _get_unit_transform(from_shape)


def _get_unit_transform(shape: _Shape) -> Transform:
    """Return the map from the pixels of an image of `shape` to the unit square."""
    height, width = shape[:2]
    return np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])


def invert_transform(transform: Transform) -> Transform:
    """Return the inverse of an affine `transform`, at a fraction of the cost of LAPACK's."""
    (a, b, x), (c, d, y), _ = transform.tolist()
    determinant = a * d - b * c
    adjugate = [[d, -b, b * y - d * x], [-c, a, c * x - a * y], [0, 0, determinant]]
    return np.array(adjugate, np.float64) / float(determinant)


def get_area_ratio(transform: Transform) -> float:
    """Return the factor by which `transform` scales areas. It is negative for a reflection."""
    return float(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0])


def is_oblique(transform: Transform) -> bool:
    """Return whether `transform` rotates by an angle that is not a multiple of 90°."""
    degrees = math.degrees(math.atan2(transform[1, 0], transform[0, 0]))
    return abs((degrees + 45) % 90 - 45) > _MAX_UPRIGHT_DEGREES


def snap_to_frame(transform: Transform, tolerance: float) -> Transform | None:
    """Return the symmetry of the unit square within `tolerance` of `transform`, if there is one."""
    snapped = transform.round()
    is_near = np.abs(transform - snapped).max() <= tolerance
    maps_centre = (snapped @ _UNIT_CENTRE == _UNIT_CENTRE).all()
    is_orthogonal = np.abs(snapped[:2, :2]).sum() == 2 and abs(get_area_ratio(snapped)) == 1
    return snapped if is_near and maps_centre and is_orthogonal else None


def blur_pixels(pixels: Floats, sigma: float) -> Floats:
    """Convolve each channel with a Gaussian that is truncated at 2.5 `sigma`."""
    side = 2 * math.ceil(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(pixels, (side, side), sigma))


def warp_pixels(source: Floats, transform: Transform, shape: _Shape) -> Floats:
    """Sample `source` at `transform` of each pixel of `shape`, with antialiasing."""
    area_ratio = abs(get_area_ratio(transform))
    if area_ratio > 1.1:
        source = blur_pixels(source, 0.42 * math.sqrt(area_ratio - 1))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    size = shape[1], shape[0]
    return np.asarray(
        cv2.warpAffine(source, transform[:2], size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


def warp_mask(mask: Mask, transform: Transform, shape: _Shape) -> Mask:
    """Sample `mask` at `transform` of each pixel of `shape`. It is false outside its bounds."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    size = shape[1], shape[0]
    return cv2.warpAffine(mask.view(np.uint8), transform[:2], size, flags=flags).view(bool)


def erode_mask(mask: Mask, radius: int = _BORDER_WIDTH) -> Mask:
    """Clear the pixels within `radius` of a false one, or of the border."""
    element = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    return cv2.erode(mask.view(np.uint8), element, borderValue=(0,)).view(bool)


def get_content_mask(grey: Floats, may_have_fill: bool) -> Mask:
    """Return where `grey` is not the constant fill in the corners of a rotated image."""
    if may_have_fill:
        mask = _mask_corner_fill(grey)
        # A rotated image reaches all four sides. Otherwise this is a background, which is content.
        _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
        is_spanning = min(height / mask.shape[0], width / mask.shape[1]) >= _MIN_CONTENT_SPAN
        if is_spanning and np.count_nonzero(mask) >= (1 - _MAX_FILL_FRACTION) * mask.size:
            return mask
    return np.ones(grey.shape, bool)


@kernel
def _mask_corner_fill(grey: Floats) -> Mask:
    """Clear the run of the fill's value at both ends of each row, if three corners have it."""
    height, width = grey.shape
    mask = np.ones((height, width), np.bool_)
    corners = grey[0, 0], grey[0, -1], grey[-1, 0], grey[-1, -1]
    for fill in corners[:2]:
        if sum([abs(corner - fill) <= _FILL_TOLERANCE for corner in corners]) >= 3:
            for y in range(height):
                for x, step in (0, 1), (width - 1, -1):
                    while 0 <= x < width and abs(grey[y, x] - fill) <= _FILL_TOLERANCE:
                        mask[y, x] = False
                        x += step
            break
    return mask


def match_tones(source: Floats, target: Floats, mask: Mask) -> tuple[Floats, Floats]:
    """Map one image to the other's brightness, and make them equal outside `mask`.

    Values are from 0 to 255, and all channels share one quadratic tone curve. It has too few
    parameters to hide a difference in content.
    """
    flat_shape = mask.size, -1
    pair = _match_tones(source.reshape(flat_shape), target.reshape(flat_shape), mask.ravel())
    return pair[0].reshape(source.shape), pair[1].reshape(source.shape)


@kernel
def _match_tones(source: Floats, target: Floats, mask: Mask) -> tuple[Floats, Floats]:
    step = len(mask) // _TONE_SAMPLE_COUNT | 1
    samples = np.empty((2, (len(mask) // step + 1) * source.shape[1]), np.float32)
    count = 0
    clipping_balance = 0
    for pixel in range(0, len(mask), step):
        if mask[pixel]:
            for channel in range(source.shape[1]):
                samples[0, count] = source[pixel, channel]
                samples[1, count] = target[pixel, channel]
                clipping_balance += _is_clipped(samples[1, count]) - _is_clipped(samples[0, count])
                count += 1
    # Clipping cannot be undone, so the image with less of it is the one that is mapped.
    mapped_index = int(clipping_balance < 0)
    inputs, outputs = (target, source) if mapped_index else (source, target)
    curve = _fit_tone_curve(samples[mapped_index, :count], samples[1 - mapped_index, :count])
    mapped = outputs.copy()
    for pixel in range(len(mask)):
        if mask[pixel]:
            for channel in range(source.shape[1]):
                value = _apply_tone_curve(curve, inputs[pixel, channel])
                mapped[pixel, channel] = min(max(value, 0), _WHITE)
    return (outputs, mapped) if mapped_index else (mapped, outputs)


@inlined
def _is_clipped(value: float) -> int:
    return int(value < _CLIPPING_MARGIN or value > _WHITE - _CLIPPING_MARGIN)


@inlined
def _apply_tone_curve(curve: tuple[float, float, float], value: float) -> float:
    x = value * (2 / _WHITE) - 1
    return value + curve[0] + x * (curve[1] + x * curve[2])


@kernel
def _fit_tone_curve(inputs: Floats, outputs: Floats) -> tuple[float, float, float]:
    """Fit `outputs - inputs` by reweighted least squares, with a ridge towards the identity."""
    curve = 0.0, 0.0, 0.0
    for scale in _TONE_RESIDUAL_SCALES:
        # The weighted sums of x ** k, and of y * x ** k.
        s0 = s1 = s2 = s3 = s4 = t0 = t1 = t2 = 0.0
        for index in range(len(inputs)):
            prediction = _apply_tone_curve(curve, inputs[index])
            residual = outputs[index] - prediction
            # A clipped output is only a bound, which matters only if the curve violates it.
            is_within_bound = (residual > 0) != (outputs[index] > _WHITE / 2)
            is_first_pass = scale == _TONE_RESIDUAL_SCALES[0]
            if _is_clipped(outputs[index]) and (is_first_pass or is_within_bound):
                continue
            weight = 1 / (1 + (residual / scale) ** 2)
            x = inputs[index] * (2 / _WHITE) - 1
            y = weight * (outputs[index] - inputs[index])
            s0 += weight
            s1 += weight * x
            s2 += weight * x**2
            s3 += weight * x**3
            s4 += weight * x**4
            t0 += y
            t1 += y * x
            t2 += y * x**2
        s0 += 1e-6
        # Eliminating the constant term leaves a 2 × 2 system.
        a = s2 - s1 * s1 / s0 + _SLOPE_RIDGE * s0
        b = s3 - s1 * s2 / s0
        d = s4 - s2 * s2 / s0 + _CURVATURE_RIDGE * s0
        t1 -= t0 * s1 / s0
        t2 -= t0 * s2 / s0
        slope = (d * t1 - b * t2) / (a * d - b * b)
        curvature = (a * t2 - b * t1) / (a * d - b * b)
        curve = (t0 - slope * s1 - curvature * s2) / s0, slope, curvature
    return curve


def measure_detail(source: Floats, target: Floats, sigma: float, window_side: int) -> Detail:
    """Return the energies between the scales `sigma` and 3 `sigma`, averaged over a window."""
    source_detail = blur_pixels(source, sigma) - blur_pixels(source, 3 * sigma)
    target_detail = blur_pixels(target, sigma) - blur_pixels(target, 3 * sigma)
    details = source_detail, target_detail, source_detail - target_detail
    window = window_side, window_side
    energies = (np.asarray(cv2.blur(detail * detail, window), np.float32) for detail in details)
    return Detail((source_detail + target_detail) * np.float32(0.5), *energies)
