"""The vocabulary tree (Nistér and Stewénius 2006): recursive k-means within each cluster.

A descriptor descends to its leaf through the nearest child at each level, which needs branching ×
depth distances instead of branching^depth. A node is a leaf if it has fewer points than branches,
or if its points are all equal.

Nodes are numbered in breadth-first order from the root, 0. So are the leaves of a learned tree.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.distances import Rows, as_descriptors_like, as_rows, find_closest
from orderless._numerics.jit import kernel
from orderless._numerics.lloyd import cluster_points
from orderless._numerics.panels import allocate_aligned, cache_per_array
from orderless._numerics.sorting import argsort_by_counting
from orderless._runtime.arrays import Descriptors, Integers
from orderless._runtime.errors import DataError
from orderless._runtime.parallel import map_rows, open_progress_bar
from orderless._runtime.parameters import check_integer
from orderless.stages.features.local import as_descriptors
from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary

_MAX_SAMPLES_PER_BRANCH = 400
_MAX_LLOYD_STEPS = 25
_MAX_CACHED_NODES = 1500
"""The number of centres that fit in the processor's cache."""


class VocabularyTree(BaseVocabulary):
    """Hierarchical k-means on float or binary descriptors. Its words are its leaves.

    Parameters
    ----------
    branching : int
        The maximum number of children of a node.
    depth : int
        The number of levels below the root. There are at most `branching ** depth` words.
    random_state : int or None
        The seed of each node's sample and initial centres.

    Attributes
    ----------
    words_ : array of shape (n_leaves, d)
        The centres of the leaves.
    centres_ : array of shape (n_nodes, d)
        The centres of all nodes, in breadth-first order.
    first_child_ : array of shape (n_nodes + 1,)
        The children of node i are `range(first_child_[i], first_child_[i + 1])`.
    leaves_ : array of shape (n_leaves,)
        The node index of each word.

    Examples
    --------
    >>> tree = VocabularyTree(branching=2, depth=2).fit([[0], [1], [10], [11]])
    >>> sorted(tree.words_.ravel().tolist())
    [0.0, 1.0, 10.0, 11.0]
    """

    def __init__(self, branching: int = 10, depth: int = 3, random_state: int | None = 0) -> None:
        self.branching = branching
        self.depth = depth
        self.random_state = random_state

    @property
    def words_(self) -> Descriptors:  # type: ignore[override]
        leaf_centres: Descriptors = self.centres_[self.leaves_]
        return leaf_centres

    @property
    def n_features_in_(self) -> int:
        # Reading `words_` would copy every leaf.
        return int(self.centres_.shape[1])

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        check_integer("branching", self.branching, min_value=2, max_value=2**16)
        check_integer("depth", self.depth, min_value=1, max_value=32)
        matrix = as_descriptors(descriptors)
        if len(matrix) < self.branching:
            raise DataError(
                f"branching={self.branching} needs at least as many descriptors, "
                f"but got only {len(matrix)} sample(s)"
            )
        points = as_rows(matrix)
        # Each node's points are a shuffled segment of `order`, so any prefix is a random sample.
        order = rng.permutation(len(points))
        node_sizes = np.array([len(points)])
        centres_by_level = [np.zeros_like(points[:1])]
        child_counts_by_level = []
        with open_progress_bar("Learning words", self.depth) as advance:
            for _ in range(self.depth):
                centres, child_counts = self._split_nodes(points, order, node_sizes, rng)
                centres_by_level.append(centres)
                child_counts_by_level.append(child_counts)
                first_child = np.concatenate([[0], child_counts.cumsum()]).astype(np.int32)
                order, node_sizes = _partition_points(
                    points, order, node_sizes, centres, first_child
                )
                advance(1)
        child_counts_by_level.append(np.zeros(len(node_sizes), np.int32))
        self.centres_ = as_descriptors_like(np.concatenate(centres_by_level), matrix)
        increments = np.concatenate([[1], *child_counts_by_level])
        self.first_child_: Integers = increments.cumsum(dtype=np.int32)
        self.leaves_ = _find_leaves(self.first_child_)
        self.depth_ = int(self.depth)

    def _split_nodes(
        self,
        points: Rows,
        order: NDArray[np.intp],
        node_sizes: NDArray[np.intp],
        rng: np.random.Generator,
    ) -> tuple[Rows, Integers]:
        """Cluster each node of one level. Return the children's centres and each node's count."""
        parents = np.flatnonzero(node_sizes >= self.branching)
        starts = (node_sizes.cumsum() - node_sizes)[parents]
        ends = starts + np.minimum(node_sizes[parents], _MAX_SAMPLES_PER_BRANCH * self.branching)
        uniforms = rng.random((len(parents), self.branching))
        centres = np.empty((len(parents), self.branching, points.shape[1]), points.dtype)

        def cluster_batch(batch: range) -> Integers:
            rows = slice(batch.start, batch.stop)
            return _cluster_segments(
                points, order, starts[rows], ends[rows], uniforms[rows], centres[rows]
            )

        cluster_counts = map_rows(
            cluster_batch, range(len(parents)), np.empty(len(parents), np.int32), max_size=256
        )
        child_counts = np.zeros(len(node_sizes), np.int32)
        child_counts[parents] = np.where(cluster_counts > 1, cluster_counts, 0)
        is_child = np.arange(self.branching) < child_counts[parents, None]
        return centres[is_child], child_counts


def build_tree(
    centres: Descriptors, first_child: Integers, leaves: Integers | None = None
) -> VocabularyTree:
    """Return a fitted tree with these attributes. `leaves` defaults to breadth-first order."""
    depth = 0
    level_end = 1
    while level_end < len(centres):
        depth += 1
        level_end = first_child[level_end]
    max_child_count = int(np.diff(first_child).max())
    tree = VocabularyTree(branching=max(2, max_child_count), depth=depth)
    tree.centres_ = centres
    tree.first_child_ = first_child
    tree.depth_ = depth
    tree.leaves_ = _find_leaves(first_child) if leaves is None else leaves
    return tree


def is_tree(first_child: Integers, n_nodes: int) -> bool:
    """Return whether every descent through `first_child` stays in bounds and ends at a leaf."""
    if first_child.dtype != np.int32 or first_child.shape != (n_nodes + 1,):
        return False
    spans_all_nodes = first_child[0] == 1 and first_child[-1] == n_nodes
    is_sorted = (np.diff(first_child) >= 0).all()
    is_acyclic = (first_child[:-1] > np.arange(n_nodes)).all()
    return bool(spans_all_nodes and is_sorted and is_acyclic)


def descend_tree(tree: VocabularyTree, descriptors: Descriptors) -> Integers:
    """Return each descriptor's node at each level, of shape (n, depth + 1).

    A leaf above the last level is repeated in the remaining columns.
    """
    paths = np.empty((len(descriptors), tree.depth_ + 1), np.int32)
    centres = _get_aligned_rows(tree.centres_)
    compute_paths = partial(_compute_paths, centres, tree.first_child_, tree.depth_)
    return map_rows(compute_paths, as_rows(descriptors), paths, min_size=4096, max_size=2**17)


def _find_leaves(first_child: Integers) -> Integers:
    return np.flatnonzero(np.diff(first_child) == 0).astype(np.int32)


def _partition_points(
    points: Rows,
    order: NDArray[np.intp],
    node_sizes: NDArray[np.intp],
    child_centres: Rows,
    first_child: Integers,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the next level's `order` and `node_sizes`, without the points of leaves."""
    parents = np.arange(len(node_sizes), dtype=np.int32).repeat(node_sizes)
    nodes = np.empty(len(points), np.int32)
    nodes[order] = parents
    has_children = np.diff(first_child) > 0
    active_indices = order[has_children[parents]]
    # This is a slice, as in `_compute_paths`, so that `_descend_levels` is compiled only once.
    unused_paths = np.empty((len(points), 2), np.int32)[:, :1]

    def assign_children(indices: NDArray[np.intp]) -> Integers:
        _descend_levels(points, indices, child_centres, first_child, nodes, unused_paths)
        return nodes[indices]

    out = np.empty(len(active_indices), np.int32)
    children = map_rows(assign_children, active_indices, out, min_size=4096, max_size=65536)
    child_order = active_indices[argsort_by_counting(children, len(child_centres))]
    child_sizes = np.bincount(children, minlength=len(child_centres))
    return child_order, child_sizes


@cache_per_array
def _get_aligned_rows(centres: Descriptors) -> Rows:
    """Return a copy of `centres` in the memory layout of the distance kernels."""
    if centres.dtype == np.uint8:
        return as_rows(centres).copy()
    aligned_rows = allocate_aligned(*centres.shape)
    aligned_rows[:] = centres
    return aligned_rows


@kernel
def _compute_paths(centres: Rows, first_child: Integers, depth: int, points: Rows) -> Integers:
    """Return the result of `descend_tree` for one batch of points."""
    paths = np.zeros((len(points), depth + 1), np.int32)
    nodes = np.zeros(len(points), np.int32)
    # The top levels fit in the cache. Below them, the points are sorted by node for locality.
    cached_depth = depth
    if len(centres) > _MAX_CACHED_NODES:
        cached_depth = 0
        level_end = 1
        while cached_depth < depth and first_child[level_end] <= _MAX_CACHED_NODES:
            cached_depth += 1
            level_end = first_child[level_end]
    order = np.arange(len(points))
    _descend_levels(points, order, centres, first_child, nodes, paths[:, 1 : cached_depth + 1])
    if cached_depth < depth:
        order = argsort_by_counting(nodes, _MAX_CACHED_NODES)
        _descend_levels(points, order, centres, first_child, nodes, paths[:, cached_depth + 1 :])
    return paths


@kernel
def _descend_levels(
    points: Rows,
    order: NDArray[np.intp],
    centres: Rows,
    first_child: Integers,
    nodes: Integers,
    paths: Integers,
) -> None:
    """Advance `nodes[i]` for each i in `order`, by one level for each column of `paths`."""
    for position, i in enumerate(order):
        tiles.prefetch_row(points, order[min(position + 3, len(order) - 1)])
        node = nodes[i]
        for level in range(paths.shape[1]):
            child_start = first_child[node]
            child_end = first_child[node + 1]
            if child_start < child_end:
                node = find_closest(points, i, centres, child_start, child_end)
            paths[i, level] = node
        nodes[i] = node


@kernel
def _cluster_segments(
    points: Rows,
    order: NDArray[np.intp],
    starts: NDArray[np.intp],
    ends: NDArray[np.intp],
    uniforms: NDArray[np.float64],
    centres: Rows,
) -> Integers:
    """Run k-means on each segment of `order`, fill `centres`, and return the cluster counts."""
    cluster_counts = np.empty(len(starts), np.int32)
    for segment in range(len(starts)):
        sample = np.empty((ends[segment] - starts[segment], points.shape[1]), points.dtype)
        for i in range(len(sample)):
            for k in range(points.shape[1]):
                sample[i, k] = points[order[starts[segment] + i], k]
        cluster_counts[segment] = cluster_points(
            sample, uniforms[segment], _MAX_LLOYD_STEPS, centres[segment]
        )
    return cluster_counts
