from itertools import product

import numpy as np
import pytest

from orderless.io.images.masks import MaskedPixels
from orderless.models.segmentation.appearance import measure_appearance
from orderless.models.segmentation.novel_regions import confirm_novelty, find_blank_nodes
from orderless.models.segmentation.window_model import WindowVotes

WINDOW_NODES = 4


def make_tile_votes(scores):
    """Return a tile for each value of the matrix `scores`, with boxes in nodes."""
    corners = np.array(list(product(*map(range, scores.shape)))) * WINDOW_NODES
    return WindowVotes(
        boxes=np.hstack([corners, corners + WINDOW_NODES]).astype(np.int32),
        probabilities=np.ones((scores.size, 1), np.float32),
        weights=np.ones(scores.size, np.float32),
        novelty_scores=scores.ravel().astype(np.float32),
        is_tile=np.ones(scores.size, bool),
        is_shifted=np.zeros(scores.size, bool),
    )


def find_novel_tiles(scores):
    windows = make_tile_votes(scores)
    labels = np.zeros(np.multiply(scores.shape, WINDOW_NODES), np.uint8)
    degrees = confirm_novelty(windows, windows.boxes, labels, WINDOW_NODES)
    return np.zeros(scores.shape, bool) if degrees is None else degrees.reshape(scores.shape) > 0.5


@pytest.mark.parametrize(
    ("region_score", "seed_score", "expected_count"),
    [(0.95, 1.2, 9), (0.95, 0.95, 0), (0.0, 3.0, 0)],
)
def test_region_needs_atypical_tiles_and_a_novel_seed(region_score, seed_score, expected_count):
    scores = np.zeros((7, 8))
    scores[1:4, 2:5] = region_score
    scores[2, 3] = seed_score
    is_novel = find_novel_tiles(scores)
    assert is_novel.sum() == is_novel[1:4, 2:5].sum() == expected_count


def test_very_novel_region_does_not_absorb_its_atypical_neighbours():
    scores = np.full((6, 7), 0.95)
    scores[:, :3] = 5
    np.testing.assert_array_equal(find_novel_tiles(scores), scores == 5)


@pytest.mark.parametrize(("shift", "expected_count"), [(0, 8 * 6), (-2, 0)])
def test_blank_region_needs_a_whole_novel_window(shift, expected_count):
    pixels = np.random.default_rng(0).random((8, 12, 3), np.float32)
    pixels[:, :6] = pixels[:, 10:] = 0.5
    rows, columns = (np.arange(length, dtype=np.int32) for length in (8, 12))
    appearance = measure_appearance(MaskedPixels(pixels, None), rows, columns)
    windows = make_tile_votes(np.array([[2.0, 0, 0], [0, 0, 0]]))
    is_blank = find_blank_nodes(windows, windows.boxes + shift, appearance)
    assert is_blank.sum() == is_blank[:, :6].sum() == expected_count
