"""Maps an image to the training frame, and describes it as a grid of cells."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import cv2

from orderless._numerics.panels import cache_per_array
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import SettingError
from orderless.io.images.band_chunks import average_bands, map_band_chunks, resize_bands
from orderless.io.images.batches import map_images, unwrap_results
from orderless.io.images.masks import Mask, MaskedPixels
from orderless.models.anomaly.layout import Frame
from orderless.models.anomaly.registration import (
    Pose,
    Template,
    make_thumbnail,
    scale_pose,
    warp_to_template,
)
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.transforms import apply_transforms
from orderless.stages.protocols import DescriptorTransform, Extractor

_MIN_VALID_FRACTION = 0.9
_MASK_MARGIN_PIXELS = 12
"""A mask changes the filter responses around it. Other layouts allow for that by position."""
_TRANSFORM_SAMPLE_SIZE = 30_000

_get_template = cache_per_array(Template)


class Cells(NamedTuple):
    """The descriptors of an image, on a grid that covers it."""

    descriptors: Floats
    """Shape (rows, columns, d)."""
    mask: Mask
    """Shape (rows, columns), true where a cell is valid."""


class FramedImage(NamedTuple):
    """An image in the training frame."""

    pixels: Floats
    mask: Mask | None
    pose: Pose | None
    """Maps the frame to the source. None unless the layout is rotating."""
    source_shape: tuple[int, int]


def map_to_frame(image: MaskedPixels, frame: Frame) -> FramedImage:
    """Resize and register `image`. A texture keeps its scale, as do rotating crops of any size."""
    pixels, mask = image
    if frame.layout == "aligned":
        pixels = resize_bands(pixels, frame.shape)
    elif frame.layout == "rotating" and frame.is_size_fixed:
        # The aspect ratio is kept, because registration cannot undo a stretch.
        scale = math.sqrt(math.prod(frame.shape) / math.prod(pixels.shape[:2]))
        height, width = (max(1, round(scale * side)) for side in pixels.shape[:2])
        pixels = resize_bands(pixels, (height, width))
    source_shape = pixels.shape[0], pixels.shape[1]
    if frame.template is None:
        return FramedImage(pixels, mask, None, source_shape)
    thumbnail = make_thumbnail(pixels, frame.reduction)
    pose = scale_pose(_get_template(frame.template).find_pose(thumbnail), frame.reduction)
    registered = map_band_chunks(
        lambda chunk: warp_to_template(chunk, pose, frame.shape, replicate_border=True), pixels
    )
    weights = np.ones(source_shape, np.float32)
    if mask is not None:
        is_invalid = resize_map(mask.astype(np.float32), source_shape) < 0.5
        weights[dilate_mask(is_invalid, _MASK_MARGIN_PIXELS)] = 0
    weights = warp_to_template(weights, pose, frame.shape)
    return FramedImage(registered, weights > 0.5, pose, source_shape)


def map_to_source(scores: Floats, mask: Mask, image: FramedImage, shape: tuple[int, int]) -> Floats:
    """Interpolate the valid cell `scores` over the source image at `shape`, with NaN elsewhere."""

    def resample(plane: Floats) -> Floats:
        if image.pose is not None:
            inverse_pose = np.linalg.inv(image.pose).astype(np.float64)
            plane = resize_map(plane, image.pixels.shape)
            plane = warp_to_template(plane, inverse_pose, image.source_shape)
        return resize_map(plane, shape)

    weights = resample(mask.astype(np.float32))
    weights[weights < 0.5] = np.nan
    defect_map = resample(np.where(mask, scores, np.float32(0)))
    defect_map /= weights
    return defect_map


def fit_transforms(
    extractor: Extractor,
    transforms: Sequence[DescriptorTransform],
    images: Sequence[FramedImage],
    rng: np.random.Generator,
) -> list[Cells]:
    """Fit `transforms` in place on a sample of the valid cells, and return each image's cells."""
    all_pixels = [image.pixels for image in images]
    results = map_images(partial(extract_features, extractor), all_pixels, "Extracting features")
    pairs = list(zip(unwrap_results(results), images, strict=True))
    quota = _TRANSFORM_SAMPLE_SIZE // len(images) + 1
    sample = []
    for features, image in pairs:
        valid_rows = np.flatnonzero(arrange_cells(features, [], image.mask).mask)
        sample.append(features.take(rng.permutation(valid_rows)[:quota]))
    for transform in transforms:
        sample = transform.fit_transform(sample)
    return [arrange_cells(features, transforms, image.mask) for features, image in pairs]


def extract_features(extractor: Extractor, pixels: Floats) -> LocalFeatures:
    """Return the features of `pixels`, of shape (height, width, bands), also the masked ones."""
    return extractor.describe(pixels if extractor.colour else average_bands(pixels))


def arrange_cells(
    features: LocalFeatures, transforms: Sequence[DescriptorTransform], mask: Mask | None
) -> Cells:
    """Apply the fitted `transforms` to `features`, and arrange them in their grid."""
    shape = _find_grid_shape(features)
    descriptors = apply_transforms(transforms, features).descriptors.reshape(*shape, -1)
    if mask is None:
        return Cells(descriptors, np.ones(shape, bool))
    return Cells(descriptors, resize_map(mask.astype(np.float32), shape) >= _MIN_VALID_FRACTION)


def resize_map(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the 2-D `values` at `shape`: averaged if it is smaller, and else interpolated."""
    is_reduced = shape[0] * shape[1] < values.size
    interpolation = cv2.INTER_AREA if is_reduced else cv2.INTER_LINEAR
    resized = cv2.resize(values, (shape[1], shape[0]), interpolation=interpolation)
    return np.asarray(resized, np.float32)


def blur_map(values: Floats, mask: Mask, sigma: float) -> Floats:
    """Return the Gaussian-weighted mean of the 2-D `values` where `mask` is true."""
    weights = mask.astype(np.float32)
    sums = cv2.GaussianBlur(values * weights, (0, 0), sigma)
    totals = np.maximum(cv2.GaussianBlur(weights, (0, 0), sigma), np.finfo(np.float32).tiny)
    return np.asarray(sums / totals, np.float32)


def dilate_mask(mask: Mask, radius: int) -> Mask:
    """Return true within `radius` rows and columns of a true element."""
    window = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), window), bool)


def resample_grid[Values: np.ndarray](values: Values, shape: tuple[int, ...]) -> Values:
    """Return the nearest of `values` for each cell of a grid of `shape` over the same image."""
    if values.shape[:2] == shape[:2]:
        return values
    rows, columns = (
        np.linspace(0, size - 1, count).round().astype(int)
        for size, count in zip(values.shape[:2], shape[:2], strict=True)
    )
    return values.take(rows, axis=0).take(columns, axis=1)  # type: ignore[return-value]


def _find_grid_shape(features: LocalFeatures) -> tuple[int, int]:
    """Return (rows, columns), or raise `SettingError` unless the features tile their image."""
    if features.positions is not None and features.image_shape is not None and len(features):
        x, y = features.positions.T
        column_count = int(np.count_nonzero(y == y[0]))
        row_count = len(features) // column_count
        rows, columns = np.divmod(np.arange(len(features)), column_count)
        height, width = features.image_shape
        row_errors = abs((y + 0.5) * row_count / height - rows - 0.5)
        column_errors = abs((x + 0.5) * column_count / width - columns - 0.5)
        is_complete = row_count * column_count == len(features)
        if is_complete and max(row_errors.max(), column_errors.max()) <= 1:
            return row_count, column_count
    raise SettingError(
        "anomaly detection needs an extractor with one feature for each cell of a grid that "
        "covers the image, such as extractor=energies"
    )
