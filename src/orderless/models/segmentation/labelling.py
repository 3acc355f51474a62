"""Turns the class probabilities of overlapping windows into a label for each node and pixel.

Each window votes at its nodes, with more weight near its centre and if it is homogeneous: a window
that straddles a boundary often resembles a third class. The labels l then minimise a Potts energy,

    Σᵢ −log(pᵢ(lᵢ) + ε)  +  Σᵢⱼ wᵢⱼ [lᵢ ≠ lⱼ],

in which wᵢⱼ is low at an edge of the image. The solver is sequential tree-reweighted message
passing (Kolmogorov 2006).
"""

import math

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel, no_refcount_kernel
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats, Integers
from orderless.io.class_maps import RESERVED_INDEX, Labels
from orderless.models.segmentation.appearance import MIN_VARIANCE, Appearance, compute_edge_costs

_HOMOGENEITY_EXPONENT = 2.0
"""A window's weight is the geometric mean of its variances to the negative of this power."""
_PROBABILITY_OFFSET = 0.15
"""ε, which bounds the cost of overruling a confident window."""
_BOUNDARY_COST = 1.4
"""The maximum of w at `smoothing=1`, for each node in the width of a window."""
_ITERATION_COUNT = 10
_PADDING_COST = 1e6


def average_votes(
    appearance: Appearance, boxes: Integers, votes: Floats, weights: Floats
) -> Floats:
    """Return the weighted mean of the `votes` at each node, which is 0 where there are none.

    `boxes` has each window's (top, left, bottom, right) in nodes, and may exceed the grid.
    """
    sums = np.zeros((*appearance.mask.shape, votes.shape[1] + 1), np.float32)
    _add_votes(appearance.values, appearance.mask, boxes, votes, weights, sums)
    totals = sums[..., -1:]
    return np.asarray(sums[..., :-1] / np.where(totals > 0, totals, 1), np.float32)


def label_nodes(
    probabilities: Floats, appearance: Appearance, *, window_nodes: int, smoothing: float
) -> Labels:
    """Return the index into the last axis of `probabilities` for each node."""
    best_labels = probabilities.argmax(axis=2)
    # A label that is nowhere the most probable is left out, which bounds the cost of many classes.
    labels = np.flatnonzero(np.bincount(best_labels[appearance.mask]))
    if not smoothing or len(labels) < 2:
        return np.asarray(best_labels, np.uint8)
    shape = best_labels.shape
    padded_count = math.ceil(len(labels) / LANES) * LANES
    costs = np.full((best_labels.size, padded_count), _PADDING_COST, np.float32)
    node_probabilities = probabilities.reshape(len(costs), -1).take(labels, axis=1)
    costs[:, : len(labels)] = -np.log(node_probabilities + _PROBABILITY_OFFSET)
    scale = np.float32(smoothing * _BOUNDARY_COST * window_nodes)
    right_costs, lower_costs = compute_edge_costs(appearance, window_nodes)
    beliefs = pass_messages(costs, right_costs * scale, lower_costs * scale, _ITERATION_COUNT)
    return np.asarray(labels[beliefs.argmin(axis=1)].reshape(shape), np.uint8)


@kernel
def _add_votes(
    values: Floats,
    mask: NDArray[np.bool_],
    boxes: Integers,
    votes: Floats,
    weights: Floats,
    sums: Floats,
) -> None:
    """Add each window's weighted votes to `sums[..., :-1]`, and its weight to `sums[..., -1]`."""
    height, width, value_count = values.shape
    moments = np.empty((2, value_count))
    for window in range(len(boxes)):
        top, left, bottom, right = boxes[window]
        rows = range(max(top, 0), min(bottom, height))
        columns = range(max(left, 0), min(right, width))
        moments[:] = 0
        node_count = 0
        for y in rows:
            for x in columns:
                node_count += mask[y, x]  # The values of other nodes are 0.
                for k in range(value_count):
                    moments[0, k] += values[y, x, k]
                    moments[1, k] += values[y, x, k] * values[y, x, k]
        if not node_count:
            continue
        log_variance = 0.0
        for k in range(value_count):
            variance = moments[1, k] / node_count - (moments[0, k] / node_count) ** 2
            log_variance += np.log(max(variance, 0) + MIN_VARIANCE) / value_count
        weight = weights[window] * np.exp(-_HOMOGENEITY_EXPONENT * log_variance)
        profile = np.exp(-(((2 * np.arange(right - left) + 1) / (right - left) - 1) ** 2))
        for y in rows:
            row_weight = weight * np.exp(-(((2 * (y - top) + 1) / (bottom - top) - 1) ** 2))
            for x in columns:
                node_weight = np.float32(row_weight * profile[x - left])
                for k in range(votes.shape[1]):
                    sums[y, x, k] += node_weight * votes[window, k]
                sums[y, x, votes.shape[1]] += node_weight


@kernel
def pass_messages(
    costs: Floats, right_costs: Floats, lower_costs: Floats, iteration_count: int
) -> Floats:
    """Return each node's beliefs, whose minimum is at its label.

    `costs` has a row for each node in row-major order, and a multiple of `LANES` columns.
    """
    beliefs = costs.copy()
    # Row 4i + 2a + s is the message to node i along axis a, from before it (s = 0) or after it.
    messages = np.zeros((4 * len(costs), costs.shape[1]), np.float32)
    for sweep in range(2 * iteration_count):
        _sweep_nodes(costs, right_costs, lower_costs, sweep % 2, messages, beliefs)
    return beliefs


@no_refcount_kernel
def _sweep_nodes(
    costs: Floats,
    right_costs: Floats,
    lower_costs: Floats,
    side: int,
    messages: Floats,
    beliefs: Floats,
) -> None:
    """Update `beliefs`, and the messages to the later nodes or, if `side` is 1, the earlier."""
    height, width = right_costs.shape
    step = 1 - 2 * side
    for row in range(height):
        y = height - 1 - row if side else row
        for column in range(width):
            x = width - 1 - column if side else column
            node = y * width + x
            for k in range(0, costs.shape[1], LANES):
                belief = tiles.load_tile(costs, node, k, 1, LANES)
                for index in range(4):
                    belief += tiles.load_tile(messages, 4 * node + index, k, 1, LANES)
                tiles.store_tile(beliefs, node, k, belief)
            if column + 1 < width:
                cost = right_costs[y, x - side]
                _send_message(beliefs, messages, node, node + step, side, cost)
            if row + 1 < height:
                cost = lower_costs[y - side, x]
                _send_message(beliefs, messages, node, node + step * width, 2 + side, cost)


@inlined
def _send_message(
    beliefs: Floats, messages: Floats, node: int, target: int, slot: int, edge_cost: float
) -> None:
    incoming = 4 * node + (slot ^ 1)
    outgoing = 4 * target + slot
    minima = tiles.make_tile(np.inf, 1, LANES)
    for k in range(0, beliefs.shape[1], LANES):
        message = tiles.load_tile(beliefs, node, k, 1, LANES) * 0.5
        message -= tiles.load_tile(messages, incoming, k, 1, LANES)
        tiles.store_tile(messages, outgoing, k, message)
        minima = min(minima, message)
    minimum = tiles.reduce_row_min(minima)
    for k in range(0, beliefs.shape[1], LANES):
        message = tiles.load_tile(messages, outgoing, k, 1, LANES) - minimum
        tiles.store_tile(messages, outgoing, k, min(message, edge_cost))


@kernel
def label_pixels(
    pixels: Floats, y: Floats, x: Floats, appearance: Appearance, node_labels: Labels
) -> Labels:
    """Return the label of each RGB pixel, whose coordinates on the grid of nodes are `y` and `x`.

    Each of the four nearest nodes votes with its bilinear weight, divided by the squared distance
    between its colour and the pixel's, plus their squared mean texture energy. So a boundary
    follows a sharp edge to the pixel, but not noise.
    """
    _, colours, energies, mask = appearance
    height, width = node_labels.shape
    labels = np.empty((len(y), len(x)), np.uint8)
    lefts = np.minimum(np.maximum(x, 0), width - 1).astype(np.int32)
    candidates = np.empty(4, np.uint8)
    weights = np.empty(4)
    for i in range(len(y)):
        top = int(min(max(y[i], 0), height - 1))
        bottom = min(top + 1, height - 1)
        for j in range(len(x)):
            left = lefts[j]
            right = min(left + 1, width - 1)
            label = node_labels[top, left]
            labels[i, j] = label
            if label == node_labels[top, right] == node_labels[bottom, left] and (
                label == node_labels[bottom, right]
            ):
                continue
            energy = np.float64(energies[top, left]) + energies[top, right]
            energy = (energy + energies[bottom, left] + energies[bottom, right]) / 4
            for n in range(4):
                row = bottom if n // 2 else top
                column = right if n % 2 else left
                distance = energy**2 + 1e-30
                for band in range(3):
                    distance += np.float64(pixels[i, j, band] - colours[row, column, band]) ** 2
                proximity = max(1 - abs(y[i] - row), 0) * max(1 - abs(x[j] - column), 0)
                candidates[n] = node_labels[row, column]
                weights[n] = proximity * mask[row, column] / distance
            best_total = 0.0
            for n in range(4):
                total = 0.0
                for other in range(4):
                    total += weights[other] * (candidates[other] == candidates[n])
                if total > best_total:
                    best_total = total
                    labels[i, j] = candidates[n]
    return labels


@kernel
def reserve_pixels(labels: Labels, mask: NDArray[np.bool_], class_count: int) -> NDArray[np.int64]:
    """Count the classes, the label `class_count` and the invalid pixels; reserve the last two."""
    counts = np.zeros(class_count + 2, np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x] if mask[y, x] else class_count + 1
            counts[label] += 1
            if label >= class_count:
                labels[y, x] = RESERVED_INDEX
    return counts
