"""Reads and checks good images, and finds the copies and outliers that distort the threshold."""

import logging
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orderless._numerics.grouping import Groups, factorize_values, hash_array
from orderless._runtime.errors import DataError, ImageError
from orderless.io.images.batches import get_image_name, map_images, unwrap_results
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.reader import ImageReader
from orderless.models.anomaly.training import FOLD_COUNT
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput
lazy from orderless.retrieval.copies.grouping import group_copies

_LOGGER = logging.getLogger(__name__)

_MIN_REMAINING_COUNT = 10
_MIN_REMAINING_FRACTION = 0.25
"""A group of copies can be held out if the other images reach this count or this fraction."""
_MIN_OUTLIER_SAMPLE_SIZE = 8
_OUTLIER_RANGE_FACTOR = 5
"""An outlier exceeds the upper quartile by this many interquartile ranges."""
_MAX_NAMED_IMAGES = 5
_BLANK_TOLERANCE = 1e-5
"""Resampling a constant image leaves rounding errors."""


def check_single_class(labels: ArrayLike | None, image_count: int) -> None:
    """Raise `DataError` unless `labels` is None, or has `image_count` equal values."""
    if labels is None:
        return
    if np.shape(labels) != (image_count,):
        raise DataError(f"labels must have shape ({image_count},), not {np.shape(labels)}")
    if len(classes := sorted(set(map(str, np.asarray(labels).tolist())))) > 1:
        raise DataError(
            f"anomaly detection trains on good images alone, but labels has {len(classes)} "
            f"classes, such as {classes[0]!r} and {classes[1]!r}"
        )


def read_bands(reader: ImageReader, image: ImageInput) -> MaskedPixels:
    """Return the pixels of `image`, of shape (height, width, bands), and their mask."""
    if isinstance(image, LocalFeatures):
        raise ImageError("features", "anomaly detection needs pixels")
    return reader.read_masked(image, "bands")


def find_blank_images(images: Sequence[ImageInput], reader: ImageReader) -> NDArray[np.bool_]:
    """Return true for each image of a single colour, and log that those are excluded."""
    results = map_images(partial(_is_blank, reader), images, "Checking images", allow_cluster=True)
    is_blank = np.array(list(unwrap_results(results)))
    if is_blank.all():
        raise DataError("the training images are blank: each has a single colour")
    if indices := np.flatnonzero(is_blank).tolist():
        names = _format_image_names(images, indices)
        _LOGGER.warning(f"Excluded {len(indices)} blank training image(s): {names}")
    return is_blank


def group_good_copies(
    images: Sequence[ImageInput], reader: ImageReader, *, detect_copies: bool
) -> Groups:
    """Return the groups of copies, or only of identical images if `detect_copies` is false.

    `group_copies` also matches distinct parts that are made and photographed precisely enough. So
    its result is not used if it merges nearly all images.
    """
    if detect_copies:
        copy_groups = group_copies(images)
        if _can_hold_out(copy_groups):
            return copy_groups
    results = map_images(partial(_hash_image, reader), images, "Hashing images", allow_cluster=True)
    identical_groups = factorize_values(unwrap_results(results))
    if detect_copies and copy_groups.max() < identical_groups.max():
        _LOGGER.warning(
            f"The {len(images)} good images are too similar to separate copies from distinct "
            "parts, so only identical images are grouped. If some show the same part, give "
            "groups, or the false-alarm rate will be higher than stated."
        )
    return identical_groups


def find_first_members(groups: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return true at the first occurrence of each value of `groups`."""
    is_first = np.zeros(len(groups), bool)
    is_first[np.unique(groups, return_index=True)[1]] = True
    return is_first


def log_outliers(
    images: Sequence[ImageInput], indices: Sequence[int], scores: NDArray[np.float64]
) -> None:
    """Log a warning that names the `images` at `indices` whose held-out `scores` are extreme."""
    if len(scores) < _MIN_OUTLIER_SAMPLE_SIZE:
        return
    lower_quartile, upper_quartile = np.quantile(scores, [0.25, 0.75])
    max_score = upper_quartile + _OUTLIER_RANGE_FACTOR * (upper_quartile - lower_quartile)
    outliers = [indices[rank] for rank in np.argsort(-scores) if scores[rank] > max_score]
    if outliers:
        _LOGGER.warning(
            f"{len(outliers)} training image(s) score far above the others, which can raise the "
            f"threshold. Remove any that are not good: {_format_image_names(images, outliers)}"
        )


def _format_image_names(images: Sequence[ImageInput], indices: Sequence[int]) -> str:
    names = [get_image_name(images[index], f"images[{index}]") for index in indices]
    return ", ".join(names[:_MAX_NAMED_IMAGES]) + (", …" if names[_MAX_NAMED_IMAGES:] else "")


def _is_blank(reader: ImageReader, image: ImageInput) -> bool:
    pixels = read_bands(reader, image).pixels
    return all(
        np.allclose(sample, pixels[0, 0], rtol=_BLANK_TOLERANCE, atol=0)
        for sample in (pixels[len(pixels) // 2], pixels)  # One row rejects most images.
    )


def _can_hold_out(groups: Groups) -> bool:
    """Return whether each fold gets a group, and enough images remain without the largest."""
    sizes = np.bincount(groups)
    min_count = min(_MIN_REMAINING_COUNT, _MIN_REMAINING_FRACTION * len(groups))
    return len(sizes) >= FOLD_COUNT and bool(len(groups) - sizes.max() >= min_count)


def _hash_image(reader: ImageReader, image: ImageInput) -> bytes:
    return hash_array(read_bands(reader, image).pixels)
