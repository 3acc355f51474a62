"""The JPEG files that Pillow refuses: those above 8 bits, and those without an end marker."""

import io
import re
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, JpegImagePlugin
lazy import imagecodecs

from orderless._numerics.grouping import hash_array
from orderless._runtime.errors import DataError
from orderless.io.images.decoded import (
    DecodedImage,
    DecodeOptions,
    ImageHeader,
    Pixels,
    apply_orientation,
    check_size,
)
from orderless.io.images.decoder_errors import (
    create_damage_error,
    create_unsupported_error,
    translate_decoder_errors,
)
from orderless.io.images.high_depth import expand_bit_depth
from orderless.io.images.pillow_pixels import load_pixels, read_orientation

_END_OF_IMAGE = 0xD9
_START_OF_SCAN = 0xDA
_APP1 = 0xE1
_FRAME_MARKERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE_MARKERS = 0xC2, 0xC6, 0xCA, 0xCE
_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""Matches each marker other than the start of the image and the restart markers."""
_FRAME_HEADER_BYTES = 6
_COEFFICIENT_COUNT = 64
_END_MARKER = b"\xff\xd9"
_FILLER = bytes((index * 167 + 91) % 255 for index in range(64))
"""Arbitrary entropy-coded data, without the byte 0xFF."""
_PROBE_DATA = _FILLER + b"".join(bytes([0xFF, code]) + _FILLER for code in range(0xD0, 0xD8))
"""Data after each restart marker, so that a decoder that needs any more data consumes some."""


class HighDepthJpeg:
    """A JPEG file for which `is_high_depth_jpeg` is true."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        _, frame = _find_frame(data)
        self._bit_depth = frame[0]
        self._shape = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
        if frame[5] not in (1, 3):
            raise create_unsupported_error(f"{frame[0]}-bit JPEG with {frame[5]} channels")

    def read_header(self) -> ImageHeader:
        """Return the area."""
        return ImageHeader(self._shape[0] * self._shape[1])

    def decode(self, options: DecodeOptions) -> DecodedImage:
        """Return the pixels at full size."""
        check_size(*self._shape)
        data = self._data
        segments = list(_generate_segments(data))
        # libjpeg only warns of truncated data.
        if segments[-1][0] != _END_OF_IMAGE:
            data = restore_end_marker(data, _decode_with_libjpeg)
            if not data:
                raise create_damage_error("the JPEG ends before its last pixel")
        pixels = expand_bit_depth(_decode_with_libjpeg(data), self._bit_depth)
        metadata = Image.Image()
        for marker, payload in segments:
            if marker == _APP1 and payload.startswith(b"Exif\0\0"):
                metadata.info.setdefault("exif", payload)
        orientation = read_orientation(metadata)
        return DecodedImage(apply_orientation(pixels, orientation), orientation=orientation)


def is_high_depth_jpeg(data: bytes) -> bool:
    """Return whether the JPEG file `data` has 9 to 16 bits per sample."""
    _, frame = _find_frame(data)
    return len(frame) >= _FRAME_HEADER_BYTES and 8 < frame[0] <= 16


def _decode_with_pillow(data: bytes) -> Pixels:
    with translate_decoder_errors():
        image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    return load_pixels(image).pixels


def _decode_with_libjpeg(data: bytes) -> Pixels:
    with translate_decoder_errors():
        pixels: Pixels = imagecodecs.jpeg8_decode(data)
    return pixels


def restore_end_marker(
    data: bytes, decode: Callable[[bytes], Pixels] = _decode_with_pillow
) -> bytes:
    """Return `data` with an end marker if that is all that it lacks, or else empty bytes.

    Decoders do not report whether a scan is complete. It is if appended data changes no pixel.
    """
    data = data.removesuffix(_END_MARKER[:1])
    if not _is_open_after_last_scan(data):
        return b""
    try:
        hashes = {hash_array(decode(data + extra + _END_MARKER)) for extra in (b"", _PROBE_DATA)}
    except DataError:
        return b""
    return data + _END_MARKER if len(hashes) == 1 else b""


def _is_open_after_last_scan(data: bytes) -> bool:
    """Return whether there is no end marker, and the scans cover every coefficient's bits."""
    frame_marker, frame = _find_frame(data)
    component_ids = frame[_FRAME_HEADER_BYTES::3]
    is_covered = {component: np.zeros(_COEFFICIENT_COUNT, bool) for component in component_ids}
    for marker, payload in _generate_segments(data):
        if marker == _END_OF_IMAGE:
            return False
        if marker != _START_OF_SCAN or len(payload) < 4:
            continue
        first, last, approximation = payload[-3:]
        if frame_marker not in _PROGRESSIVE_MARKERS:
            first, last, approximation = 0, _COEFFICIENT_COUNT - 1, 0
        has_lowest_bit = approximation & 0x0F == 0
        for component in is_covered.keys() & set(payload[1:-3:2]):
            is_covered[component][first : last + 1] |= has_lowest_bit
    return bool(is_covered) and all(coefficients.all() for coefficients in is_covered.values())


def _find_frame(data: bytes) -> tuple[int, bytes]:
    """Return the marker and payload of the frame header. The payload is empty if there is none."""
    frames = (segment for segment in _generate_segments(data) if segment[0] in _FRAME_MARKERS)
    return next(frames, (0, b""))


def _generate_segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and payload of each segment, up to and including the end marker."""
    offset = 0
    while match := _MARKER_PATTERN.search(data, offset):
        marker = match[0][1]
        if marker == _END_OF_IMAGE:
            yield marker, b""
            return
        start = match.end()
        offset = start + int.from_bytes(data[start : start + 2])
        yield marker, data[start + 2 : offset]
