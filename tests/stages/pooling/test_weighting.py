import tracemalloc

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless
from orderless import DataError, WordWeighting

TRAINING_VECTORS = [[2, 1, 0, 0], [5, 0, 0, 0], [1, 3, 4, 0]]


@parametrize_with_checks(
    [WordWeighting(), WordWeighting("binary", "l1"), WordWeighting("tf-idf", "l2")]
)
def test_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("scheme", "norm", "expected"),
    [
        ("tf", None, [2, 0, 1, 2]),
        ("tf", "l2", [2 / 3, 0, 1 / 3, 2 / 3]),
        ("binary", "l1", [1 / 3, 0, 1 / 3, 1 / 3]),
        ("tf-idf", None, [2 * np.log(4 / 3), 0, np.log(4), 2 * np.log(4)]),
    ],
)
def test_transform_returns_expected_weights(scheme, norm, expected):
    weighting = WordWeighting(scheme, norm).fit(TRAINING_VECTORS)
    weighted = weighting.transform([[2, 0, 1, 2], [0, 0, 0, 0]])
    np.testing.assert_allclose(weighted, [expected, [0, 0, 0, 0]], rtol=1e-6)


def test_encoder_fit_and_fit_transform_learn_equal_idf(training):
    images, _ = training
    encoder = orderless.recipe("spm", scheme="tf-idf", norm="l1").encoder
    other_encoder = orderless.recipe("spm", scheme="tf-idf", norm="l1").encoder
    expected = other_encoder.fit(images).transform(images)
    np.testing.assert_array_equal(encoder.fit_transform(images), expected)
    assert np.ptp(encoder.weighting_.idf_) > 1


def test_tf_fit_does_not_consume_iterator_and_resets_feature_count():
    vectors = iter(TRAINING_VECTORS)
    weighting = WordWeighting().fit([[1, 2]]).fit(vectors)
    assert list(vectors) == TRAINING_VECTORS
    assert not hasattr(weighting, "n_features_in_")
    assert weighting.transform([[1, 2, 3]]).tolist() == [[1, 2, 3]]


def test_feature_count_is_derived_from_idf_after_fit_on_iterator():
    weighting = WordWeighting("tf-idf").fit([[1, 2]]).fit(iter(TRAINING_VECTORS))
    assert weighting.n_features_in_ == 4
    with pytest.raises(DataError, match="expecting 4 features"):
        weighting.transform([[1, 2]])


def test_fit_rejects_iterator_of_unequal_lengths():
    with pytest.raises(DataError, match=r"vector 1 has shape \(3,\)"):
        WordWeighting("tf-idf").fit(iter([[1, 2], [1, 2, 3]]))


def test_feature_count_is_restored_from_model_file(tmp_path):
    path = tmp_path / "weighting.model"
    orderless.save(WordWeighting().fit(TRAINING_VECTORS), path)
    assert orderless.load(path).n_features_in_ == 4


def test_fit_validates_column_slice_without_full_copy():
    vectors = np.ones((2000, 2001), np.float32)[:, 1:]
    tracemalloc.start()
    try:
        WordWeighting().fit(vectors)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < vectors.nbytes / 4
    vectors[-1, -1] = np.nan
    with pytest.raises(DataError, match="NaN"):
        WordWeighting().fit(vectors)
