"""Camera raw, HEIC, JPEG XL, more than 8 bits, and JPEG files without an end marker."""

import io
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter

from orderless import ImageError, ImageReader, read_image

NOISE = np.random.default_rng(0).random((48, 64, 4))
SMOOTH_NOISE = gaussian_filter(NOISE, (4, 4, 0))
VALUES = (SMOOTH_NOISE - SMOOTH_NOISE.min()) / np.ptp(SMOOTH_NOISE)
RGB_12_BIT = np.uint16(4095 * VALUES[..., :3])
GREY_12_BIT = RGB_12_BIT[..., 0].copy()
EXIF = Image.Exif()
EXIF[274] = 6


@pytest.fixture
def read_data(tmp_path):
    def read_data(data, colour=True):
        (tmp_path / "a.tif").write_bytes(data)
        pixels = read_image(tmp_path / "a.tif", colour)
        assert ImageReader().fit([tmp_path / "a.tif"]).reduced_pixels_ == pixels[..., 0].size
        return pixels

    return read_data


def encode_heic(pixels, **options):
    buffer = io.BytesIO()
    mode = "RGB;16" if pixels.dtype == np.uint16 else "RGB"
    image = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    image.save(buffer, quality=-1, chroma=444, matrix_coefficients=0, **options)
    return buffer.getvalue()


LOSSLESS_ENCODERS = {
    "avif": lambda pixels: imagecodecs.avif_encode(pixels, level=100, bitspersample=12, speed=10),
    "jpeg": lambda pixels: imagecodecs.jpeg8_encode(pixels, bitspersample=12, lossless=True),
    "jpeg xl": lambda pixels: imagecodecs.jpegxl_encode(pixels, bitspersample=12, lossless=True),
}


@pytest.mark.parametrize("pixels", [GREY_12_BIT, RGB_12_BIT], ids=["grey", "rgb"])
@pytest.mark.parametrize("format_name", LOSSLESS_ENCODERS)
def test_12_bit_file_is_read_at_full_depth(format_name, pixels, read_data):
    actual = read_data(LOSSLESS_ENCODERS[format_name](pixels))
    assert abs(actual * 4095 - np.atleast_3d(pixels)).max() < 0.1


def test_12_bit_jpeg_is_rotated_and_checked_for_truncation(read_data):
    data = imagecodecs.jpeg8_encode(RGB_12_BIT, level=100, bitspersample=12, subsampling="444")
    exif = EXIF.tobytes()
    data = data[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + data[2:]
    assert abs(read_data(data) * 4095 - np.rot90(RGB_12_BIT, -1)).mean() < 2
    np.testing.assert_array_equal(read_data(data[:-2]), read_data(data))
    with pytest.raises(ImageError, match="truncated"):
        read_data(data[:-20])


def test_jpeg_xl_alpha_bands_and_animation(read_data, tmp_path):
    rgba = np.uint8(255 * VALUES)
    expected = read_image(Image.fromarray(rgba), colour=True)
    for pixels in rgba, np.stack([rgba, ~rgba]):
        data = imagecodecs.jpegxl_encode(pixels, lossless=True, effort=1)
        np.testing.assert_array_equal(read_data(data), expected)
    bands = np.uint8(255 * NOISE[..., [0, 1, 2, 3, 0, 1]])
    data = imagecodecs.jpegxl_encode(np.moveaxis(bands, 2, 0), planar=True, lossless=True, effort=1)
    np.testing.assert_array_equal(read_data(data), read_image(bands, colour=True))


def test_jpeg_xl_orientation_is_applied(read_data):
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(RGB_12_BIT >> 4)).save(buffer, "JPEG", exif=EXIF, quality=95)
    actual = read_data(imagecodecs.jpegxl_encode_jpeg(buffer.getvalue()))
    assert abs(actual - np.rot90(VALUES[..., :3], -1)).mean() < 0.02


def test_heic_is_read_upright_at_full_depth(read_data):
    actual = read_data(encode_heic(RGB_12_BIT << 4, exif=EXIF.tobytes()))
    assert abs(actual - np.rot90(RGB_12_BIT, -1) / 4095).max() < 1.5 / 1023


def test_heic_without_the_extra_names_it(read_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"orderless\[heic\]"):
        read_data(b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(40))


def test_large_16_bit_png_equals_small_one(read_data, monkeypatch):
    data = imagecodecs.png_encode(np.uint16(65535 * VALUES))
    expected = read_data(data)
    monkeypatch.setattr("orderless.io.images.high_depth._MAX_OPENCV_PNG_AREA", 0)
    np.testing.assert_array_equal(read_data(data), expected)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_may_lack_its_end_marker_but_no_data(options, read_data):
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(255 * NOISE[..., :3])).save(buffer, "JPEG", exif=EXIF, **options)
    data = buffer.getvalue()
    for size in -2, -1:
        np.testing.assert_array_equal(read_data(data[:size]), read_data(data))
    first_scan = data.index(b"\xff\xda")
    marker_offsets = [
        offset
        for offset in range(first_scan, len(data) - 2)
        if data[offset] == 0xFF and data[offset + 1]
    ]
    for size in (-5, -40, *marker_offsets, *(offset + 2 for offset in marker_offsets)):
        with pytest.raises(ImageError, match="truncated"):
            read_data(data[:size])


def encode_raw_container(thumbnail_tags=(), **sensor_options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        thumbnail = np.uint8(RGB_12_BIT[::4, ::4] >> 4)
        writer.write(thumbnail, subfiletype=1, subifds=1, extratags=thumbnail_tags, metadata=None)
        writer.write(GREY_12_BIT, metadata=None, **sensor_options)
    return buffer.getvalue()


RAW_FILES = {
    "dng": lambda: encode_raw_container([(50706, "B", 4, (1, 4, 0, 0))]),
    "nef": lambda: encode_raw_container(photometric="cfa"),
    "camera thumbnail": lambda: encode_raw_container([(271, "s", 0, "Maker")]),
    "cr2": lambda: b"II*\0\x10\0\0\0CR\x02\0" + bytes(40),
    "cr3": lambda: b"\0\0\0\x18ftypcrx " + bytes(40),
    "orf": lambda: b"IIRO\x08\0\0\0" + bytes(40),
    "raf": lambda: b"FUJIFILMCCD-RAW " + bytes(40),
}


@pytest.mark.parametrize("format_name", RAW_FILES)
def test_camera_raw_is_refused_whatever_its_suffix(format_name, read_data):
    with pytest.raises(ImageError, match="camera raw"):
        read_data(RAW_FILES[format_name]())
