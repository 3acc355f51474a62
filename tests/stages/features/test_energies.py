import numpy as np
import pytest

from orderless import FilterEnergies, SettingError
from orderless._numerics.tiles import LANES
from orderless.stages.features.energies import pool_filter_energies


def compute_naive_energies(padded, cell_size, grid_shape):
    height, width = np.multiply(grid_shape, cell_size)

    def average_line(y, x, step_y, step_x):
        corners = [(3 + y + t * step_y, 3 + x + t * step_x) for t in range(-2, 3)]
        return np.mean([padded[i : i + height, j : j + width] for i, j in corners], axis=0)

    responses = []
    ridges = []
    for step in (0, 1), (1, 1), (1, 0), (1, -1):
        first = average_line(step[1], -step[0], *step)
        second = average_line(-step[1], step[0], *step)
        ridges.append(first + second - 2 * average_line(0, 0, *step))
        responses += [first - second, ridges[-1].clip(min=0), ridges[-1].clip(max=0)]
    responses += [np.min(ridges, axis=0).clip(min=0), np.max(ridges, axis=0).clip(max=0)]
    blocks = np.dstack(responses).reshape(grid_shape[0], cell_size, grid_shape[1], cell_size, -1)
    return np.square(blocks).mean(axis=(1, 3))


@pytest.mark.parametrize("cell_size", [1, 2, 8])
def test_kernel_matches_naive_version(cell_size):
    shape = 3 * cell_size + 6, 5 * cell_size + 6 + LANES
    padded = np.random.default_rng(0).random(shape, np.float32)
    cells = np.zeros((3, 5, 17), np.float32)
    pool_filter_energies(padded, cell_size, cells, 2)
    expected = compute_naive_energies(padded, cell_size, (3, 5))
    np.testing.assert_allclose(cells[..., 2:16], expected, atol=1e-5)
    assert not cells[..., [0, 1, 16]].any()


@pytest.mark.parametrize("shape", [(1, 1, 3), (5, 90, 1), (43, 61, 3), (24, 32, 7), (16, 8, 140)])
def test_descriptors_cover_any_shape_and_ignore_gain(shape):
    pixels = np.random.default_rng(0).random(shape, np.float32)
    features = FilterEnergies().describe(pixels)
    assert features.descriptors.shape[1] == 120 + 2 * shape[2]
    np.testing.assert_allclose(
        features.positions.mean(axis=0) + 0.5, np.divide(shape[1::-1], 2), 1e-5
    )
    scaled = FilterEnergies().describe(37 * pixels)
    np.testing.assert_allclose(scaled.descriptors, features.descriptors, atol=1e-3)


def test_invalid_noise_level_is_refused():
    with pytest.raises(SettingError, match="noise_level"):
        FilterEnergies(noise_level=0).extract(np.ones((9, 9)))
