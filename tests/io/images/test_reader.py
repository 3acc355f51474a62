import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps
from scipy.ndimage import gaussian_filter
from support import DATA, make_stripes, needs_data, write_image

from orderless import DenseSIFT, ImageError, ImageReader, read_image
from orderless.io.images.decoded import DecodeOptions
from orderless.io.images.decoding import decode_file

SMOOTH_NOISE = gaussian_filter(np.random.default_rng(0).random((60, 90, 3)), (3, 3, 0))
RGB = np.uint8(255 * (SMOOTH_NOISE - SMOOTH_NOISE.min()) / np.ptp(SMOOTH_NOISE))
GREY = np.asarray(Image.fromarray(RGB).convert("L"))


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def assert_pixels_match(image, expected, tolerance=0.01):
    """Assert that `image` is read as `expected`, up to gain and a mean error of `tolerance`."""
    pixels = read_image(image, colour=expected.ndim == 3)
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.float32)
    assert abs(pixels / pixels.max() - expected / expected.max()).mean() < tolerance


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.JPG", "RGB", {"quality": 98, "progressive": True}),
        ("a.jpeg", "CMYK", {"quality": 98}),
        ("Größe 图.PnG", "RGB", {}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.tif", "CMYK", {}),
        ("a.tif", "LAB", {}),
        ("a.tif", "RGB", {"big_tiff": True}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 95}),
        ("a.jp2", "RGB", {}),
        ("a.bmp", "RGB", {}),
        ("a.gif", "RGB", {}),
        ("a.ppm", "RGB", {}),
        ("a.pgm", "L", {}),
        ("png-with-wrong-suffix.jpg", "RGB", {"format": "PNG"}),
    ],
)
def test_read_image_decodes_each_format(name, mode, options, tmp_path):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, **options)
    assert_pixels_match(tmp_path / name, GREY, tolerance=0.04)
    assert_pixels_match(
        tmp_path / name, np.dstack([GREY] * 3) if mode == "L" else RGB, tolerance=0.06
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, suffix, tmp_path):
    path = write_image(tmp_path / f"a.{suffix}", GREY, exif=create_exif(orientation))
    reference = Image.fromarray(GREY)
    reference.info["exif"] = create_exif(orientation).tobytes()
    expected = np.asarray(ImageOps.exif_transpose(reference))
    with Image.open(path) as pil_image:
        for source in path, pil_image, Image.open(io.BytesIO(path.read_bytes())):
            assert_pixels_match(source, expected, tolerance=0.02)


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_orientation_is_applied_to_16_bit_colour_tiff(orientation, tmp_path):
    for name, pixels in ("8.tif", RGB), ("16.tif", RGB * np.uint16(257)):
        tifffile.imwrite(tmp_path / name, pixels, extratags=[(274, "H", 1, orientation)])
    assert_pixels_match(tmp_path / "16.tif", read_image(tmp_path / "8.tif", colour=True))


DEPTH_CONVERTERS = {
    "16-bit": lambda pixels: pixels * np.uint16(257),
    "12-bit": lambda pixels: pixels * np.uint16(16),
    "signed": lambda pixels: pixels * np.int16(16),
    "32-bit": lambda pixels: pixels.astype(np.int32),
    "unsigned 32-bit": lambda pixels: pixels * np.uint32(2**24),
    "half float": lambda pixels: np.float16(pixels),
    "float 0..1": lambda pixels: np.float32(pixels / 255),
    "float 0..255": lambda pixels: np.float32(pixels),
    "double": lambda pixels: pixels / 255,
}


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("depth", DEPTH_CONVERTERS)
def test_features_and_prediction_are_invariant_to_bit_depth(depth, channel_count, model, tmp_path):
    original = make_stripes("slanted", 50, (90, 100))
    pixels = DEPTH_CONVERTERS[depth](original if channel_count == 1 else np.dstack([original] * 3))
    sources = [pixels]
    tiff_options = [
        {},
        {"byteorder": ">"},
        {"compression": "zlib", "byteorder": ">"},
        {"tile": (32, 32), "compression": "lzw"},
    ]
    photometric = "rgb" if channel_count == 3 else None
    for index, options in enumerate(tiff_options):
        path = tmp_path / f"{index}.tif"
        tifffile.imwrite(path, pixels, photometric=photometric, **options)
        sources.append(path)
    if pixels.dtype == np.uint16:
        sources += [tmp_path / "a.png", tmp_path / "a.pnm"]
        assert all(cv2.imwrite(str(path), pixels) for path in sources[-2:])
    expected = DenseSIFT().extract(original).descriptors
    for source in sources:
        actual = DenseSIFT().extract(source).descriptors
        np.testing.assert_allclose(actual, expected, atol=1e-3, err_msg=str(source)[:200])
    assert set(model.predict(sources)) == {"slanted"}


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_read_image_decodes_planar_colour_tiff(dtype, tmp_path):
    planes = np.moveaxis(RGB, 2, 0).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert_pixels_match(tmp_path / "a.tif", RGB)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_image_inverts_min_is_white_tiff(dtype, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", ~GREY.astype(dtype), photometric="miniswhite")
    assert_pixels_match(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("foreground", [0, 255])
def test_transparency_is_flattened_onto_contrasting_background(foreground, tmp_path):
    mask = np.zeros((40, 50), bool)
    mask[10:30, 5:25] = True
    rgba = np.uint8(np.dstack([np.full((40, 50, 3), foreground), 255 * mask]))
    palette = Image.fromarray(np.uint8(mask))
    palette.putpalette([foreground] * 6)
    palette.save(tmp_path / "palette.png", transparency=0)
    cv2.imwrite(str(tmp_path / "16.png"), rgba * np.uint16(257))
    for photometric, pixels in ("rgb", rgba), ("minisblack", rgba[..., 2:]):
        tifffile.imwrite(
            tmp_path / f"16-{photometric}.tif",
            pixels * np.uint16(257),
            photometric=photometric,
            extrasamples=["unassalpha"],
        )
    write_image(tmp_path / "la.png", rgba[..., 2:])
    write_image(tmp_path / "rgba.png", rgba)
    for source in rgba, rgba / 255, np.float32(rgba), Image.fromarray(rgba), *tmp_path.iterdir():
        assert_pixels_match(source, mask * 1.0 if foreground else ~mask * 1.0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bigtiff": True},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"truncate": True},
    ],
)
def test_multi_page_tiff_is_rejected(options, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 5), **options)
    with pytest.raises(ImageError, match=r"stack\.tif.* 5, height 60.*--set projection=max"):
        read_image(tmp_path / "stack.tif")


def test_multi_page_pil_image_is_rejected(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([GREY] * 2))
    with pytest.raises(ImageError, match="pages 2"):
        read_image(Image.open(io.BytesIO((tmp_path / "stack.tif").read_bytes())))


def test_tiff_preview_pages_are_ignored(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(GREY[::4, ::4], subfiletype=1)
        file.write(GREY)
        file.write(GREY[::2, ::2], subfiletype=1)
    assert_pixels_match(tmp_path / "a.tif", GREY)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "bmp", "gif", "ppm"])
@pytest.mark.parametrize("size_fraction", [0, 0.002, 0.5, 0.9])
def test_truncated_file_is_rejected(suffix, size_fraction, tmp_path):
    path = write_image(tmp_path / f"cut.{suffix}", RGB)
    path.write_bytes(path.read_bytes()[: int(size_fraction * path.stat().st_size)])
    with pytest.raises(ImageError, match=rf"cut\.{suffix}: .*(empty|truncated|not a JPEG)"):
        read_image(path)


def test_image_above_pixel_limit_is_rejected_from_header(tmp_path):
    data = bytearray(write_image(tmp_path / "big.png", GREY).read_bytes())
    data[16:24] = struct.pack(">II", 20_000, 12_501)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "big.png").write_bytes(data)
    with pytest.raises(ImageError, match=r"big\.png.*250 megapixels"):
        read_image(tmp_path / "big.png")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_pillow_pixel_limit_applies_to_jpeg_but_not_png_or_tiff(suffix, tmp_path, monkeypatch):
    path = write_image(tmp_path / f"a.{suffix}", GREY)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert_pixels_match(path, GREY, tolerance=0.03)
    with pytest.raises(ImageError, match="MAX_IMAGE_PIXELS"):
        read_image(write_image(tmp_path / "a.jpg", GREY))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.array([[np.nan, np.nan]]), "no valid pixels"),
        (np.array([[1, -np.inf]]), "infinite"),
        (np.zeros((0, 4)), "shape"),
        (np.zeros((30, 30, 30)), "shape"),
        (None, "not a path"),
        ("missing.png", "missing.png: No such file"),
    ],
)
def test_read_image_rejects_invalid_input(image, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(image)


def test_fit_derives_area_bounds_from_median_area():
    reader = ImageReader().fit([np.zeros((100, 200))] * 4 + [np.zeros((900, 900))])
    assert reader.max_pixels_ == 40_000
    shapes = [(120, 300), (1000, 4000), (28, 28), (1, 1)]
    actual_shapes = [reader.read(np.zeros(shape)).shape for shape in shapes]
    assert actual_shapes == [(120, 300), (71, 283), (80, 80), (80, 80)]
    assert ImageReader().fit([np.zeros((900, 900))]).max_pixels_ == 512 * 512
    unbounded_reader = ImageReader(min_pixels=1, max_pixels=None)
    assert unbounded_reader.read(np.zeros((900, 900))).shape == (900, 900)


def test_large_jpeg_is_downscaled_by_decoder_and_classified_correctly(model, tmp_path):
    large_image = Image.fromarray(make_stripes("down", 7, (90, 120))).resize((4000, 3000))
    large_image.transpose(Image.Transpose.ROTATE_90).save(
        tmp_path / "a.jpg", exif=create_exif(orientation=6)
    )
    decoded = decode_file(tmp_path / "a.jpg", DecodeOptions(colour=False, min_area=20_000))
    assert decoded.pixels.shape == (375, 500)
    assert decoded.get_original_shape() == (3000, 4000)
    assert model.predict([tmp_path / "a.jpg"]) == ["down"]


@needs_data
def test_read_image_matches_pillow_on_format_samples():
    paths = [
        path
        for path in (DATA / "formats").rglob("*")
        if path.suffix in (".png", ".jpg", ".jpeg", ".tiff")
    ]
    assert len(paths) > 200
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
        if image.mode.startswith("I"):
            values = np.asarray(image)
            expected = np.where(values == image.info.get("transparency"), 1, values / 65535)
        else:
            background = Image.new("RGBA", image.size, "white")
            composite = Image.alpha_composite(background, image.convert("RGBA"))
            expected = np.asarray(composite.convert("L")) / 255
        assert abs(read_image(path) - expected).mean() < 0.01, path
        assert read_image(path, colour=True).shape == (*expected.shape, 3), path


@pytest.mark.parametrize(
    "options",
    [
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "jpeg2000"},
        {"compression": "webp"},
        {"compression": "jpeg"},
    ],
)
def test_read_image_decodes_bigtiff_and_compressed_tiff(options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, **options)
    assert_pixels_match(tmp_path / "a.tif", RGB, tolerance=0.03)


def test_read_image_scales_int8_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.int8(GREY - np.int16(128)))
    np.testing.assert_allclose(read_image(tmp_path / "a.tif") * 127 + 128, GREY, atol=1e-4)


def test_tiff_truncated_after_first_page_is_rejected(tmp_path):
    path = write_image(
        tmp_path / "a.tif", GREY, save_all=True, append_images=[Image.fromarray(GREY)]
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match="truncated"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".png", ".jp2"])
def test_unloaded_pil_image_is_read_from_its_file_handle_at_full_depth(suffix, tmp_path):
    lossless_options = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    _, data = cv2.imencode(suffix, RGB[..., ::-1] * np.uint16(16), lossless_options)
    path = tmp_path / f"a{suffix}"
    path.write_bytes(data)
    with Image.open(path) as image:
        write_image(tmp_path / "other.png", ~GREY).replace(path)
        assert_pixels_match(image, RGB, tolerance=1e-4)


def test_resizing_and_alpha_flattening_are_invariant_to_bit_depth():
    reader = ImageReader(min_pixels=1, max_pixels=900)
    dark_rgba = np.dstack([RGB // 20, GREY])
    for pixels in RGB, dark_rgba:
        np.testing.assert_allclose(
            reader.read(pixels * np.uint16(257)), reader.read(pixels), atol=1e-5
        )
