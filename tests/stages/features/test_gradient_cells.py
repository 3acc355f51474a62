import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from orderless import GradientCells


def compute_naive_histograms(pixels):
    dy, dx = np.gradient(pixels.astype(float))
    magnitudes = np.hypot(dx, dy)
    local_means = gaussian_filter(magnitudes, 6, mode="mirror", radius=12)
    magnitudes /= local_means + 0.3 * magnitudes.mean()
    bin_distances = (np.degrees(np.arctan2(dy, dx))[..., None] / 30 - np.arange(6) + 3) % 6 - 3
    votes = magnitudes[..., None] * np.maximum(0, 1 - abs(bin_distances))
    weights = []
    for length in pixels.shape:
        count = round(length / 8)
        centres = (np.arange(length) + 0.5) * count / length - 0.5
        weights.append(np.maximum(0, 1 - abs(centres - np.arange(count)[:, None])) * count / length)
    return np.sqrt(np.einsum("iy,jx,yxb->ijb", *weights, votes, optimize=True)).reshape(-1, 6)


@pytest.mark.parametrize("shape", [(40, 56), (37, 61)])
def test_histograms_equal_naive_version(shape):
    pixels = np.random.default_rng(0).random(shape, np.float32) * np.linspace(0.1, 1, shape[1])
    descriptors = GradientCells().extract(pixels).descriptors
    np.testing.assert_allclose(descriptors, compute_naive_histograms(pixels), atol=2e-3)


@pytest.mark.parametrize("gain", [1e-6, -1, 1e6])
def test_histograms_are_invariant_to_gain_and_inversion(gain):
    pixels = np.random.default_rng(1).random((33, 50), np.float32)
    expected = GradientCells().describe(pixels).descriptors
    np.testing.assert_allclose(
        GradientCells().describe(gain * pixels).descriptors, expected, atol=1e-4
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (30, 30)])
def test_constant_image_has_no_cells(shape):
    assert GradientCells().describe(np.ones(shape, np.float32)).descriptors.shape == (0, 6)
