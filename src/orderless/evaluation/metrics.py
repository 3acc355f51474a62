"""Measures the agreement between decision values and true classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.metrics import roc_curve

from orderless.stages.classifiers.decisions import Scores

_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True, eq=False)
class Metrics:
    """The metrics of one test set."""

    confusion_matrix: NDArray[np.intp]
    """Element [i, j] counts the images of class i that were predicted as class j."""
    mean_rank: float
    """The mean rank of the true class among the scores; the highest score has rank 1."""

    @classmethod
    def from_scores(cls, scores: Scores, y_true: NDArray[np.intp]) -> Self:
        """Compute the metrics of `scores`, of shape (n, n_classes), for class indices `y_true`."""
        class_count = scores.shape[1]
        ranking = np.argsort(-scores, axis=1, kind="stable")
        confusion_matrix = np.zeros((class_count, class_count), np.intp)
        np.add.at(confusion_matrix, (y_true, ranking[:, 0]), 1)
        zero_based_ranks = (ranking == y_true[:, None]).argmax(axis=1)
        return cls(confusion_matrix, mean_rank=float(zero_based_ranks.mean() + 1))

    @property
    def accuracy(self) -> float:
        """The fraction of correct predictions."""
        return float(self.confusion_matrix.trace() / self.confusion_matrix.sum())

    @property
    def class_accuracies(self) -> dict[int, float]:
        """The accuracy of each class that has test images, by class index."""
        return {
            class_index: float(counts[class_index] / counts.sum())
            for class_index, counts in enumerate(self.confusion_matrix)
            if counts.any()
        }

    @property
    def class_precisions(self) -> dict[int, float]:
        """The fraction of correct predictions of each class that was predicted, by class index."""
        return {
            class_index: float(counts[class_index] / counts.sum())
            for class_index, counts in enumerate(self.confusion_matrix.T)
            if counts.any()
        }

    @property
    def mean_class_accuracy(self) -> float:
        """The unweighted mean of `class_accuracies`."""
        return float(np.mean(list(self.class_accuracies.values())))


def compute_calibration_error(
    probabilities: Scores, is_correct: NDArray[np.bool_], y_true: NDArray[np.intp]
) -> float:
    """Return the expected calibration error of the predicted classes' `probabilities`, in ten bins.

    Classes have equal weight, as they do in the probabilities.
    """
    weights = 1 / np.bincount(y_true)[y_true]
    bin_indices = (_CALIBRATION_BIN_COUNT * probabilities).astype(int)
    bin_indices = bin_indices.clip(max=_CALIBRATION_BIN_COUNT - 1)
    bin_errors = np.bincount(bin_indices, weights * (probabilities - is_correct))
    return float(abs(bin_errors).sum() / weights.sum())


def compute_equal_error_rate(decisions: Scores, is_positive: NDArray[np.bool_]) -> float:
    """Return the false positive rate where it equals the false negative rate on the ROC curve."""
    false_positive_rates, true_positive_rates, _ = roc_curve(is_positive, decisions)
    false_negative_rates = 1 - true_positive_rates
    return float(np.interp(0, false_positive_rates - false_negative_rates, false_positive_rates))
