import numpy as np
import pytest
from sklearn.svm import LinearSVC

import orderless

SAMPLE_COUNT = 160


def make_word_counts(n_classes, n_features):
    rng = np.random.default_rng(n_classes)
    labels = rng.choice(n_classes, SAMPLE_COUNT, p=rng.dirichlet([9] * n_classes))
    class_rates = rng.gamma(shape=4, scale=0.5, size=(n_classes, n_features))
    return rng.poisson(class_rates[labels]), labels


@pytest.mark.parametrize(("n_classes", "n_features"), [(2, 5), (5, 150)])
def test_svm_matches_liblinear(n_classes, n_features):
    counts, labels = make_word_counts(n_classes, n_features)
    vectors = (counts - 1) / np.sqrt(3 * n_features)
    model = orderless.LinearSVM(C=2).fit(vectors, labels)
    reference = LinearSVC(C=2, tol=1e-8).fit(vectors, labels)
    np.testing.assert_allclose(
        model.decision_function(vectors), reference.decision_function(vectors), atol=0.02
    )


def test_svm_accepts_read_only_memory_map(tmp_path):
    counts, labels = make_word_counts(n_classes=3, n_features=70)
    path = tmp_path / "vectors.npy"
    np.save(path, np.float32(counts / 20))
    model = orderless.LinearSVM().fit(np.load(path, mmap_mode="r"), labels)
    np.testing.assert_array_equal(model.coef_, orderless.LinearSVM().fit(counts / 20, labels).coef_)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_naive_bayes_matches_closed_form(n_classes):
    counts, labels = make_word_counts(n_classes, n_features=13)
    counts[labels == 0, 3] = 0
    class_counts = np.array([counts[labels == c].sum(axis=0) for c in range(n_classes)])
    likelihoods = (1 + class_counts) / (13 + class_counts.sum(axis=1, keepdims=True))
    scores = counts @ np.log(likelihoods).T + np.log(np.bincount(labels) / SAMPLE_COUNT)
    model = orderless.NaiveBayes().fit(counts, labels)
    expected = scores if n_classes > 2 else scores[:, 1] - scores[:, 0]
    np.testing.assert_allclose(model.decision_function(counts), expected, atol=1e-4)
    np.testing.assert_array_equal(model.predict(counts), scores.argmax(axis=1))
