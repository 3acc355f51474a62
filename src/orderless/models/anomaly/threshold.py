"""Normalises scores, and sets the threshold, from the scores of held-out good images."""

import math

import numpy as np
from numpy.typing import NDArray

_MIN_SPREAD = 0.01
_TAIL_FRACTION = 0.25


def measure_location_and_spread(scores: NDArray[np.float64]) -> tuple[float, float]:
    """Return the median, and the standard deviation of a Gaussian with the same upper half."""
    median = float(np.median(scores))
    spread = math.sqrt(2 * math.pi) * float(np.maximum(scores - median, 0).mean())
    return median, max(spread, _MIN_SPREAD)


def compute_threshold(scores: NDArray[np.float64], false_alarm_rate: float) -> float:
    """Return the value that a new good image exceeds with probability `false_alarm_rate`.

    A new score exceeds the k-th highest of n with probability k / (n + 1). Rates below 1 / (n + 1)
    are extrapolated from the maximum, along an exponential tail fitted to the highest quarter.
    """
    expected_count = false_alarm_rate * (len(scores) + 1)
    if expected_count >= 1:
        return float(np.quantile(scores, 1 - false_alarm_rate, method="weibull"))
    descending = np.sort(scores)[::-1]
    tail_count = min(max(round(_TAIL_FRACTION * len(scores)), 3), len(scores) - 1)
    tail_scale = (descending[:tail_count] - descending[tail_count]).mean()
    return float(descending[0] - tail_scale * math.log(expected_count))
