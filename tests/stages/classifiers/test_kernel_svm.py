import numpy as np
import pytest
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

import orderless


@pytest.mark.parametrize("n_classes", [2, 4])
def test_decisions_match_one_vs_rest_svc(n_classes):
    rng = np.random.default_rng(n_classes)
    labels = rng.integers(0, n_classes, size=90)
    vectors = rng.gamma(1 + 2 * rng.random((n_classes, 12))[labels]) / 12
    gram = np.minimum(vectors[:, None], vectors[:60]).sum(axis=2)
    reference = OneVsRestClassifier(SVC(C=3, kernel="precomputed")).fit(gram[:60], labels[:60])
    model = orderless.KernelSVM(C=3).fit(vectors[:60], labels[:60])
    np.testing.assert_allclose(
        model.decision_function(vectors[60:]), reference.decision_function(gram[60:]), atol=5e-3
    )
    np.testing.assert_array_equal(model.predict(vectors[60:]), reference.predict(gram[60:]))


def test_fit_rejects_too_many_samples():
    with pytest.raises(orderless.DataError, match="at most 20,000"):
        orderless.KernelSVM().fit(np.ones((20_001, 1)), np.arange(20_001) % 2)


def test_zero_weight_removes_descriptor_set():
    rng = np.random.default_rng(0)
    features = [orderless.LocalFeatures(rng.random((10 + index, 4))) for index in range(8)]
    labels = np.arange(8) % 2
    model = orderless.KernelSVM(orderless.PyramidMatchKernel())
    expected = model.fit(features[2:], labels[2:]).decision_function(features)
    model.fit(features, labels, sample_weight=np.arange(8) >= 2)
    np.testing.assert_array_equal(model.decision_function(features), expected)
    assert not hasattr(model, "n_features_in_")
