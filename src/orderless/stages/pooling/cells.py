"""Pools codes by cell, so that the vector of any union of cells needs no second pass over codes.

Before normalisation, the statistics of a pyramid without levels are sums or maxima over features.
So `normalise_cells` of merged cells equals `SpatialPyramid.pool` of their codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import kernel
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Floats, Integers
from orderless.stages.coding.coder import Codes, ResidualSettings
from orderless.stages.pooling.pyramid import SpatialPyramid
from orderless.stages.pooling.residuals import normalise_residuals


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """The pooled codes of several cells before normalisation. Each array has a row for each."""

    feature_counts: Floats
    weights: Floats
    """The sum or the maximum of the absolute weights on each word."""
    residuals: Floats
    """The flattened sums of `Moments`. It has no columns unless there are `settings`."""
    statistic: str
    settings: ResidualSettings | None

    def take(self, cells: slice | NDArray[np.intp]) -> Self:
        """Return the statistics of `cells`, which for a slice are views."""
        arrays = self.feature_counts[cells], self.weights[cells], self.residuals[cells]
        return type(self)(*arrays, self.statistic, self.settings)


def pool_cells(
    pooling: SpatialPyramid, codes: Codes, cell_indices: Integers, cell_count: int
) -> CellStatistics:
    """Return the statistics of each cell. `cell_indices` has the cell of each feature."""
    feature_counts = np.bincount(cell_indices, minlength=cell_count).astype(np.float32)
    sparse_codes = codes.starts, codes.words, codes.weights
    settings = codes.statistics
    if settings is None:
        weights = np.zeros((cell_count, codes.n_words), np.float32)
        _pool_weights(cell_indices, sparse_codes, pooling.statistic == "max", weights)
        residuals = np.empty((cell_count, 0), np.float32)
    else:
        weights, sums = settings.residuals.compute_moments(
            codes.features.descriptors, sparse_codes, cell_indices, cell_count
        )
        residuals = sums.reshape(cell_count, -1)
    return CellStatistics(feature_counts, weights, residuals, pooling.statistic, settings)


def merge_cells(parts: Sequence[CellStatistics]) -> CellStatistics:
    """Return new statistics whose cell i is the union of cell i of all `parts`."""
    first = parts[0]
    weight_operator = np.maximum if first.statistic == "max" else np.add
    return CellStatistics(
        feature_counts=_reduce_arrays(np.add, [part.feature_counts for part in parts]),
        weights=_reduce_arrays(weight_operator, [part.weights for part in parts]),
        residuals=_reduce_arrays(np.add, [part.residuals for part in parts]),
        statistic=first.statistic,
        settings=first.settings,
    )


def normalise_cells(cells: CellStatistics, out: Floats) -> None:
    """Write the vector of each cell to a row of `out`. This overwrites `cells.residuals`."""
    settings = cells.settings
    residuals = cells.residuals
    scales = np.ones((len(out), 1), np.float32)
    if cells.statistic == "mean":
        scales /= np.maximum(cells.feature_counts[:, None], 1)
    if settings is None:
        np.multiply(cells.weights, scales, out=out)
        return
    if not settings.region_norm:  # Otherwise the scale cancels.
        residuals *= scales
    normalise_residuals(residuals, settings, 1, np.ones(len(out)))
    out[:, : residuals.shape[1]] = residuals
    if settings.counts:
        totals = cells.weights.sum(axis=1, keepdims=True)
        fractions = cells.weights / np.where(totals > 0, totals, 1)
        out[:, residuals.shape[1] :] = np.sqrt(fractions * settings.counts)


def _reduce_arrays(operator: np.ufunc, arrays: list[Floats]) -> Floats:
    result: Floats = operator(arrays[0], arrays[1]) if len(arrays) > 1 else arrays[0].copy()
    for array in arrays[2:]:
        operator(result, array, out=result)
    return result


@kernel
def _pool_weights(cell_indices: Integers, codes: SparseRows, use_max: bool, cells: Floats) -> None:
    """Pool the absolute weights of `codes` into `cells`, which must initially be zero."""
    starts, words, weights = codes
    for i, cell in enumerate(cell_indices):
        for j in range(starts[i], starts[i + 1]):
            pooled = cells[cell, words[j]]
            value = abs(weights[j])
            cells[cell, words[j]] = max(pooled, value) if use_max else pooled + value
