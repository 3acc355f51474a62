"""Finds all the images of a collection that cannot be used, so that one message names them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial

from orderless._runtime.errors import BadImagesError, ImageError
from orderless.io.images.batches import as_image_list, map_images
from orderless.io.images.reader import ImageReader, select_band_settings
from orderless.stages.features.local import LocalFeatures, check_features
from orderless.stages.protocols import ImageInput, Stage

_CHECK_AREA = 64 * 64
"""Images are reduced to this area while they are checked, which decodes JPEGs faster."""


def find_bad_images(images: Iterable[ImageInput], model: object = None) -> dict[int, ImageError]:
    """Read every image, and collect the errors.

    Parameters
    ----------
    images : iterable of images
        Paths, arrays, PIL images or `LocalFeatures`.
    model : estimator, optional
        A model, encoder or reader, fitted or not. Its `channels`, `projection` and channel count
        then apply.

    Returns
    -------
    dict of int to ImageError
        The error of each image that cannot be used, by its index.
    """
    images = as_image_list(images)
    check_image = partial(_check_image, _make_check_reader(model, images))
    results = map_images(check_image, images, "Checking images", allow_cluster=True)
    return {index: error for index, error in enumerate(results) if error}


@contextmanager
def report_all_bad_images(images: Iterable[ImageInput], model: object = None) -> Iterator[None]:
    """If the block raises an image error, raise `BadImagesError` for all bad `images`."""
    try:
        yield
    except ImageError, BadImagesError:
        if errors := find_bad_images(images, model):
            raise BadImagesError(list(errors.values())) from None
        raise


def _make_check_reader(model: object, images: list[ImageInput]) -> ImageReader:
    """Return a reader of small images that rejects what `model` rejects."""
    fitted_reader = model
    for name in "encoder_", "reader_":
        fitted_reader = getattr(fitted_reader, name, fitted_reader)
    if isinstance(fitted_reader, ImageReader):
        reader = copy(fitted_reader)
    elif isinstance(model, Stage):
        reader = ImageReader(**select_band_settings(model.get_params())).fit(images)
    else:
        reader = ImageReader()
    reader.min_pixels = 1
    reader.max_pixels = _CHECK_AREA
    return reader


def _check_image(reader: ImageReader, image: ImageInput) -> None:
    if isinstance(image, LocalFeatures):
        check_features(image)
    else:
        reader.read(image)
