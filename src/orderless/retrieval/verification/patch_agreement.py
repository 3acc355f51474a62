"""Scores the agreement of two images' dense patches, for a camera that stays roughly upright.

Patches that are mutual nearest neighbours form matches, each weighted by its cosine times the
query patch's weight. Two matches at a distance r in the query, whose displacements differ by
(x, y), agree to the degree

    max(0, 1 − (x² + v y²) / (a + b r²)) · min(1, r² / d²),

with lengths in cells. The tolerance grows with r, and is wider horizontally, as cameras mostly
move in a plane. The second factor discounts adjacent patches, which overlap and so agree by chance.
A match's support is its weighted sum of agreements, and a model's score is the square root of the
weighted sum of supports, so that it is proportional to the number of inliers.

The score mixes two models. The rigid one favours the nearest camera position, and rejects scenes
that share only their perspective. The flexible one compensates the scale at which the query was
sampled, and tolerates parallax, zoom and roll.
"""

from typing import NamedTuple

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats, Integers
from orderless.retrieval.cell_grid import WHITENED_LENGTH, Patches
from orderless.retrieval.verification.mutual_neighbours import find_mutual_neighbours


class _Model(NamedTuple):
    """The parameters v, a, b and d of the agreement."""

    vertical_weight: float
    base_tolerance: float
    relative_tolerance: float
    independent_distance: float


_RIGID_MODEL = _Model(
    vertical_weight=8.0, base_tolerance=4.0, relative_tolerance=0.01, independent_distance=4.0
)
_FLEXIBLE_MODEL = _Model(
    vertical_weight=3.0, base_tolerance=2.0, relative_tolerance=0.1, independent_distance=8.0
)
_FLEXIBLE_FRACTION = 0.25
_MIN_FLEXIBLE_GAIN = 0.62
"""A score is at least this multiple of the flexible model's, whose chance level is higher."""
_MIN_RELATIVE_SUPPORT = 0.5
"""An inlier has at least this fraction of the highest support."""


class Agreement(NamedTuple):
    """The matches of two images."""

    score: float
    positions: Floats
    """For each match, x and y in the query, then in the candidate, in cells."""
    support: Floats
    """In the flexible model."""

    def select_inliers(self) -> Floats:
        """Return the rows of `positions` that are well supported."""
        return self.positions[self.support >= _MIN_RELATIVE_SUPPORT * self.support.max(initial=0)]


def compare_patches(
    query: Patches, candidate: Patches, scale: float = 1, *, is_crop: bool = False
) -> Agreement:
    """Match whitened patches, of which those of `query` were sampled at `scale`.

    With `is_crop`, that scale is not due to motion, so the rigid model also compensates it.
    """
    query_rows, candidate_rows = find_mutual_neighbours(query.descriptors, candidate.descriptors)
    positions, weights = _gather_matches(query, candidate, query_rows, candidate_rows)
    rigid_scale = float(scale) if is_crop else 1.0
    rigid_score, _ = _measure_agreement(positions, weights, rigid_scale, _RIGID_MODEL)
    flexible_score, support = _measure_agreement(positions, weights, float(scale), _FLEXIBLE_MODEL)
    score = (1 - _FLEXIBLE_FRACTION) * rigid_score + _FLEXIBLE_FRACTION * flexible_score
    return Agreement(max(score, _MIN_FLEXIBLE_GAIN * flexible_score), positions, support)


@kernel
def _gather_matches(
    query: Patches, candidate: Patches, query_rows: Integers, candidate_rows: Integers
) -> tuple[Floats, Floats]:
    """Return each match's positions and weight."""
    positions = np.empty((len(query_rows), 4), np.float32)
    weights = np.empty(len(query_rows), np.float32)
    for i in range(len(query_rows)):
        first = tiles.load_tile(query.descriptors, query_rows[i], 0, 1, WHITENED_LENGTH)
        second = tiles.load_tile(candidate.descriptors, candidate_rows[i], 0, 1, WHITENED_LENGTH)
        weights[i] = tiles.reduce_sum(first * second) * query.weights[query_rows[i]]
        for axis in range(2):
            positions[i, axis] = query.positions[query_rows[i], axis]
            positions[i, 2 + axis] = candidate.positions[candidate_rows[i], axis]
    return positions, weights


@kernel
def _measure_agreement(
    positions: Floats, weights: Floats, scale: float, model: _Model
) -> tuple[float, Floats]:
    """Return the model's score and each match's support, with the query reduced by `scale`."""
    count = len(weights)
    x, y, x_shift, y_shift = np.empty((4, count), np.float32)
    for i in range(count):
        x[i] = positions[i, 0] / scale
        y[i] = positions[i, 1] / scale
        x_shift[i] = positions[i, 2] - x[i]
        y_shift[i] = positions[i, 3] - y[i]
    vertical_weight = np.float32(model.vertical_weight)
    base_tolerance = np.float32(model.base_tolerance)
    relative_tolerance = np.float32(model.relative_tolerance)
    distance_gain = np.float32(1 / model.independent_distance**2)
    support = np.zeros(count, np.float32)
    for i in range(count):
        for j in range(count):
            dx = x[j] - x[i]
            dy = y[j] - y[i]
            x_error = x_shift[j] - x_shift[i]
            y_error = y_shift[j] - y_shift[i]
            squared_distance = dx * dx + dy * dy
            squared_error = x_error * x_error + vertical_weight * y_error * y_error
            tolerance = base_tolerance + relative_tolerance * squared_distance
            agreement = max(np.float32(1) - squared_error / tolerance, np.float32(0))
            independence = min(squared_distance * distance_gain, np.float32(1))
            support[j] += weights[i] * agreement * independence
    total = 0.0
    for i in range(count):
        total += weights[i] * support[i]
    return np.sqrt(total), support
