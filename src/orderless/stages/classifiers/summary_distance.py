"""The Mahalanobis distance of a vector's summary from the summaries of the training vectors.

Fisher vectors of different images are nearly orthogonal, whatever they show. Sums over words or
regions are far shorter and strongly correlated, so a combination that no training image has is
conspicuous. For the rows A of the training summaries and a ridge λ, the squared distance is

    |x|² − xᵀAᵀ(AAᵀ + λI)⁻¹Ax = λ xᵀ(AᵀA + λI)⁻¹x.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import solve_triangular

from orderless._numerics.projection import project_rows
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import Indices, factorise_gram

type Blocks = NDArray[np.int64]
"""Shape (n, 3): the first column, row count and width of each matrix within a vector."""

_RIDGE = 0.1
"""Relative to the mean squared norm of the standardised summaries, which is 1."""
_INTERCEPT = 3.0
_MIN_DEVIATION = 1e-6
_ROW_COUNT_EXPONENT = 0.125
"""A sum of many rows is scaled down, so that it does not dominate the shorter sums."""


class SummaryDistance(NamedTuple):
    """The fitted distance. A summary is the concatenated column sums of `blocks`."""

    blocks: Blocks
    means: Scores
    scales: Scores
    """They undo the weight of each block, and make the total variance 1."""
    basis: Floats
    """L⁻¹A, for the Cholesky factor L of AAᵀ + λI."""

    def compute_distances(self, vectors: Floats) -> Scores:
        """Return the distance of each of `vectors`."""
        summaries = _standardise(_sum_blocks(vectors, self.blocks), self.means, self.scales)
        projections = project_rows(summaries.astype(np.float32), self.basis).astype(float)
        squares = np.square(summaries).sum(axis=1) - np.square(projections).sum(axis=1)
        distances: Scores = np.sqrt(squares.clip(0))
        return distances


def fit_summary_distance(
    vectors: Floats, blocks: Blocks, groups: Indices
) -> tuple[SummaryDistance, Scores]:
    """Return the fitted distance, and that of each of `vectors` from the other `groups`."""
    sums = _sum_blocks(vectors, blocks)
    block_scales = [
        np.linalg.norm(matrices.astype(float)) * matrices.shape[1] ** _ROW_COUNT_EXPONENT or 1
        for matrices in _split_blocks(vectors, blocks)
    ]
    scales = np.repeat(block_scales, blocks[:, 2])
    scales *= np.sqrt((sums / scales).var(axis=0).sum()).clip(_MIN_DEVIATION)
    means = sums.mean(axis=0)
    summaries = _standardise(sums, means, scales)
    squares = np.empty(len(vectors))
    with single_threaded_blas:
        factor = factorise_gram(summaries @ summaries.T, _RIDGE)
        inverse_factor = solve_triangular(factor, np.eye(len(factor)), lower=True)
        basis = (inverse_factor @ summaries).astype(np.float32)
        for group in np.unique(groups):
            columns = inverse_factor[:, groups == group]
            squares[groups == group] = np.linalg.inv(columns.T @ columns).diagonal() - _RIDGE
    return SummaryDistance(blocks, means, scales, basis), np.sqrt(squares.clip(0))


def _split_blocks(vectors: Floats, blocks: Blocks) -> list[Floats]:
    """Return an array of shape (n, row_count, width) for each of `blocks`."""
    return [
        vectors[:, start : start + row_count * width].reshape(len(vectors), row_count, width)
        for start, row_count, width in blocks
    ]


def _sum_blocks(vectors: Floats, blocks: Blocks) -> Scores:
    return np.hstack([item.sum(axis=1, dtype=float) for item in _split_blocks(vectors, blocks)])


def _standardise(summaries: Scores, means: Scores, scales: Scores) -> Scores:
    """Append a constant column, without which the centred rows would predict each other."""
    return np.column_stack([(summaries - means) / scales, np.full(len(summaries), _INTERCEPT)])
