"""Selects the decoder for a file or PIL image, by its content."""

import io
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, Protocol

from PIL import ExifTags, Image, ImageFile

from orderless._runtime.errors import DataError
from orderless._runtime.parallel import acquire_during_fork
from orderless.io.images.camera_raw import check_raw_signature
from orderless.io.images.decoded import (
    DecodedImage,
    DecodeOptions,
    ImageHeader,
    apply_orientation,
    check_size,
)
from orderless.io.images.decoder_errors import create_unsupported_error, translate_decoder_errors
from orderless.io.images.high_depth import decode_high_depth, is_high_depth
from orderless.io.images.pillow_pixels import load_pixels, read_orientation
from orderless.io.regular_files import is_path_error, open_regular_file
lazy from orderless.io.images.heic import HeicImage
lazy from orderless.io.images.jpeg import HighDepthJpeg, is_high_depth_jpeg, restore_end_marker
lazy from orderless.io.images.jpeg_xl import JpegXlImage
lazy from orderless.io.images.tiff import TiffImage

TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
"""Classic TIFF and BigTIFF, in both byte orders."""
_JPEG_XL_SIGNATURES = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
"""The codestream and the container."""
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_HEIF_BRANDS = b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"
_SIGNATURE_BYTES = 16
_CONTAINER_HEADER_BYTES = 256
_PLUGIN_NAMES = "Jpeg", "Png", "Bmp", "Gif", "Ppm", "WebP", "Avif", "Jpeg2K"
for _plugin_name in _PLUGIN_NAMES:
    import_module(f"PIL.{_plugin_name}ImagePlugin")
_PLUGIN_FORMATS = [name.upper().replace("2K", "2000") for name in _PLUGIN_NAMES]
_OPENERS = {name: Image.OPEN[name] for name in _PLUGIN_FORMATS}
_FORMAT_NAMES = {*_OPENERS, "TIFF", "MPO"}

# A PIL image decodes lazily, and two threads may receive the same instance.
_pil_load_lock = threading.Lock()
acquire_during_fork(_pil_load_lock)


class _OpenImage(Protocol):
    """A file whose header has been parsed."""

    def read_header(self) -> ImageHeader: ...

    def decode(self, options: DecodeOptions) -> DecodedImage: ...


@contextmanager
def open_image_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path`. Raise `DataError` for a path error, and `OSError` for a system failure."""
    try:
        file = open_regular_file(path)
    except OSError as error:
        if is_path_error(error):
            raise DataError(error.strerror) from error
        raise
    try:
        with file:
            yield file
    except OSError as error:
        error.filename = error.filename or str(path)  # A failed read does not set it.
        raise


def decode_file(path: Path, options: DecodeOptions) -> DecodedImage:
    """Decode the file at `path`."""
    with open_image_file(path) as file:
        return _open_stream(file).decode(options)


def decode_pil(image: Image.Image, options: DecodeOptions) -> DecodedImage:
    """Decode a PIL image without modifying it."""
    image, buffer = _copy_pil_image(image)
    if buffer and image.format in _FORMAT_NAMES:
        return _open_stream(buffer).decode(options)
    if buffer:
        with translate_decoder_errors():
            image = Image.open(buffer)
    return load_pixels(image)


def read_file_header(path: Path) -> ImageHeader:
    """Read the header of the file at `path`."""
    with open_image_file(path) as file:
        return _open_stream(file).read_header()


def read_file_exif(path: Path) -> dict[int, dict[int, object]]:
    """Return the main EXIF tags under key 0, and the Exif and GPS directories under their tags.

    A malformed directory is empty. Raise `DataError` if the main tags are malformed, or if Pillow
    does not read the format.
    """
    with open_image_file(path) as file, translate_decoder_errors():
        signature = _read_signature(file)
        if signature.startswith(TIFF_SIGNATURES):
            exif = Image.Exif()
            exif.bigtiff = b"+" in signature[:4]
            is_little_endian = signature.startswith(b"II")
            exif.endian = "<" if is_little_endian else ">"
            offset = signature[8:16] if exif.bigtiff else signature[4:8]
            exif.load_from_fp(file, int.from_bytes(offset, "little" if is_little_endian else "big"))
        else:
            exif = _open_with_pillow(file, signature).getexif()
        directories = ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo
        return {0: dict(exif)} | {tag: _read_exif_directory(exif, tag) for tag in directories}


def _read_exif_directory(exif: Image.Exif, tag: int) -> dict[int, object]:
    with suppress(DataError), translate_decoder_errors():
        return exif.get_ifd(tag)
    return {}


def read_pil_header(image: Image.Image) -> ImageHeader:
    """Return the header that corresponds to the result of `decode_pil`."""
    if image.format == "TIFF" and (buffer := _copy_pil_image(image)[1]):
        return _open_stream(buffer).read_header()
    return ImageHeader(image.width * image.height)


def _copy_pil_image(image: Image.Image) -> tuple[Image.Image, io.BytesIO | None]:
    """Return `image` and the content of its file if it is unloaded, or else a copy and None."""
    check_size(image.height, image.width)
    with _pil_load_lock:
        file = getattr(image, "fp", None)
        is_unloaded = bool(getattr(image, "tile", None))
        if is_unloaded and (file is None or getattr(file, "closed", False)):
            raise DataError("the PIL image's file was closed before its pixels were loaded")
        if file and is_unloaded and image.tell() == 0:
            # Decoding the file preserves its bit depth, and leaves `image` unloaded.
            file.seek(0)
            buffer = io.BytesIO(file.read())
        elif image.format == "TIFF" and getattr(image, "is_animated", False):
            raise DataError("this TIFF has several pages; pass `page.copy()` for each")
        else:
            with translate_decoder_errors():
                image = image.copy()
            buffer = None
    return image, buffer


def _read_signature(file: BinaryIO) -> bytes:
    signature = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    if not signature:
        raise DataError("the file is empty")
    return signature


def _open_stream(file: BinaryIO) -> _OpenImage:
    signature = _read_signature(file)
    check_raw_signature(signature)
    if signature.startswith(TIFF_SIGNATURES):
        return TiffImage(file)
    if signature.startswith(_JPEG_XL_SIGNATURES):
        return JpegXlImage(file.read())
    if _is_heic(file, signature):
        return HeicImage(file.read())
    try:
        return _PillowImage(file, signature)
    except DataError:
        if signature.startswith(_JPEG_SIGNATURE) and is_high_depth_jpeg(data := _read_all(file)):
            return HighDepthJpeg(data)
        raise


class _PillowImage:
    """A file whose header Pillow reads."""

    def __init__(self, file: BinaryIO, signature: bytes) -> None:
        self._file = file
        self._signature = signature
        self._image = _open_with_pillow(file, signature)

    def read_header(self) -> ImageHeader:
        return ImageHeader(self._image.width * self._image.height)

    def decode(self, options: DecodeOptions) -> DecodedImage:
        image = self._image
        check_size(image.height, image.width)
        if is_high_depth(image, self._file):
            pixels = decode_high_depth(image, self._file)
            orientation = read_orientation(image)
            return DecodedImage(apply_orientation(pixels, orientation), orientation=orientation)
        try:
            return _load_draft(image, options)
        except DataError:
            is_jpeg = self._signature.startswith(_JPEG_SIGNATURE)
            if is_jpeg and (data := restore_end_marker(_read_all(self._file))):
                return _load_draft(_open_with_pillow(io.BytesIO(data), self._signature), options)
            raise


def _load_draft(image: ImageFile.ImageFile, options: DecodeOptions) -> DecodedImage:
    """Load `image`, with the reductions that `options` allows if it is a JPEG."""
    width, height = image.size
    scale = min(1, math.sqrt((options.min_area or math.inf) / (width * height)))
    min_size = math.ceil(width * scale), math.ceil(height * scale)
    with translate_decoder_errors():
        image.draft("RGB" if options.colour else "L", min_size)
    if image.size == (width, height):
        return load_pixels(image)
    return load_pixels(image)._replace(stored_shape=(height, width))


def _open_with_pillow(file: BinaryIO, signature: bytes) -> ImageFile.ImageFile:
    # `Image.open` is avoided because its size limit is a global setting of the application.
    for opener, is_accepted in _OPENERS.values():
        if is_accepted and is_accepted(signature) is True:
            _check_jp2_channel_count(file, signature)
            with translate_decoder_errors():
                return opener(file, "")
    raise DataError(
        "not a JPEG, PNG, TIFF, WebP, BMP, GIF, PNM, AVIF, HEIC, JPEG XL or JPEG 2000 image"
    )


def _is_heic(file: BinaryIO, signature: bytes) -> bool:
    """Return whether `file` is a HEIF container that does not hold AVIF."""
    if signature[4:8] != b"ftyp" or signature[8:12] not in _HEIF_BRANDS:
        return False
    file_type_box = _read_container_header(file)[: int.from_bytes(signature[:4])]
    return b"avif" not in file_type_box and b"avis" not in file_type_box


def _check_jp2_channel_count(file: BinaryIO, signature: bytes) -> None:
    """Reject the valid JP2 files that Pillow accepts but then reports as malformed."""
    if signature[4:8] == b"jP  ":
        _, _, image_header = _read_container_header(file).partition(b"ihdr")
        channel_count = int.from_bytes(image_header[8:10])
        if channel_count > 4:
            raise create_unsupported_error(f"JPEG 2000 with {channel_count} channels")


def _read_container_header(file: BinaryIO) -> bytes:
    header = file.read(_CONTAINER_HEADER_BYTES)
    file.seek(0)
    return header


def _read_all(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()
