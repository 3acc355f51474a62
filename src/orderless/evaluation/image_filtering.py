"""Drops the images that cannot be used, and logs a warning for each: what `--skip-bad` does."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from orderless._runtime.errors import DataError, ImageError
from orderless.encoding.bad_images import find_bad_images
from orderless.io.images.sources import ImageLike
from orderless.stages.protocols import ImageInput
lazy from orderless.models.segmentation.segmenter import ImageSegmenter, find_bad_annotations

_LOGGER = logging.getLogger(__name__)


def drop_failed_items[Item](items: Sequence[Item], errors: Mapping[int, ImageError]) -> list[Item]:
    """Return the `items` whose index is not in `errors`. Raise `DataError` if there are none."""
    for error in errors.values():
        _LOGGER.warning("skipped %s", error)
    if len(errors) == len(items):
        raise DataError("none of the images can be read")
    return [item for index, item in enumerate(items) if index not in errors]


def drop_bad_images[Image: ImageInput](images: Sequence[Image], model: object) -> list[Image]:
    """Return the `images` that `model` can read, in their original order."""
    return drop_failed_items(images, find_bad_images(images, model))


def drop_bad_annotations(
    images: Sequence[ImageLike], annotations: Mapping[int, Path], model: ImageSegmenter
) -> dict[int, Path]:
    """Return the `annotations`, by index into `images`, on which `model` can be trained."""
    annotated_images = [images[index] for index in annotations]
    errors = find_bad_annotations(model, annotated_images, list(annotations.values()))
    return dict(drop_failed_items(list(annotations.items()), errors))
