import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.utils import get_tags

from orderless import Codes, DataError, LocalFeatures, SettingError, SpatialPyramid


@pytest.mark.parametrize("levels", range(5))
def test_mean_pooling_matches_naive_histograms(levels):
    rng = np.random.default_rng(levels)
    positions = np.float32(rng.integers(0, (83, 37), size=(150, 2)))
    starts = np.int32([0, *rng.integers(0, 4, size=150).cumsum()])
    words = np.int32(rng.integers(0, 7, size=starts[-1]))
    weights = rng.random(starts[-1], np.float32)
    features = LocalFeatures(np.zeros((150, 1)), positions, image_shape=(37, 83))

    x, y = positions.repeat(np.diff(starts), axis=0).T + 0.5
    expected = []
    for level in range(levels + 1):
        histogram, _ = np.histogramdd(
            (y, x, words),
            bins=(2**level, 2**level, 7),
            range=[(0, 37), (0, 83), (0, 7)],
            weights=weights,
        )
        divisor = 2 ** (levels - level + 1) if level else 2**levels
        expected.append(histogram.ravel() / divisor)
    vector = SpatialPyramid(levels).pool(Codes(features, starts, words, weights, n_words=7))
    np.testing.assert_allclose(vector, np.concatenate(expected) / 150, rtol=1e-5)


def test_pooled_hard_codes_sum_to_one(model, held_out):
    images, _ = held_out
    np.testing.assert_allclose(model.transform(images).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("statistic", ["sum", "max"])
@pytest.mark.parametrize("levels", [0, 1, 3])
def test_sum_and_max_pooling_use_absolute_values(statistic, levels):
    rng = np.random.default_rng(levels)
    weights = np.float32(rng.normal(size=(90, 5)) * (rng.random((90, 5)) < 0.4))
    positions = np.float32(rng.integers(0, (48, 24), size=(90, 2)))
    features = LocalFeatures(weights, positions, image_shape=(24, 48))
    sparse = csr_array(weights)
    codes = Codes(features, sparse.indptr, sparse.indices, sparse.data, n_words=5)

    def pool_level(level):
        columns, rows = (positions * 2**level // (48, 24)).T
        cell_indices = rows * 2**level + columns
        cells = [abs(weights[cell_indices == index]) for index in range(4**level)]
        return np.concatenate([getattr(cell, statistic)(axis=0, initial=0) for cell in cells])

    finest_level = SpatialPyramid(levels, statistic, single_level=True).pool(codes)
    np.testing.assert_allclose(finest_level, pool_level(levels), rtol=1e-5)
    if statistic == "max":
        expected = np.concatenate([pool_level(level) for level in range(levels + 1)])
        np.testing.assert_array_equal(SpatialPyramid(levels, "max").pool(codes), expected)


@pytest.mark.parametrize(("starts", "word"), [([0, 1], 4), ([0, 1], -1), ([0, 2], 0), ([0], 0)])
def test_pool_rejects_inconsistent_codes(starts, word):
    features = LocalFeatures(np.ones((1, 2)))
    codes = Codes(features, np.int32(starts), np.int32([word]), np.float32([1]), n_words=4)
    with pytest.raises(DataError, match="inconsistent with 1 features and n_words=4"):
        SpatialPyramid(levels=0).pool(codes)


def test_pool_rejects_vector_above_max_length():
    codes = Codes(LocalFeatures(np.ones((0, 1))), None, None, None, n_words=200)
    with pytest.raises(SettingError, match="levels=11"):
        SpatialPyramid(levels=11).pool(codes)


def test_tags_declare_that_matrix_is_rejected():
    assert not get_tags(SpatialPyramid()).input_tags.two_d_array
    with pytest.raises(DataError, match="expected a list"):
        SpatialPyramid().transform(np.eye(5))
