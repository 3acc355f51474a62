"""Validates and decodes one page of a TIFF file.

Above 8 bits, Pillow and OpenCV both misread some layouts without an error (big-endian compressed
floats, separate colour planes). So tifffile reads the structure and most pixels, and Pillow
only those that need conversion: bilevel, CMYK, YCbCr, Lab and premultiplied alpha.
"""

import math
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFrame, TiffPage

from orderless._runtime.errors import DataError
from orderless.io.images.decoded import Pixels
from orderless.io.images.decoder_errors import (
    create_damage_error,
    create_unsupported_error,
    translate_decoder_errors,
)
from orderless.io.images.masks import find_no_data
from orderless.io.images.pillow_pixels import load_pixels

GREY_PHOTOMETRICS = PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE
_GDAL_NO_DATA_TAG = 42113
_READ_BUFFER_BYTES = 2**23
_INTEGER_FIELDS = (
    "imagelength imagewidth imagedepth samplesperpixel photometric compression "
    "rowsperstrip tilelength tilewidth tiledepth"
)
_MAX_SAMPLE_COUNT = 10**9  # Four channels at the pixel limit.
_MAX_PILLOW_PIXEL_BYTES = 8
_SINGLE_STRIP_ROW_COUNT = 2**32 - 1
# tifffile lists these, but Jetraw is not in the imagecodecs wheels and EER needs its own container.
_UNAVAILABLE_COMPRESSIONS = (
    COMPRESSION.JETRAW,
    COMPRESSION.EER_V0,
    COMPRESSION.EER_V1,
    COMPRESSION.EER_V2,
)
# A tile may exceed a small image, but not by enough to exhaust the memory.
_MAX_TILE_PIXELS = 4096 * 4096


def is_pillow_required(page: TiffPage) -> bool:
    """Return whether the samples need a conversion that `convert_samples` does not implement."""
    if page.photometric not in (*GREY_PHOTOMETRICS, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE):
        return True
    needs_conversion = (
        page.compression == COMPRESSION.OJPEG or EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    )
    bit_depth = int(np.max(page.bitspersample))
    return bit_depth < 8 or (bit_depth == 8 and needs_conversion)


def read_no_data(page: TiffPage) -> float | None:
    """Return the value of GDAL's no-data tag, or None if there is no such number."""
    with translate_decoder_errors():
        text = page.tags.valueof(_GDAL_NO_DATA_TAG)
    if text is None:
        return None
    try:
        return float(str(text).replace(",", "."))  # Some programs write it in their locale.
    except ValueError:
        return None


def read_samples(page: TiffPage | TiffFrame) -> Pixels:
    """Return the stored samples, with shape (height, width, samples)."""
    assert page.keyframe is not None
    with translate_decoder_errors():
        samples = page.asarray(squeeze=False, maxworkers=1, buffersize=_READ_BUFFER_BYTES)
    return arrange_samples(page.keyframe, samples)


def arrange_samples(page: TiffPage, samples: Pixels) -> Pixels:
    """Return the `samples` of a page like `page`, with shape (height, width, samples)."""
    samples = np.moveaxis(samples.reshape(page.shaped), 0, -1)
    return samples.reshape(page.imagelength, page.imagewidth, -1)


def convert_samples(page: TiffPage, samples: Pixels, no_data: float | None) -> Pixels:
    """Apply the palette or inversion of `page`. The result masks `no_data`, whose value changes."""
    first_plane = samples[..., 0]
    is_valid = ~find_no_data(first_plane, no_data)
    if page.photometric == PHOTOMETRIC.PALETTE:
        samples = _apply_palette(page, first_plane)
    elif samples.dtype.kind == "u":
        np.invert(first_plane, out=first_plane)
    elif is_valid.any():
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(first_plane[is_valid].max(), first_plane, out=first_plane, where=is_valid)
    if no_data is None:
        return samples
    return np.ma.MaskedArray(samples, np.broadcast_to(~is_valid[..., None], samples.shape))


def decode_with_pillow(file: BinaryIO, page: TiffPage, page_index: int) -> Pixels:
    """Return the upright pixels at `page_index`, whose layout is that of `page`."""
    if page.compression not in TiffImagePlugin.COMPRESSION_INFO:
        raise _create_compression_error(page)
    file.seek(0)
    try:
        with translate_decoder_errors():
            image = TiffImagePlugin.TiffImageFile(file)
            image.seek(page_index)
        # Preallocating the pixels keeps `Image.MAX_IMAGE_PIXELS` from applying.
        image.im = Image.new(image.mode, (page.imagewidth, page.imagelength), None).im
        return np.atleast_3d(load_pixels(image).pixels)
    except MemoryError:
        _check_strip_size(page)
        raise


def _check_strip_size(page: TiffPage) -> None:
    """Reject strips that overflow Pillow's 32-bit sizes, which it reports as out of memory."""
    height = page.imagelength
    row_count = page.tags.valueof("RowsPerStrip", height)
    is_oversized = (
        _is_non_negative_integer(row_count) and height < row_count < _SINGLE_STRIP_ROW_COUNT
    )
    if is_oversized and int(row_count) * page.imagewidth * _MAX_PILLOW_PIXEL_BYTES >= 2**31:
        raise create_unsupported_error(f"TIFF strips of {row_count} rows, in {height} rows")


def check_data_end(page: TiffPage | TiffFrame) -> None:
    """Raise `DataError` if the data of `page` is truncated, for which tifffile raises no error."""
    _check_tuple_fields(page, "dataoffsets databytecounts")
    segments = zip(page.dataoffsets, page.databytecounts, strict=False)
    data_end = max((offset + byte_count for offset, byte_count in segments), default=0)
    if data_end > page.parent.filehandle.size:
        raise create_damage_error("a TIFF offset is beyond the end of the file")


def _check_tuple_fields(page: TiffPage | TiffFrame, names: str) -> None:
    for name in names.split():
        values = getattr(page, name)
        if not (isinstance(values, tuple) and all(map(_is_non_negative_integer, values))):
            raise create_damage_error(f"the TIFF's {name} are not non-negative integers")


def check_fields(page: TiffPage) -> None:
    """Check the types of the fields, which tifffile takes from the file without validation."""
    for name in _INTEGER_FIELDS.split():
        if not _is_non_negative_integer(getattr(page, name)):
            raise create_damage_error(f"the TIFF's {name} is not a non-negative integer")
    _check_tuple_fields(page, "extrasamples")
    check_data_end(page)
    if not np.issubdtype(np.asarray(page.bitspersample).dtype, np.integer):
        raise create_damage_error("the TIFF's bitspersample is not an integer")
    if 0 in page.shaped or page.samplesperpixel == 0:
        raise create_damage_error(f"the TIFF's shape is {page.shape}")
    max_tile_pixels = max(_MAX_TILE_PIXELS, 4 * page.imagelength * page.imagewidth)
    tile_shape = page.tiledepth, page.tilelength, page.tilewidth
    if math.prod(tile_shape) > max_tile_pixels:
        raise create_unsupported_error(
            f"TIFF tiles of shape {tile_shape}, much larger than the image"
        )


def _is_non_negative_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def check_sample_count(shape: tuple[int, ...]) -> None:
    """Raise `DataError` if an array of `shape` is too large to decode."""
    if math.prod(shape) > _MAX_SAMPLE_COUNT:
        raise create_unsupported_error(f"a TIFF of shape {shape}, over 10⁹ samples")


def check_sample_layout(page: TiffPage) -> None:
    """Raise `DataError` unless tifffile can decode all samples of `page` at once."""
    check_decoder(page)
    check_sample_count(page.shape)


def check_decoder(page: TiffPage) -> None:
    """Raise `DataError` unless tifffile supports the sample format and compression of `page`."""
    if page.dtype is None or page.dtype.kind == "c":
        raise create_unsupported_error(
            f"TIFF sample format {page.sampleformat} with {page.bitspersample} bits"
        )
    is_unavailable = page.compression in _UNAVAILABLE_COMPRESSIONS and not page.parent.is_eer
    if is_unavailable or page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise _create_compression_error(page)


def _create_compression_error(page: TiffPage) -> DataError:
    name = getattr(page.compression, "name", page.compression)
    return create_unsupported_error(f"TIFF compression {name}")


def _apply_palette(page: TiffPage, indices: Pixels) -> Pixels:
    with translate_decoder_errors():
        colormap = page.colormap
    if not isinstance(colormap, np.ndarray) or colormap.ndim != 2:
        raise create_damage_error("the TIFF has no valid palette")
    if indices.dtype.kind not in "iu" or indices.max() >= colormap.shape[1] or indices.min() < 0:
        raise create_damage_error("a pixel is not an index into the TIFF's palette")
    return np.take(colormap.T, indices, axis=0)
