"""Only a damaged file is reported as damaged, and only a bad file as a bad image."""

import errno
import gzip
import io
import os
import struct
lazy import resource

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import make_stripes, posix_only, write_image

import orderless
from orderless import ImageError, find_bad_images, read_image
from orderless.retrieval.copies.grouping import group_copies

GREY = make_stripes("down", 0, (20, 24))


def create_failing_function(error):
    def raise_error(*args, **kwargs):
        raise error

    return raise_error


def encode_tiff(pixels, tags=None, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as tiff:
        for name, value in (tags or {}).items():
            tiff.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("function", "suffix"),
    [
        ("loading.reduce_planes", "png"),
        ("decoding.is_high_depth", "png"),
        ("pillow_pixels.apply_orientation", "jpg"),
        ("tiff.is_pillow_required", "tif"),
    ],
)
@pytest.mark.parametrize("error_type", [TypeError, ValueError, ImportError])
def test_programming_errors_propagate(error_type, function, suffix, tmp_path, monkeypatch):
    path = write_image(tmp_path / f"a.{suffix}", GREY)
    monkeypatch.setattr(
        f"orderless.io.images.{function}", create_failing_function(error_type("bug"))
    )
    with pytest.raises(error_type, match=r"^bug$"):
        find_bad_images([path])


def test_a_decoder_call_with_wrong_arguments_propagates(tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.tif", GREY)
    monkeypatch.setattr(tifffile.TiffPage, "asarray", lambda page: None)
    with pytest.raises(TypeError, match="unexpected keyword argument"):
        find_bad_images([path])


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (MemoryError(), MemoryError),
        (OSError("out of memory when reading image file"), MemoryError),
        (ImportError("no codec"), ImportError),
        (OSError(errno.EMFILE, "Too many open files"), OSError),
        (OSError(errno.EIO, "Input/output error"), OSError),
    ],
)
def test_environment_errors_in_a_decoder_propagate(error, expected_type, tmp_path, monkeypatch):
    path = write_image(tmp_path / "a.png", GREY)
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", create_failing_function(error))
    with pytest.raises(expected_type) as exception_info:
        find_bad_images([path])
    if expected_type is OSError:
        assert exception_info.value.filename == str(path)


@posix_only
@pytest.mark.parametrize("read_images", [find_bad_images, group_copies])
def test_open_file_limit_raises_os_error(read_images, tmp_path):
    paths = [write_image(tmp_path / "a.jpg", GREY)]
    read_images(paths)  # Completes the lazy imports.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, hard_limit))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EMFILE)):
            read_images(paths)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))


UNSUPPORTED_FILES = {
    "5-channel jpeg 2000": lambda: imagecodecs.jpeg2k_encode(np.dstack([GREY] * 5)),
    "complex tiff": lambda: encode_tiff(GREY.astype(np.complex64)),
    "unknown compression": lambda: encode_tiff(GREY, {"Compression": 999}),
    "bilevel jbig2": lambda: encode_tiff(GREY > 99, {"Compression": 34715}),
    "jetraw": lambda: encode_tiff(GREY, {"Compression": tifffile.COMPRESSION.JETRAW}),
    "huge tile": lambda: encode_tiff(GREY, {"TileWidth": 2**30}, tile=(16, 16)),
    "huge strip": lambda: encode_tiff(
        np.dstack([GREY] * 3), {"RowsPerStrip": 3 * 2**30}, compression="jpeg"
    ),
}


@pytest.mark.parametrize("variant", UNSUPPORTED_FILES)
def test_unsupported_variant_is_reported_as_unsupported(variant, tmp_path):
    (tmp_path / "image").write_bytes(UNSUPPORTED_FILES[variant]())
    with pytest.raises(ImageError, match=r"image: unsupported variant"):
        read_image(tmp_path / "image")


def test_tiff_without_samples_is_reported_as_damaged(tmp_path):
    (tmp_path / "a.tif").write_bytes(encode_tiff(GREY, {"SamplesPerPixel": 0}))
    with pytest.raises(ImageError, match="damaged"):
        read_image(tmp_path / "a.tif")


def test_closed_pil_image_is_reported_as_closed(tmp_path):
    with Image.open(write_image(tmp_path / "a.png", GREY)) as unloaded:
        closed = Image.fromarray(GREY)
        closed.close()
    for image in unloaded, closed:
        with pytest.raises(ImageError, match=r"^image: the PIL image.* closed"):
            read_image(image)


def test_ragged_list_is_reported_as_invalid_type():
    errors = find_bad_images([GREY, [[1, 2], [3]]])
    assert errors[1].cause.startswith("not a path, a PIL image or an array")


@pytest.mark.parametrize(("suffix", "encode"), [(".gz", bytes), ("", gzip.compress)])
def test_idx_compression_is_detected_by_content(suffix, encode, tmp_path):
    path = tmp_path / f"a-images-idx3-ubyte{suffix}"
    path.write_bytes(encode(struct.pack(">4I", 0x803, 1, 1, 1) + b"\5"))
    (tmp_path / "a-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 1) + b"\7")
    assert orderless.read_dataset(path) == ([[[5]]], ["7"])
