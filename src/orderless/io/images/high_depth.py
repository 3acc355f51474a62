"""Decodes the PNG, PNM, JPEG 2000 and AVIF files that Pillow would truncate to 8 bits."""

from typing import Any, BinaryIO

import numpy as np
from PIL import ImageFile
lazy import cv2
lazy import imagecodecs

from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.errors import DataError
from orderless.io.images.decoded import Pixels, check_size, split_rows
from orderless.io.images.decoder_errors import create_damage_error, translate_decoder_errors

_MAX_OPENCV_PNG_AREA = 2**22
"""OpenCV holds two copies of the pixels, so imagecodecs decodes larger PNG files."""


def is_high_depth(image: ImageFile.ImageFile, file: BinaryIO) -> bool:
    """Return whether Pillow would drop the low bits, or (for PNM) take seconds to decode them."""
    if image.format == "PNG" and not image.tile:
        raise create_damage_error("the PNG has no pixel data")
    decoder_args: Any = image.tile[0].args if image.tile else None
    if image.format == "PNG":
        return image.mode != "I;16" and ";16" in decoder_args
    if image.format == "PPM":
        return image.mode != "F" and isinstance(decoder_args[-1], int) and decoder_args[-1] > 255
    # Pillow does not report the bit depth of AVIF or of colour JPEG 2000.
    if image.format == "AVIF":
        file.seek(0)
        return _read_avif_bit_depth(file.read()) > 8
    return image.format == "JPEG2000" and image.mode in ("RGB", "RGBA")


def decode_high_depth(image: ImageFile.ImageFile, file: BinaryIO) -> Pixels:
    """Return the pixels of `file`, whose header is `image`, without applying the orientation."""
    file.seek(0)
    data = file.read()
    if image.format == "AVIF":
        with translate_decoder_errors():
            pixels = imagecodecs.avif_decode(data, index=0, numthreads=1)
        check_size(*pixels.shape[:2])
        return expand_bit_depth(pixels, _read_avif_bit_depth(data))
    if image.format == "PNG" and image.width * image.height > _MAX_OPENCV_PNG_AREA:
        with translate_decoder_errors():
            return imagecodecs.png_decode(data)
    return _decode_with_opencv(data)


def expand_bit_depth(pixels: Pixels, bit_depth: int) -> Pixels:
    """Scale unsigned `pixels` in place, from `bit_depth` bits to the range of their dtype."""
    if pixels.dtype.kind != "u" or not 0 < bit_depth < 8 * pixels.itemsize:
        return pixels
    levels = np.linspace(0, np.iinfo(pixels.dtype).max, 2**bit_depth).round().astype(pixels.dtype)
    for rows in split_rows(*pixels.shape[:2]):
        pixels[rows] = levels.take(pixels[rows], mode="clip")
    return pixels


def _read_avif_bit_depth(data: bytes) -> int:
    with translate_decoder_errors():
        return int(imagecodecs.avif_info(data)["bitspersample"])


def _decode_with_opencv(data: bytes) -> Pixels:
    try:
        with single_threaded_opencv:
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(error.err) from error
        if error.code != cv2.Error.StsAssert:  # Its size limits are assertions.
            raise
        raise DataError(f"OpenCV rejects its header (expected {error.err})") from error
    if pixels is None:  # OpenCV does not return the cause.
        raise DataError("truncated or damaged, or a variant that OpenCV does not support")
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        rgba_order = [2, 1, 0, 3]
        return pixels[..., rgba_order[: pixels.shape[2]]]
    return pixels
