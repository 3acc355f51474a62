import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

from orderless import MultiscaleSIFT, RootSIFT


def make_texture(shape):
    return np.float32(gaussian_filter(np.random.default_rng(0).normal(size=shape), (1.5, 2.5)))


def compute_naive_descriptor(image, x, y, patch_size):
    """Return the descriptor that the equations of `oriented_sift.py` define, with norm 1."""
    dy, dx = np.gradient(image.astype(float))
    bins = np.arange(8)
    differences = np.arctan2(dy, dx)[..., None] / (np.pi / 4) - bins
    planes = np.hypot(dx, dy)[..., None] * np.maximum(0, 1 - abs((differences + 4) % 8 - 4))
    cell_size = patch_size / 4
    spacing = max(1, cell_size / 2)

    def make_filters(length):
        centres = spacing * np.arange(np.ceil((length - 1) / spacing) + 1)
        return np.maximum(0, 1 - abs(centres[:, None] - np.arange(length)) / cell_size)

    lattice = np.einsum("iy,jx,yxo->oij", *map(make_filters, image.shape), planes, optimize=True)

    def sample_histograms(offsets):
        points = (x + 1j * y + cell_size * offsets) / spacing
        coordinates = [points.imag, points.real]
        return np.array([map_coordinates(p, coordinates, order=1, mode="nearest") for p in lattice])

    directions = np.exp(1j * np.pi / 4 * bins)
    histogram = sample_histograms(np.r_[0, 1.25 * directions]).sum(axis=1)
    angle = np.angle(histogram @ directions**2) / 2
    angle += np.pi * ((histogram @ directions * np.exp(-1j * angle)).real < 0)
    shift = round((angle - np.pi / 2) * 32 / np.pi) / 8
    offsets = (np.arange(4) - 1.5 + 1j * (np.arange(4)[:, None] - 1.5)).ravel()
    cells = sample_histograms(offsets * np.exp(1j * np.pi / 4 * shift)).T
    shifted = np.array([np.interp(bins + shift, bins, cell, period=8) for cell in cells])
    descriptor = (shifted * np.exp(-np.square(abs(offsets)) / 8)[:, None]).ravel()
    clipped = np.minimum(descriptor / np.linalg.norm(descriptor), 0.2)
    return clipped / np.linalg.norm(clipped)


@pytest.mark.parametrize(("patch_size", "step"), [(8, 9), (16, 7), (22, 6)])
def test_descriptors_match_naive_implementation(patch_size, step):
    image = make_texture((37, 50))
    features = MultiscaleSIFT(patch_size, step, 1, low_contrast=0, oriented=True).extract(image)
    expected = [compute_naive_descriptor(image, x, y, patch_size) for x, y in features.positions]
    errors = abs(features.descriptors - expected).max(axis=1)
    # An angle within rounding error of a quantisation boundary may take the adjacent value.
    assert np.quantile(errors, 0.85) < 4e-3
    assert errors.max() < 0.08


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, np.transpose])
def test_rotated_or_mirrored_image_has_the_same_descriptors(transform):
    def compute_mean_descriptor(image):
        features = MultiscaleSIFT(16, 4, 1, oriented=True).extract(image)
        return RootSIFT(mirror=True).transform([features])[0].descriptors.mean(axis=0)

    image = make_texture((41, 57))
    expected = compute_mean_descriptor(image)
    np.testing.assert_allclose(compute_mean_descriptor(transform(image)), expected, atol=2e-3)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (9, 1)])
def test_tiny_images_have_finite_descriptors(shape):
    features = MultiscaleSIFT(oriented=True).extract(make_texture(shape))
    assert np.isfinite(features.descriptors).all()
