"""Multi-band files and arrays, alpha, stacks and array layouts."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from support import write_image

import orderless
from orderless import DataError, ImageError, ImageReader, SettingError, read_image
from orderless.io.images.bands import reduce_bands
from orderless.io.images.batches import as_image_list

pytestmark = pytest.mark.filterwarnings("ignore:.*stored as RGB:DeprecationWarning")

SHAPE = 40, 48


def make_bands(*leading_shape, seed=0):
    """Return uint16 noise of shape (*leading_shape, height, width)."""
    return np.random.default_rng(seed).integers(1, 4000, (*leading_shape, *SHAPE), np.uint16)


def move_bands_last(bands):
    return np.moveaxis(bands, 0, 2)


def create_reader(**parameters):
    return ImageReader(min_pixels=1, max_pixels=None, **parameters)


def assert_bands_equal(image, expected, **parameters):
    pixels, mask = create_reader(**parameters).read_masked(image, "bands")
    np.testing.assert_allclose(pixels * 65535, move_bands_last(expected), rtol=1e-6)
    assert mask is None


BAND_WRITERS = {
    "ome": lambda path, bands: tifffile.imwrite(path, bands, ome=True, metadata={"axes": "CYX"}),
    "imagej": lambda path, bands: tifffile.imwrite(path, bands, imagej=True),
    "imagej without tags": lambda path, bands: tifffile.imwrite(
        path, bands, imagej=True, truncate=True, byteorder=">"
    ),
    "named axes": lambda path, bands: tifffile.imwrite(path, bands, metadata={"axes": "CYX"}),
    "planar": lambda path, bands: tifffile.imwrite(
        path, bands, photometric="minisblack", planarconfig="separate", compression="lzw"
    ),
    "interleaved": lambda path, bands: tifffile.imwrite(
        path, move_bands_last(bands), photometric="minisblack", planarconfig="contig", tile=(16, 16)
    ),
}


@pytest.mark.parametrize("band_count", [2, 3, 4, 13])
@pytest.mark.parametrize("layout", BAND_WRITERS)
def test_every_band_of_a_tiff_is_read(layout, band_count, tmp_path):
    bands = make_bands(band_count)
    BAND_WRITERS[layout](tmp_path / "a.tif", bands)
    assert_bands_equal(tmp_path / "a.tif", bands)
    reader = ImageReader().fit([tmp_path / "a.tif"])
    assert (reader.n_channels_, reader.reduced_pixels_) == (band_count, 40 * 48)
    assert reader.band_scales_.shape == (band_count,)


@pytest.mark.parametrize("band_count", [2, 4, 5, 13])
def test_arrays_and_default_tiff_files_are_bands(band_count, tmp_path):
    bands = make_bands(band_count)
    tifffile.imwrite(tmp_path / "a.tif", move_bands_last(bands))
    for image in bands, move_bands_last(bands), tmp_path / "a.tif":
        assert_bands_equal(image, bands)
        assert ImageReader().fit([image]).n_channels_ == band_count


def test_fitted_reader_equalises_bands_and_survives_saving(tmp_path):
    gains = np.array([1e-3, 1, 1e4, 0, 7])[:, None, None]
    images = [make_bands(5, seed=seed) * gains for seed in range(9)]
    images[0] = images[0] * 1000  # An outlier.
    orderless.save(create_reader().fit(images), tmp_path / "reader")
    reader = orderless.load(tmp_path / "reader")
    assert reader.band_scales_.dtype == np.float32
    pixels = reader.read_masked(images[1], "bands").pixels
    np.testing.assert_allclose(pixels.max(axis=(0, 1)), [1, 1, 1, 0, 1], atol=0.03)
    colour = reader.read(images[1], colour=True)
    np.testing.assert_allclose(colour[..., 1], (pixels[..., 1] + pixels[..., 4]) / 2)


def test_grey_reduction_ignores_gain_and_constant_bands():
    bands = move_bands_last(make_bands(2)).astype(np.float32)
    expected = (bands / bands.std(axis=(0, 1), dtype=float)).mean(axis=2)
    extended = np.dstack([bands * [1e-3, 50], np.full((*SHAPE, 3), [0, 0.3, 7000])])
    np.testing.assert_allclose(read_image(extended), expected, rtol=1e-5)
    reader = ImageReader(min_pixels=99 * 99, max_pixels=None)
    np.testing.assert_allclose(reader.read(extended), reader.read(bands), atol=1e-4)
    assert not reduce_bands(np.ones((4, 4, 2), np.float32), None).any()


def test_channels_select_bands_in_order(tmp_path):
    bands = make_bands(6)
    assert_bands_equal(bands, bands[[4, 0]], channels=[4, 0])
    tifffile.imwrite(tmp_path / "pages.tif", bands)
    assert_bands_equal(tmp_path / "pages.tif", bands[[5, 1]], channels=(5, 1))
    path = write_image(tmp_path / "a.jpg", np.uint8(move_bands_last(bands[:3])))
    reader = clone(create_reader(channels=1)).fit([path])
    assert (reader.n_channels_, reader.band_scales_) == (3, None)
    np.testing.assert_array_equal(reader.read(path), read_image(path, colour=True)[..., 1])
    with pytest.raises(ImageError, match=r"3 channels.*selects 3"):
        create_reader(channels=3).read(path)


@pytest.mark.parametrize(
    "parameters",
    [{"channels": value} for value in (-1, [], [1, 1], 0.5, "red", True)] + [{"projection": "sum"}],
)
def test_invalid_settings_are_rejected(parameters):
    with pytest.raises(SettingError, match=next(iter(parameters))):
        ImageReader(**parameters).fit([make_bands()])


def test_fitted_reader_refuses_another_band_count():
    reader = ImageReader().fit([make_bands(), make_bands(3)])
    assert (reader.n_channels_, reader.band_scales_) == (None, None)
    with pytest.raises(ImageError, match=r"4 channels.*have 1 or 3"):
        reader.read(make_bands(4))
    with pytest.raises(ImageError, match=r"3 channels.*have 5"):
        ImageReader().fit([make_bands(5)]).read(make_bands(3))


def test_fit_on_ordinary_files_reads_only_headers(tmp_path, monkeypatch):
    rgba = np.uint8(move_bands_last(make_bands(4)))
    paths = [write_image(tmp_path / "a.png", rgba), write_image(tmp_path / "a.tif", rgba[..., :3])]
    monkeypatch.delattr("orderless.io.images.sources.decode_file")
    assert ImageReader().fit(paths).reduced_pixels_ == 40 * 48


@pytest.mark.parametrize("value", [0, 65535])
@pytest.mark.parametrize("band_count", [2, 4])
def test_one_constant_band_does_not_flip_a_data_set(band_count, value):
    images = [make_bands(band_count, seed=seed) for seed in range(2)]
    images[0][-1] = value
    reader = create_reader().fit(images)
    pixels = reader.read_masked(images[0], "bands").pixels
    assert pixels.shape == (*SHAPE, band_count)
    assert (pixels[..., -1] > 0).all() == bool(value)


def draw_disc():
    image = Image.new("L", (192, 160))
    ImageDraw.Draw(image).ellipse((20, 20, 150, 150), fill=255)
    return np.asarray(image.reduce(4))


ALPHA_PLANES = {
    "opaque": lambda: np.full(SHAPE, 255),
    "translucent": lambda: np.full(SHAPE, 128),
    "disc": draw_disc,
    "feathered disc": lambda: gaussian_filter(draw_disc(), 3),
    "ramp": lambda: np.broadcast_to(np.linspace(0, 255, SHAPE[1]), SHAPE),
}


@pytest.mark.parametrize("colour_count", [1, 3])
@pytest.mark.parametrize("name", ALPHA_PLANES)
def test_alpha_in_arrays_and_tiff_files_is_flattened_as_in_png(name, colour_count, tmp_path):
    alpha = np.uint8(ALPHA_PLANES[name]())
    colours = np.uint8(make_bands(colour_count)) * (alpha > 0)
    pixels = np.dstack([*colours, alpha])
    expected = read_image(write_image(tmp_path / "a.png", pixels))
    for image in pixels, pixels / 255, write_image(tmp_path / "a.tif", pixels):
        reader = create_reader().fit([image])
        assert reader.n_channels_ is None
        np.testing.assert_allclose(reader.read(image), expected, atol=1e-6)


def test_clipped_fluorescence_is_not_alpha():
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(2, *SHAPE)), (0, 2, 2))
    bands = np.uint8(np.clip(noise / noise.std() * 150, 0, 255))
    assert (bands[1] == 255).any()
    assert ImageReader().fit([bands]).n_channels_ == 2


def test_png_alpha_is_a_band_only_if_selected(tmp_path):
    path = write_image(tmp_path / "a.png", np.uint8(move_bands_last(make_bands(4))))
    assert ImageReader().fit([path]).n_channels_ is None
    assert ImageReader(channels=(0, 1, 2, 3)).fit([path]).n_channels_ == 4


STACK_OPTIONS = [
    ("ZYX", {"imagej": True}),
    ("TZCYX", {"imagej": True}),
    ("ZCYX", {"imagej": True, "truncate": True}),
    ("CZYX", {"ome": True, "compression": "zlib"}),
    ("TYX", {}),
    ("ZYX", {"volumetric": True, "tile": (16, 16), "photometric": "minisblack"}),
]


@pytest.mark.parametrize("projection", ["max", "mean", "min"])
@pytest.mark.parametrize(("axes", "options"), STACK_OPTIONS)
def test_stack_is_refused_or_projected(axes, options, projection, tmp_path):
    stack = make_bands(*({"T": 3, "Z": 5, "C": 2}[axis] for axis in axes[:-2]))
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": axes}, **options)
    with pytest.raises(ImageError, match=rf"{axes} .*(z 5|time 3).*--set projection=max"):
        read_image(tmp_path / "a.tif")
    stack_axes = tuple(index for index, axis in enumerate(axes) if axis in "TZ")
    expected = getattr(np, projection)(stack, axis=stack_axes)
    expected = expected if "C" in axes else np.stack([expected] * 3)
    assert_bands_equal(tmp_path / "a.tif", expected, projection=projection)


def test_projection_applies_to_separate_pages_and_arrays(tmp_path):
    stack = make_bands(5)
    for plane in stack:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    pages = [Image.fromarray(plane > 3800) for plane in stack]
    pages[0].save(tmp_path / "bilevel.tif", save_all=True, append_images=pages[1:])
    reader = create_reader(projection="max")
    for image in stack, tmp_path / "a.tif":
        np.testing.assert_array_equal(reader.read(image), read_image(stack.max(axis=0)))
    np.testing.assert_array_equal(reader.read(tmp_path / "bilevel.tif"), stack.max(axis=0) > 3800)


@pytest.mark.parametrize("options", [{"imagej": True, "truncate": True}, {"ome": True}, {}])
def test_truncated_stack_is_rejected(options, tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_bands(6), metadata={"axes": "ZYX"}, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match="truncated"):
        create_reader(projection="max").read(path)


@pytest.mark.parametrize("storage", ["subifds", "flagged", "unflagged"])
def test_pyramid_is_read_at_full_resolution(storage, tmp_path):
    bands = make_bands(5)
    options = {"photometric": "minisblack", "planarconfig": "separate"}
    if storage == "subifds":
        options = {"metadata": {"axes": "CYX"}}
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=storage == "subifds") as writer:
        writer.write(bands, subifds=2 * (storage == "subifds") or None, **options)
        for step in 2, 4:
            writer.write(bands[:, ::step, ::step], subfiletype=storage != "unflagged", **options)
    assert_bands_equal(tmp_path / "a.tif", bands)


def test_pages_of_different_sizes_are_rejected():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(make_bands())
        writer.write(make_bands()[:30])
    with pytest.raises(ImageError, match=r"differ.*\(40, 48\).*\(30, 48\)"):
        create_reader(projection="max").read(Image.open(buffer))


class Tensor:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


def test_channels_first_arrays_and_tensors_are_images_or_batches(model):
    batch = make_bands(2, 3)
    images = [move_bands_last(image) for image in batch]
    for image in batch[0], Tensor(batch[0]):
        np.testing.assert_array_equal(read_image(image), read_image(images[0]))
    expected = model.encoder_.transform(images)
    for source in batch, Tensor(batch), np.stack(images), [Tensor(image) for image in batch]:
        np.testing.assert_array_equal(model.encoder_.transform(source), expected)


@pytest.mark.parametrize("shape", [(3, 40, 48), (40, 48, 3), (40, 48, 6), (40, 48, 1), (40, 48)])
def test_possible_single_image_is_not_a_batch(shape):
    with pytest.raises(DataError, match=rf"\({shape[0]}, {shape[1]}.*pass \["):
        as_image_list(Tensor(np.zeros(shape)))


@pytest.mark.parametrize("shape", [(2, 40, 48), (100, 8, 8), (3, 1, 28, 28)])
def test_array_of_grey_images_is_a_batch(shape):
    images = as_image_list(np.zeros(shape))
    assert [read_image(image).shape for image in images] == [shape[-2:]] * shape[0]
