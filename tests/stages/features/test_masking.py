"""Masked pixels affect no feature."""

from itertools import product

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import orderless
from orderless.stages.features.masking import describe_valid_pixels, find_valid_patches

EXTRACTOR_CLASSES = [
    orderless.DenseSIFT,
    orderless.MultiscaleSIFT,
    orderless.RandomSIFT,
    orderless.QuickSIFT,
    orderless.KeypointSIFT,
    orderless.ORB,
    orderless.EdgePoints,
    orderless.LocalColour,
    orderless.GreyPatches,
    orderless.ColourPatches,
]
READER = orderless.ImageReader(min_pixels=1, max_pixels=None)


def make_texture(seed, shape=(150, 190, 3)):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (2, 2, 0))
    return np.float32(0.5 + noise / noise.std() / 5)


def is_valid_patch(mask, x, y, size):
    left, right, top, bottom = (
        max(0, round(centre + 0.5 + sign * size / 2)) for centre, sign in product((x, y), (-1, 1))
    )
    return bool(mask[int(y + 0.5), int(x + 0.5)] and mask[top:bottom, left:right].mean() >= 0.5)


def test_find_valid_patches_matches_naive_version():
    rng = np.random.default_rng(0)
    mask = make_texture(0, (31, 47, 1))[..., 0] > 0.5
    positions = rng.uniform(0, (46, 30), (300, 2))
    sizes = rng.uniform(2, 25, 300)
    expected = [is_valid_patch(mask, *xy, size) for xy, size in zip(positions, sizes, strict=True)]
    assert 50 < sum(expected) < 250
    assert find_valid_patches(mask, positions, sizes).tolist() == expected


@pytest.mark.parametrize("extractor_class", EXTRACTOR_CLASSES)
def test_features_are_independent_of_masked_values_and_lie_on_valid_pixels(extractor_class):
    extractor = extractor_class()
    is_masked = np.zeros((150, 190, 3), bool)
    is_masked[:12] = True
    is_masked[:, 120:] = True
    results = []
    for masked_value in -9999, 3e38:
        image = np.ma.array(np.where(is_masked, masked_value, make_texture(1)), mask=is_masked)
        pixels, mask = READER.read_masked(image, "colour" if extractor.colour else "grey")
        results.append(describe_valid_pixels(extractor, pixels, mask))
    np.testing.assert_array_equal(results[0].descriptors, results[1].descriptors)
    assert len(results[0]) > 10
    x, y = results[0].positions.T
    assert x.max() < 119.5
    assert y.min() >= 11.5
