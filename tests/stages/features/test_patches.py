import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from orderless import ColourPatches, GreyPatches

IMAGE = np.float32(gaussian_filter(np.random.default_rng(0).random((23, 31, 3)), (1, 1.5, 0)))
OFFSETS = (np.arange(-2, 3) + 1j * np.arange(-2, 3)[:, None]).ravel()
IS_SAMPLE = abs(OFFSETS) < 2.5


def compute_naive_descriptor(planes, oriented, mirror):
    """Return the descriptor of `planes` of shape (n, 25), by the equations of `patches.py`."""
    brightness = planes[0] * np.exp(-np.square(abs(OFFSETS) / 1.6) / 2) * IS_SAMPLE
    angle = round(np.angle(brightness @ OFFSETS / 1j) * 16 / np.pi) if oriented else 0
    phase = np.exp(1j * np.pi / 16 * angle)
    is_mirrored = mirror and (brightness @ (OFFSETS / phase) ** 2).imag < 0
    points = phase * (-OFFSETS.conj() if is_mirrored else OFFSETS)[IS_SAMPLE]
    covariances = [
        1 + np.exp(-np.square(abs(OFFSETS[:, None] - item) / 0.8) / 2) for item in (OFFSETS, points)
    ]
    weights = np.linalg.solve(*covariances)
    samples = planes @ weights / weights.sum(axis=0)
    means = samples.mean(axis=1, keepdims=True)
    contrast = np.sqrt(np.square(samples - means).mean() + 0.03**2)
    descriptor = np.zeros((len(planes), 24))
    descriptor[:, :21] = (samples - means) / contrast
    descriptor[:, 21] = means[:, 0] * [4, 12, 12][: len(planes)]
    descriptor[0, 22] = np.log(contrast)
    return descriptor.ravel()


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("mirror", [False, True])
def test_colour_descriptors_match_naive_implementation(oriented, mirror):
    features = ColourPatches(step=3, oriented=oriented, mirror=mirror).extract(IMAGE)
    red, green, blue = np.moveaxis(IMAGE / np.quantile(IMAGE, 0.99, method="lower"), 2, 0)
    planes = np.array([red + green + blue, red - green, red + green - 2 * blue])
    planes /= np.sqrt([3, 2, 6])[:, None, None]
    expected = [
        compute_naive_descriptor(
            planes[:, y - 2 : y + 3, x - 2 : x + 3].reshape(3, -1), oriented, mirror
        )
        for x, y in features.positions.astype(int)
    ]
    errors = abs(features.descriptors - expected).max(axis=1)
    assert len(errors) == 7 * 9
    assert np.quantile(errors, 0.95) < 1e-3  # The others are at a boundary between two angles.


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, lambda image: 500 * image])
def test_descriptors_are_invariant_to_rotation_mirroring_and_gain(transform):
    extractor = GreyPatches(step=2, oriented=True, mirror=True)
    image = IMAGE[..., 0]
    expected = np.sort(extractor.extract(image).descriptors, axis=0)
    descriptors = np.sort(extractor.extract(transform(image)).descriptors, axis=0)
    np.testing.assert_allclose(descriptors, expected, atol=1e-3)


def test_scales_are_octaves_with_positions_in_the_image():
    features = GreyPatches(step=1, first_level=2, n_scales=3).extract(np.eye(40, 64))
    assert sorted(set(features.sizes)) == [10, 20, 40]
    assert features.positions[0].tolist() == [4.5, 4.5]
    assert features.positions[-1].tolist() == [43.5, 19.5]


@pytest.mark.parametrize("band_count", [2, 3, 7])
def test_any_bands_and_tiny_images_give_finite_descriptors(band_count):
    features = ColourPatches(n_scales=3).describe(np.zeros((1, 3, band_count), np.float32))
    assert features.descriptors.shape == (3, 72)
    assert np.isfinite(features.descriptors).all()
