from itertools import product

import numpy as np
import pytest
from scenes import TILE_SIZE, make_scene, train_tile_model

from orderless.encoding import windows
from orderless.encoding.crops import ImageBlock
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.raster import make_box


def make_block(shape):
    grey = make_scene(0, shape)[0] / np.float32(255)
    grey[:, TILE_SIZE:] *= 0.1  # A tile must not take its contrast from the others.
    return ImageBlock(MaskedPixels(np.dstack([grey] * 3), None))


def encode_grid(encoder, block):
    grid = windows.make_window_grid(
        block.image.pixels.shape, tile_size=TILE_SIZE, window_size=TILE_SIZE
    )
    return grid, np.array(list(windows.generate_window_vectors(encoder, block, grid)))


@pytest.mark.parametrize("settings", [{}, {"layout": 1}, {"layout": 2}, {"focus": 2}])
def test_window_on_a_tile_has_the_vector_of_that_crop(settings):
    encoder = train_tile_model(**settings).encoder_.best_encoder_
    block = make_block((2 * TILE_SIZE, 3 * TILE_SIZE))
    grid, vectors = encode_grid(encoder, block)
    assert vectors.shape[:2] == (3, 5)
    corners = windows.list_window_boxes(grid).reshape(3, 5, 4)[::2, ::2].reshape(-1, 4)
    boxes = [make_box(*box) for box in corners]
    expected = encoder.transform([block.image.pixels[box] for box in boxes])
    # Rounding can move a feature to the next cell of a focus map.
    tolerance = 0.03 if "focus" in settings else 2e-3
    np.testing.assert_allclose(vectors[::2, ::2].reshape(6, -1), expected, atol=tolerance)
    np.testing.assert_allclose(windows.encode_boxes(encoder, block, boxes), expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(150, 171), (40, 200), (9, 20)])
def test_cell_sums_equal_the_pooled_features_of_each_window(shape, monkeypatch):
    encoder = train_tile_model().encoder_.best_encoder_
    assert all(map(windows.is_orderless, encoder.channels_))
    block = make_block(shape)
    grid, vectors = encode_grid(encoder, block)
    tiles = product(*(range(axis.tile_count) for axis in grid))
    features = windows.extract_tile_features(encoder, block, grid, tiles)
    codes = [channel.code(item) for channel, item in zip(encoder.channels_, features, strict=True)]
    selection = np.argwhere(np.ones(vectors.shape[:2]))[::-2]
    selected_vectors = windows.pool_selected_windows(encoder, codes, grid, selection)

    monkeypatch.setattr(windows, "is_orderless", lambda channel: False)
    _, expected = encode_grid(encoder, block)
    np.testing.assert_allclose(vectors, expected, atol=2e-3)
    np.testing.assert_allclose(selected_vectors, expected[*selection.T], atol=2e-3)


def test_cells_partition_the_pixels():
    rng = np.random.default_rng(0)
    for length, cell_size in zip(
        rng.integers(1, 400, 50), rng.integers(32, 400, 50) / 16, strict=True
    ):
        axis = windows.CellAxis(length, cell_size)
        sizes = np.diff(axis.find_starts(np.arange(axis.cell_count + 1)))
        assert sizes.min() > 0
        expected = np.arange(axis.cell_count).repeat(sizes)
        np.testing.assert_array_equal(axis.find_cells(np.arange(length)), expected)
