"""Converts a PIL image to an array, holding only one copy of the pixels of a large file."""

import numpy as np
from PIL import ExifTags, Image

from orderless.io.images.decoded import (
    STRIP_AREA,
    DecodedImage,
    Pixels,
    apply_orientation,
    split_rows,
)
from orderless.io.images.decoder_errors import translate_decoder_errors

_BUFFER_LAYOUTS = {
    "L": ("L", np.uint8, 1),
    "I;16": ("I;16", np.uint16, 1),
    "RGB": ("RGBX", np.uint8, 4),
    "RGBA": ("RGBA", np.uint8, 4),
}
"""The buffer mode, dtype and plane count that have the memory layout of each image mode."""
_BUFFERED_FORMATS = "PNG", "JPEG", "MPO", "BMP"
"""Pillow decodes these into existing memory."""


def load_pixels(image: Image.Image) -> DecodedImage:
    """Load `image`, which may be modified, as grey or RGB with or without alpha."""
    is_large = image.width * image.height > STRIP_AREA
    pixels = _load_into_array(image) if is_large and _is_bufferable(image) else None
    if pixels is None:
        with translate_decoder_errors():
            image.load()
        pixels = _convert_in_strips(image) if is_large else _convert_image(image)
    orientation = read_orientation(image)
    return DecodedImage(apply_orientation(pixels, orientation), orientation=orientation)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, which is not validated."""
    with translate_decoder_errors():
        orientation: int = image.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation


def _is_bufferable(image: Image.Image) -> bool:
    is_unloaded = bool(getattr(image, "tile", None))
    return is_unloaded and image.format in _BUFFERED_FORMATS and image.mode in _BUFFER_LAYOUTS


def _load_into_array(image: Image.Image) -> Pixels | None:
    """Load `image` into an array's memory, and return that array unless it needs conversion."""
    if "transparency" in image.info:
        return None
    mode, dtype, plane_count = _BUFFER_LAYOUTS[image.mode]
    buffer = np.zeros((image.height, image.width, plane_count), dtype)
    image.im = Image.frombuffer(mode, image.size, buffer, "raw", mode, 0, 1).im
    with translate_decoder_errors():
        image.load()
    return buffer[..., : len(image.getbands())]


def _convert_in_strips(image: Image.Image) -> Pixels:
    pixels = None
    for rows in split_rows(image.height, image.width):
        with translate_decoder_errors():
            strip_image = image.crop((0, rows.start, image.width, rows.stop))
        strip = _convert_image(strip_image)
        if pixels is None:
            pixels = np.empty((image.height, *strip.shape[1:]), strip.dtype)
        pixels[rows] = strip
    assert pixels is not None
    return pixels


def _convert_image(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if "transparency" in image.info:
            is_opaque = pixels != image.info["transparency"]
            pixels = np.dstack([pixels, is_opaque * np.uint16(65535)])
        return pixels
    # Keep RGB, because Pillow's conversion to grey would round to 8 bits.
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" if image.has_transparency_data else ""
    with translate_decoder_errors():
        converted = image if image.mode == mode else image.convert(mode)
    return np.asarray(converted)
