"""Searches for the quantiser step and the rate-distortion λ that meet a target PSNR or size.

An encoding's margin is the estimated number of step indices by which it is finer than the target.
The margin decreases with the step and with λ, and the search finds its zero crossing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from orderless.compression.entropy import INDICES_PER_OCTAVE

STEP_COUNT = 256
DEFAULT_RDO_LAMBDA = 0.12
"""The cost of one bit, as a squared error in squared steps."""

_INITIAL_STEP_INDEX = 9 * INDICES_PER_OCTAVE
# The approximate effects of one step index.
_DECIBELS_PER_STEP = 0.25
_LOG_SIZE_PER_STEP = 0.05
_LAMBDA_INDICES_PER_STEP = 16

_LAMBDA_INDICES_PER_OCTAVE = 64
_MAX_LAMBDA_ITERATIONS = 5
_MAX_SECANT_ITERATIONS = 6
"""Later iterations use bisection, which bounds their number."""


class EncodedImage(NamedTuple):
    """A compressed image, and the PSNR of its decoded pixels."""

    data: bytes
    psnr: float


type EncodeFunction = Callable[[int, float], EncodedImage]
"""Encodes one image with a step index and a λ."""


def search_target_psnr(encode: EncodeFunction, min_psnr: float) -> EncodedImage:
    """Return the smallest candidate whose PSNR is at least `min_psnr`."""

    def estimate_margin(candidate: EncodedImage) -> float:
        if candidate.psnr == math.inf:
            return math.inf
        return (candidate.psnr - min_psnr) / _DECIBELS_PER_STEP

    candidates = _encode_candidates(encode, estimate_margin)
    feasible = [candidate for candidate in candidates if candidate.psnr >= min_psnr]
    return min(feasible, key=lambda candidate: len(candidate.data))


def search_target_size(encode: EncodeFunction, max_size: int) -> EncodedImage:
    """Return the candidate of highest PSNR within `max_size` bytes, or else the smallest."""

    def estimate_margin(candidate: EncodedImage) -> float:
        if candidate.psnr == math.inf:
            return math.inf
        return math.log(len(candidate.data) / (max_size + 0.5)) / _LOG_SIZE_PER_STEP

    def score_candidate(candidate: EncodedImage) -> tuple[float, ...]:
        size = len(candidate.data)
        return -max(size, max_size), candidate.psnr, -size

    return max(_encode_candidates(encode, estimate_margin), key=score_candidate)


def _encode_candidates(
    encode: EncodeFunction, estimate_margin: Callable[[EncodedImage], float]
) -> list[EncodedImage]:
    """Return every encoding that the search evaluates.

    Steps are 4% apart, so a second search varies λ at the nearer of the two bracketing steps.
    """
    candidates = []

    def evaluate_margin(step_index: int, lambda_index: int = 0) -> float:
        rdo_lambda = DEFAULT_RDO_LAMBDA * 2 ** (lambda_index / _LAMBDA_INDICES_PER_OCTAVE)
        candidates.append(encode(step_index, rdo_lambda))
        return estimate_margin(candidates[-1])

    margins = {_INITIAL_STEP_INDEX: evaluate_margin(_INITIAL_STEP_INDEX)}
    bracket = _bracket_root(
        evaluate_margin, margins, lower=-1, upper=STEP_COUNT, max_iterations=STEP_COUNT
    )
    if all(index in margins for index in bracket):
        step_index = min(bracket, key=lambda index: abs(margins[index]))
        _bracket_root(
            lambda index: _LAMBDA_INDICES_PER_STEP * evaluate_margin(step_index, index),
            {0: _LAMBDA_INDICES_PER_STEP * margins[step_index]},
            lower=-_LAMBDA_INDICES_PER_OCTAVE,
            upper=_LAMBDA_INDICES_PER_OCTAVE,
            max_iterations=_MAX_LAMBDA_ITERATIONS,
        )
    return candidates


def _bracket_root(
    evaluate_margin: Callable[[int], float],
    margins: dict[int, float],
    *,
    lower: int,
    upper: int,
    max_iterations: int,
) -> tuple[int, int]:
    """Return two indices between which the margin becomes negative, by the secant method.

    `margins` holds the margin of the initial index, and receives each one that is evaluated.
    `lower` and `upper` are exclusive bounds.
    """
    ((index, margin),) = margins.items()
    slope = 1.0
    while True:
        if margin >= 0:
            lower = index
        else:
            upper = index
        if upper - lower == 1 or len(margins) > max_iterations:
            return lower, upper
        estimate = index + margin / slope if 0 < slope < math.inf else math.nan
        if not lower <= estimate <= upper or len(margins) > _MAX_SECANT_ITERATIONS:
            estimate = (lower + upper) / 2
        previous_index = index
        index = min(max(round(estimate), lower + 1), upper - 1)
        margin = margins[index] = evaluate_margin(index)
        slope = (margins[previous_index] - margin) / (index - previous_index)
