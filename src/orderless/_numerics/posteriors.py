"""The posteriors of a diagonal Gaussian mixture, as sparse rows.

With z the standardised descriptor, log πₖ N(z; μₖ, σₖ²) = cₖ + z·μₖ/σₖ² − z²·1/(2σₖ²), so one
matrix product evaluates all components. A cost is the negative of that value. Only the costs near
the minimum are exponentiated.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import ArrayLike, NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import allocate_aligned, as_panels, multiply_panel
from orderless._numerics.sparse import SparseRows
from orderless._numerics.tiles import ROWS, WIDTH
from orderless._runtime.arrays import Floats

MAX_Z_SCORE = 1e6
"""Standardised values are clipped to this magnitude, so that their squares remain finite."""

_BLOCK_SIZE = 4 * ROWS
_MASK_BITS = 64
_INITIAL_POSTERIORS_PER_ROW = 8


class Posteriors:
    """A mixture with `weights` of shape (n_words,), and `means` and `variances` (n_words, d)."""

    def __init__(self, weights: ArrayLike, means: ArrayLike, variances: ArrayLike) -> None:
        weights = np.asarray(weights, float)
        means = np.asarray(means, float)
        variances = np.asarray(variances, float)
        # Standardisation keeps float32 accurate for descriptors of any offset and scale.
        centre = (weights @ means).astype(np.float32)
        scale = (1 / np.sqrt(weights @ variances)).astype(np.float32)
        self._centre_and_scale = np.stack([centre, scale])
        standardised_means = (means - centre) * scale
        precisions = 1 / (variances * scale.astype(float) ** 2)
        coefficients = np.hstack([-standardised_means * precisions, precisions / 2])
        self._panels = as_panels(coefficients, WIDTH)
        constant_terms = (standardised_means**2 * precisions - np.log(precisions)).sum(axis=1) / 2
        self._offsets = np.full((len(self._panels), WIDTH), np.inf, np.float32)
        self._offsets.flat[: len(weights)] = constant_terms - np.log(weights)
        self.log_normaliser = float(np.log(scale / math.sqrt(2 * math.pi), dtype=float).sum())

    def __call__(
        self, descriptors: Floats, cutoff: float
    ) -> tuple[SparseRows, NDArray[np.float64]]:
        """Return the posteriors, and each descriptor's log-likelihood minus `log_normaliser`.

        Posteriors below `cutoff` times the maximum of their row are omitted.
        """
        powers = allocate_aligned(_BLOCK_SIZE, self._panels.shape[1])
        costs = allocate_aligned(_BLOCK_SIZE, self._offsets.size)
        model = self._centre_and_scale, self._panels, self._offsets
        max_cost_gap = -math.log(cutoff)
        return _compute_posteriors(descriptors, model, max_cost_gap, (powers, costs))


@kernel
def _compute_posteriors(
    descriptors: Floats,
    model: tuple[Floats, Floats, Floats],
    max_cost_gap: float,
    buffers: tuple[Floats, Floats],
) -> tuple[SparseRows, NDArray[np.float64]]:
    centre_and_scale, panels, offsets = model
    powers, costs = buffers
    descriptor_count = len(descriptors)
    starts = np.zeros(descriptor_count + 1, np.int32)
    log_likelihoods = np.empty(descriptor_count)
    words = np.empty(_INITIAL_POSTERIORS_PER_ROW * descriptor_count, np.int32)
    posteriors = np.empty(_INITIAL_POSTERIORS_PER_ROW * descriptor_count, np.float32)
    powers[:] = 0
    for start in range(0, descriptor_count, _BLOCK_SIZE):
        block = descriptors[start : start + _BLOCK_SIZE]
        required_capacity = starts[start] + len(block) * offsets.size
        if required_capacity > len(words):
            words = np.concatenate((words, np.empty(required_capacity, np.int32)))
            posteriors = np.concatenate((posteriors, np.empty(required_capacity, np.float32)))
        _compute_costs(block, centre_and_scale, panels, offsets, powers, costs)
        out = starts[start:], words, posteriors
        _append_posteriors(costs[: len(block)], max_cost_gap, out, log_likelihoods[start:])
    nonzero_count = starts[-1]
    return (starts, words[:nonzero_count], posteriors[:nonzero_count]), log_likelihoods


@kernel
def _compute_costs(
    block: Floats,
    centre_and_scale: Floats,
    panels: Floats,
    offsets: Floats,
    powers: Floats,
    costs: Floats,
) -> None:
    """Fill `powers` with (z, z²) for each descriptor of `block`, and `costs` with its costs."""
    dimension = block.shape[1]
    max_z_score = np.float32(MAX_Z_SCORE)
    for i in range(len(block)):
        z = powers[i, :dimension]
        z_squared = powers[i, dimension:]
        for k in range(dimension):
            z_score = (block[i, k] - centre_and_scale[0, k]) * centre_and_scale[1, k]
            z[k] = min(max(z_score, -max_z_score), max_z_score)
        for k in range(dimension):
            z_squared[k] = z[k] * z[k]
    for p in range(len(panels)):
        for i in range(0, len(block), ROWS):
            sums = multiply_panel(powers, i, panels[p]) + tiles.load_tile(offsets, p, 0, 1, WIDTH)
            tiles.store_tile(costs, i, p * WIDTH, sums)


@kernel
def _append_posteriors(
    costs: Floats, max_cost_gap: float, out: SparseRows, log_likelihoods: NDArray[np.float64]
) -> None:
    """Append to `out` the softmax of −`costs`, over those within `max_cost_gap` of the minimum."""
    starts, words, posteriors = out
    end = np.uint64(starts[0])
    for i in range(len(costs)):
        lane_minima = tiles.make_tile(np.inf, 1, WIDTH)
        for k in range(0, costs.shape[1], WIDTH):
            lane_minima = min(lane_minima, tiles.load_tile(costs, i, k, 1, WIDTH))
        min_cost = tiles.reduce_sum(tiles.reduce_row_min(lane_minima))
        start = end
        total = np.float32(0)
        for first_word in range(0, costs.shape[1], _MASK_BITS):
            mask = 0
            for k in range(first_word, min(first_word + _MASK_BITS, costs.shape[1]), WIDTH):
                tile_costs = tiles.load_tile(costs, i, k, 1, WIDTH)
                tile_mask = tiles.mask_less_equal(tile_costs, min_cost + max_cost_gap)
                mask |= tile_mask << (k - first_word)
            while mask:
                word = np.uint64(first_word + trailing_zeros(mask))
                relative_probability = np.exp(min_cost - costs[i, word])
                words[end] = word
                posteriors[end] = relative_probability
                mask &= mask - 1
                total += relative_probability
                end += np.uint64(1)
        for j in range(start, end):
            posteriors[j] /= total
        starts[i + 1] = end
        log_likelihoods[i] = np.log(total) - min_cost
