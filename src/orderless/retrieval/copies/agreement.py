"""Registers two thumbnails, and measures how much of their texture agrees.

Edges do not discriminate, because unrelated lines and circles also align. So the difference of the
thumbnails is compared with their *texture*: the local gradient energy in its weakest direction.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
lazy import cv2

from orderless._runtime.arrays import Floats
from orderless.retrieval.copies import overlay
from orderless.retrieval.copies.alignment import refine_transform
from orderless.retrieval.copies.candidates import Transform
from orderless.retrieval.copies.features import MIN_KEYPOINT_AREA, Thumbnail, blur_image

MIN_LARGER_OVERLAP = 0.5
MIN_SMALLER_OVERLAP = 0.1

_MAX_AREA_RATIO = 30
_MAX_ANISOTROPY = 4
_MAX_RIGID_ANISOTROPY = 1.025
_MAX_FRAME_OFFSET = 0.01
_MIN_DEFORMED_AREA = 2000
_MIN_CORRELATION = 0.8
_MIN_TINY_CORRELATION = 0.995
"""For thumbnails without keypoints, which are compared without refinement."""
_ALIGNMENT_SIGMA = 1.0
_ALIGNMENT_SAMPLE_COUNT = 1200
_DETAIL_SIGMA = 0.8
_WINDOW_SIDE = 9
_NOISE_ENERGY = 0.1
_STRONG_TEXTURE_RATIO = 10
_CONFLICT_ENERGY = 10
_CONFLICT_RATIO = 0.3


class Agreement(NamedTuple):
    """How well two registered thumbnails agree."""

    transform: Transform
    """From the unit square of the first image to that of the second."""
    coverages: tuple[float, float]
    """The fraction of each image's content that the other shows."""
    correlation: float
    texture_fraction: float
    """Among the pixels with texture or a difference, the fraction where the texture is larger."""
    strong_area: int
    """The number of pixels where it is ten times as large."""
    conflict_fraction: float
    """The fraction of the overlap where the detail is clearly different."""
    is_deformed: bool
    """Whether the transform stretches or shears, other than by mapping one frame to the other."""

    def has_common_texture(self, levels: Iterable[tuple[float, int]]) -> bool:
        """Return whether `texture_fraction` and `strong_area` both reach one pair of `levels`."""
        # An affine deformation can fit one smooth outline to another.
        if self.is_deformed and self.strong_area < _MIN_DEFORMED_AREA:
            return False
        return any(
            self.texture_fraction >= min_fraction and self.strong_area >= min_area
            for min_fraction, min_area in levels
        )


def compare_thumbnails(
    first: Thumbnail, second: Thumbnail, transform: Transform
) -> Agreement | None:
    """Refine `transform` from `first` to `second`. Return None if they cannot be registered."""
    if not is_plausible(transform):
        return None
    # The thumbnail with the higher resolution is the source, which is warped to the other.
    is_swapped = abs(overlay.get_area_ratio(transform)) < 1
    if is_swapped:
        first, second = second, first
        transform = overlay.invert_transform(transform)
    target = first.astype(np.float32)
    source = second.astype(np.float32)
    may_have_fill = overlay.is_oblique(transform)
    target_mask = overlay.get_content_mask(target, may_have_fill)
    source_mask = overlay.get_content_mask(source, may_have_fill)
    if source.size < MIN_KEYPOINT_AREA:
        correlation = cv2.computeECC(overlay.warp_pixels(source, transform, target.shape), target)
        min_correlation = _MIN_TINY_CORRELATION
    else:
        scale = math.sqrt(abs(overlay.get_area_ratio(transform)))
        transform, correlation = refine_transform(
            _prepare_alignment(source, source_mask, _ALIGNMENT_SIGMA * scale),
            _prepare_alignment(target, target_mask, _ALIGNMENT_SIGMA),
            transform,
            max(1, math.isqrt(target.size // _ALIGNMENT_SAMPLE_COUNT)),
            _MIN_CORRELATION,
        )
        min_correlation = _MIN_CORRELATION
    if not (correlation >= min_correlation and is_plausible(transform)):
        return None
    overlap = target_mask & overlay.warp_mask(source_mask, transform, target.shape)
    overlap_area = int(np.count_nonzero(overlap))
    target_area = int(np.count_nonzero(target_mask))
    source_area = int(np.count_nonzero(source_mask)) / abs(overlay.get_area_ratio(transform))
    coverages = overlap_area / target_area, min(1.0, overlap_area / source_area)
    if max(coverages) < MIN_LARGER_OVERLAP or min(coverages) < MIN_SMALLER_OVERLAP:
        return None
    warped = overlay.warp_pixels(source, transform, target.shape)
    measures = _measure_texture(warped, target, overlay.erode_mask(overlap))
    is_rigid = _has_anisotropy_below(transform, _MAX_RIGID_ANISOTROPY)
    transform = overlay.to_unit_squares(transform, target.shape, source.shape)
    is_deformed = not is_rigid and overlay.snap_to_frame(transform, _MAX_FRAME_OFFSET) is None
    if is_swapped:
        transform = overlay.invert_transform(transform)
        coverages = coverages[::-1]
    return Agreement(transform, coverages, correlation, *measures, is_deformed)


def is_plausible(transform: Transform) -> bool:
    """Return whether the scale and the stretch of `transform` are within their limits."""
    has_valid_scale = 1 / _MAX_AREA_RATIO < abs(overlay.get_area_ratio(transform)) < _MAX_AREA_RATIO
    return has_valid_scale and _has_anisotropy_below(transform, _MAX_ANISOTROPY)


def _has_anisotropy_below(transform: Transform, max_ratio: float) -> bool:
    """Return whether the ratio of the singular values of `transform` is below `max_ratio`."""
    (a, b, _), (c, d, _), _ = transform.tolist()
    return bool(a * a + b * b + c * c + d * d < (max_ratio + 1 / max_ratio) * abs(a * d - b * c))


def _prepare_alignment(pixels: Floats, mask: overlay.Mask, sigma: float) -> Floats:
    """Blur `pixels`, with NaN wherever those outside `mask` contribute."""
    blurred = blur_image(pixels, sigma)
    if not mask.all():
        blurred[~overlay.erode_mask(mask, math.ceil(2 * sigma))] = np.nan
    return blurred


def _measure_texture(
    source: Floats, target: Floats, mask: overlay.Mask
) -> tuple[float, int, float]:
    """Return `texture_fraction`, `strong_area` and `conflict_fraction`."""
    source, target = overlay.match_tones(source, target, mask)
    detail = overlay.measure_detail(source, target, _DETAIL_SIGMA, _WINDOW_SIDE)
    # OpenCV halves each gradient.
    texture = 4 * cv2.cornerMinEigenVal(detail.mean, _WINDOW_SIDE, ksize=3)[mask]
    residual = detail.residual[mask]
    energy = (detail.source + detail.target)[mask]
    active_area = np.count_nonzero(np.maximum(texture, residual) > _NOISE_ENERGY)
    matched_area = np.count_nonzero(texture > np.maximum(residual, _NOISE_ENERGY))
    strong_area = np.count_nonzero(texture > _STRONG_TEXTURE_RATIO * residual + _NOISE_ENERGY)
    conflict_area = np.count_nonzero(residual > _CONFLICT_ENERGY + _CONFLICT_RATIO * energy)
    texture_fraction = float(matched_area / max(1, int(active_area)))
    return texture_fraction, int(strong_area), float(conflict_area / max(1, len(residual)))
