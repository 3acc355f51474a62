"""An image's signature: all that the detector keeps of it, from one small decoding."""

import hashlib
from typing import NamedTuple

import numpy as np
from PIL import Image

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats
from orderless.io.images.decoded import Projection
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.io.images.rgba_frames import read_rgba_frames
from orderless.retrieval.copies.features import (
    MAX_THUMBNAIL_SIDE,
    Frames,
    Hashes,
    Thumbnail,
    extract_features,
)

THUMBNAIL_AREA = 112 * 112
_MIN_THUMBNAIL_SIDE = 4
_MAX_OVERSHOOT = 0.3
_BACKGROUND_LEVELS = 0, 128, 255
"""A copy that was flattened on any colour resembles the view on one of these."""


class View(NamedTuple):
    """A grey thumbnail, stretched to the range from 0 to 255, and its features."""

    thumbnail: Thumbnail
    frames: Frames
    hashes: Hashes


class Signature(NamedTuple):
    """The summary of one image."""

    shape: tuple[int, int]
    """The image's (height, width)."""
    frame_count: int
    is_transparent: bool
    digest: bytes
    """Equal for images of equal shape whose views were equal before they were stretched."""
    views: tuple[View, ...]
    """All of one shape. An animation or a transparent image has several."""


def compute_signature(image: ImageLike, projection: Projection | None = None) -> Signature:
    """Read `image`, and return its signature."""
    reader = ImageReader(min_pixels=1, max_pixels=THUMBNAIL_AREA, projection=projection)
    pixels, shape = reader.read_with_shape(image, colour=False)
    planes = [pixels]
    # Premultiplied grey and opacity, summed over the frames.
    layer_sums = np.zeros((*pixels.shape, 2), np.float32)
    frame_count = 0
    is_transparent = False
    for frame in read_rgba_frames(image):
        frame_count += 1
        is_transparent |= frame.getchannel("A").getextrema() != (255, 255)
        layers = frame.convert("LA").convert("La")
        layer_sums += np.asarray(layers.resize(pixels.shape[::-1], Image.Resampling.BICUBIC))
    if is_transparent or frame_count > 1:
        grey, opacity = np.moveaxis(layer_sums / frame_count, 2, 0)
        levels = _BACKGROUND_LEVELS if is_transparent else (0,)
        planes += [grey + level * (1 - opacity / 255) for level in levels]
    digest = hashlib.sha256(repr(shape).encode())
    for plane in planes:
        digest.update(plane.tobytes())
    views = tuple(map(_make_view, planes))
    return Signature(shape, max(1, frame_count), is_transparent, digest.digest(), views)


def clip_overshoot(pixels: Floats) -> Floats:
    """Clip `pixels` to the range from 0 to 1, unless they exceed it by more than resampling can."""
    has_unit_range = pixels.min() > -_MAX_OVERSHOOT and pixels.max() < 1 + _MAX_OVERSHOOT
    return pixels.clip(0, 1) if has_unit_range else pixels


def _make_view(pixels: Floats) -> View:
    row_step, column_step = (1 + side // MAX_THUMBNAIL_SIDE for side in pixels.shape)
    pixels = pixels[::row_step, ::column_step]
    for axis, side in enumerate(pixels.shape):
        if side < _MIN_THUMBNAIL_SIDE:
            pixels = pixels.repeat(_MIN_THUMBNAIL_SIDE, axis)
    thumbnail = _stretch_to_bytes(np.ascontiguousarray(clip_overshoot(pixels), np.float32))
    return View(thumbnail, *extract_features(thumbnail))


@kernel
def _stretch_to_bytes(pixels: Floats) -> Thumbnail:
    """Map the minimum to 0 and the maximum to 255. A constant image becomes 0."""
    values = pixels.ravel()
    low = np.float64(values.min())
    high = np.float64(values.max())
    # Resampling a constant image leaves rounding errors.
    gain = 255 / (high - low) if high - low > 1e-6 * abs(high) else 0.0
    result = np.empty(len(values), np.uint8)
    for index in range(len(values)):
        result[index] = np.uint8((values[index] - low) * gain + 0.5)
    return result.reshape(pixels.shape)
