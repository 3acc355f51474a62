"""Partitions of images into groups, such as duplicates, specimens, or views of one scene."""

import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from orderless._runtime.errors import DataError

type Groups = NDArray[np.intp]
"""The group index of each image."""
type Edge = tuple[int, int]


def hash_array(array: NDArray[Any]) -> bytes:
    """Return a key that identifies the bytes and the shape of `array`."""
    digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
    return digest + str(array.shape).encode()


def group_equal_arrays(arrays: Iterable[NDArray[Any]]) -> Groups:
    """Return a group index for each array, which equal arrays have in common."""
    return factorize_values(map(hash_array, arrays))


def factorize_values(values: Iterable[Hashable]) -> Groups:
    """Return each value's index among the distinct values, in order of first occurrence."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(value, len(indices)) for value in values], np.intp)


def merge_groups(groups: Groups, other_groups: ArrayLike | None) -> Groups:
    """Return the transitive closure of the union of two groupings of the same images."""
    if other_groups is None:
        return groups
    image_count = len(groups)
    if np.shape(other_groups) != groups.shape:
        raise DataError(
            f"groups must have one value per image, shape {groups.shape}; "
            f"got shape {np.shape(other_groups)}"
        )
    # In a bipartite graph of both sets of groups, each image is an edge.
    other_nodes = image_count + factorize_values(np.asarray(other_groups).tolist())
    labels = _label_components(2 * image_count, np.column_stack([groups, other_nodes]))
    return factorize_values(labels[groups].tolist())


def find_connected_components(node_count: int, edges: Iterable[Edge]) -> list[list[int]]:
    """Return the nodes of each connected component, ordered by each component's lowest node."""
    components: dict[int, list[int]] = {}
    labels = _label_components(node_count, list(edges))
    for node, label in enumerate(labels.tolist()):
        components.setdefault(label, []).append(node)
    return list(components.values())


def _label_components(node_count: int, edges: ArrayLike) -> Groups:
    endpoints = np.asarray(edges, int).reshape(-1, 2).T
    edge_weights = np.ones(endpoints.shape[1])
    graph = coo_array((edge_weights, endpoints), shape=(node_count, node_count))
    labels: Groups = connected_components(graph)[1]
    return labels
