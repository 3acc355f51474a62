"""Beam search in a vocabulary tree: keep the nearest nodes of each level, down to the leaves."""

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.distances import Rows, compute_distances
from orderless._numerics.jit import inlined, no_refcount_kernel
from orderless._numerics.panels import cache_per_array
from orderless._numerics.tiles import LANES
from orderless._runtime.arrays import Floats, Integers

_MAX_BUFFERED_DISTANCES = 2**18
_BUCKET_COUNT = 2048
_INTERLEAVED_POINTS = 16
_LANE_INDICES = np.arange(LANES, dtype=np.float32).reshape(1, LANES)

_get_max_branching = cache_per_array(lambda first_child: int(np.diff(first_child).max(initial=1)))


def find_nearest_leaves(
    centres: Rows, first_child: Integers, points: Rows, beam_width: int
) -> Integers:
    """Return `beam_width` leaf nodes for each point, nearest first, padded with −1."""
    nodes = np.full((len(points), beam_width), -1, np.int32)
    nodes[:, 0] = 0
    max_branching = _get_max_branching(first_child)
    row_length = -(-beam_width * max_branching // LANES) * LANES
    batch_size = max(1, min(len(points), _MAX_BUFFERED_DISTANCES // row_length))
    distances = np.empty((batch_size, row_length), np.float32)
    visits = np.empty(batch_size * beam_width, np.int32)
    buckets = np.empty(_BUCKET_COUNT + 1, np.int32)
    node_offsets = np.empty(_INTERLEAVED_POINTS * beam_width, np.int32)
    buffers = distances, visits, buckets, node_offsets
    for start in range(0, len(points), batch_size):
        batch = slice(start, start + batch_size)
        _descend_tree(centres, first_child, max_branching, points[batch], nodes[batch], buffers)
    return nodes


@no_refcount_kernel
def _descend_tree(
    centres: Rows,
    first_child: Integers,
    max_branching: int,
    points: Rows,
    nodes: Integers,
    buffers: tuple[Floats, Integers, Integers, Integers],
) -> None:
    """Advance each point's beam in `nodes`, level by level, until it holds only leaves.

    In a point's row of `distances`, the children of its k-th node start at k · max_branching.
    """
    distances, visits, buckets, node_offsets = buffers
    beam_width = nodes.shape[1]
    has_inner_nodes = True
    while has_inner_nodes:
        for i in range(len(points)):
            for j in range(0, distances.shape[1], LANES):
                tiles.store_tile(distances, i, j, tiles.make_tile(np.inf, 1, LANES))
        for n in range(_sort_visits(nodes, visits, buckets)):
            i = visits[n] >> 8
            k = visits[n] & 255
            first_node, end_node = _get_candidate_range(first_child, nodes[i, k])
            first_column = k * max_branching
            output = distances[i, first_column : first_column + end_node - first_node]
            compute_distances(points, i, centres, first_node, output)
        has_inner_nodes = False
        # Each selection depends on the point's previous one, so several points are interleaved.
        for start in range(0, len(points), _INTERLEAVED_POINTS):
            stop = min(start + _INTERLEAVED_POINTS, len(points))
            for i in range(start, stop):
                for k in range(beam_width):
                    first_node = _get_candidate_range(first_child, max(nodes[i, k], 0))[0]
                    node_offsets[(i - start) * beam_width + k] = first_node - k * max_branching
            for k in range(beam_width):
                for i in range(start, stop):
                    column, min_distance = _find_row_minimum(distances, i)
                    parent_rank = np.uint32(column) // np.uint32(max_branching)
                    node = column + node_offsets[(i - start) * beam_width + parent_rank]
                    nodes[i, k] = node if min_distance < np.inf else -1
                    distances[i, column] = np.inf
        for node in nodes.flat:
            if node >= 0 and first_child[node] < first_child[node + 1]:
                has_inner_nodes = True
                break


@inlined
def _get_candidate_range(first_child: Integers, node: int) -> tuple[int, int]:
    """Return the range of the children of `node`, or for a leaf, of `node` itself."""
    start = first_child[node]
    end = first_child[node + 1]
    return (int(start), int(end)) if start < end else (int(node), int(node + 1))


@inlined
def _sort_visits(nodes: Integers, visits: Integers, buckets: Integers) -> int:
    """Fill `visits` with 256 · i + k for each valid `nodes[i, k]`, and return their count.

    They are bucket-sorted by node, so that a node's children are read from memory once.
    """
    max_node = 0
    for node in nodes.flat:
        max_node = max(max_node, int(node))
    shift = 0
    while max_node >> shift >= _BUCKET_COUNT:
        shift += 1
    for bucket in range(_BUCKET_COUNT + 1):
        buckets[bucket] = 0
    for node in nodes.flat:
        buckets[(node >> shift) + 1] += node >= 0
    for bucket in range(_BUCKET_COUNT):
        buckets[bucket + 1] += buckets[bucket]
    for i in range(len(nodes)):
        for k in range(nodes.shape[1]):
            if nodes[i, k] >= 0:
                visits[buckets[nodes[i, k] >> shift]] = i << 8 | k
                buckets[nodes[i, k] >> shift] += 1
    return int(buckets[_BUCKET_COUNT])


@inlined
def _find_row_minimum(values: Floats, row: int) -> tuple[int, np.float32]:
    """Return the first argmin and the minimum of `values[row]`, with no data-dependent branch."""
    lane_minima = tiles.make_tile(np.inf, 1, LANES)
    lane_argmins = tiles.make_tile(0, 1, LANES)
    for j in range(0, values.shape[1], LANES):
        tile = tiles.load_tile(values, row, j, 1, LANES)
        columns = tiles.load_tile(_LANE_INDICES, 0, 0, 1, LANES) + j
        lane_argmins = tiles.select_where_less(tile, lane_minima, columns, lane_argmins)
        lane_minima = min(tile, lane_minima)
    minimum = tiles.reduce_row_min(lane_minima)
    argmin = tiles.reduce_row_min(
        tiles.select_where_less(minimum, lane_minima, np.inf, lane_argmins)
    )
    return int(tiles.reduce_sum(argmin)), tiles.reduce_sum(minimum)
