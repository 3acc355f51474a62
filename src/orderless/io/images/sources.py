"""Dispatches on the type of an image: a path, a PIL image or an array, with or without a mask."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from orderless._runtime.errors import DataError, ImageError
from orderless._runtime.parallel import resolve_path
from orderless.io.images.arrays import decode_array, get_array_shape
from orderless.io.images.batches import get_image_name
from orderless.io.images.decoded import (
    BandType,
    DecodedImage,
    DecodeOptions,
    ImageHeader,
    Pixels,
    infer_band_type,
)
from orderless.io.images.decoding import decode_file, decode_pil, read_file_header, read_pil_header
from orderless.io.images.mask_files import MaskedImageArray

type ImageLike = str | os.PathLike[str] | Image.Image | Pixels | MaskedImageArray


@contextmanager
def wrap_image_errors(image: object) -> Iterator[None]:
    """Re-raise a `DataError` from the block as an `ImageError` that names `image`."""
    try:
        yield
    except DataError as error:
        raise ImageError(get_image_name(image), str(error)) from error.__cause__


def get_mask_path(image: object) -> str | None:
    """Return the path that `add_masks` has attached to `image`, if any."""
    return getattr(image, "mask_path", None)


def decode_image(image: object, options: DecodeOptions) -> DecodedImage:
    """Decode `image`, ignoring its mask file."""
    if isinstance(image, MaskedImageArray):
        image = image.image
    if isinstance(image, str | os.PathLike):
        return decode_file(resolve_path(image), options)
    if isinstance(image, Image.Image):
        return decode_pil(image, options)
    return decode_array(image, options)


def read_header(image: object, options: DecodeOptions) -> ImageHeader:
    """Return the area and band type of `image`, without decoding a file."""
    if isinstance(image, MaskedImageArray):
        image = image.image
    if isinstance(image, str | os.PathLike):
        return read_file_header(resolve_path(image))
    if isinstance(image, Image.Image):
        return read_pil_header(image)
    shape = get_array_shape(image, options)
    plane_count = math.prod(shape[2:])
    band_type = infer_band_type(plane_count)
    band_count = plane_count if band_type is BandType.MULTIBAND else None
    return ImageHeader(shape[0] * shape[1], band_type, band_count)
