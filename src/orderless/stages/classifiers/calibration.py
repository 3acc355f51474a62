"""Converts held-out scores s to log-probabilities a·s + b, by Platt's method for many classes.

All classes have equal total weight, whatever their sizes. Targets are smoothed by Laplace's rule,
so that a few correct predictions do not give probability 1. For numeric targets, a·s + b is the
least-squares line, which undoes the shrinkage of ridge regression.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
lazy from scipy.optimize import minimize

from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.targets import SampleWeights

_DEFAULT_INVERSE_TEMPERATURE = 5.0
"""The value of a when there are no held-out scores."""
_INVERSE_TEMPERATURE_BOUNDS = (0.05, 100)
"""The range of a, for scores of standard deviation 1."""
_OFFSET_PRIOR_PRECISION = 1.0
_SLOPE_BOUNDS = (0.0, 4.0)
"""Without signal, held-out scores correlate negatively with the targets; a < 0 would exploit it."""
_MIN_MEAN_SQUARED_ERROR = 1e-6


class Calibration(NamedTuple):
    """The fitted a and b, and their quality on the held-out scores."""

    inverse_temperature: float
    offsets: Scores
    loss: float
    """The mean negative log-probability of the true classes, or Gaussian log-density of targets."""
    accuracy: float
    """The mean class accuracy, or R² for numeric targets."""


def fit_calibration(
    scores: Scores, y_true: NDArray[np.intp], sample_weight: SampleWeights | None = None
) -> Calibration:
    """Fit a and b to `scores` of shape (n, n_classes) and the class indices `y_true`."""
    row_count, n_classes = scores.shape
    if not row_count:
        return Calibration(_DEFAULT_INVERSE_TEMPERATURE, np.zeros(n_classes), 0.0, np.nan)
    frequencies = np.ones(row_count) if sample_weight is None else sample_weight
    class_sizes = np.bincount(y_true, weights=frequencies, minlength=n_classes)
    is_present = class_sizes > 0
    balancing_weights = 1 / (class_sizes[y_true] * np.count_nonzero(is_present))
    weights = frequencies * balancing_weights

    effective_sample_size = 1 / (frequencies * np.square(balancing_weights)).sum()
    label_smoothing = 1 / (effective_sample_size + 2)
    targets = np.full(scores.shape, label_smoothing / (n_classes - 1))
    targets[np.arange(row_count), y_true] = 1 - label_smoothing
    offset_penalty = _OFFSET_PRIOR_PRECISION * label_smoothing
    score_scale = _compute_standard_deviation(scores, sample_weight) or 1
    scores = scores / score_scale

    def compute_loss_and_gradient(parameters: Scores) -> tuple[float, Scores]:
        inverse_temperature = parameters[0]
        offsets = parameters[1:]
        log_probabilities = log_softmax(inverse_temperature * scores + offsets, axis=1)
        residuals = weights[:, None] * (np.exp(log_probabilities) - targets)
        offset_gradient = is_present * residuals.sum(axis=0) + offset_penalty * offsets
        gradient = np.append((residuals * scores).sum(), offset_gradient)
        log_likelihood = (weights * (targets * log_probabilities).sum(axis=1)).sum()
        return offset_penalty * np.square(offsets).sum() / 2 - log_likelihood, gradient

    result = minimize(
        compute_loss_and_gradient,
        x0=np.r_[1, np.zeros(n_classes)],
        jac=True,
        bounds=[_INVERSE_TEMPERATURE_BOUNDS, *[(None, None)] * n_classes],
        method="L-BFGS-B",
        tol=1e-7,
    )
    inverse_temperature = result.x[0]
    offsets = result.x[1:]
    # A common offset would bias predictions against the classes without held-out scores.
    offsets[is_present] -= offsets[is_present].mean()
    is_correct = (inverse_temperature * scores + offsets).argmax(axis=1) == y_true
    correct_counts = np.bincount(y_true, weights=frequencies * is_correct, minlength=n_classes)
    accuracy = np.mean(correct_counts[is_present] / class_sizes[is_present])
    return Calibration(
        float(inverse_temperature / score_scale), offsets, float(result.fun), float(accuracy)
    )


def fit_linear_calibration(scores: Scores, values: Scores) -> Calibration:
    """Fit a and b to `scores` and the standardised targets `values`, both of shape (n,)."""
    if not len(scores):
        return Calibration(1.0, np.zeros(1), 0.0, np.nan)
    covariance = np.mean((scores - scores.mean()) * values)
    slope = float(np.clip(covariance / (scores.var() or 1), *_SLOPE_BOUNDS))
    residuals = values - slope * scores
    mean_squared_error = residuals.var()
    loss = (1 + np.log(2 * np.pi * max(mean_squared_error, _MIN_MEAN_SQUARED_ERROR))) / 2
    r2 = 1 - mean_squared_error / values.var() if values.var() else np.nan
    return Calibration(slope, residuals.mean(keepdims=True), float(loss), float(r2))


def _compute_standard_deviation(scores: Scores, sample_weight: SampleWeights | None) -> float:
    if sample_weight is None:
        return float(scores.std())
    mean = np.average(scores.mean(axis=1), weights=sample_weight)
    variance = np.average(np.square(scores - mean).mean(axis=1), weights=sample_weight)
    return float(np.sqrt(variance))
