"""The file format of a compressed image.

| bytes | field |
|---|---|
| 0 | marker in the high 4 bits, format version in the low 4 bits |
| 1 | the low byte of the codec's fingerprint |
| 2 to 5 | CRC-32 of the remaining bytes, seeded with the fingerprint |
| 6 | step index |
| from 7 | range-coded stream |
"""

import zlib

from orderless._runtime.errors import CompressedFileError, describe_newer_format
from orderless.io.output_types import COMPRESSED_IMAGE_MARKER

FORMAT_VERSION = 1
HEADER_SIZE = 7
"""The size of the header, in bytes."""

_VERSION_MASK = 0x0F


def pack_stream(fingerprint: int, step_index: int, stream: bytes) -> bytes:
    """Return `stream` with its header."""
    prefix = bytes([COMPRESSED_IMAGE_MARKER | FORMAT_VERSION, fingerprint & 0xFF])
    body = bytes([step_index]) + stream
    checksum = zlib.crc32(body, fingerprint).to_bytes(4, "little")
    return prefix + checksum + body


def unpack_stream(fingerprint: int, data: bytes) -> tuple[int, bytes]:
    """Validate the header of `data`, and return the step index and the stream."""
    if not data or not COMPRESSED_IMAGE_MARKER < data[0] <= COMPRESSED_IMAGE_MARKER | _VERSION_MASK:
        raise CompressedFileError("not an orderless compressed image, or its header is damaged")
    version = data[0] & _VERSION_MASK
    if version > FORMAT_VERSION:
        raise CompressedFileError(f"damaged, or {describe_newer_format(version, FORMAT_VERSION)}")
    if len(data) >= HEADER_SIZE:
        step_index = data[HEADER_SIZE - 1]
        stream = data[HEADER_SIZE:]
        expected = pack_stream(fingerprint, step_index, stream)
        if data == expected:
            return step_index, stream
        if data[1] != expected[1] and data[2:] != expected[2:]:
            raise CompressedFileError("it was compressed with another model")
    raise CompressedFileError("damaged or truncated, or from another model (wrong checksum)")
