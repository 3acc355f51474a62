"""Random variations of good images, and random defects in them, from which the network learns.

A defect is a curve or a region of log-uniform size, in which the image is shaded, flattened,
blurred, replaced by another part of itself, given noise or deformed, and sometimes tinted.
"""

import math
from collections.abc import Callable

import numpy as np
lazy import cv2

from orderless._runtime.arrays import Floats
from orderless.io.images.band_chunks import average_bands, map_band_chunks
from orderless.models.anomaly.cells import resize_map

type _Window = tuple[slice, slice]
type _Alteration = Callable[[Floats, _Window, np.random.Generator], Floats]

_DEFECTS_PER_IMAGE = 5
_CURVE_PROBABILITY = 0.25
_CURVE_LENGTHS = 0.08, 0.5
_CURVE_SEGMENT_COUNT = 12
_REGION_DIAMETERS = 0.02, 0.7
_MAX_SPOT_DIAMETER = 0.07
"""These sizes are fractions of the image's side. Curves and spots are only shaded."""
_SHADING_SIDES = 15, 50, 150
_MIN_SHADING_STRENGTHS = 0.4, 0.2, 0.1
"""The minimum log gain at each of those sides in pixels: a larger defect may be fainter."""
_DARKENING_PROBABILITY = 0.6
_TINT_PROBABILITY = 0.3
_TINT_DEVIATION = 0.1
_MAX_SHIFT = 2
_CONTRAST_DEVIATION = 0.08
_EXPOSURE_DEVIATION = 0.25
_ILLUMINATION_DEVIATION = 0.1
_LOCATION_GRID = 32, 32


def vary_image(pixels: Floats, rng: np.random.Generator, *, allow_flips: bool) -> Floats:
    """Return a copy of `pixels` with a small shift and other lighting, which is still good."""
    height, width, _ = pixels.shape
    top, left = rng.integers(2 * _MAX_SHIFT + 1, size=2)
    margins = (_MAX_SHIFT,) * 4
    padded = map_band_chunks(
        lambda chunk: cv2.copyMakeBorder(chunk, *margins, cv2.BORDER_REFLECT), pixels
    )
    varied = padded[top : top + height, left : left + width]
    if allow_flips and rng.random() < 0.5:
        varied = map_band_chunks(lambda chunk: cv2.flip(chunk, -1), varied)
    varied = varied + rng.normal(0, _CONTRAST_DEVIATION) * _measure_magnitude(pixels)
    illumination = _draw_noise((height, width), period=max(height, width), rng=rng)
    log_gains = _ILLUMINATION_DEVIATION * illumination + rng.normal(0, _EXPOSURE_DEVIATION)
    varied *= np.exp(log_gains)[..., None]
    return varied.clip(max=max(float(pixels.max()), 1.0))


def add_defects(pixels: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return a defective copy of `pixels`, and each pixel's squared change relative to the mean."""
    height, width, band_count = pixels.shape
    side = math.sqrt(height * width)
    sample = pixels[::4, ::4]
    is_colour = bool((sample != sample[..., :1]).any())
    value_range = min(float(sample.min()), 0.0), max(float(sample.max()), 1.0)
    defective = pixels.copy()
    for centre_y, centre_x in _draw_centres(pixels, rng):
        alteration: _Alteration = _shade
        if rng.random() < _CURVE_PROBABILITY:
            opacity = _draw_curve(side * _draw_log_uniform(rng, *_CURVE_LENGTHS), rng)
        else:
            diameter = _draw_log_uniform(rng, *_REGION_DIAMETERS)
            opacity = _draw_region(side * diameter, rng)
            if diameter > _MAX_SPOT_DIAMETER:
                alteration = _ALTERATIONS[rng.integers(len(_ALTERATIONS))]
        top = centre_y - opacity.shape[0] // 2
        left = centre_x - opacity.shape[1] // 2
        opacity = opacity[max(-top, 0) : height - top, max(-left, 0) : width - left]
        window = (
            slice(max(top, 0), max(top, 0) + opacity.shape[0]),
            slice(max(left, 0), max(left, 0) + opacity.shape[1]),
        )
        altered = alteration(pixels, window, rng)
        if is_colour and rng.random() < _TINT_PROBABILITY:
            altered = altered * np.asarray(rng.normal(1, _TINT_DEVIATION, band_count), np.float32)
        defective[window] += opacity[..., None] * (altered.clip(*value_range) - defective[window])
    magnitude = _measure_magnitude(pixels) or 1
    return defective, average_bands(np.square((defective - pixels) / magnitude))


def _draw_log_uniform(rng: np.random.Generator, min_value: float, max_value: float) -> float:
    return math.exp(rng.uniform(math.log(min_value), math.log(max_value)))


def _measure_magnitude(pixels: Floats) -> float:
    return float(abs(pixels[::8, ::8]).mean())


def _draw_centres(pixels: Floats, rng: np.random.Generator) -> list[list[int]]:
    """Return positions (y, x), half of them by local contrast, so that small parts get defects."""
    reduced = resize_map(average_bands(pixels[::2, ::2].copy()), _LOCATION_GRID)
    contrast = np.hypot(*np.gradient(reduced.astype(np.float64))).ravel()
    weights = contrast + (contrast.mean() or 1)
    indices = rng.choice(len(weights), _DEFECTS_PER_IMAGE, p=weights / weights.sum())
    cells = np.column_stack(np.unravel_index(indices, _LOCATION_GRID))
    fractions = (cells + rng.random(cells.shape)) / _LOCATION_GRID
    centres: list[list[int]] = (fractions * pixels.shape[:2]).astype(int).tolist()
    return centres


def _draw_noise(shape: tuple[int, ...], period: float, rng: np.random.Generator) -> Floats:
    """Return noise of about unit variance, interpolated between samples `period` pixels apart."""
    coarse_shape = int(shape[0] / period) + 2, int(shape[1] / period) + 2
    samples = rng.standard_normal(coarse_shape, np.float32)
    noise = cv2.resize(samples, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
    return np.asarray(noise, np.float32)


def _draw_curve(length: float, rng: np.random.Generator) -> Floats:
    """Return the opacity of a random walk."""
    curvatures = rng.normal(0, _draw_log_uniform(rng, 0.05, 0.5), _CURVE_SEGMENT_COUNT)
    angles = rng.uniform(0, 2 * np.pi) + curvatures.cumsum()
    steps = np.column_stack([np.cos(angles), np.sin(angles)]) * length / _CURVE_SEGMENT_COUNT
    points = steps.cumsum(axis=0)
    margin = 5
    vertices = (points - points.min(axis=0) + margin).astype(np.int32)
    opacity = np.zeros(vertices.max(axis=0)[::-1] + margin, np.float32)
    thickness = int(_draw_log_uniform(rng, 1, 5))
    cv2.polylines(opacity, [vertices], isClosed=False, color=1, thickness=thickness)
    return np.asarray(cv2.GaussianBlur(opacity, (0, 0), _draw_log_uniform(rng, 0.4, 1)), np.float32)


def _draw_region(diameter: float, rng: np.random.Generator) -> Floats:
    """Return the opacity of an irregular ellipse, whose outline may be sharp or soft."""
    elongation = _draw_log_uniform(rng, 0.6, 1.7)
    shape = int(diameter / elongation) + 4, int(diameter * elongation) + 4
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in shape)
    irregularity = abs(_draw_noise(shape, period=max(shape) / 3, rng=rng)) / 4
    depths = (1 - np.hypot(y[:, None], x) - irregularity) * diameter / 2
    opacity: Floats = (depths / _draw_log_uniform(rng, 0.7, max(1, diameter / 6))).clip(0, 1)
    return opacity


def _shade(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    patch = pixels[window]
    side = math.sqrt(patch.shape[0] * patch.shape[1])
    min_strength = float(np.interp(side, _SHADING_SIDES, _MIN_SHADING_STRENGTHS))
    strength = _draw_log_uniform(rng, min_strength, 4 * min_strength)
    if rng.random() < _DARKENING_PROBABILITY:
        return patch * math.exp(-strength)
    return patch + 0.4 * strength * (abs(patch) + _measure_magnitude(pixels))


def _flatten(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    patch = pixels[window]
    colour: Floats = patch[::4, ::4].mean(axis=(0, 1)) * _draw_log_uniform(rng, 0.5, 1.6)
    return patch + rng.uniform(0.3, 1) * (colour - patch)


def _blur(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    sigma = _draw_log_uniform(rng, 1, 4)
    blurred = map_band_chunks(lambda chunk: cv2.GaussianBlur(chunk, (0, 0), sigma), pixels[window])
    return blurred * _draw_log_uniform(rng, 0.8, 1.2)


def _add_noise(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    patch = pixels[window]
    noise = _draw_noise(patch.shape, period=_draw_log_uniform(rng, 1, 8), rng=rng)
    return patch + _draw_log_uniform(rng, 0.08, 0.3) * _measure_magnitude(pixels) * noise[..., None]


def _paste(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    y, x = np.indices(pixels[window].shape[:2], np.float32)
    similarity = _draw_log_uniform(rng, 0.6, 1.6) * np.exp(2j * np.pi * rng.random())
    points = similarity * (x + 1j * y) + complex(*rng.normal(0, 30, size=2))
    return _sample_pixels(pixels, window, points.imag, points.real)


def _deform(pixels: Floats, window: _Window, rng: np.random.Generator) -> Floats:
    shape = pixels[window].shape[:2]
    y, x = (indices + 5 * _draw_noise(shape, period=10, rng=rng) for indices in np.indices(shape))
    return _sample_pixels(pixels, window, y, x)


def _sample_pixels(pixels: Floats, window: _Window, y: Floats, x: Floats) -> Floats:
    """Interpolate `pixels` at the coordinates `y` and `x`, which are relative to `window`."""
    rows = (y + window[0].start).astype(np.float32)
    columns = (x + window[1].start).astype(np.float32)
    return map_band_chunks(
        lambda chunk: cv2.remap(
            chunk, columns, rows, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        ),
        pixels,
    )


_ALTERATIONS: tuple[_Alteration, ...] = _shade, _flatten, _blur, _add_noise, _paste, _deform
