"""Decides whether two registered images differ in content anywhere.

The tolerance for a local difference follows the pair's typical difference, within limits. So two
screenshots may not differ in one digit, while a strongly compressed copy may be noisy everywhere.
"""

from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import cv2

from orderless._runtime.arrays import Floats
from orderless.retrieval.copies.overlay import (
    Detail,
    Mask,
    blur_pixels,
    match_tones,
    measure_detail,
)

_DETAIL_SIGMA = 1.0
_WINDOW_SIDE = 5
_SAMPLE_COUNT = 5000
_TYPICAL_QUANTILE = 0.9
_TOLERANCE_FACTOR = 8
_NOISE_LIMITS = 6, 30
"""Of the tolerated residual energy where there is no detail, in squared grey levels."""
_RATIO_LIMITS = 0.03, 0.25
"""Of the tolerated residual energy, relative to the energy of the detail."""
_ALIASING_RATIO_LIMITS = 0.012, 0.2
_MAX_SPARSE_FRACTION = 0.25
_MAX_OUTLINE_RATIO = 0.12
_MAX_PLAIN_NOISE = 6
_MAX_PLAIN_RATIO = 0.04
_MIN_DETAIL_ENERGY = 20
_COLOUR_CELL_SIDE = 4
_COLOUR_SIGMA = 1.2
_MAX_COLOUR_DIFFERENCE = 26
_MAX_MEAN_TINT = 5
_MAX_CONTRAST_RATIO = 3
_MAX_PLAIN_SHIFT = 40
_MAX_WATERMARK_FRACTION = 0.06
_WATERMARK_MARGIN = 0.2
_MIN_WATERMARK_ENERGY_RATIO = 1.4
_MIN_ONE_SIDED_FRACTION = 0.8
_MIN_COVERED_AREA = 30
_MIN_BLEND_CORRELATION = 0.75
_BACKGROUND_BIN_WIDTH = 4
_BLANK_ENERGY = 0.02
_MAX_BLANK_FRACTION = 0.4


class Watermark(Enum):
    """Which of two images has a mark that the other lacks."""

    NEITHER = 0
    SOURCE = 1
    TARGET = 2


class ContentMatch(NamedTuple):
    """The result for two images with the same content."""

    similarity: float
    watermark: Watermark


def match_content(
    source: Floats, target: Floats, mask: Mask, is_plain: bool
) -> ContentMatch | None:
    """Compare two arrays of shape (height, width, 1 or 3) in `mask`. Return None if they differ.

    `is_plain` lowers the tolerances, for images without the texture that would identify them.
    """
    indices = np.flatnonzero(mask)
    if not len(indices):
        return None
    sample = indices[:: len(indices) // _SAMPLE_COUNT | 1]
    if not _has_similar_tones(source, target, sample, is_plain):
        return None
    source, target = match_tones(source, target, mask)
    source_grey = convert_to_luma(source)
    target_grey = convert_to_luma(target)
    detail = measure_detail(source_grey, target_grey, _DETAIL_SIGMA, _WINDOW_SIDE)
    sample_energy = detail.source.flat[sample] + detail.target.flat[sample]
    # Similar outlines on a blank background differ no more than noisy copies do.
    is_sparse = (sample_energy > _MIN_DETAIL_ENERGY).mean() < _MAX_SPARSE_FRACTION
    is_outline = is_sparse and _is_document(target_grey.flat[sample], sample_energy)
    if not (is_plain or is_outline) and _is_aliased(detail, sample):
        detail = measure_detail(source_grey, target_grey, 2 * _DETAIL_SIGMA, 2 * _WINDOW_SIDE + 1)
    energy = detail.source + detail.target
    noise, ratio = _estimate_tolerances(detail.residual, energy, mask, sample)
    if is_outline:
        ratio = min(ratio, _MAX_OUTLINE_RATIO)
    if is_plain:
        noise = min(noise, _MAX_PLAIN_NOISE)
        ratio = min(ratio, _MAX_PLAIN_RATIO)
    colour_differences, mean_tint = _compare_colours(source - target)
    if mean_tint * mask.size / len(indices) > _MAX_MEAN_TINT:
        return None
    differences = mask & (colour_differences | (detail.residual > noise + ratio * energy))
    watermark = Watermark.NEITHER
    if differences.any():
        if is_plain or _is_document(target_grey.flat[sample], energy.flat[sample]):
            return None
        watermark = _identify_watermark(source_grey, target_grey, detail, differences, len(indices))
        if watermark is Watermark.NEITHER:
            return None
    squared_error = float(np.square(source_grey - target_grey)[mask].mean())
    variance = float(source_grey[mask].var() + target_grey[mask].var())
    return ContentMatch(max(0.0, 1 - squared_error / (variance + 1)), watermark)


def convert_to_luma(pixels: Floats) -> Floats:
    """Convert shape (height, width, 1 or 3) to (height, width)."""
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))


def _has_similar_tones(
    source: Floats, target: Floats, sample: NDArray[np.intp], is_plain: bool
) -> bool:
    """Return whether the change in tone is small enough to be an adjustment of brightness."""
    values = [pixels.reshape(-1, pixels.shape[2])[sample] for pixels in (source, target)]
    low_contrast, high_contrast = sorted(float(value.std()) + 1 for value in values)
    is_shifted = is_plain and abs(values[0].mean() - values[1].mean()) > _MAX_PLAIN_SHIFT
    return high_contrast < _MAX_CONTRAST_RATIO * low_contrast and not is_shifted


def _is_aliased(detail: Detail, sample: NDArray[np.intp]) -> bool:
    """Return whether most fine detail differs slightly, as after resizing without a filter."""
    energy = detail.source.flat[sample] + detail.target.flat[sample]
    has_detail = energy > _MIN_DETAIL_ENERGY
    ratios = detail.residual.flat[sample][has_detail] / energy[has_detail]
    min_ratio, max_ratio = _ALIASING_RATIO_LIMITS
    return bool(len(ratios) and min_ratio < np.median(ratios) < max_ratio)


def _estimate_tolerances(
    residual: Floats, energy: Floats, mask: Mask, sample: NDArray[np.intp]
) -> tuple[float, float]:
    """Return the absolute and the relative part of the tolerated residual energy."""
    has_detail = mask & (energy > _MIN_DETAIL_ENERGY)
    typical_noise = _compute_typical_value(residual.flat[sample])
    typical_ratio = _compute_typical_value(residual[has_detail] / energy[has_detail])
    noise = min(max(_TOLERANCE_FACTOR * typical_noise, _NOISE_LIMITS[0]), _NOISE_LIMITS[1])
    ratio = min(max(_TOLERANCE_FACTOR * typical_ratio, _RATIO_LIMITS[0]), _RATIO_LIMITS[1])
    return noise, ratio


def _compute_typical_value(values: Floats) -> float:
    rank = int(_TYPICAL_QUANTILE * len(values))
    return float(np.partition(values, rank)[rank]) if len(values) else 0.0


def _compare_colours(difference: Floats) -> tuple[Mask, float]:
    """Return where the local mean of `difference` is large, and the mean difference in chroma."""
    height, width, channel_count = difference.shape
    coarse_size = -(-width // _COLOUR_CELL_SIDE), -(-height // _COLOUR_CELL_SIDE)
    coarse = np.asarray(
        cv2.resize(difference, coarse_size, interpolation=cv2.INTER_AREA), np.float32
    )
    coarse = blur_pixels(coarse, _COLOUR_SIGMA).reshape(*coarse.shape[:2], channel_count)
    channels = np.moveaxis(coarse, 2, 0).copy()
    is_large = np.abs(channels).max(axis=0) > _MAX_COLOUR_DIFFERENCE
    mask = cv2.resize(is_large.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    return mask.view(bool), float(np.abs(channels - channels.mean(axis=0)).mean())


def _is_document(grey: Floats, energy: Floats) -> bool:
    """Return whether much of a sample of pixels is blank, so that any added mark is content."""
    background_count = np.bincount((grey + 0.5).astype(np.intp) // _BACKGROUND_BIN_WIDTH).max()
    blank_count = np.count_nonzero(energy < _BLANK_ENERGY)
    return bool(max(background_count, blank_count) > _MAX_BLANK_FRACTION * len(grey))


def _identify_watermark(
    source: Floats, target: Floats, detail: Detail, differences: Mask, overlap_area: int
) -> Watermark:
    """Return which image has a watermark that explains all `differences`, if either has.

    A watermark fits in one small box. It is translucent, or adds detail near the border.
    """
    height, width = differences.shape
    left, top, box_width, box_height = cv2.boundingRect(differences.view(np.uint8))
    if box_width * box_height > _MAX_WATERMARK_FRACTION * overlap_area:
        return Watermark.NEITHER
    centre = (left + box_width / 2) / width, (top + box_height / 2) / height
    if min(centre) < _WATERMARK_MARGIN or max(centre) > 1 - _WATERMARK_MARGIN:
        source_energy = detail.source[differences].sum()
        target_energy = detail.target[differences].sum()
        if source_energy > _MIN_WATERMARK_ENERGY_RATIO * target_energy:
            return Watermark.SOURCE
        if target_energy > _MIN_WATERMARK_ENERGY_RATIO * source_energy:
            return Watermark.TARGET
    return _identify_translucent_mark(source[differences], target[differences])


def _identify_translucent_mark(source: Floats, target: Floats) -> Watermark:
    """Return which pixels are the others blended with one grey level, if either are."""
    change = source - target
    is_one_sided = abs(change.sum()) > _MIN_ONE_SIDED_FRACTION * np.abs(change).sum()
    is_covered = np.abs(change) >= np.abs(change).max() / 2
    if not is_one_sided or np.count_nonzero(is_covered) < _MIN_COVERED_AREA:
        return Watermark.NEITHER
    (source_variance, covariance), (_, target_variance) = np.cov(
        source[is_covered], target[is_covered]
    )
    if covariance <= _MIN_BLEND_CORRELATION * np.sqrt(source_variance * target_variance):
        return Watermark.NEITHER
    return Watermark.SOURCE if source_variance < target_variance else Watermark.TARGET
