import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from orderless import DenseSIFT, SettingError


def make_texture(shape, seed=0):
    """Return a random texture whose contrast increases from almost zero at the left border."""
    texture = gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma=(1, 2))
    return np.float32(texture * np.linspace(0.02, 1, shape[1]) ** 2)


def compute_naive_sift(image, patch_size, step, overhang, low_contrast):
    """Return the positions and descriptors that the equations of `dense_sift.py` define."""
    dy, dx = np.gradient(image.astype(float))
    angle_differences = np.arctan2(dy, dx)[..., None] / (np.pi / 4) - np.arange(8)
    orientation_weights = np.maximum(0, 1 - abs((angle_differences + 4) % 8 - 4))
    channels = np.hypot(dx, dy)[..., None] * orientation_weights
    cell_offsets = (np.arange(4)[:, None] - 1.5) * patch_size / 4

    def compute_centres(length):
        patch_count = max(1, (length + 2 * overhang - patch_size) // step + 1)
        return (length - (patch_count - 1) * step) // 2 + step * np.arange(patch_count)

    def compute_weights(centre, length):
        distances = abs(np.arange(length) - centre - cell_offsets)
        window = np.exp(-(cell_offsets**2) / (2 * (patch_size / 2) ** 2))
        return np.maximum(0, 1 - distances * 4 / patch_size) * window

    def compute_histogram(x, y):
        y_weights = compute_weights(y, height)
        x_weights = compute_weights(x, width)
        return np.einsum("iy,jx,yxo->ijo", y_weights, x_weights, channels, optimize=True).ravel()

    height, width = image.shape
    positions = [(x, y) for y in compute_centres(height) for x in compute_centres(width)]
    histograms = np.array([compute_histogram(x, y) for x, y in positions])
    norms = np.linalg.norm(histograms, axis=1, keepdims=True)
    clipped = np.minimum(histograms / norms, 0.2)
    contrast = np.quantile(norms, 0.9, method="lower")
    target_norms = np.minimum(1, norms / (low_contrast * contrast))
    return positions, clipped / np.linalg.norm(clipped, axis=1, keepdims=True) * target_norms


@pytest.mark.parametrize("shape", [(45, 67), (64, 32), (9, 40), (3, 2)])
@pytest.mark.parametrize(
    ("patch_size", "step", "overhang"),
    [(16, 8, 0), (16, 8, 4), (16, 6, 0), (25, 7, 3), (4, 5, 0), (10, 3, 1), (8, 19, 0)],
)
def test_descriptors_match_naive_implementation(shape, patch_size, step, overhang):
    image = make_texture(shape)
    features = DenseSIFT(patch_size, step, overhang, low_contrast=0.3).extract(image)
    positions, descriptors = compute_naive_sift(image, patch_size, step, overhang, low_contrast=0.3)
    np.testing.assert_array_equal(features.positions, positions)
    np.testing.assert_allclose(features.descriptors, descriptors, atol=4e-3)
    assert features.image_shape == shape
    assert set(features.sizes) == {patch_size}


def test_only_low_contrast_patches_have_norm_below_one():
    features = DenseSIFT().extract(make_texture((64, 200)))
    norms = np.linalg.norm(features.descriptors, axis=1)
    x = features.positions[:, 0]
    assert norms[x < 20].max() < 0.5
    np.testing.assert_allclose(norms[x > 100], 1, atol=1e-5)


@pytest.mark.parametrize(("gain", "offset"), [(1e-15, 0), (255, 0), (1e25, 0), (3, -1)])
def test_descriptors_are_invariant_to_gain_and_offset(gain, offset):
    image = make_texture((50, 70))
    expected = DenseSIFT().extract(image)
    actual = DenseSIFT().extract(image.astype(float) * gain + offset)
    np.testing.assert_allclose(actual.descriptors, expected.descriptors, atol=1e-3)


def test_outlier_pixel_does_not_change_distant_descriptors():
    image = make_texture((160, 160))
    expected = DenseSIFT().extract(image)
    image[80, 80] = 1e4
    actual = DenseSIFT().extract(image)
    is_distant = abs(expected.positions - 80).max(axis=1) > 16
    np.testing.assert_allclose(
        actual.descriptors[is_distant], expected.descriptors[is_distant], atol=0.03
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (40, 40)])
@pytest.mark.parametrize("value", [0, 0.7])
def test_constant_image_has_zero_descriptors(shape, value):
    descriptors = DenseSIFT().extract(np.full(shape, value)).descriptors
    assert len(descriptors) >= 1
    assert not descriptors.any()


def test_patch_centres_lie_inside_image_for_large_overhang():
    extractor = DenseSIFT(patch_size=16, step=1, overhang=100)
    positions = extractor.extract(make_texture((20, 31))).positions
    assert positions.min(axis=0).tolist() == [0, 0]
    assert positions.max(axis=0).tolist() == [30, 19]


@pytest.mark.parametrize(
    ("name", "value"), [("step", 0), ("patch_size", 2.5), ("low_contrast", -1)]
)
def test_error_names_invalid_parameter(name, value):
    with pytest.raises(SettingError, match=name):
        DenseSIFT(**{name: value}).extract(np.ones((20, 20)))
