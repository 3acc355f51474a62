import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import make_stripes

import orderless

IMAGE = gaussian_filter(np.random.default_rng(0).random((100, 140)), sigma=2)
EXTRACTORS = [
    orderless.RandomSIFT(),
    orderless.KeypointSIFT(),
    orderless.ORB(),
    orderless.EdgePoints(),
]


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=repr)
def test_features_are_invariant_to_bit_depth(extractor):
    uint8_image = np.uint8(255 * (IMAGE - IMAGE.min()) / np.ptp(IMAGE))
    expected = extractor.extract(uint8_image)
    assert len(expected) > 50
    for image in uint8_image * np.uint16(16), np.float32(uint8_image):
        actual = extractor.extract(image)
        np.testing.assert_allclose(actual.positions, expected.positions, atol=1e-3)
        np.testing.assert_allclose(actual.descriptors, expected.descriptors, atol=1e-3)


@pytest.mark.parametrize("extractor", EXTRACTORS, ids=repr)
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (8, 9), (60, 60)])
def test_constant_image_has_no_nonzero_descriptors(extractor, shape):
    reference = extractor.extract(IMAGE).descriptors
    descriptors = extractor.extract(np.full(shape, 0.3)).descriptors
    assert descriptors.shape[1] == reference.shape[1]
    assert descriptors.dtype == reference.dtype
    assert not descriptors.any()


def test_random_sift_matches_dense_sift_at_sampled_positions():
    dense = orderless.DenseSIFT(patch_size=16, step=2, low_contrast=0).extract(IMAGE)
    descriptors_by_position = dict(zip(map(bytes, dense.positions), dense.descriptors, strict=True))
    extractor = orderless.RandomSIFT(n_patches=90, low_contrast=0, random_state=0)
    features = extractor.extract(IMAGE)
    expected = [descriptors_by_position[bytes(position)] for position in features.positions]
    np.testing.assert_array_equal(features.descriptors, expected)
    assert len(set(map(bytes, features.positions))) == 90
    reseeded_features = extractor.set_params(random_state=1).extract(IMAGE)
    assert not np.array_equal(features.positions, reseeded_features.positions)


def test_keypoint_sift_returns_blob_centre_and_unit_norm():
    y, x = np.indices((80, 120))
    image = np.exp(-((x - 85) ** 2 + (y - 30) ** 2) / 50)
    features = orderless.KeypointSIFT(max_features=1).extract(image)
    np.testing.assert_allclose(features.positions, [[85, 30]], atol=0.3)
    assert np.linalg.norm(features.descriptors) == pytest.approx(1)


def test_orb_returns_packed_bits():
    descriptors = orderless.ORB(max_features=40).extract(IMAGE).descriptors
    assert descriptors.dtype == np.uint8
    assert descriptors.shape[1] == 32
    assert len(descriptors) <= 40


@pytest.mark.parametrize("orientation", range(8))
def test_edge_points_encode_orientation_at_both_scales(orientation):
    y, x = np.indices((61, 81))
    angle = orientation * np.pi / 4
    edge_distances = (x - 40) * np.cos(angle) + (y - 30) * np.sin(angle)
    features = orderless.EdgePoints().extract(edge_distances.clip(-1, 1))
    words = orderless.HardCoder(orderless.edge_words()).fit_transform(features.descriptors).indices
    assert np.mean(words % 8 == orientation) > 0.85
    assert set(words // 8) == {0, 1}
    columns, rows = features.positions.astype(int).T
    assert abs(edge_distances[rows, columns]).max() < 6


def test_multiscale_sift_matches_dense_sift_of_resized_image():
    image = make_stripes("slanted", 0, (57, 81))
    extractor = orderless.MultiscaleSIFT(patch_size=16, step=5, n_scales=2, low_contrast=0.05)
    features = extractor.extract(image)
    level_size = (57, 40)
    resized = Image.fromarray(image.astype(np.float32)).resize(level_size, Image.Resampling.BICUBIC)
    expected = orderless.DenseSIFT(patch_size=16, step=5, overhang=4).extract(resized)
    is_coarse = features.sizes > 20
    np.testing.assert_allclose(features.descriptors[is_coarse], expected.descriptors, atol=1e-3)
    expected_positions = (expected.positions + 0.5) / level_size * (81, 57) - 0.5
    np.testing.assert_allclose(features.positions[is_coarse], expected_positions, atol=1e-4)


def test_multiscale_sift_of_constant_image_is_zero():
    assert not orderless.MultiscaleSIFT().extract(np.full((40, 50), 0.3)).descriptors.any()


def test_local_colour_matches_naive_statistics_at_any_gain():
    image = np.random.default_rng(2).random((12, 20, 3)) * [1, 0.5, 0.2]
    red, green, blue = np.moveaxis(image / image.mean(), 2, 0)
    colours = np.dstack([(red + green + blue) / 3, red - green, (red + green) / 2 - blue])
    windows = colours[4:8, 12:16], colours[:, 8:], colours[:, 4:]
    expected = [(window.mean(axis=(0, 1)), window.std(axis=(0, 1))) for window in windows]
    features = orderless.LocalColour(step=4).extract(900 * image)
    assert features.positions[8].tolist() == [13.5, 5.5]
    np.testing.assert_allclose(features.descriptors[8], np.ravel(expected), atol=1e-5)
