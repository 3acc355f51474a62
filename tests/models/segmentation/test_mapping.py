import copy
import threading

import numpy as np
import pytest
import tifffile
from distributed import LocalCluster
from PIL import Image
from scenes import TILE_SIZE, make_scene, make_texture, make_tiles, train_tile_model

import orderless
from orderless.io.images.raster import make_box, split_box
from orderless.models.candidates import make_spots_channel
from orderless.models.segmentation import mapping

IMAGE, CLASS_MAP = make_scene(5)


@pytest.mark.parametrize("layout", [0, 1, 2])
def test_boundaries_follow_the_image_and_not_the_window_grid(layout):
    class_map = train_tile_model(layout).predict_map(IMAGE)
    assert class_map.dtype == np.uint8
    # No labelling of whole cells can be better than each cell's majority class.
    cells = split_box(make_box(0, 0, *IMAGE.shape), TILE_SIZE // 2)
    best_cell_count = sum(np.bincount(CLASS_MAP[cell].flat).max() for cell in cells)
    assert np.sum(class_map != CLASS_MAP) < 0.75 * (IMAGE.size - best_cell_count)


@pytest.mark.parametrize("name", ["lspm", "bovw-bayes", "spm"])
def test_other_recipes_map_classes(name):
    model = orderless.recipe(name, n_words=30, novel_fraction=0).fit(*make_tiles(80, count=6))
    assert np.mean(model.predict_map(IMAGE) == CLASS_MAP) > 0.8


@pytest.mark.parametrize("settings", [{"size": 40}, {"size": 96, "max_pixels": 70 * 70}])
def test_image_is_resized_as_the_training_images_were(settings):
    assert np.mean(train_tile_model(**settings).predict_map(IMAGE) == CLASS_MAP) > 0.9


def test_full_size_channel_sees_what_the_reduction_would_hide():
    def make_image(has_spots, shape, seed):
        pixels = np.random.default_rng(seed).normal(0.5, 0.02, shape)
        pixels[5::24, 7::24] += 0.2 * has_spots
        pixels[5::24, 8::24] -= 0.2 * has_spots
        return pixels

    channel = make_spots_channel(full_size=True)
    reader = orderless.ImageReader(1, 24 * 24)
    encoder = orderless.ImageEncoder(reader=reader, feature_channels={"spots": channel})
    labels = np.arange(12) % 2
    tiles = [make_image(label, (96, 96), seed) for seed, label in enumerate(labels)]
    model = orderless.ImageClassifier(encoder, orderless.CalibratedRidge(), novel_fraction=0)
    image = np.hstack([make_image(label, (500, 384), seed=20) for label in (0, 1, 0)])
    class_map = model.fit(tiles, labels).predict_map(image)
    assert class_map[250, [190, 570, 960]].tolist() == [0, 1, 0]


def test_window_gives_the_scale_of_an_image_with_another_resolution():
    enlarged = Image.fromarray(IMAGE).resize((3 * 410, 3 * 300), Image.Resampling.LANCZOS)
    class_map = train_tile_model().predict_map(enlarged, window=3 * TILE_SIZE)
    assert class_map.shape == (900, 1230)
    assert np.mean(class_map[1::3, 1::3] == CLASS_MAP) > 0.96


@pytest.mark.parametrize("size", [TILE_SIZE, 40])
def test_exactly_the_pixels_without_data_are_reserved(size):
    pixels = IMAGE / np.float32(255)
    pixels[:150, :140] = pixels[200, 7] = pixels[:, 300:303] = np.nan
    class_map = train_tile_model(size=size, novel_fraction=0).predict_map(pixels)
    np.testing.assert_array_equal(class_map == 255, np.isnan(pixels))
    assert np.mean((class_map == CLASS_MAP)[class_map != 255]) > 0.95


def test_novel_region_is_reserved():
    image = make_texture(0, seed=5, shape=(260, 400))
    image[:, 230:] = np.random.default_rng(0).integers(256, size=(260, 170))
    class_map = train_tile_model().predict_map(image)
    assert np.mean(class_map[:, 230:] == 255) > 0.9
    assert np.mean(class_map[:, :230] == 0) > 0.9


@pytest.mark.parametrize("value", [0, 255])
def test_blank_region_is_reserved_to_its_narrowest_part(value):
    image = make_texture(0, seed=5, shape=(300, 400))
    y, x = np.indices(image.shape)
    is_blank = y + 0.3 * x < 100
    image[is_blank] = value
    is_reserved = train_tile_model().predict_map(image) == 255
    assert np.mean(is_reserved[is_blank]) > 0.98
    assert np.mean(is_reserved[~is_blank]) < 0.02


def test_threads_are_limited_by_the_memory_budget(monkeypatch):
    thread_ids = set()

    def record_thread(function):
        return lambda *arguments: thread_ids.add(threading.get_ident()) or function(*arguments)

    for name in "_classify_batch", "_label_batch":
        monkeypatch.setattr(mapping, name, record_thread(getattr(mapping, name)))
    monkeypatch.setattr(mapping, "_LABEL_BLOCK_SIZES", (256, 256))
    model = train_tile_model()
    with orderless.using(threads=8):
        expected = model.predict_map(IMAGE)
        assert threading.get_ident() not in thread_ids
        thread_ids.clear()
        monkeypatch.setattr(mapping, "_WINDOW_PASS_BYTES", 10**6)
        monkeypatch.setattr(mapping, "_LABEL_PASS_BYTES", 10**6)
        np.testing.assert_array_equal(model.predict_map(IMAGE), expected)
    assert thread_ids == {threading.get_ident()}


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (70, 3), (64, 64), (65, 113)])
def test_image_of_any_size_is_labelled(shape):
    class_map = train_tile_model(novel_fraction=0).predict_map(make_texture(1, 50, shape))
    assert class_map.shape == shape
    assert set(class_map.flat) <= ({1} if min(shape) >= TILE_SIZE else {0, 1, 2})


def test_smoothing_removes_small_regions():
    image = make_texture(0, seed=5, shape=(320, 320))
    image[80:208, 80:208] = make_texture(1, seed=5, shape=(128, 128))
    model = train_tile_model(novel_fraction=0)
    assert model.predict_map(image)[132, 132] == 1
    assert not model.predict_map(image, smoothing=100).any()


def test_blocks_threads_files_and_cluster_agree(tmp_path, monkeypatch):
    model = train_tile_model()
    image, expected = make_scene(5, (600, 530))
    tifffile.imwrite(tmp_path / "image.tif", image, tile=(64, 96))
    single_block_map = model.predict_map(image)
    monkeypatch.setattr(mapping, "_LABEL_BLOCK_SIZES", (256, 256))
    with orderless.using(threads=1):
        class_map = model.predict_map(image)
    assert np.mean(class_map == single_block_map) > 0.998
    assert np.mean(class_map == expected) > 0.98
    with orderless.using(threads=3):
        np.testing.assert_array_equal(model.predict_map(tmp_path / "image.tif"), class_map)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        orderless.using(scheduler=cluster),
    ):
        np.testing.assert_array_equal(model.predict_map(image), class_map)
        np.testing.assert_array_equal(model.predict_map(tmp_path / "image.tif"), class_map)


def test_model_without_a_recorded_size_uses_its_median_area_or_the_window():
    model = copy.deepcopy(train_tile_model())
    expected = model.predict_map(IMAGE)
    del model.encoder_.reader_.median_area_
    np.testing.assert_array_equal(model.predict_map(IMAGE), expected)
    model.encoder_.reader_.max_pixels = None
    with pytest.raises(orderless.SettingError, match="does not record the size"):
        model.predict_map(IMAGE)
    np.testing.assert_array_equal(model.predict_map(IMAGE, window=TILE_SIZE), expected)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (IMAGE, {"window": 7}, "window must be a whole number of at least 8"),
        (IMAGE, {"smoothing": -1}, "smoothing must be a number"),
        (np.full((80, 80), np.nan), {}, "no valid pixels"),
        (np.ones((80, 80, 6)), {}, "it has 6 channels"),
    ],
)
def test_invalid_arguments_are_refused(image, options, message):
    with pytest.raises(orderless.OrderlessError, match=message):
        train_tile_model().predict_map(image, **options)
