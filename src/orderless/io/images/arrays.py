"""Finds the axes of arrays, and of objects with `__array__`, which declare none."""

import math

import numpy as np

from orderless._runtime.errors import DataError
from orderless.io.images.decoded import (
    DecodedImage,
    DecodeOptions,
    Pixels,
    check_size,
    infer_band_type,
)
from orderless.io.images.projection import Projector

_MAX_BAND_COUNT = 16
"""A longer axis is not assumed to hold bands."""
_MAX_ORDINARY_PLANE_COUNT = 4
_MIN_SIDE_TO_BAND_RATIO = 4


def convert_to_array(image: object) -> Pixels:
    """Return `image` as an array, which is a `numpy.ma` array if `image` is one."""
    if isinstance(image, np.ma.MaskedArray):
        return image
    try:
        return np.asarray(image)
    except (TypeError, ValueError, RuntimeError) as error:  # A ragged list, or a GPU tensor.
        raise DataError(f"not a path, a PIL image or an array of numbers ({error})") from None


def find_band_axis(shape: tuple[int, ...]) -> int | None:
    """Return 0 or 2 for the band axis of a 3-dimensional `shape`, or None if it is ambiguous."""
    first, middle, last = shape
    if last <= _MAX_ORDINARY_PLANE_COUNT:
        return 2
    if first == last or min(first, last) > _MAX_BAND_COUNT:
        return None
    if max(first, last) <= _MAX_BAND_COUNT and middle in (first, last):
        return 0 if middle == last else 2  # A small square image.
    return 0 if first < last else 2


def check_batch_shape(shape: tuple[int, ...]) -> None:
    """Raise `DataError` if an array of `shape`, passed as a batch, is or may be one image."""
    if len(shape) == 2:
        raise DataError(f"expected a list of images, not an array of shape {shape}; pass [image]")
    if len(shape) != 3:
        return
    first, middle, last = shape
    is_narrow = last <= _MAX_BAND_COUNT and last * _MIN_SIDE_TO_BAND_RATIO <= middle
    if first == 3 or last in (3, 4) or is_narrow:
        raise DataError(
            f"expected a list of images, but an array of shape {shape} may be one image; "
            f"pass [array] for one image, or list(array) for {first} grey images"
        )


def decode_array(image: object, options: DecodeOptions) -> DecodedImage:
    """Return `image` with its bands last, projected if it is a stack."""
    pixels, is_stack = _arrange_axes(image, options)
    if is_stack and options.projection:
        projector = Projector(options.projection)
        for plane in pixels:
            projector.add_plane(plane)
        pixels = projector.compute_result()
    return DecodedImage(pixels, infer_band_type(math.prod(pixels.shape[2:])))


def get_array_shape(image: object, options: DecodeOptions) -> tuple[int, ...]:
    """Return the shape of the pixels that `decode_array` returns."""
    pixels, is_stack = _arrange_axes(image, options)
    return pixels.shape[1:] if is_stack else pixels.shape


def _arrange_axes(image: object, options: DecodeOptions) -> tuple[Pixels, bool]:
    """Return a view with the bands last, and whether its first axis is to be projected."""
    pixels = convert_to_array(image)
    if pixels.dtype.kind not in "biuf":
        raise DataError("not a path, a PIL image or an array of numbers")
    is_bands_last = pixels.ndim == 3 and find_band_axis(pixels.shape) == 2
    is_stack = options.projection is not None and pixels.ndim > 2 and not is_bands_last
    image_shape = pixels.shape[1:] if is_stack else pixels.shape
    if pixels.size == 0 or len(image_shape) not in (2, 3):
        advice = "; pass a batch itself, not in a list, and set projection for a stack"
        raise DataError(
            "an image has shape (height, width), (height, width, channels) or (channels, height, "
            f"width), not {pixels.shape}{advice if pixels.ndim == 4 else ''}"
        )
    if len(image_shape) == 3:
        band_axis = find_band_axis(image_shape)
        if band_axis is None and not options.has_selection:
            raise DataError(
                f"the axes of an array of shape {pixels.shape} are ambiguous; pass list(array) "
                "for a batch, set projection for a stack, or move the channel axis last and "
                "select from it with channels"
            )
        is_square_with_bands_first = image_shape[0] != image_shape[1] == image_shape[2]
        if band_axis == 0 or (band_axis is None and is_square_with_bands_first):
            pixels = pixels.swapaxes(-3, -2).swapaxes(-2, -1)
    check_size(*(pixels[0] if is_stack else pixels).shape[:2])
    return pixels, is_stack
