"""Nearest-word search with 8-bit products, which VNNI computes four times as fast as float32.

Descriptor u and word v, both minus the mean word, are quantised to 8 bits as û and v̂. Then

    |u·v − û·v̂|  ≤  ‖u − û‖ ‖v‖ + ‖û‖ ‖v − v̂‖,

which bounds each word's cost ½‖v‖² − u·v. Only words whose lower bound is below the minimum upper
bound can be nearest, about two for SIFT, and those are compared in float32, so the result is exact.
For k words, the threshold is the k-th smallest upper bound.
"""

from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from orderless._numerics import byte_tiles, tiles
from orderless._numerics.distances import compute_distance
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import allocate_aligned, as_panels
from orderless._numerics.sorting import compute_kth_min_bound, insert_top_k
from orderless._numerics.tiles import LANES, ROWS, WIDTH, Tile
from orderless._runtime.arrays import Floats, Integers

_ROUNDING_BIAS = np.float32(1.5 * 2**23 + 128)
"""Adding it rounds to an integer, and leaves that integer plus 128 in the lowest byte."""
_MIN_STEP = np.float32(1e-30)
"""Prevents division by zero when a zero vector is quantised."""

# The rows of `word_statistics`.
_WORD_HALF_SQUARED_NORM = 0  # ½‖v‖²
_WORD_STEP = 1  # The quantisation step of v̂.
_WORD_BIAS = 2  # 128 times the sum of the bytes of v̂, which offsets the 128 in each byte of û.
_WORD_NORM = 3  # ‖v‖
_WORD_ERROR = 4  # ‖v − v̂‖

# The columns of `query_statistics`.
_QUERY_STEP = 0  # The quantisation step of û.
_QUERY_ERROR = 1  # ‖u − û‖
_QUERY_NORM = 2  # ‖û‖


def is_quantisation_faster(words: Floats) -> bool:
    """Return whether VNNI is available, and `words` is large enough to amortise quantisation."""
    word_count, dimension = words.shape
    is_supported = byte_tiles.HAS_VNNI and dimension <= 2**14 and dimension % LANES == 0
    return is_supported and word_count >= 64 and dimension >= 64


class QuantisedWords(NamedTuple):
    """Words packed for a search by 8-bit matrix product."""

    words: Floats
    centre: Floats
    panels: Floats
    """The quantised words, with four dimensions in each lane."""
    word_statistics: Floats
    """One column for each word, and one row for each `_WORD_` constant."""

    @classmethod
    def from_words(cls, words: Floats) -> Self:
        """Quantise and pack `words`, of shape (n_words, d)."""
        centre = words.mean(axis=0, keepdims=True)
        centred_words = words - centre
        steps = abs(centred_words).max(axis=1, keepdims=True) / 127 + _MIN_STEP
        quantised_words = np.rint(centred_words / steps)
        panels = as_panels(quantised_words.astype(np.int8).view(np.float32), WIDTH)
        norms = np.linalg.norm(centred_words, axis=1)
        errors = np.linalg.norm(centred_words - steps * quantised_words, axis=1)

        padded_statistics = allocate_aligned(5, len(panels) * WIDTH)
        padded_statistics[:] = 0
        padded_statistics[_WORD_HALF_SQUARED_NORM] = np.inf
        statistics = padded_statistics[:, : len(words)]
        statistics[_WORD_HALF_SQUARED_NORM] = norms**2 / 2
        statistics[_WORD_STEP] = steps[:, 0]
        statistics[_WORD_BIAS] = 128 * quantised_words.sum(axis=1)
        statistics[_WORD_NORM] = norms
        # The second term covers the float32 rounding error of the costs.
        statistics[_WORD_ERROR] = errors + 1e-4 * norms
        return cls(words.copy(), centre, panels, padded_statistics)

    def find_nearest(self, descriptors: Floats) -> Integers:
        """Return the index of each descriptor's nearest word, of shape (n,)."""
        return self.find_k_nearest(descriptors, k=1).ravel()

    def find_k_nearest(self, descriptors: Floats, k: int) -> Integers:
        """Return the indices of the `k` nearest words, of shape (n, k), nearest first."""
        indices = np.zeros((len(descriptors), k), np.int32)
        _find_k_nearest(descriptors, *self, indices)
        return indices


@kernel
def _find_k_nearest(
    descriptors: Floats,
    words: Floats,
    centre: Floats,
    panels: Floats,
    word_statistics: Floats,
    out: Integers,
) -> None:
    queries = np.zeros((ROWS, panels.shape[1]), np.float32)
    query_statistics = np.zeros((ROWS, 3), np.float32)
    lower_bounds = np.empty((ROWS, word_statistics.shape[1]), np.float32)
    lane_minima = np.empty((ROWS, LANES), np.float32)
    top_distances = np.empty(out.shape[1], np.float32)
    candidates = np.empty(word_statistics.shape[1] + 1, np.int32)
    for start in range(0, len(descriptors), ROWS):
        row_count = min(ROWS, len(descriptors) - start)
        for row in range(row_count):
            _quantise_descriptor(descriptors, start + row, centre, queries, query_statistics, row)

        min_upper_bounds = tiles.make_tile(np.inf, ROWS, LANES)
        for p in range(len(panels)):
            panel = panels[p]
            left_sums = tiles.make_tile(0, ROWS, LANES)
            right_sums = tiles.make_tile(0, ROWS, LANES)
            for k in range(len(panel)):
                query_bytes = tiles.load_tile(queries, 0, k, ROWS, 1)
                left_bytes = tiles.load_tile(panel, k, 0, 1, LANES)
                left_sums = byte_tiles.add_dot_products(left_sums, query_bytes, left_bytes)
                right_bytes = tiles.load_tile(panel, k, LANES, 1, LANES)
                right_sums = byte_tiles.add_dot_products(right_sums, query_bytes, right_bytes)
            left_upper_bounds = _compute_cost_bounds(
                left_sums, query_statistics, word_statistics, p * WIDTH, lower_bounds
            )
            min_upper_bounds = min(left_upper_bounds, min_upper_bounds)
            right_upper_bounds = _compute_cost_bounds(
                right_sums, query_statistics, word_statistics, p * WIDTH + LANES, lower_bounds
            )
            min_upper_bounds = min(right_upper_bounds, min_upper_bounds)
        tiles.store_tile(lane_minima, 0, 0, min_upper_bounds)

        for row in range(row_count):
            i = start + row
            # The k-th smallest lane minimum is an upper bound on the k-th smallest cost.
            row_minima = tiles.load_tile(lane_minima, row, 0, 1, LANES)
            bound = compute_kth_min_bound(row_minima, len(top_distances))
            candidate_count = 0
            for j in range(0, lower_bounds.shape[1], WIDTH):
                mask = tiles.mask_less_equal(tiles.load_tile(lower_bounds, row, j, 1, WIDTH), bound)
                while mask:
                    candidates[candidate_count] = j + trailing_zeros(mask)
                    # A padding word can pass the bound only after an overflow.
                    candidate_count += candidates[candidate_count] < len(words)
                    mask &= mask - 1
            if len(top_distances) == 1:
                out[i, 0] = _select_nearest(descriptors, i, words, candidates, candidate_count)
                continue
            top_words = out[i]
            top_distances[:] = np.inf
            for c in range(candidate_count):
                distance = compute_distance(descriptors, i, words, candidates[c])
                insert_top_k(top_distances, top_words, distance, candidates[c])


@inlined
def _select_nearest(
    descriptors: Floats, i: int, words: Floats, candidates: Integers, candidate_count: int
) -> int:
    """Return the word in `candidates[:candidate_count]` that is nearest to `descriptors[i]`."""
    nearest_word = 0
    min_distance = np.float32(np.inf)
    for c in range(candidate_count):
        distance = compute_distance(descriptors, i, words, candidates[c])
        nearest_word = candidates[c] if distance < min_distance else nearest_word
        min_distance = min(distance, min_distance)
    return nearest_word


@inlined
def _quantise_descriptor(
    descriptors: Floats, i: int, centre: Floats, queries: Floats, query_statistics: Floats, row: int
) -> None:
    """Quantise `descriptors[i] - centre` into `queries[row]`, and fill `query_statistics[row]`."""
    maxima = tiles.make_tile(0, 1, LANES)
    for k in range(0, centre.shape[1], LANES):
        u = tiles.load_tile(descriptors, i, k, 1, LANES) - tiles.load_tile(centre, 0, k, 1, LANES)
        maxima = max(abs(u), maxima)
    negated_max = tiles.reduce_sum(tiles.reduce_row_min(0 - maxima))
    step = negated_max * np.float32(-1 / 127) + _MIN_STEP
    squared_errors = tiles.make_tile(0, 1, LANES)
    squared_values = tiles.make_tile(0, 1, LANES)
    for k in range(0, centre.shape[1], LANES):
        u = tiles.load_tile(descriptors, i, k, 1, LANES) - tiles.load_tile(centre, 0, k, 1, LANES)
        biased = u * (np.float32(1) / step) + _ROUNDING_BIAS
        tiles.store_tile(queries, row, k // 4, byte_tiles.pack_low_bytes(biased))
        dequantised = (biased - _ROUNDING_BIAS) * step
        squared_errors += (u - dequantised) * (u - dequantised)
        squared_values += dequantised * dequantised
    query_statistics[row, _QUERY_STEP] = step
    query_statistics[row, _QUERY_ERROR] = np.sqrt(tiles.reduce_sum(squared_errors))
    query_statistics[row, _QUERY_NORM] = np.sqrt(tiles.reduce_sum(squared_values))


@inlined
def _compute_cost_bounds(
    sums: Tile, query_statistics: Floats, word_statistics: Floats, j: int, lower_bounds: Floats
) -> Tile:
    """Store the lower bounds for the `LANES` words from index `j`, and return the upper bounds."""
    products = byte_tiles.to_floats(sums) - tiles.load_tile(
        word_statistics, _WORD_BIAS, j, 1, LANES
    )
    products *= tiles.load_tile(query_statistics, 0, _QUERY_STEP, ROWS, 1)
    products *= tiles.load_tile(word_statistics, _WORD_STEP, j, 1, LANES)
    costs = tiles.load_tile(word_statistics, _WORD_HALF_SQUARED_NORM, j, 1, LANES) - products
    query_errors = tiles.load_tile(query_statistics, 0, _QUERY_ERROR, ROWS, 1)
    margins = query_errors * tiles.load_tile(word_statistics, _WORD_NORM, j, 1, LANES)
    query_norms = tiles.load_tile(query_statistics, 0, _QUERY_NORM, ROWS, 1)
    margins += query_norms * tiles.load_tile(word_statistics, _WORD_ERROR, j, 1, LANES)
    tiles.store_tile(lower_bounds, 0, j, costs - margins)
    upper_bounds: Tile = costs + margins
    return upper_bounds
