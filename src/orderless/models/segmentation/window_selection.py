"""Chooses the window size for annotated pixels, by leave-one-out validation with a buffer.

Neighbouring pixels of a scribble have nearly the same window. So each pixel is classified by a
ridge regression without all samples whose largest window overlaps its own. With the inverse Gram
matrix A and the dual coefficients α, the residuals of a held-out set S are A_SS⁻¹ α_S.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_each

type Indices = NDArray[np.intp]

_MAX_SAMPLE_COUNT = 360
_PENALTY = 0.03
_MIN_TESTABLE_FRACTION = 0.5
_MAX_ERROR_RATIO = 1.25
_ERROR_TOLERANCE = 0.01


def validate_windows(
    vectors: Mapping[int, Floats], points: Indices, y_true: Indices, rng: np.random.Generator
) -> dict[int, float]:
    """Return the held-out mean class accuracy for each window size in `vectors`.

    `points` has each sample's image, row and column. A size is omitted if its buffer leaves too few
    samples another one of their class.
    """
    rows = np.sort(rng.permutation(len(points))[:_MAX_SAMPLE_COUNT])
    points = points[rows]
    y_true = y_true[rows]
    distances = abs(points[:, None, 1:] - points[:, 1:]).max(axis=2).astype(float)
    distances[points[:, None, 0] != points[:, 0]] = np.inf
    is_same_class = y_true[:, None] == y_true
    sizes = sorted(vectors)
    while sizes:
        is_near = distances < sizes[-1]
        test_rows = np.flatnonzero((is_same_class & ~is_near).any(axis=1))
        has_several_classes = len(np.unique(y_true[test_rows])) > 1
        if has_several_classes and len(test_rows) >= _MIN_TESTABLE_FRACTION * len(rows):
            break
        sizes.pop()

    def measure_accuracy(size: int) -> float:
        scores = compute_buffered_scores(vectors[size][rows], y_true, is_near, test_rows)
        test_classes = y_true[test_rows]
        class_sizes = np.bincount(test_classes)
        correct_counts = np.bincount(test_classes, scores.argmax(axis=1) == test_classes)
        return float(np.mean(correct_counts[class_sizes > 0] / class_sizes[class_sizes > 0]))

    with single_threaded_blas:
        return dict(zip(sizes, map_each(measure_accuracy, sizes), strict=True))


def select_window(accuracies: Mapping[int, float], default: int) -> int:
    """Return the smallest size that is nearly the best, since it places boundaries better."""
    if not accuracies:
        return default
    max_error = _MAX_ERROR_RATIO * (1 - max(accuracies.values())) + _ERROR_TOLERANCE
    return min(size for size, accuracy in accuracies.items() if 1 - accuracy <= max_error)


def compute_buffered_scores(
    vectors: Floats, y_true: Indices, is_near: NDArray[np.bool_], test_rows: Indices
) -> NDArray[np.float64]:
    """Return the class scores of each of `test_rows`, from a fit without the rows near it."""
    gram = (vectors @ vectors.T).astype(float)
    mean_squared_norm = gram.diagonal().mean() or 1
    inverse = np.linalg.inv(gram + mean_squared_norm * (1 + _PENALTY * np.eye(len(gram))))
    targets = np.eye(y_true.max() + 1)[y_true]
    dual_coef = inverse @ targets
    scores = np.empty((len(test_rows), targets.shape[1]))
    for index, row in enumerate(test_rows):
        held_out = np.flatnonzero(is_near[row])
        unit_vector = (held_out == row).astype(float)
        weights = np.linalg.solve(inverse[np.ix_(held_out, held_out)], unit_vector)
        scores[index] = targets[row] - weights @ dual_coef[held_out]
    return scores
