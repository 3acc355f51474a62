"""No-data, NaN, masked arrays and mask files."""

import os
import pickle

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import write_image

from orderless import DataError, ImageError, ImageReader, add_masks, find_bad_images, read_image
from orderless.io.images.pixel_cache import add_pixel_caches
from orderless.io.images.reader import read_grey_bytes

VALUES = np.random.default_rng(0).integers(100, 120, (60, 80))
GREY = np.uint8(VALUES)
MASK = np.zeros(VALUES.shape, bool)
MASK[8:48, 16:] = True
FULL_SIZE_READER = ImageReader(min_pixels=1, max_pixels=None)
FLOAT32_MIN = np.finfo(np.float32).min


def write_tagged_tiff(path, pixels, no_data, **options):
    tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, no_data)], **options)
    return path


def write_mask(path, mask=MASK):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_image(path, mask * np.uint8(255))


@pytest.mark.parametrize(
    ("dtype", "tag", "value"),
    [
        (np.float32, "-9999", -9999),
        (np.float32, "-9999,9", -9999.9),
        (np.float32, "-3.4e38", FLOAT32_MIN),
        (np.float32, "-3.4028234663852886e+38", -3.4e38),
        (np.float64, "-1.7976931348623157e+308", np.finfo(float).min),
        (np.float32, "-inf", -np.inf),
        (np.float16, "nan", np.nan),
        (np.float32, "-9999", np.nan),
        (np.int16, "-32768", -32768),
        (np.uint8, "0", 0),
    ],
)
def test_no_data_is_masked_like_a_masked_array(dtype, tag, value, tmp_path):
    path = write_tagged_tiff(tmp_path / "a.tif", np.where(MASK, VALUES, value).astype(dtype), tag)
    pixels, mask = FULL_SIZE_READER.read_masked(path, "grey")
    np.testing.assert_array_equal(mask, MASK)
    np.testing.assert_array_equal(pixels[MASK], read_image(VALUES.astype(dtype))[MASK])
    np.testing.assert_array_equal(pixels, read_image(np.ma.array(VALUES.astype(dtype), mask=~MASK)))


@pytest.mark.parametrize("photometric", ["miniswhite", "palette"])
def test_no_data_refers_to_stored_values(photometric, tmp_path):
    colormap = np.ones((3, 256), np.uint16) if photometric == "palette" else None
    path = write_tagged_tiff(
        tmp_path / "a.tif", GREY * MASK, "0", photometric=photometric, colormap=colormap
    )
    np.testing.assert_array_equal(FULL_SIZE_READER.read_masked(path, "grey").mask, MASK)


@pytest.mark.parametrize(("no_data", "is_valid"), [(0, True), (-9999, False)])
def test_no_data_in_one_band_is_invalid_unless_it_is_zero(no_data, is_valid, tmp_path):
    bands = np.int16([np.where(MASK, VALUES, no_data)] * 5)
    bands[2, 20, 20] = no_data
    path = write_tagged_tiff(tmp_path / "a.tif", bands, str(no_data), planarconfig="separate")
    mask = FULL_SIZE_READER.read_masked(path, "bands").mask
    assert (mask[20, 20], mask.sum()) == (is_valid, MASK.sum() - 1 + is_valid)
    mask = ImageReader(1, None, channels=[0, 1]).read_masked(path, "bands").mask
    np.testing.assert_array_equal(mask, MASK)


def test_alpha_after_several_bands_is_a_mask(tmp_path):
    bands = np.stack([GREY] * 5 + [MASK * np.uint8(255)])
    extrasamples = ["unspecified"] * 4 + ["unassalpha"]
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, bands, photometric="minisblack", planarconfig="separate", extrasamples=extrasamples
    )
    pixels, mask = ImageReader(min_pixels=1).fit([path]).read_masked(path, "bands")
    assert pixels.shape[2] == 5
    np.testing.assert_array_equal(mask, MASK)


@pytest.mark.parametrize("projection", ["max", "mean", "min"])
def test_projection_skips_no_data(projection, tmp_path):
    stack = np.float32([np.where(MASK, VALUES, -9999)] * 5)
    stack[0, :30] = -9999
    stack[3, 20:] = np.nan
    path = write_tagged_tiff(tmp_path / "a.tif", stack, "-9999")
    pixels, mask = ImageReader(1, None, projection=projection).read_masked(path, "grey")
    np.testing.assert_array_equal(mask, MASK)
    np.testing.assert_array_equal(pixels[MASK], VALUES[MASK])


@pytest.mark.parametrize("area", [15 * 20, 45 * 60, 60 * 80, 120 * 160])
@pytest.mark.parametrize("plane_count", [1, 3, 4, 6])
def test_result_is_independent_of_masked_values(plane_count, area, tmp_path):
    pixels = np.dstack([VALUES / 255] * plane_count)
    if plane_count == 4:
        pixels[..., 3] = VALUES > 104  # Alpha.
    variants = [np.where(MASK[..., None], pixels, value) for value in (0, 0.7, 1e300, np.inf)]
    reader = ImageReader(min_pixels=area, max_pixels=area)
    images = add_masks(variants, write_mask(tmp_path / "mask.png"))
    for mode in "grey", "colour", "bands":
        expected, *results = [reader.read_masked(image, mode) for image in images]
        assert expected.mask.shape == expected.pixels.shape[:2]
        assert expected.mask.mean() == pytest.approx(MASK.mean(), abs=0.02)
        for result in results:
            np.testing.assert_array_equal(result.pixels, expected.pixels)


def test_filling_adds_no_edge():
    ramp = np.add(*np.indices(MASK.shape), dtype=float)
    filled = read_image(np.where(MASK, ramp, np.nan))
    steps = np.concatenate([abs(np.diff(filled, axis=axis)).ravel() for axis in (0, 1)])
    # The ramp's slope is 1. Filling with the mean would give steps of up to 50.
    assert np.quantile(steps, 0.99) < 3
    assert steps.max() < 10
    np.testing.assert_allclose(read_image(np.where(MASK, 5.0, np.nan)), 5, rtol=1e-6)


def test_untagged_infinity_is_rejected(tmp_path):
    path = write_tagged_tiff(tmp_path / "a.tif", np.float32([[1, np.nan, -np.inf]]), "-3.4e38")
    with pytest.raises(ImageError, match="infinite"):
        read_image(path)


def test_codec_input_ignores_no_data_and_masks(tmp_path):
    path = write_tagged_tiff(tmp_path / "a.tif", GREY * MASK, "0")
    np.testing.assert_array_equal(read_grey_bytes(path), GREY * MASK)


def test_mask_directory_is_matched_by_longest_trailing_path(tmp_path):
    names = "abc/012.jpg", "def/012.jpg", "abc/013.jpg"
    mask_names = "abc/012.jpg.png", "012.jpg.png", "abc/013.png"
    for name in (*mask_names, "abc/012.png"):
        write_mask(tmp_path / "masks" / name)
    paths = [tmp_path / "images" / name for name in names]
    images = add_masks(paths, tmp_path / "masks")
    assert [os.fspath(image) for image in images] == list(map(str, paths))
    assert [image.mask_path for image in images] == [
        str(tmp_path / "masks" / name) for name in mask_names
    ]


def test_missing_or_invalid_mask_is_an_error_of_its_image(tmp_path):
    paths = [write_image(tmp_path / f"{name}.png", GREY) for name in "abcde"]
    write_mask(tmp_path / "a.png.png")
    write_mask(tmp_path / "c.png.png", MASK[1:])
    write_mask(tmp_path / "d.png.png", np.zeros_like(MASK))
    (tmp_path / "e.png.png").write_text("text")
    errors = find_bad_images(add_masks(paths, tmp_path))
    assert [error.name for error in errors.values()] == list(map(str, paths[1:]))
    assert "b.png.png: No such file" in errors[1].cause
    assert "c.png.png is 80×59, but the image is 80×60" in errors[2].cause
    assert "no valid pixels" in errors[3].cause
    assert "e.png.png: not a JPEG" in errors[4].cause


def test_add_masks_rejects_invalid_arguments(tmp_path):
    path = write_mask(tmp_path / "mask.png")
    with pytest.raises(DataError, match="absent: no such mask"):
        add_masks([GREY], tmp_path / "absent")
    with pytest.raises(DataError, match=r"images\[0\] is not a path"):
        add_masks([GREY], tmp_path)
    with pytest.raises(DataError, match="already has the mask"):
        add_masks(add_masks([GREY], path), path)


@pytest.mark.parametrize("max_pixels", [None, 15 * 20 - 1])
@pytest.mark.parametrize(("orientation", "rotation_count"), [(1, 0), (3, 2), (6, -1)])
def test_mask_is_in_stored_orientation(orientation, rotation_count, max_pixels, tmp_path):
    exif = Image.Exif()
    exif[274] = orientation
    path = write_image(tmp_path / "a.jpg", GREY, exif=exif)
    step = 4 if max_pixels else 1
    with Image.open(path) as pil_image:
        for image in add_masks([path, pil_image], write_mask(tmp_path / "mask.png")):
            (_, mask), shape = ImageReader(1, max_pixels).read_masked_with_shape(image, False)
            np.testing.assert_array_equal(mask, np.rot90(MASK[::step, ::step], rotation_count))
            assert shape == np.rot90(MASK, rotation_count).shape


def test_masks_survive_caching_and_pickling(tmp_path):
    path = write_image(tmp_path / "a.png", GREY)
    images = add_masks([path, GREY], write_mask(tmp_path / "mask.png"))
    cached_images = add_pixel_caches(images, [0, 1])
    for image in (*pickle.loads(pickle.dumps(images + cached_images)), *cached_images):
        np.testing.assert_array_equal(FULL_SIZE_READER.read_masked(image, "grey").mask, MASK)
    path.unlink()
    np.testing.assert_array_equal(FULL_SIZE_READER.read_masked(cached_images[0], "grey").mask, MASK)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_strips_give_the_result_of_the_whole_image(mode, has_mask, tmp_path, monkeypatch):
    rgba = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 4), np.uint8))
    (Image.fromarray(np.uint16(VALUES)) if mode == "I;16" else rgba.convert(mode)).save(
        tmp_path / "a.png"
    )
    images = [tmp_path / "a.png"]
    [image] = add_masks(images, write_mask(tmp_path / "mask.png")) if has_mask else images
    cases = [(area, colour) for area in (None, 90, 2000) for colour in (False, True)]
    expected = [ImageReader(1, area).read(image, colour) for area, colour in cases]
    monkeypatch.setattr("orderless.io.images.decoded.STRIP_AREA", 600)
    monkeypatch.setattr("orderless.io.images.pillow_pixels.STRIP_AREA", 600)
    for (area, colour), pixels in zip(cases, expected, strict=True):
        np.testing.assert_array_equal(ImageReader(1, area).read(image, colour), pixels)
