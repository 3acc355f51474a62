"""Counting sort, and selection of the k smallest values."""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._runtime.arrays import Floats, Integers


@kernel
def argsort_by_counting(keys: Integers, n_keys: int) -> NDArray[np.intp]:
    """Return the stable argsort of `keys`, which are in `range(n_keys)`, in linear time."""
    offsets = np.zeros(n_keys + 1, np.intp)
    for key in keys:
        offsets[key + 1] += 1
    for key in range(n_keys):
        offsets[key + 1] += offsets[key]
    order = np.empty(len(keys), np.intp)
    for i, key in enumerate(keys):
        order[offsets[key]] = i
        offsets[key] += 1
    return order


@inlined
def compute_kth_min_bound(row: tiles.Tile, k: int) -> np.float32:
    """Return the `k`-th smallest distinct value of a one-row tile, or infinity if there is none."""
    for _ in range(k - 1):
        row = tiles.select_where_less(tiles.reduce_row_min(row), row, row, np.inf)
    bound: np.float32 = tiles.reduce_sum(tiles.reduce_row_min(row))
    return bound


@inlined
def insert_top_k(costs: Floats, items: Integers, cost: np.float32, item: int) -> None:
    """Insert `cost` and `item` into the ascending `costs` and their `items`, dropping the last.

    The insertion is stable: it follows any entries of equal cost.
    """
    index = len(costs)
    while index and cost < costs[index - 1]:
        index -= 1
        if index + 1 < len(costs):
            costs[index + 1] = costs[index]
            items[index + 1] = items[index]
    if index < len(costs):
        costs[index] = cost
        items[index] = item
