"""Balanced assignment: assign items to groups of fixed sizes, maximising the total benefit.

This is a transportation problem, solved by an ε-scaled auction (Bertsekas and Castañon 1989). An
unassigned item takes the cheapest slot of the group with the maximum benefit minus price, evicts
that slot's owner, and raises its price until the group is ε worse than the second best. When all
items are assigned, each is within ε of its best choice, so the total is within nε of the optimum.
"""

import math
from typing import Any

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats, Integers

MIN_RELATIVE_EPSILON = 1e-5
"""The minimum ε over the maximum benefit. A smaller increment would not change a float32 price."""

_INITIAL_EPSILON_DIVISOR = 20
"""ε starts near the maximum benefit divided by this."""
_EPSILON_SCALING_FACTOR = 6
"""ε is divided by this after each round."""
_LANE_INDICES = np.arange(LANES, dtype=np.float32)[None]


class Auction:
    """Solves a sequence of assignment problems with the same group sizes.

    Prices persist between calls, so a problem that is similar to the previous one needs few bids.
    """

    def __init__(self, sizes: Integers) -> None:
        self.column_count = math.ceil(len(sizes) / LANES) * LANES
        """The number of columns of `benefits`. Those after the last group must be 0."""
        self._slot_offsets = np.r_[0, sizes.cumsum()].astype(np.int32)
        self._prices = np.full((1, self.column_count), np.inf, np.float32)
        self._prices[0, : len(sizes)] = 0

    def assign_groups(self, benefits: Floats, tolerance: float) -> Integers:
        """Return each item's group, with a mean benefit within `tolerance` of the optimum.

        `tolerance` is raised to at least `MIN_RELATIVE_EPSILON` × the maximum absolute benefit.
        """
        groups = np.zeros(len(benefits), np.int32)
        if len(self._slot_offsets) > 2:
            _run_auction(benefits, self._slot_offsets, self._prices, float(tolerance), groups)
        return groups


@kernel
def _run_auction(
    benefits: Floats, slot_offsets: Integers, prices: Floats, tolerance: float, groups: Integers
) -> None:
    """Update `prices` and fill `groups`, in rounds of decreasing ε."""
    lane_maxima = tiles.make_tile(1e-20, 1, LANES)
    for item in range(len(benefits)):
        for k in range(0, benefits.shape[1], LANES):
            lane_maxima = max(lane_maxima, abs(tiles.load_tile(benefits, item, k, 1, LANES)))
    max_benefit = -tiles.reduce_sum(tiles.reduce_row_min(0 - lane_maxima))
    final_epsilon = max(tolerance, MIN_RELATIVE_EPSILON * max_benefit)
    epsilon = final_epsilon
    while epsilon * _EPSILON_SCALING_FACTOR < max_benefit / _INITIAL_EPSILON_DIVISOR:
        epsilon *= _EPSILON_SCALING_FACTOR
    while epsilon > final_epsilon / 2:
        group_prices = prices[0, : len(slot_offsets) - 1]
        # Optimal prices span at most this range; adding ε to larger ones could round to no change.
        max_price = np.float32(2 * max_benefit)
        group_prices[:] = np.minimum(group_prices - group_prices.min(), max_price)
        _assign_all_items(benefits, slot_offsets, prices, np.float32(epsilon), groups)
        epsilon /= _EPSILON_SCALING_FACTOR


@kernel
def _assign_all_items(
    benefits: Floats, slot_offsets: Integers, prices: Floats, epsilon: np.float32, groups: Integers
) -> None:
    """Run one round of the auction. The slots of each group form a min-heap by price."""
    slot_prices = np.empty(len(groups), np.float32)
    slot_owners = np.full(len(groups), -1, np.int32)
    for k in range(len(slot_offsets) - 1):
        slot_prices[slot_offsets[k] : slot_offsets[k + 1]] = prices[0, k]
    for new_item in range(len(groups)):
        item = new_item
        while item >= 0:
            k, margin = _find_best_group(benefits, item, prices)
            root = slot_offsets[k]
            heap_size = slot_offsets[k + 1] - slot_offsets[k]
            bid = prices[0, k] + margin + epsilon
            evicted_item = slot_owners[root]
            node = 0
            while 2 * node + 1 < heap_size:
                child = 2 * node + 1
                if child + 1 < heap_size:
                    child += slot_prices[root + child + 1] < slot_prices[root + child]
                if slot_prices[root + child] >= bid:
                    break
                slot_prices[root + node] = slot_prices[root + child]
                slot_owners[root + node] = slot_owners[root + child]
                node = child
            slot_prices[root + node] = bid
            slot_owners[root + node] = item
            prices[0, k] = slot_prices[root]
            groups[item] = k
            item = evicted_item


@inlined
def _find_best_group(benefits: Floats, item: int, prices: Floats) -> tuple[int, Any]:
    """Return the group of minimum price minus benefit, and its margin over the second best."""
    best_costs = second_costs = tiles.make_tile(np.inf, 1, LANES)
    best_offsets = tiles.make_tile(0, 1, LANES)
    for k in range(0, prices.shape[1], LANES):
        costs = tiles.load_tile(prices, 0, k, 1, LANES) - tiles.load_tile(
            benefits, item, k, 1, LANES
        )
        best_offsets = tiles.select_where_less(costs, best_costs, np.int32(k), best_offsets)
        second_costs = min(second_costs, max(best_costs, costs))
        best_costs = min(best_costs, costs)
    min_cost = tiles.reduce_row_min(best_costs)
    lane_groups = best_offsets + tiles.load_tile(_LANE_INDICES, 0, 0, 1, LANES)
    tied_groups = tiles.select_where_less(min_cost, best_costs, np.inf, lane_groups)
    best_group = tiles.reduce_row_min(tied_groups)
    remaining_costs = tiles.select_where_less(best_group, tied_groups, best_costs, second_costs)
    second_cost = tiles.reduce_row_min(remaining_costs)
    return int(tiles.reduce_sum(best_group)), tiles.reduce_sum(second_cost - min_cost)
