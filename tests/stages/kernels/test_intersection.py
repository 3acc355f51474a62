import numpy as np
import pytest

from orderless import DataError, IntersectionKernel


def make_histograms(rng, shape, density):
    return rng.gamma(1, size=shape) * (rng.random(shape) < density)


@pytest.mark.parametrize("density", [0, 0.2, 1])
@pytest.mark.parametrize(
    ("query_count", "stored_count", "length"), [(1, 1, 1), (70, 131, 53), (3, 260, 211)]
)
def test_kernel_matches_naive_sum_of_minima(query_count, stored_count, length, density):
    rng = np.random.default_rng(length)
    queries = make_histograms(rng, (query_count, length), density)
    stored = make_histograms(rng, (stored_count, length), density)
    expected = np.minimum(queries[:, None], stored).sum(axis=2)
    actual = IntersectionKernel().fit(stored).transform(queries)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_fit_on_modified_array_does_not_reuse_cached_panels():
    vectors = np.ones((1, 2), np.float32)
    IntersectionKernel().fit_transform(vectors)
    vectors *= 3
    assert IntersectionKernel().fit_transform(vectors) == 6


@pytest.mark.parametrize(
    ("vector", "message"), [([1, -1], "negative"), ([1], "expecting 2 features")]
)
def test_transform_rejects_negative_values_and_wrong_length(vector, message):
    with pytest.raises(DataError, match=message):
        IntersectionKernel().fit([[1, 2]]).transform([vector])
