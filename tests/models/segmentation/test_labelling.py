from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from orderless._numerics.tiles import LANES
from orderless.io.images.masks import MaskedPixels
from orderless.models.segmentation.appearance import (
    MIN_VARIANCE,
    compute_edge_costs,
    find_homogeneous_squares,
    measure_appearance,
)
from orderless.models.segmentation.labelling import (
    average_votes,
    label_pixels,
    pass_messages,
    reserve_pixels,
)


def measure_nodes(pixels, mask=None, node_size=3):
    rows, columns = (np.arange(length, dtype=np.int32) // node_size for length in pixels.shape[:2])
    return measure_appearance(MaskedPixels(pixels.astype(np.float32), mask), rows, columns)


def test_appearance_equals_naive_means():
    rng = np.random.default_rng(0)
    pixels = rng.random((12, 18, 3))
    mask = rng.random((12, 18)) > 0.2
    grey = np.pad(pixels.sum(axis=2), 1, "reflect")
    centre = grey[1:-1, 1:-1]
    energy = np.minimum(abs(grey[:-2, 1:-1] - centre), abs(grey[2:, 1:-1] - centre))
    energy += np.minimum(abs(grey[1:-1, :-2] - centre), abs(grey[1:-1, 2:] - centre))
    planes = np.dstack([pixels, energy]).reshape(4, 3, 6, 3, 4)
    means = planes.mean(axis=(1, 3), where=mask.reshape(4, 3, 6, 3, 1))
    log_energy = np.log(means[..., 3] / means[..., 3].mean() + 0.1)

    appearance = measure_nodes(pixels, mask)
    np.testing.assert_allclose(appearance.colours, means[..., :3], atol=1e-6)
    expected = (log_energy - log_energy.mean()) / log_energy.std()
    np.testing.assert_allclose(appearance.values[..., 3], expected, atol=1e-4)


def test_boundary_is_cheapest_at_an_edge_whatever_the_gain():
    pixels = np.random.default_rng(0).normal(1, 0.05, (60, 90, 1)).repeat(3, axis=2)
    pixels[:, 33:] += 0.5
    right_costs, lower_costs = compute_edge_costs(measure_nodes(pixels), window_nodes=8)
    assert (right_costs[:, :-1].argmin(axis=1) == 10).all()
    assert right_costs[:, 10].max() < lower_costs[:-1].mean() / 4
    scaled_costs, _ = compute_edge_costs(measure_nodes(1000 * pixels), window_nodes=8)
    np.testing.assert_allclose(scaled_costs, right_costs, atol=0.01)


def test_one_square_is_placed_in_a_flat_patch():
    pixels = np.random.default_rng(0).random((120, 150, 3))
    pixels[30:78, 60:108] = 0.5
    corners = find_homogeneous_squares(measure_nodes(pixels), 12, spacing=5, window_nodes=16)
    [(row, column)] = corners
    assert 10 <= row <= 14
    assert 20 <= column <= 24


def test_votes_equal_a_naive_weighted_mean():
    rng = np.random.default_rng(0)
    appearance = measure_nodes(rng.random((21, 30, 3)))
    boxes = np.array([[0, 0, 7, 6], [-2, 3, 4, 9], [2, 4, 9, 12]], np.int32)
    votes = rng.random((3, 5), np.float32)
    weights = rng.random(3, np.float32)
    sums = np.zeros((7, 10, 6))
    for (top, left, bottom, right), vote, weight in zip(boxes, votes, weights, strict=True):
        variances = appearance.values[max(top, 0) : bottom, left:right].var(axis=(0, 1))
        homogeneity = (variances + MIN_VARIANCE).prod() ** (-2 / 4)
        for y, x in product(range(max(top, 0), min(bottom, 7)), range(left, min(right, 10))):
            offsets = (np.array([y - top, x - left]) + 0.5) / [bottom - top, right - left] * 2 - 1
            sums[y, x] += weight * homogeneity * np.exp(-offsets @ offsets) * np.append(vote, 1)
    expected = sums[..., :-1] / np.maximum(sums[..., -1:], 1e-30)
    np.testing.assert_allclose(
        average_votes(appearance, boxes, votes, weights), expected, atol=1e-5
    )


@pytest.mark.parametrize(("shape", "label_count"), [((1, 7), 3), ((6, 1), 3), ((3, 4), 2)])
@pytest.mark.parametrize("seed", range(3))
def test_message_passing_finds_the_minimum_of_an_exhaustive_search(shape, label_count, seed):
    rng = np.random.default_rng(seed)
    node_count = shape[0] * shape[1]
    labels = np.array([1, LANES + 2, LANES - 1])[:label_count]
    costs = np.full((node_count, 2 * LANES), 1e6, np.float32)
    costs[:, labels] = 3 * rng.random((node_count, label_count))
    right_costs, lower_costs = rng.random((2, *shape), np.float32)
    candidates = np.array(list(product(labels, repeat=node_count)))
    grids = candidates.reshape(-1, *shape)
    energies = costs[np.arange(node_count), candidates].sum(axis=1)
    energies += ((np.diff(grids, axis=2) != 0) * right_costs[:, :-1]).sum(axis=(1, 2))
    energies += ((np.diff(grids, axis=1) != 0) * lower_costs[:-1]).sum(axis=(1, 2))
    beliefs = pass_messages(costs, right_costs, lower_costs, 100)
    np.testing.assert_array_equal(beliefs.argmin(axis=1), candidates[energies.argmin()])


def test_novel_and_invalid_pixels_are_counted_and_reserved():
    labels = np.array([[0, 2, 1, 1], [2, 1, 1, 0]], np.uint8)
    mask = np.array([[1, 1, 0, 1], [0, 1, 1, 1]], bool)
    assert reserve_pixels(labels, mask, 2).tolist() == [2, 3, 1, 2]
    assert labels.tolist() == [[0, 255, 255, 1], [255, 1, 1, 0]]


def test_pixel_labels_equal_a_naive_vote():
    rng = np.random.default_rng(0)
    pixels = rng.random((12, 18, 3), np.float32)
    appearance = measure_nodes(pixels)
    node_labels = rng.integers(3, size=(4, 6)).astype(np.uint8)
    y, x = ((np.arange(length, dtype=np.float32) + 0.5) / 3 - 0.5 for length in (12, 18))
    y_weights = (1 - abs(y[:, None] - np.arange(4))).clip(0)
    x_weights = (1 - abs(x[:, None] - np.arange(6))).clip(0)
    distances = np.square(pixels[:, :, None, None] - appearance.colours).sum(axis=-1)
    tops, lefts = (coordinates.clip(0).astype(int) for coordinates in (y, x))
    energies = sliding_window_view(np.pad(appearance.energies, (0, 1), "edge"), (2, 2))
    distances += np.square(energies.mean(axis=(2, 3)))[np.ix_(tops, lefts)][..., None, None]
    totals = np.einsum(
        "ia,jb,ijab,abk->ijk", y_weights, x_weights, 1 / distances, np.eye(3)[node_labels]
    )
    labels = label_pixels(pixels, y, x, appearance, node_labels)
    np.testing.assert_array_equal(labels, totals.argmax(axis=2))
