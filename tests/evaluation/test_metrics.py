import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix

from orderless.evaluation.metrics import (
    Metrics,
    compute_calibration_error,
    compute_equal_error_rate,
)


def test_calibration_error_matches_manual_computation():
    probabilities = np.array([0.95, 0.95, 0.55, 1])
    is_correct = np.array([True, False, True, True])
    y_true = np.array([0, 0, 0, 1])
    # An image of class 0 has weight 1/3. The errors of the two bins are 0.9/3 and -0.45/3.
    assert compute_calibration_error(probabilities, is_correct, y_true) == pytest.approx(0.45 / 2)


def test_metrics_match_sklearn_and_ranks_start_at_one():
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(80, 4))
    y_true = rng.choice(4, size=80, p=[0.5, 0.3, 0.1, 0.1])
    y_pred = scores.argmax(axis=1)
    metrics = Metrics.from_scores(scores, y_true)
    np.testing.assert_array_equal(metrics.confusion_matrix, confusion_matrix(y_true, y_pred))
    assert metrics.accuracy == pytest.approx(accuracy_score(y_true, y_pred))
    assert metrics.mean_class_accuracy == pytest.approx(balanced_accuracy_score(y_true, y_pred))
    ranks = (scores >= scores[np.arange(80), y_true, None]).sum(axis=1)
    assert metrics.mean_rank == pytest.approx(ranks.mean())


@pytest.mark.parametrize(
    ("decisions", "expected"),
    [([1, 2, 3, 4, 5, 6], 0), ([6, 5, 4, 3, 2, 1], 1), ([0] * 6, 0.5), ([1, 2, 3, 9, 5, 6], 0.25)],
)
def test_equal_error_rate_matches_manual_computation(decisions, expected):
    is_positive = np.arange(6) >= 4
    assert compute_equal_error_rate(np.array(decisions), is_positive) == pytest.approx(expected)
