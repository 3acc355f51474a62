import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import tifffile
from support import write_image

import orderless
from orderless.io.images import raster as raster_module
from orderless.io.images import tiff_blocks
from orderless.io.images.raster import make_box, open_raster

SHAPE = (150, 210)
BOX = make_box(37, 70, 150, 201)
TILE = (32, 48)


def make_pixels(band_count=3, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, 255, (*SHAPE, band_count)).astype(dtype)


def fit_reader(image, **settings):
    return orderless.ImageReader(1, None, **settings).fit([image])


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (make_pixels(), {"compression": "lzw"}),
        (make_pixels(), {"compression": "jpeg"}),
        (make_pixels(1, np.uint16)[..., 0], {"byteorder": ">", "bigtiff": True}),
        (make_pixels(5, np.float32), {"photometric": "minisblack", "planarconfig": "contig"}),
        (make_pixels().transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (make_pixels(2).transpose(2, 0, 1), {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_box_of_a_tiled_tiff_equals_that_of_the_whole_image(pixels, options, tmp_path):
    path = tmp_path / "image.tif"
    tifffile.imwrite(path, pixels, tile=TILE, **options)
    reader = fit_reader(path)
    raster = open_raster(path, reader)
    assert isinstance(raster.level, tiff_blocks.TiffLevel)
    box_pixels, mask = pickle.loads(pickle.dumps(raster.restrict(BOX))).read_box(BOX)
    assert mask is None
    np.testing.assert_allclose(box_pixels, reader.read_masked(path, "bands").pixels[BOX], atol=0.01)


def test_strips_are_read_in_blocks_above_the_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff_blocks, "MAX_PIXELS", 1000)
    tifffile.imwrite(tmp_path / "image.tif", make_pixels(), rowsperstrip=7, compression="zlib")
    raster = open_raster(tmp_path / "image.tif", fit_reader(make_pixels()))
    assert isinstance(raster.level, tiff_blocks.TiffLevel)
    np.testing.assert_allclose(raster.read_box(BOX).pixels, make_pixels()[BOX] / 255, atol=1e-6)


@pytest.mark.parametrize("uses_subifds", [False, True])
@pytest.mark.parametrize(("scale", "expected_value"), [(0.7, 10), (0.5, 20), (0.3, 20), (0.1, 30)])
def test_lowest_sufficient_overview_is_read(scale, expected_value, uses_subifds, tmp_path):
    with tifffile.TiffWriter(tmp_path / "image.tif") as tiff:
        for level in range(3):
            options = {"subfiletype": 1} if level else {"subifds": 2 * uses_subifds or None}
            pixels = np.full((256 >> level, 384 >> level), 10 * (level + 1), np.uint8)
            tiff.write(pixels, tile=TILE, metadata=None, **options)
    raster = open_raster(tmp_path / "image.tif", fit_reader(make_pixels()), scale)
    pixels, _ = raster.read_box(make_box(0, 0, *raster.shape))
    np.testing.assert_allclose(255 * pixels, expected_value, atol=1e-3)


@pytest.mark.parametrize("scale", [0.4, 1.7])
def test_resampling_does_not_depend_on_the_box_or_chunks(scale, monkeypatch):
    raster = open_raster(make_pixels(), fit_reader(make_pixels()), scale)
    expected, _ = raster.read_box(make_box(0, 0, *raster.shape))
    monkeypatch.setattr(raster_module, "_CHUNK_SIZE", 25)
    box = make_box(11, 23, 60, 70)
    np.testing.assert_allclose(raster.restrict(box).read_box(box).pixels, expected[box], atol=1e-3)


@pytest.mark.parametrize("source", ["tag", "nan", "alpha", "mask page", "sparse", "mask file"])
def test_each_source_of_no_data_is_masked(source, tmp_path):
    expected = np.ones(SHAPE, bool)
    expected[32:64, 96:144] = False  # This is tile 7.
    pixels = make_pixels()
    image = path = tmp_path / "image.tif"
    with tifffile.TiffWriter(path) as tiff:
        options = {"tile": TILE, "photometric": "rgb", "metadata": None}
        if source == "tag":
            tiff.write(pixels * expected[..., None], extratags=[(42113, "s", 0, "0")], **options)
        elif source == "nan":
            tiff.write(np.where(expected[..., None], pixels, np.float32("nan")), **options)
        elif source == "alpha":
            tiff.write(np.dstack([pixels, expected * np.uint8(255)]), **options)
        elif source == "sparse":
            tiles = (None if i == 7 else pixels[:32, :48] for i in range(25))
            tiff.write(tiles, shape=pixels.shape, dtype=np.uint8, **options)
        else:
            tiff.write(pixels, **options)
        if source == "mask page":
            tiff.write(expected, tile=TILE, photometric="mask", subfiletype=4, metadata=None)
    if source == "mask file":
        [image] = orderless.add_masks([path], write_image(tmp_path / "mask.png", expected))
    raster = open_raster(image, fit_reader(pixels))
    box_pixels, mask = raster.read_box(BOX)
    np.testing.assert_array_equal(mask, expected[BOX])
    np.testing.assert_array_equal(raster.read_full_mask(BOX), expected[BOX])
    assert box_pixels.min() > 0


def test_reads_leave_no_tile_offsets_to_the_garbage_collector(tmp_path):
    tifffile.imwrite(tmp_path / "image.tif", np.ones((1024, 1024), np.uint8), tile=(16, 16))
    raster = open_raster(tmp_path / "image.tif", fit_reader(make_pixels()))
    raster.read_box(make_box(0, 0, 5, 5))
    gc.disable()  # The command line collects rarely.
    tracemalloc.start()
    try:
        for _ in range(10):
            raster.read_box(make_box(0, 0, 5, 5))
        retained_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert retained_bytes < 200_000  # One copy of the offsets is about this large.


def test_other_band_count_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "rgb.tif", make_pixels(), tile=TILE)
    with pytest.raises(orderless.ImageError, match=r"rgb\.tif: it has 3 channels, but .* have 5"):
        open_raster(tmp_path / "rgb.tif", fit_reader(make_pixels(5)))


def test_damaged_tile_is_reported_only_if_it_is_read(tmp_path):
    path = tmp_path / "image.tif"
    tifffile.imwrite(path, make_pixels(), tile=TILE, compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages.first.dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(40))
    raster = open_raster(path, fit_reader(make_pixels()))
    np.testing.assert_allclose(raster.read_box(BOX).pixels, make_pixels()[BOX] / 255, atol=1e-6)
    with pytest.raises(orderless.ImageError, match=r"image\.tif: truncated or damaged"):
        raster.read_box(make_box(0, 0, 10, 10))
