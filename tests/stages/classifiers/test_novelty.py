"""The novelty detector on vectors, and the limits on probabilities."""

import numpy as np
import pytest
from scipy.special import softmax

import orderless
from orderless.stages.classifiers import confidence, novelty
from orderless.stages.classifiers.vocabulary_bias import estimate_similarity_bias


def make_vectors(count, seed, length=300):
    labels = np.arange(count) % 3
    means = np.random.default_rng(99).normal(size=(3, length))
    noise = np.random.default_rng(seed).normal(size=(count, length))
    return (means[labels] + noise).astype(np.float32), labels


@pytest.mark.parametrize(
    ("is_magnitude", "is_histogram", "function"),
    [(False, False, np.positive), (True, False, np.abs), (True, True, lambda x: abs(x) ** 0.5)],
)
def test_sketch_kernel_equals_naive_version(is_magnitude, is_histogram, function):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3, 53)).astype(np.float32)
    signs = rng.choice(np.float32([-1, 1]), 56)
    actual = np.zeros((3, 12), np.float32)
    novelty.add_sketches(vectors, signs, is_magnitude, is_histogram, actual)
    expected = function(vectors) * signs[:53] @ np.eye(12)[np.arange(53) % 11]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("fraction", [0.03, 0.1])
def test_new_vectors_are_flagged_at_the_requested_rate(fraction):
    detector = orderless.NoveltyDetector(fraction).fit(*make_vectors(900, seed=0))
    assert [len(references) for references in detector.references_] == [512, 512]
    scores = detector.compute_scores(make_vectors(2000, seed=1)[0])
    assert fraction / 3 < np.mean(scores > 1) < 1.4 * fraction
    assert abs(np.median(scores)) < 0.15


def test_unrelated_and_zero_vectors_are_novel_at_any_scale():
    detector = orderless.NoveltyDetector().fit(*make_vectors(60, seed=0, length=6000))
    queries = np.random.default_rng(1).normal(size=(5, 6000))
    queries[0] = 0
    scores = detector.compute_scores(queries)
    assert scores.min() > 2
    np.testing.assert_allclose(detector.compute_scores(1e-3 * queries), scores, rtol=1e-3)


def test_zero_vector_is_ordinary_if_training_has_it():
    vectors, labels = make_vectors(60, seed=0)
    vectors[labels == 0] = 0
    assert orderless.NoveltyDetector().fit(vectors, labels).compute_scores(vectors[:1])[0] < 1


def test_groups_keep_related_rows_from_lowering_the_threshold():
    originals, labels = make_vectors(90, seed=0)
    groups = np.arange(90).repeat(4)
    vectors = originals[groups] + np.random.default_rng(2).normal(0, 0.3, (360, 300))
    queries = make_vectors(300, seed=1)[0]
    grouped = orderless.NoveltyDetector().fit(vectors, labels[groups], groups)
    ungrouped = orderless.NoveltyDetector().fit(vectors, labels[groups])
    assert np.mean(grouped.compute_scores(queries) > 1) < 0.06
    assert np.mean(ungrouped.compute_scores(queries) > 1) > 0.9


def test_groups_that_equal_the_classes_are_ignored():
    vectors, labels = make_vectors(60, seed=0)
    expected = orderless.NoveltyDetector().fit(vectors, labels).compute_scores(vectors + 1)
    detector = orderless.NoveltyDetector().fit(vectors, labels, groups=labels)
    np.testing.assert_array_equal(detector.compute_scores(vectors + 1), expected)


@pytest.mark.parametrize(("count", "expected"), [(1, False), (3, False), (4, True)])
def test_threshold_needs_four_vectors(count, expected):
    vectors, _ = make_vectors(count, seed=0)
    detector = orderless.NoveltyDetector().fit(vectors, np.arange(count))
    assert detector.has_threshold_ is expected
    assert np.isfinite(detector.compute_scores(vectors)).all()


def test_sample_is_proportional_but_includes_rare_classes():
    labels = np.repeat([0, 1, 2], [9000, 3000, 5])
    rows = orderless.NoveltyDetector(n_references=104).sample_rows(labels)
    assert np.bincount(labels[rows]).tolist() == pytest.approx([75, 25, 4], abs=1)


def test_bias_equals_naive_version_and_ignores_non_negative_columns():
    vectors = np.random.default_rng(0).normal(size=(20, 7)).astype(np.float32)
    vectors[:, 5:] = abs(vectors[:, 5:])
    squares = np.square(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    expected = sum(np.outer(column, column) / column.sum() for column in squares.T[:5])
    actual = estimate_similarity_bias(vectors, np.random.default_rng(0))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("class_count", [2, 7])
def test_probabilities_fall_monotonically_and_keep_their_order(class_count):
    detector = orderless.NoveltyDetector().fit(*make_vectors(60, seed=0))
    original = softmax(6 * np.arange(class_count))
    scores = np.linspace(-1, 9, 101)
    shrunk = detector.shrink_probabilities(np.tile(original, (101, 1)), scores)
    np.testing.assert_allclose(shrunk.sum(axis=1), 1)
    np.testing.assert_array_equal(shrunk[0], original)
    np.testing.assert_allclose(shrunk[-1], 1 / class_count, atol=1e-3)
    assert (np.diff(shrunk[:, -1]) <= 1e-12).all()
    assert (shrunk.argmax(axis=1) == class_count - 1).all()
    assert shrunk[scores > 1].max() < 0.75


def test_margin_limit_depends_on_the_predicted_class():
    held_out_logits = np.array([[9, 0, 0], [10, 0, 0], [0, 4, 0], [0, 5, 0]], float)
    quantiles = confidence.compute_margin_quantiles(held_out_logits, np.array([0, 0, 1, 1]))
    logits = 6 * np.eye(3)
    original = softmax(logits, axis=1)
    limited = confidence.limit_by_margin(original, logits, quantiles)
    assert limited[0, 0] == pytest.approx(0.89)
    np.testing.assert_array_equal(limited[1:], original[1:])
