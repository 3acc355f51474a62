"""scikit-learn's estimator checks, and the semantics of `sample_weight`."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless
from orderless.stages.classifiers import linear_svm

CLASSIFIERS = [
    orderless.CalibratedRidge(),
    orderless.KernelSVM(),
    orderless.LeastSquaresSVM(),
    orderless.LinearSVM(),
    orderless.NaiveBayes(),
]

# scikit-learn compares weighted with repeated rows at a relative tolerance of 1e-7.
# `test_integer_weights_equal_repeated_rows` asserts the same property at each solver's precision.
WEIGHT_EQUIVALENCE_FAILURES = {
    "CalibratedRidge": "the Gram matrix and coef_ are computed in float32",
    "KernelSVM": "libsvm stops at a tolerance of 1e-3, as for SVC",
    "LeastSquaresSVM": "kernel values are float32, and each repeated landmark has its own jitter",
    "LinearSVM": "coordinate descent stops at a tolerance of 0.02",
}


def get_expected_failures(classifier):
    reason = WEIGHT_EQUIVALENCE_FAILURES.get(type(classifier).__name__)
    return {"check_sample_weight_equivalence_on_dense_data": reason} if reason else {}


@parametrize_with_checks(
    CLASSIFIERS, expected_failed_checks=get_expected_failures, xfail_strict=True
)
def test_classifier_passes_estimator_check(estimator, check):
    check(estimator)


def make_histograms(n_classes):
    rng = np.random.default_rng(n_classes)
    labels = np.arange(60) % n_classes
    return rng.gamma(1 + 2 * rng.random((n_classes, 12))[labels]) / 12, labels


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("classifier", "tolerance"),
    list(zip(CLASSIFIERS, [1e-3, 5e-3, 5e-3, 1e-3, 1e-6], strict=True)),
    ids=str,
)
def test_integer_weights_equal_repeated_rows(classifier, tolerance, n_classes, monkeypatch):
    monkeypatch.setattr(linear_svm, "_TOLERANCE", 1e-4)
    vectors, labels = make_histograms(n_classes)
    weights = np.random.default_rng(0).integers(0, 4, size=len(labels)) * (1 + (labels == 0))
    model = clone(classifier)
    if "C" in model.get_params():
        model.set_params(C=1)  # Weights affect an SVM only if there are margin violations.
    model.fit(vectors.repeat(weights, axis=0), labels.repeat(weights))
    expected = model.decision_function(vectors)
    model.fit(vectors, labels, sample_weight=weights)
    np.testing.assert_allclose(model.decision_function(vectors), expected, atol=tolerance)
    model.fit(vectors, labels, sample_weight=weights > 0)
    assert abs(model.decision_function(vectors) - expected).max() > 20 * tolerance


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=str)
def test_class_with_zero_weight_is_removed(classifier):
    vectors, labels = make_histograms(n_classes=3)
    is_included = labels != 1
    model = clone(classifier).fit(vectors, labels, sample_weight=is_included)
    reference = clone(classifier).fit(vectors[is_included], labels[is_included])
    assert model.classes_.tolist() == [0, 2]
    np.testing.assert_allclose(
        model.decision_function(vectors), reference.decision_function(vectors), atol=1e-4
    )


@pytest.mark.parametrize(
    ("sample_weight", "message"),
    [
        ([1, -2], "non-negative; got minimum -2"),
        ([1, np.nan], "sample_weight contain NaN"),
        ([1], r"must have shape \(2,\)"),
        ([0, 0], "at least one non-zero"),
        ([0, 1], "at least two classes"),
    ],
)
def test_fit_rejects_invalid_sample_weight(sample_weight, message):
    with pytest.raises(orderless.DataError, match=message):
        orderless.LinearSVM().fit(np.eye(2), [0, 1], sample_weight=sample_weight)
