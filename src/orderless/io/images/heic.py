"""Reads HEIC files, through the optional dependency pillow-heif."""

from importlib.util import find_spec

import numpy as np
lazy import pillow_heif

from orderless._runtime.errors import DataError
from orderless.io.images.decoded import DecodedImage, DecodeOptions, ImageHeader, check_size
from orderless.io.images.decoder_errors import translate_decoder_errors


class HeicImage:
    """The primary image of a HEIC file. libheif applies its rotation."""

    def __init__(self, data: bytes) -> None:
        if find_spec("pillow_heif") is None:
            raise DataError("HEIC needs the extra `heic`: install orderless[heic]")
        with translate_decoder_errors():
            self._image = pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
            self._size: tuple[int, int] = self._image.size

    def read_header(self) -> ImageHeader:
        """Return the area."""
        width, height = self._size
        return ImageHeader(width * height)

    def decode(self, options: DecodeOptions) -> DecodedImage:
        """Return the pixels at full size."""
        width, height = self._size
        check_size(height, width)
        with translate_decoder_errors():
            return DecodedImage(np.array(self._image))
