"""Reads two matched images again, in colour and at high resolution, and compares every frame."""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from PIL import Image

from orderless._runtime.arrays import Floats
from orderless.io.images.reader import ImageLike, ImageReader, read_image
from orderless.io.images.rgba_frames import read_rgba_frames
from orderless.retrieval.copies import overlay
from orderless.retrieval.copies.agreement import is_plausible
from orderless.retrieval.copies.alignment import refine_transform
from orderless.retrieval.copies.candidates import Transform
from orderless.retrieval.copies.differences import (
    ContentMatch,
    Watermark,
    convert_to_luma,
    match_content,
)
from orderless.retrieval.copies.signatures import Signature, clip_overshoot

FRAME_TOLERANCE = 0.1
"""Within this distance of a map between whole images, that map is tried first."""

_MAX_AREA = 1500 * 1500
_READER = ImageReader(min_pixels=1, max_pixels=_MAX_AREA)
_WHITE = 255
_MIN_PEAK = 0.1
"""A darker image, such as 12 bits stored in 16, is scaled to the full range."""
_ALIGNMENT_SAMPLE_COUNT = 5000
_ALIGNMENT_SIDE = 250
"""The coarse level of alignment is blurred as if the image had sides of this length."""
_BORDER_WIDTH = 3


class Comparison(NamedTuple):
    """The result for a verified copy."""

    is_identical: bool
    similarity: float
    has_watermark: bool
    """Whether the copy has a mark that the reference lacks."""
    lacks_watermark: bool
    """Whether the reference has a mark that the copy lacks."""
    transform: Transform
    """From the unit square of the copy to that of the reference."""


class FrameReader:
    """An image whose pixels are read on first use. Only a still image is kept in memory."""

    def __init__(self, image: ImageLike, signature: Signature) -> None:
        self.image = image
        self.signature = signature
        self.is_layered = signature.is_transparent or signature.frame_count > 1

    def read_frames(self) -> Iterator[Floats]:
        """Yield grey, RGB or premultiplied RGBA arrays with three axes, from 0 to 255."""
        if not self.is_layered:
            yield self._still_pixels
            return
        for frame in read_rgba_frames(self.image):
            scale = min(1, math.sqrt(_MAX_AREA / (frame.width * frame.height)))
            size = math.ceil(frame.width * scale), math.ceil(frame.height * scale)
            resized = frame.convert("RGBa").resize(size, Image.Resampling.BICUBIC)
            pixels = np.asarray(resized, np.float32)
            yield pixels if self.signature.is_transparent else pixels[..., :3].copy()

    @cached_property
    def _still_pixels(self) -> Floats:
        pixels = _READER.read(self.image, colour=True)
        if (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all():
            pixels = pixels[..., :1]
        pixels = clip_overshoot(pixels)
        low = min(0.0, float(pixels.min()))
        high = float(pixels.max())
        if low == 0 and _MIN_PEAK < high <= 1:
            high = 1
        scaled: Floats = (pixels - low) / (high - low or 1) * np.float32(_WHITE)
        return scaled


def compare_images(
    copy: FrameReader, reference: FrameReader, transform: Transform, is_plain: bool
) -> Comparison | None:
    """Return None unless `copy` has the content of `reference` wherever they overlap.

    `transform` approximately maps the unit square of `copy` to that of `reference`. With
    `is_plain`, they have no common texture that would register them, and must match as wholes.
    """
    if copy.signature.frame_count != reference.signature.frame_count:
        return None
    if _is_identical(copy, reference):
        return Comparison(True, 1.0, False, False, np.eye(3))
    snapped = overlay.snap_to_frame(transform, FRAME_TOLERANCE)
    if snapped is not None and (comparison := _compare_frames(copy, reference, snapped, is_plain)):
        return comparison
    if is_plain:
        return None
    return _compare_frames(copy, reference, transform, is_plain, should_refine=True)


def _is_identical(first: FrameReader, second: FrameReader) -> bool:
    """Return whether all pixels are equal at full size."""
    if first.signature.digest != second.signature.digest:
        return False
    if first.is_layered:
        return all(a == b for a, b in zip_longest(*(_read_bytes(x.image) for x in (first, second))))
    return np.array_equal(
        read_image(first.image, colour=True), read_image(second.image, colour=True)
    )


def _read_bytes(image: ImageLike) -> Iterator[bytes]:
    return (frame.tobytes() for frame in read_rgba_frames(image))


def _compare_frames(
    copy: FrameReader,
    reference: FrameReader,
    transform: Transform,
    is_plain: bool,
    should_refine: bool = False,
) -> Comparison | None:
    matches = []
    for copy_frame, reference_frame in zip(
        copy.read_frames(), reference.read_frames(), strict=False
    ):
        for pair in _flatten_frames(copy_frame, reference_frame, transform):
            match, transform = _compare_pixels(*pair, transform, is_plain, should_refine)
            if match is None:
                return None
            matches.append(match)
    watermarks = {match.watermark for match in matches}
    # A mark on only some frames of an animation is content.
    if len(watermarks) != 1:
        return None
    return Comparison(
        is_identical=False,
        similarity=min(match.similarity for match in matches),
        has_watermark=Watermark.TARGET in watermarks,
        lacks_watermark=Watermark.SOURCE in watermarks,
        transform=transform,
    )


def _flatten_frames(
    first: Floats, second: Floats, transform: Transform
) -> list[tuple[Floats, Floats]]:
    """Return the pairs of opaque arrays, with equal channel counts, that must all match."""
    if first.shape[2] == second.shape[2] == 4:
        return [(_composite(first, level), _composite(second, level)) for level in (0, _WHITE)]
    if first.shape[2] != second.shape[2]:
        first, second = (x.repeat(3, axis=2) if x.shape[2] == 1 else x for x in (first, second))
    if first.shape[2] == 4:
        first = _composite(first, _estimate_background(first, second, transform))
    elif second.shape[2] == 4:
        inverse = overlay.invert_transform(transform)
        second = _composite(second, _estimate_background(second, first, inverse))
    return [(first, second)]


def _composite(layer: Floats, background: Floats | int) -> Floats:
    return np.asarray(layer[..., :3] + background * (1 - layer[..., 3:] / _WHITE), np.float32)


def _estimate_background(layer: Floats, flattened: Floats, transform: Transform) -> Floats:
    """Return the colour under `layer` that is nearest to `flattened`, by least squares."""
    transform = overlay.to_pixels(transform, layer.shape, flattened.shape)
    overlap = overlay.warp_mask(np.ones(flattened.shape[:2], bool), transform, layer.shape)
    remainder = overlay.warp_pixels(flattened, transform, layer.shape) - layer[..., :3]
    weights = (1 - layer[..., 3] / _WHITE) * overlap
    colour: Floats = np.tensordot(weights, remainder) / (np.square(weights).sum() + 1e-6)
    return colour


def _compare_pixels(
    target: Floats, source: Floats, transform: Transform, is_plain: bool, should_refine: bool
) -> tuple[ContentMatch | None, Transform]:
    """Compare at the lower resolution. Also return the map from `target` to `source`, refined."""
    pixel_transform = overlay.to_pixels(transform, target.shape, source.shape)
    is_swapped = abs(overlay.get_area_ratio(pixel_transform)) < 1
    if is_swapped:
        source, target = target, source
        pixel_transform = overlay.invert_transform(pixel_transform)
    overlap = np.ones(target.shape[:2], bool)
    if should_refine:
        pixel_transform, overlap = _register(
            convert_to_luma(source), convert_to_luma(target), pixel_transform
        )
    warped = overlay.warp_pixels(source, pixel_transform, target.shape).reshape(target.shape)
    if is_swapped:
        match = match_content(target, warped, overlap, is_plain)
    else:
        match = match_content(warped, target, overlap, is_plain)
    transform = overlay.to_unit_squares(pixel_transform, target.shape, source.shape)
    return match, overlay.invert_transform(transform) if is_swapped else transform


def _register(
    source: Floats, target: Floats, transform: Transform
) -> tuple[Transform, overlay.Mask]:
    """Return the refined map from `target` to `source`, and where both have content."""
    may_have_fill = overlay.is_oblique(transform)
    source_mask = overlay.get_content_mask(source, may_have_fill)
    target_mask = overlay.get_content_mask(target, may_have_fill)

    def find_overlap(transform: Transform) -> overlay.Mask:
        overlap = target_mask & overlay.warp_mask(source_mask, transform, target.shape)
        # Resampling has blended each image's border with whatever lay beyond it.
        return overlay.erode_mask(overlap, _BORDER_WIDTH)

    warped = overlay.warp_pixels(source, transform, target.shape)
    warped[~find_overlap(transform)] = np.nan
    step = math.isqrt(target.size // _ALIGNMENT_SAMPLE_COUNT) + 1
    coarse_sigma = math.sqrt(target.size) / _ALIGNMENT_SIDE
    correction = np.eye(3)
    for sigma in (coarse_sigma, 1.0) if coarse_sigma > 2 else (1.0,):
        blurred_source = overlay.blur_pixels(warped, sigma)
        blurred_target = overlay.blur_pixels(target, sigma)
        correction, _ = refine_transform(blurred_source, blurred_target, correction, step, -1.0)
    if is_plausible(correction):
        transform = transform @ correction
    return transform, find_overlap(transform)
