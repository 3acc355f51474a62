"""Finds two classes that one candidate confuses and another separates.

Among many classes, such a pair changes the mean loss very little.
"""

import math

import numpy as np
from numpy.typing import NDArray

from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import Indices

type PairErrors = NDArray[np.intp]

_MIN_CONFUSED_RATE = 0.3
"""Chance is 0.5."""
_MAX_REMAINING_FRACTION = 0.25
_MAX_P_VALUE = 0.02


def count_pair_errors(scores: Scores, y_true: Indices) -> PairErrors:
    """Return, for each two classes, how many of their rows score the other class higher."""
    class_count = scores.shape[1]
    errors = np.zeros((class_count, class_count), np.intp)
    np.add.at(errors, y_true, scores > np.take_along_axis(scores, y_true[:, None], axis=1))
    return errors + errors.T


def separates_confused_pair(errors: PairErrors, baseline: PairErrors, y_true: Indices) -> bool:
    """Return whether `errors` has at most a quarter of a pair's near-chance `baseline` errors.

    Chance removes k errors with a probability of about 2⁻ᵏ for each confused pair.
    """
    class_sizes = np.bincount(y_true, minlength=len(errors))
    is_confused = np.triu(baseline > _MIN_CONFUSED_RATE * (class_sizes[:, None] + class_sizes))
    min_reduction = math.log2(max(int(is_confused.sum()), 1) / _MAX_P_VALUE)
    is_separated = errors <= _MAX_REMAINING_FRACTION * baseline
    return bool((is_confused & is_separated & (baseline - errors >= min_reduction)).any())
