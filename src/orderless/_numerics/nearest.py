"""The nearest words to each descriptor, by Euclidean distance, or by Hamming distance for bits.

With c the mean word and v = w − c,

    argmin ‖x − w‖²  =  argmin (½‖v‖² + c·v) − x·v,

so the search is one matrix product. The minimum is taken while the products are still in registers.
Each descriptor undergoes the same operations in the same order, so no result depends on the batch.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from orderless._numerics import tiles
from orderless._numerics.distances import as_rows, assign_points
from orderless._numerics.jit import kernel
from orderless._numerics.panels import allocate_aligned, as_panels, multiply_panel
from orderless._numerics.screening import QuantisedWords, is_quantisation_faster
from orderless._numerics.sorting import compute_kth_min_bound, insert_top_k
from orderless._numerics.tiles import ROWS, WIDTH
from orderless._runtime.arrays import Descriptors, Floats, Integers
from orderless._runtime.parallel import map_rows

MAX_WORDS = 2**24
"""The kernel stores word indices in float32, which is exact up to this value."""

_LANE_INDICES = np.arange(WIDTH, dtype=np.float32).reshape(1, WIDTH)
_MIN_PRODUCTS_PER_BATCH = 2**25
"""A batch with fewer multiplications does not amortise the overhead of a thread."""


class NearestWordSearch:
    """An exact search among `words` of shape (n_words, d). Ties go to the lowest index."""

    def __init__(self, words: Descriptors) -> None:
        self._products_per_descriptor = words.size
        packed_words = _BinaryWords(words) if words.dtype == np.uint8 else pack_float_words(words)
        self._find_nearest = packed_words.find_nearest

    def __call__(self, descriptors: Descriptors) -> Integers:
        """Return each descriptor's word index. The dtype and width must be those of the words."""
        min_size = max(ROWS, _MIN_PRODUCTS_PER_BATCH // self._products_per_descriptor)
        if len(descriptors) <= 2 * min_size:
            return self._find_nearest(descriptors)
        indices = np.empty(len(descriptors), np.int32)
        return map_rows(
            self._find_nearest, descriptors, indices, min_size=min_size, max_size=32 * min_size
        )


def pack_float_words(words: Floats) -> QuantisedWords | FloatWords:
    """Return `words` in the layout that is fastest to search on this processor."""
    return QuantisedWords.from_words(words) if is_quantisation_faster(words) else FloatWords(words)


class _BinaryWords:
    def __init__(self, words: Descriptors) -> None:
        self._words = as_rows(words).copy()

    def find_nearest(self, descriptors: Descriptors) -> Integers:
        indices = np.empty(len(descriptors), np.int32)
        assign_points(as_rows(descriptors), self._words, indices)
        return indices


class FloatWords:
    """Words packed for a search by float32 matrix product."""

    def __init__(self, words: Floats) -> None:
        # Centring keeps float32 accurate for descriptors that are far from the origin.
        centre = words.mean(axis=0, dtype=np.float64)
        centred_words = (words - centre).astype(np.float32)
        self._panels = as_panels(centred_words, WIDTH)
        offsets = (centred_words * (centred_words / 2 + centre)).sum(axis=1)
        self._offsets = np.full((len(self._panels), WIDTH), np.inf, np.float32)
        self._offsets.flat[: len(words)] = offsets

    def find_nearest(self, descriptors: Floats) -> Integers:
        """Return the index of each descriptor's nearest word, of shape (n,)."""
        descriptor_count = len(descriptors)
        if descriptor_count < ROWS:
            descriptors = np.pad(descriptors, ((0, ROWS - descriptor_count), (0, 0)))
        indices = np.empty((len(descriptors), 1), np.float32)
        _find_nearest(descriptors, self._panels, self._offsets, indices)
        return indices[:descriptor_count, 0].astype(np.int32)

    def find_k_nearest(self, descriptors: Floats, k: int) -> Integers:
        """Return the indices of the `k` nearest words, of shape (n, k), nearest first."""
        padded_descriptors = np.pad(descriptors, ((0, -len(descriptors) % ROWS), (0, 0)))
        indices = np.zeros((len(padded_descriptors), k), np.int32)
        costs = allocate_aligned(ROWS, self._offsets.size)
        _find_k_nearest(padded_descriptors, self._panels, self._offsets, costs, indices)
        return indices[: len(descriptors)]


@kernel
def _find_nearest(descriptors: Floats, panels: Floats, offsets: Floats, out: Floats) -> None:
    descriptor_count = len(descriptors)
    lane_indices = tiles.load_tile(_LANE_INDICES, 0, 0, 1, WIDTH)
    for start in range(0, descriptor_count, ROWS):
        i = min(start, descriptor_count - ROWS)  # The last block overlaps the previous one.
        min_costs = tiles.make_tile(np.inf, ROWS, WIDTH)
        argmin = tiles.make_tile(0, ROWS, WIDTH)
        for p in range(len(panels)):
            panel_offsets = tiles.load_tile(offsets, p, 0, 1, WIDTH)
            costs = panel_offsets - multiply_panel(descriptors, i, panels[p])
            argmin = tiles.select_where_less(costs, min_costs, lane_indices + p * WIDTH, argmin)
            min_costs = min(costs, min_costs)
        # Among the lanes that attain a row's minimum, select the lowest word index.
        tied_words = tiles.select_where_less(
            tiles.reduce_row_min(min_costs), min_costs, np.inf, argmin
        )
        tiles.store_tile(out, i, 0, tiles.reduce_row_min(tied_words))


@kernel
def _find_k_nearest(
    descriptors: Floats, panels: Floats, offsets: Floats, costs: Floats, out: Integers
) -> None:
    top_costs = np.empty(out.shape[1], np.float32)
    lane_minima = np.empty((ROWS, WIDTH), np.float32)
    for start in range(0, len(descriptors), ROWS):
        min_costs = tiles.make_tile(np.inf, ROWS, WIDTH)
        for p in range(len(panels)):
            panel_offsets = tiles.load_tile(offsets, p, 0, 1, WIDTH)
            panel_costs = panel_offsets - multiply_panel(descriptors, start, panels[p])
            tiles.store_tile(costs, 0, p * WIDTH, panel_costs)
            min_costs = min(panel_costs, min_costs)
        tiles.store_tile(lane_minima, 0, 0, min_costs)
        for i in range(ROWS):
            # The k-th smallest lane minimum is an upper bound on the k-th smallest cost.
            bound = compute_kth_min_bound(
                tiles.load_tile(lane_minima, i, 0, 1, WIDTH), len(top_costs)
            )
            top_words = out[start + i]
            top_costs[:] = np.inf
            for j in range(0, costs.shape[1], WIDTH):
                mask = tiles.mask_less_equal(tiles.load_tile(costs, i, j, 1, WIDTH), bound)
                while mask:
                    word = j + trailing_zeros(mask)
                    insert_top_k(top_costs, top_words, costs[i, word], word)
                    mask &= mask - 1
