"""Weighted sums of the residuals of descriptors from their words, for EM, Fisher and VLAD."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import allocate_aligned
from orderless._numerics.posteriors import MAX_Z_SCORE
from orderless._numerics.sparse import SparseRows
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats, Integers


class Moments(NamedTuple):
    """Sums over the descriptors of each cell, with assignment weights γ and residuals u."""

    counts: Floats
    """Σ γ, of shape (n_cells, n_words)."""
    sums: Floats
    """Σ γu and, for order 2, Σ γ(u² − 1), of shape (n_cells, n_words, order, d)."""


class Residuals:
    """Residuals u = (x − word) / deviation to order 2; without `deviations`, x − word, order 1."""

    def __init__(self, words: Floats, deviations: ArrayLike | None = None) -> None:
        self._dimension = words.shape[1]
        self._order = 1 if deviations is None else 2
        padded_dimension = math.ceil(self._dimension / LANES) * LANES
        self._centres_and_scales = allocate_aligned(2, len(words), padded_dimension)
        self._centres_and_scales[:] = 0
        centres, scales = self._centres_and_scales[:, :, : self._dimension]
        centres[:] = words
        scales[:] = 1 if deviations is None else np.divide(1, deviations)

    def compute_terms(self, descriptors: Floats, words: Integers) -> Floats:
        """Return each descriptor's term in its word's sums at weight 1, of shape (n, order, d)."""
        centres, scales = self._centres_and_scales[:, words, : self._dimension]
        u = (descriptors - centres) * scales
        if self._order == 1:
            return np.asarray(u[:, None])
        u = u.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
        return np.stack([u, u * u - 1], axis=1)

    def compute_moments(
        self,
        descriptors: Floats,
        weights: SparseRows,
        cells: Integers | None = None,
        n_cells: int = 1,
    ) -> Moments:
        """Return the moments of each cell. `cells` contains each descriptor's cell index."""
        _, n_words, padded_dimension = self._centres_and_scales.shape
        if padding := padded_dimension - self._dimension:
            descriptors = np.pad(descriptors, ((0, 0), (0, padding)))
        if cells is None:
            cells = np.zeros(len(descriptors), np.int32)
        counts = np.empty((n_cells, n_words), np.float32)
        sums = allocate_aligned(n_cells * n_words, self._order * padded_dimension)
        _accumulate_moments(descriptors, weights, cells, self._centres_and_scales, counts, sums)
        padded_sums = sums.reshape(n_cells, n_words, -1, padded_dimension)
        return Moments(counts, padded_sums[..., : self._dimension])


@kernel
def _accumulate_moments(
    descriptors: Floats,
    assignments: SparseRows,
    cells: Integers,
    centres_and_scales: Floats,
    counts: Floats,
    sums: Floats,
) -> None:
    starts, words, weights = assignments
    centres = centres_and_scales[0]
    scales = centres_and_scales[1]
    dimension = centres_and_scales.shape[2]
    has_second_order = sums.shape[1] > dimension
    counts[:] = 0
    sums[:] = 0
    for i in range(len(descriptors)):
        # Unsigned indices avoid Numba's check for negative ones.
        for j in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            cell = np.uint32(cells[i])
            word = np.uint32(words[j])
            weight = weights[j]
            counts[cell, word] += weight
            row = cell * len(centres) + word
            for k in range(0, dimension, LANES):
                u = tiles.load_tile(descriptors, i, k, 1, LANES) - tiles.load_tile(
                    centres, word, k, 1, LANES
                )
                if has_second_order:
                    z_scores = u * tiles.load_tile(scales, word, k, 1, LANES)
                    u = min(max(z_scores, -MAX_Z_SCORE), MAX_Z_SCORE)
                    second_order = tiles.load_tile(sums, row, dimension + k, 1, LANES)
                    tiles.store_tile(sums, row, dimension + k, second_order + weight * (u * u - 1))
                first_order = tiles.load_tile(sums, row, k, 1, LANES)
                tiles.store_tile(sums, row, k, first_order + weight * u)
