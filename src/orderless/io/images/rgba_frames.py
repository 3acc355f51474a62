"""Reads what `ImageReader` discards: transparency, and the later frames of an animation."""

import os
from collections.abc import Generator
from itertools import count
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from orderless._runtime.parallel import resolve_path
from orderless.io.images.decoded import check_size
from orderless.io.images.decoder_errors import translate_decoder_errors
from orderless.io.images.decoding import open_image_file
from orderless.io.images.reader import ImageLike, wrap_image_errors

_FORMATS = "PNG", "GIF", "WEBP", "AVIF"
_SIGNATURE_BYTES = 16


def read_rgba_frames(image: ImageLike) -> Generator[Image.Image]:
    """Yield each frame in RGBA, if `image` is an animated file or has 8-bit transparency data.

    Yield nothing for any other image. `ImageReader` must have accepted `image`. A PIL image stands
    for its current frame.
    """
    with wrap_image_errors(image):
        if isinstance(image, str | os.PathLike):
            with open_image_file(resolve_path(image)) as file:
                yield from _decode_frames(file)
        elif isinstance(image, Image.Image):
            if image.has_transparency_data and not image.mode.startswith(("I", "F")):
                yield from _decode_loaded_image(image)
        else:
            pixels = np.asarray(image)
            if pixels.dtype == np.uint8 and pixels.shape[2:] in ((2,), (4,)):
                yield _convert_frame(Image.fromarray(pixels))


def _decode_loaded_image(image: Image.Image) -> Generator[Image.Image]:
    # Loading would modify the caller's image, which another thread may be reading.
    if not getattr(image, "tile", None):
        yield _convert_frame(image)


def _decode_frames(file: BinaryIO) -> Generator[Image.Image]:
    signature = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    for name in _FORMATS:
        opener, is_accepted = Image.OPEN[name]
        if is_accepted and is_accepted(signature) is True:
            break
    else:
        return
    with translate_decoder_errors():
        image = opener(file, "")
        is_animated = getattr(image, "is_animated", False)
    if image.mode.startswith("I") or not (is_animated or image.has_transparency_data):
        return
    for frame_index in count():
        with translate_decoder_errors():
            try:
                image.seek(frame_index)
            except EOFError:
                return
        check_size(image.height, image.width)
        yield _convert_frame(image)


def _convert_frame(image: Image.Image) -> Image.Image:
    with translate_decoder_errors():
        return ImageOps.exif_transpose(image).convert("RGBA")
