"""Chooses the scale at which an image fits the training images.

A larger image may show the same field more finely, or a wider field at the same magnification. An
image that is far from the training vectors may have another magnification. Each hypothesis is an
area to which the image is resized. The central field of each is encoded, and the one that is least
novel among the training vectors is chosen.
"""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless.encoding.extraction import describe_bands, get_read_mode
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.images.batches import map_images
from orderless.io.images.masks import Mask, MaskedPixels
from orderless.io.images.pixels import resize_plane
from orderless.stages.classifiers.novelty import NoveltyDetector
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput

type Indices = NDArray[np.intp]

_MIN_AREA_RATIO = 2
"""An image with more than this multiple of the training images' median area is large."""
_MAX_AREA_STEP = 4
_MAX_WORKING_AREA = 2048 * 2048
_REFERENCE_COUNT = 128
_MIN_SCORE_TO_ZOOM = 2
"""Twice the novelty threshold, so that an unusual image of the right scale is not resized."""
_ZOOM_AREA_RATIOS = (1, 1 / 4, 1 / 2, 2, 4)
_WINDOW_OFFSETS = np.array([4, 3, 5, 2, 6, 1, 7, 0, 8]) / 8
"""Fractions of the range of a window's position along one axis, the centre first."""


class ScaleSelector(NamedTuple):
    """Applies a fitted encoder at each image's best scale."""

    encoder: ImageEncoder
    detector: NoveltyDetector | None
    """With None, the encoder's reader decides alone."""
    zooms: bool
    """Whether to resize novel images of ordinary size too."""

    def encode(self, image: ImageInput) -> Floats:
        """Return the vector of `image`."""
        encoder, vector = self.select_encoder(image)
        return encoder.encode(image) if vector is None else vector

    def select_encoder(self, image: ImageInput) -> tuple[ImageEncoder, Floats | None]:
        """Return the encoder whose reader has the best scale, and its vector if that is known."""
        if self.detector is None or isinstance(image, LocalFeatures):
            return self.encoder, None
        reader = self.encoder.reader_
        area_ratio = _compute_area_ratio(self.encoder, image)
        field_area = reader.compute_working_area() or reader.min_pixels
        if area_ratio > _MIN_AREA_RATIO:
            max_ratio = max(1, min(area_ratio, _MAX_WORKING_AREA / field_area))
            step_count = math.ceil(math.log(max_ratio, _MAX_AREA_STEP))
            ratios = np.geomspace(1, max_ratio, step_count + 1)
        else:
            vector = self.encoder.encode(image)
            if not len(self.find_rows_to_zoom(vector[None])):
                return self.encoder, vector
            ratios = area_ratio * np.array(_ZOOM_AREA_RATIOS)
        areas = [math.ceil(field_area * ratio) for ratio in ratios]
        scores = self.detector.compute_scores(self._encode_fields(image, field_area, areas))
        best_reader = reader.with_area(areas[int(scores.argmin())], enlarge=True)
        return self.encoder.with_reader(best_reader), None

    def find_rows_to_zoom(self, vectors: Floats) -> Indices:
        """Return the rows of `vectors` whose images `select_encoder` would try to resize."""
        if self.detector is None or not self.zooms:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.detector.compute_scores(vectors) > _MIN_SCORE_TO_ZOOM)

    def _encode_fields(self, image: ImageInput, field_area: int, areas: list[int]) -> Floats:
        """Return the vector of the central `field_area` pixels of `image` at each of `areas`."""
        assert not isinstance(image, LocalFeatures)
        encoder = self.encoder
        reader = encoder.reader_.with_area(max(areas))
        bands = reader.read_masked(image, get_read_mode(encoder.channels_))
        vectors = []
        for area in areas:
            field = _crop_field(bands, min(field_area, area), area)
            features = describe_bands(reader, encoder.channels_, encoder.source_indices_, field)
            vectors.append(encoder.encode_features(*features))
        return np.stack(vectors)


def find_large_images(encoder: ImageEncoder, images: list[ImageInput]) -> Indices:
    """Return the indices of the `images` that are much larger than the training images."""
    results = map_images(lambda item: _compute_area_ratio(encoder, item) > _MIN_AREA_RATIO, images)
    return np.flatnonzero([result is True for result in results])


def fit_scale_detector(
    rows: Indices, get_vectors: Callable[[Indices], Floats]
) -> NoveltyDetector | None:
    """Return a detector for a sample of the training `rows`, or None if they are too few."""
    if not len(rows):
        return None
    detector = NoveltyDetector(n_references=_REFERENCE_COUNT)
    detector.fit(get_vectors(rows[detector.sample_rows(np.zeros(len(rows)))]))
    return detector if detector.has_threshold_ else None


def _compute_area_ratio(encoder: ImageEncoder, image: ImageInput) -> float:
    """Return the area of `image`, relative to the median of the training images."""
    reader = encoder.reader_
    if isinstance(image, LocalFeatures) or reader.median_area_ is None:
        return 1
    return reader.read_area(image) / reader.median_area_


def _select_window(shape: Indices, crop_shape: Indices, mask: Mask | None) -> tuple[slice, slice]:
    """Return the central window, or with a `mask` the one of a grid that has most valid pixels."""
    row_slices, column_slices = (
        [
            slice(start, start + crop_side)
            for start in (_WINDOW_OFFSETS * (side - crop_side)).astype(int)
        ]
        for side, crop_side in zip(shape, crop_shape, strict=True)
    )
    if mask is None:
        return row_slices[0], column_slices[0]
    return max(product(row_slices, column_slices), key=lambda item: np.count_nonzero(mask[item]))


def _crop_field(bands: MaskedPixels, field_area: int, image_area: int) -> MaskedPixels:
    """Return a window of `field_area` pixels of `bands` resized to `image_area`."""
    shape = np.array(bands.pixels.shape[:2])
    crop_shape = np.maximum(1, np.rint(shape * math.sqrt(field_area / image_area))).astype(int)
    window = _select_window(shape, crop_shape, bands.mask)
    height, width = np.maximum(1, np.rint(shape * math.sqrt(field_area / shape.prod()))).astype(int)
    planes = np.moveaxis(np.atleast_3d(bands.pixels[window]), 2, 0)
    pixels = np.dstack([resize_plane(plane.copy(), (width, height)) for plane in planes])
    pixels = pixels.reshape(height, width, *bands.pixels.shape[2:])
    if bands.mask is None:
        return MaskedPixels(pixels, None)
    mask = resize_plane(bands.mask[window].astype(np.float32), (width, height)) > 0.5
    # A field without valid pixels still has those that the reader filled in.
    return MaskedPixels(pixels, mask if mask.any() else None)
