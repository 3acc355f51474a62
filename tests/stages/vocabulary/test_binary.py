import numpy as np
import pytest
from scipy.spatial.distance import cdist

import orderless


def make_noisy_bit_patterns(byte_count):
    """Return 5 packed bit patterns, and 60 copies of each with 1% of the bits flipped."""
    rng = np.random.default_rng(0)
    patterns = rng.random((5, 8 * byte_count)) < 0.4
    is_flipped = rng.random((300, 8 * byte_count)) < 0.01
    noisy_copies = patterns.repeat(60, axis=0) ^ is_flipped
    return np.packbits(patterns, axis=1), np.packbits(noisy_copies, axis=1)


@pytest.mark.parametrize("byte_count", [32, 61])
def test_binary_words_are_bitwise_majorities(byte_count):
    patterns, points = make_noisy_bit_patterns(byte_count)
    words = orderless.KMeansVocabulary(n_words=5).fit(points).words_
    assert sorted(map(bytes, words)) == sorted(map(bytes, patterns))


@pytest.mark.parametrize("byte_count", [1, 32, 61])
def test_hard_coder_uses_hamming_distance_for_binary_words(byte_count):
    points = np.random.default_rng(1).integers(0, 256, (200, byte_count), np.uint8)
    bits = np.unpackbits(points, axis=1)
    expected = cdist(bits[40:], bits[:40], "hamming").argmin(axis=1)
    codes = orderless.HardCoder(points[:40]).fit_transform(points[40:])
    np.testing.assert_array_equal(codes.indices, expected)


def test_uint8_rows_longer_than_64_bytes_are_converted_to_floats():
    points = np.uint8([[0] * 128, [3] * 128])
    words = orderless.KMeansVocabulary(n_words=1).fit(points).words_
    assert (words == 1.5).all()


@pytest.mark.parametrize(
    "stage",
    [
        orderless.SparseDictionary(n_words=4),
        orderless.SparseRBM(n_words=4),
        orderless.LassoCoder(),
        orderless.SoftThresholdCoder(),
    ],
)
def test_float_only_stage_rejects_binary_descriptors(stage):
    _, points = make_noisy_bit_patterns(byte_count=32)
    with pytest.raises(orderless.SettingError, match="binary"):
        stage.fit(points)


def test_coder_with_float_words_rejects_binary_descriptors():
    _, points = make_noisy_bit_patterns(byte_count=32)
    with pytest.raises(orderless.DataError, match=r"256 bits.*32 values"):
        orderless.HardCoder(np.ones((3, 32))).fit(points)
