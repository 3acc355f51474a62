"""Conversions between labels and scikit-learn's decision values.

Each class has a binary classifier against all others. Two classes share a single one, whose
decision values are one-dimensional and positive for the second class.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

type Scores = NDArray[np.float64]


class BaseClassifier(ClassifierMixin, BaseEstimator, ABC):
    """Predicts the class with the maximum decision value."""

    classes_: NDArray[Any]

    @abstractmethod
    def decision_function(self, X: Any, /) -> Scores:
        """Return shape (n, n_classes); for two classes (n,), positive for the second."""

    def predict(self, X: object) -> NDArray[Any]:
        """Predict the class with the maximum decision value.

        Parameters
        ----------
        X : array or iterable
            The n samples, as `decision_function` takes them.

        Returns
        -------
        array of shape (n,)
            One element of `classes_` for each sample.
        """
        class_scores = to_class_scores(self.decision_function(X))
        labels: NDArray[Any] = self.classes_[class_scores.argmax(axis=1)]
        return labels


def as_decisions(scores: Scores) -> Scores:
    """Return `scores`, one column for each binary classifier, with a single column flattened."""
    return scores[:, 0] if scores.shape[1] == 1 else scores


def to_class_scores(decisions: Scores) -> Scores:
    """Return `decisions` with shape (n, n_classes), also for two classes."""
    return np.column_stack([-decisions, decisions]) if decisions.ndim == 1 else decisions


def get_positive_classes(class_count: int) -> range:
    """Return the index of the positive class of each binary classifier."""
    return range(1 if class_count == 2 else 0, class_count)


def make_binary_targets(class_indices: NDArray[np.intp], class_count: int) -> NDArray[np.float32]:
    """Return a row for each binary classifier: 1 for samples of its class, and −1 for others."""
    is_positive = np.c_[get_positive_classes(class_count)] == class_indices
    return np.where(is_positive, 1, -1).astype(np.float32)
