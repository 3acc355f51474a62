"""Reads JPEG XL files, through imagecodecs."""

import imagecodecs
import numpy as np

from orderless.io.images.decoded import (
    BandType,
    DecodedImage,
    DecodeOptions,
    ImageHeader,
    apply_orientation,
    check_size,
)
from orderless.io.images.decoder_errors import create_unsupported_error, translate_decoder_errors
from orderless.io.images.high_depth import expand_bit_depth

_CHANNEL = imagecodecs.JPEGXL.CHANNEL


class JpegXlImage:
    """The first frame of a JPEG XL file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        with translate_decoder_errors():
            self._header = imagecodecs.jpegxl_info(data, keeporientation=True)
        shape = self._header["shape"]
        self._shape = shape[1:] if self._header["frames"] > 1 else shape
        extra_channels = tuple(self._header["extrachannels"])
        if _CHANNEL.BLACK in extra_channels:
            raise create_unsupported_error("CMYK JPEG XL")
        is_ordinary = len(self._shape) == 2 or extra_channels in ((), (_CHANNEL.ALPHA,))
        self._band_type = BandType.ORDINARY if is_ordinary else BandType.MULTIBAND

    def read_header(self) -> ImageHeader:
        """Return the area and the band type."""
        band_count = self._shape[2] if self._band_type is BandType.MULTIBAND else None
        return ImageHeader(self._shape[0] * self._shape[1], self._band_type, band_count)

    def decode(self, options: DecodeOptions) -> DecodedImage:
        """Return the pixels at full size."""
        check_size(*self._shape[:2])
        with translate_decoder_errors():
            pixels = imagecodecs.jpegxl_decode(
                self._data, index=0, keeporientation=True, numthreads=1
            )
        pixels = expand_bit_depth(np.atleast_3d(pixels), self._header["bitspersample"])
        orientation = int(self._header["orientation"])
        return DecodedImage(apply_orientation(pixels, orientation), self._band_type, orientation)
