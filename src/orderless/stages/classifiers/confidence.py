"""Lowers probabilities where the held-out training images give no evidence for them.

If every held-out image is correct, calibration extrapolates: it gives p > 0.9 to margins that no
held-out image had. A blurred or rescaled image often has such a margin for a wrong class.
"""

import numpy as np
from numpy.typing import NDArray

from orderless.stages.classifiers.decisions import Scores

MAX_ATYPICAL_PROBABILITY = 0.89
"""The limit for an image that is less typical than most of the held-out training images."""

_MARGIN_QUANTILES = (0.1, 0.2)


def mix_with_uniform(probabilities: Scores, weights: Scores) -> Scores:
    """Give each row its weight, and the uniform distribution the remainder. Ranks are retained."""
    row_weights = weights[:, None]
    mixture: Scores = row_weights * probabilities + (1 - row_weights) / probabilities.shape[1]
    return mixture


def limit_probabilities(probabilities: Scores, limits: Scores) -> Scores:
    """Mix each row with the uniform distribution, so that its maximum is at most its limit."""
    uniform = 1 / probabilities.shape[1]
    maxima = np.maximum(probabilities.max(axis=1), limits)
    return mix_with_uniform(probabilities, (limits - uniform) / (maxima - uniform))


def compute_margin_quantiles(logits: Scores, y_true: NDArray[np.intp]) -> Scores:
    """Return the 10th and 20th percentile of each class's held-out margins; 0 if it has none."""
    is_true_class = np.arange(logits.shape[1]) == y_true[:, None]
    margins = logits[is_true_class] - np.where(is_true_class, -np.inf, logits).max(axis=1)
    quantiles = np.zeros((logits.shape[1], len(_MARGIN_QUANTILES)))
    for class_index in np.unique(y_true):
        quantiles[class_index] = np.quantile(margins[y_true == class_index], _MARGIN_QUANTILES)
    return quantiles


def limit_by_margin(probabilities: Scores, decisions: Scores, quantiles: Scores) -> Scores:
    """Limit the probabilities of rows whose margin is below the `quantiles` of their best class."""
    margins = abs(decisions) if decisions.ndim == 1 else np.ptp(np.sort(decisions)[:, -2:], axis=1)
    lower, upper = quantiles[probabilities.argmax(axis=1)].T
    fractions = (margins - lower) / (upper - lower).clip(np.finfo(float).eps)
    limits = np.interp(fractions, (0, 1), (MAX_ATYPICAL_PROBABILITY, 1))
    return limit_probabilities(probabilities, limits)
