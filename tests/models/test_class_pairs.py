import numpy as np
import pytest

from orderless.models.class_pairs import count_pair_errors, separates_confused_pair


def test_pair_errors_equal_a_naive_count():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(30, 4))
    y_true = rng.integers(3, size=30)
    expected = np.zeros((4, 4), int)
    for row, label in zip(scores, y_true, strict=True):
        for other in np.flatnonzero(row > row[label]):
            expected[[label, other], [other, label]] += 1
    np.testing.assert_array_equal(count_pair_errors(scores, y_true), expected)


@pytest.mark.parametrize(
    ("class_size", "baseline_count", "error_count", "expected"),
    [(20, 20, 2, True), (20, 20, 8, False), (20, 10, 0, False), (4, 4, 0, False)],
    ids=["separated", "still confused", "far from chance", "too few images"],
)
def test_only_a_significant_change_from_chance_counts(
    class_size, baseline_count, error_count, expected
):
    pair = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    y_true = np.repeat(np.arange(3), class_size)
    assert separates_confused_pair(error_count * pair, baseline_count * pair, y_true) is expected
