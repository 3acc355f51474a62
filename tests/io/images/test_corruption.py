"""Reads corrupted files of every format. ORDERLESS_FUZZ_CASES sets the cases per format."""

import gzip
import importlib
import io
import os
import struct

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image
from support import make_stripes

import orderless
from orderless import ImageReader, OrderlessError

pytestmark = pytest.mark.filterwarnings("ignore:::PIL", "ignore:::tifffile")

pytest.importorskip("resource", reason="fuzzing.py needs POSIX resource limits")
mutate_bytes = importlib.import_module("fuzzing").mutate_bytes

CASE_COUNT = int(os.environ.get("ORDERLESS_FUZZ_CASES", "60"))
GREY = make_stripes("down", 0, (18, 20))
RGB = np.dstack([GREY, GREY[::-1], ~GREY])
RGBA = np.dstack([RGB, GREY])
EXIF = Image.Exif()
EXIF[274] = 6


def encode_with_pillow(format_name, mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(RGB).convert(mode).save(buffer, format_name, **options)
    return buffer.getvalue()


def encode_with_tifffile(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def encode_with_opencv(suffix):
    return cv2.imencode(suffix, RGB * np.uint16(257))[1].tobytes()


def encode_heic():
    buffer = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(RGB)).save(buffer)
    return buffer.getvalue()


def encode_stack(axes, **options):
    stack = np.broadcast_to(GREY, (2,) * (len(axes) - 2) + GREY.shape)
    return encode_with_tifffile(stack, metadata={"axes": axes}, **options)


IMAGE_ENCODERS = {
    "jpeg": lambda: encode_with_pillow("JPEG", exif=EXIF),
    "progressive jpeg": lambda: encode_with_pillow("JPEG", "CMYK", progressive=True),
    "png": lambda: encode_with_pillow("PNG", "P", transparency=0, exif=EXIF),
    "16-bit png": lambda: encode_with_opencv(".png"),
    "bmp": lambda: encode_with_pillow("BMP", "P"),
    "gif": lambda: encode_with_pillow("GIF", transparency=0),
    "ppm": lambda: encode_with_pillow("PPM"),
    "pbm": lambda: encode_with_pillow("PPM", "1"),
    "16-bit ppm": lambda: encode_with_opencv(".ppm"),
    "webp": lambda: encode_with_pillow("WEBP", exif=EXIF),
    "avif": lambda: encode_with_pillow("AVIF", exif=EXIF),
    "grey jpeg 2000": lambda: encode_with_pillow("JPEG2000", "L"),
    "colour jpeg 2000": lambda: encode_with_pillow("JPEG2000"),
    "tiff": lambda: encode_with_tifffile(RGBA, extratags=[(274, "H", 1, 6)]),
    "tiled tiff": lambda: encode_with_tifffile(RGB, tile=(16, 16), compression="lzw"),
    "float bigtiff": lambda: encode_with_tifffile(
        GREY / 255, bigtiff=True, compression="zlib", photometric="miniswhite"
    ),
    "jpeg tiff": lambda: encode_with_tifffile(RGB, compression="jpeg"),
    "palette tiff": lambda: encode_with_pillow("TIFF", "P"),
    "cmyk tiff": lambda: encode_with_pillow("TIFF", "CMYK"),
    "bilevel tiff": lambda: encode_with_pillow("TIFF", "1", compression="group4"),
    "jpeg without end marker": lambda: encode_with_pillow("JPEG", progressive=True)[:-2],
    "12-bit jpeg": lambda: imagecodecs.jpeg8_encode(RGB * np.uint16(16), bitspersample=12),
    "12-bit avif": lambda: imagecodecs.avif_encode(RGB * np.uint16(16), bitspersample=12, speed=10),
    "jpeg xl": lambda: imagecodecs.jpegxl_encode(RGBA),
    "heic": encode_heic,
    "ome stack": lambda: encode_stack("ZCYX", ome=True),
    "imagej stack": lambda: encode_stack("ZCYX", imagej=True),
    "imagej stack without tags": lambda: encode_stack("ZYX", imagej=True, truncate=True),
    "tiff volume": lambda: encode_stack("ZYX", volumetric=True, tile=(16, 16)),
    "tiff with a page for each row": lambda: encode_with_tifffile(np.dstack([RGB, RGB])),
    "geotiff": lambda: encode_with_tifffile(
        np.float32([GREY] * 5), planarconfig="separate", extratags=[(42113, "s", 0, "-9999")]
    ),
}
IDX = struct.pack(">4I", 0x803, 4, 3, 2) + bytes(range(24))
NON_IMAGE_FILES = {
    "a-images-idx3-ubyte": IDX,
    "a-images-idx3-ubyte.gz": gzip.compress(IDX, mtime=0),
    "labels.csv": 'Title\npath,label,group\na.png,é,1\n"b,c.png",y,2\nd.png,y,2\n'.encode(),
    "headless.csv": b"a.png;x\r\nb.png;y\r\n",
    "vocabulary.txt": b"2 3 0 0\n0 0 1 2 0\n0 1 250 9 1.5\n1 1 3 4 0.5\n1 0 5 6 0\n4 1 7 8 2\n",
}


def check_corruptions(path, original, read_file):
    """Assert that each corruption is read, or raises an `OrderlessError` that names `path`."""
    path.write_bytes(original)
    read_file(path)
    messages = []
    for seed in range(CASE_COUNT):
        path.write_bytes(mutate_bytes(original, np.random.default_rng(seed)))
        try:
            read_file(path)
        except OrderlessError as error:
            messages.append(str(error))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert messages
    assert [message for message in messages if str(path) not in message] == []


def read_header_and_pixels(path):
    ImageReader(min_pixels=1, projection="mean").fit([path]).read_with_shape(path, colour=True)


@pytest.mark.parametrize("format_name", IMAGE_ENCODERS)
def test_corrupt_image_error_names_the_file(format_name, tmp_path, monkeypatch):
    monkeypatch.setattr("orderless.io.images.decoded.MAX_PIXELS", 10**6)  # Keeps each case quick.
    check_corruptions(tmp_path / "image", IMAGE_ENCODERS[format_name](), read_header_and_pixels)


@pytest.mark.parametrize("name", NON_IMAGE_FILES)
def test_corrupt_non_image_file_error_names_the_file(name, tmp_path):
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 4) + bytes(4))
    read_file = orderless.read_dbow_vocabulary if name.endswith(".txt") else orderless.read_dataset
    check_corruptions(tmp_path / name, NON_IMAGE_FILES[name], read_file)
