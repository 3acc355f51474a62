"""Reads DBoW2's text vocabularies, such as ORB-SLAM's `ORBvoc.txt`.

The first line gives branching, depth, scoring and weighting. Each other line is a node, numbered
from 1: its parent's id, a leaf flag, its descriptor's bytes, and a weight. Leaves are the words, in
the order of their lines. The weights are discarded, because an index computes them itself.
"""

import io
import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator

from orderless._runtime.arrays import MAX_BINARY_BYTES, Integers
from orderless._runtime.errors import ModelFileError
from orderless.io.atomic import PathLike
from orderless.io.regular_files import open_regular_file
from orderless.stages.vocabulary.tree import VocabularyTree, build_tree

_MAX_DEPTH = 10
_MAX_LINE_LENGTH = 1000


def is_dbow_name(path: PathLike) -> bool:
    """Return whether `path` has the suffix of a DBoW2 text vocabulary."""
    return Path(path).suffix.lower() == ".txt"


def read_dbow_vocabulary(path: PathLike) -> FrozenEstimator:
    """Read a DBoW2 text vocabulary of binary descriptors.

    Parameters
    ----------
    path : str or path
        The text file, such as `ORBvoc.txt`.

    Returns
    -------
    FrozenEstimator
        A frozen `VocabularyTree`, with which `TreeCoder` returns the same word ids as DBoW2.

    Raises
    ------
    ModelFileError
        If the file is malformed, or its descriptor type or depth is unsupported.
    """
    return FrozenEstimator(_read_tree(Path(path)))


def _create_format_error(path: Path, cause: object) -> ModelFileError:
    return ModelFileError(f"{path}: not a valid DBoW2 text vocabulary ({cause})")


def _create_unsupported_error(path: Path, cause: str) -> ModelFileError:
    return ModelFileError(f"{path}: unsupported DBoW2 vocabulary ({cause})")


def _read_descriptor_length(path: Path) -> int:
    """Validate the first two lines, and return the number of bytes in a descriptor."""
    with io.TextIOWrapper(open_regular_file(path), "utf-8-sig", errors="replace") as file:
        header = file.readline(_MAX_LINE_LENGTH).split()
        first_node = file.readline(_MAX_LINE_LENGTH).split()
    descriptor = first_node[2:-1]
    if len(header) != 4 or not all(map(str.isdecimal, first_node[:2])) or not descriptor:
        raise _create_format_error(path, "expected a header of four numbers, followed by a node")
    if len(descriptor) > MAX_BINARY_BYTES or any("." in value for value in descriptor):
        raise _create_unsupported_error(
            path, f"descriptors must be binary, of at most {MAX_BINARY_BYTES} bytes"
        )
    return len(descriptor)


def _read_nodes(path: Path) -> NDArray[np.void]:
    """Return one record for each node except the root."""
    byte_count = _read_descriptor_length(path)
    dtype = [("parent", "i4"), ("leaf", "u1"), ("bytes", "u1", (byte_count,)), ("weight", "f4")]
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns about blank lines.
            return np.loadtxt(path, dtype, comments=None, skiprows=1, ndmin=1, encoding="utf-8-sig")
    except ValueError as error:
        raise _create_format_error(path, error) from None


def _read_tree(path: Path) -> VocabularyTree:
    """Validate the file's nodes, and renumber them in `VocabularyTree`'s breadth-first order."""
    nodes = _read_nodes(path)
    node_ids = np.arange(1, len(nodes) + 1)
    parent_ids = nodes["parent"]
    is_leaf = nodes["leaf"] > 0
    if not ((parent_ids >= 0) & (parent_ids < node_ids)).all():
        raise _create_format_error(path, "a node precedes its parent")
    child_counts = np.bincount(parent_ids, minlength=len(nodes) + 1)
    if ((child_counts[1:] == 0) != is_leaf).any():
        raise _create_format_error(path, "an internal node has no children, or a leaf has children")

    sorted_ids, index_by_id = _sort_breadth_first(path, parent_ids)
    first_child = np.concatenate([[1], child_counts[sorted_ids]]).cumsum(dtype=np.int32)
    leaves = index_by_id[node_ids[is_leaf]].astype(np.int32)
    # The root has no record. Its centre is never read, so it takes the first record's.
    record_indices = (sorted_ids - 1).clip(0)
    return build_tree(nodes["bytes"][record_indices], first_child, leaves)


def _sort_breadth_first(
    path: Path, parent_ids: Integers
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the node ids in breadth-first order, and the inverse of that permutation."""
    node_ids = np.arange(1, len(parent_ids) + 1)
    index_by_id = np.full(len(parent_ids) + 1, -1)
    levels = [np.array([0])]
    while len(levels[-1]):
        if len(levels) > _MAX_DEPTH + 1:
            raise _create_unsupported_error(path, f"its depth exceeds {_MAX_DEPTH}")
        index_by_id[levels[-1]] = index_by_id.max() + 1 + np.arange(len(levels[-1]))
        is_visited = index_by_id >= 0
        child_ids = node_ids[is_visited[parent_ids] & ~is_visited[1:]]
        parent_indices = index_by_id[parent_ids[child_ids - 1]]
        # The sort is stable, because the order of siblings breaks ties between distances.
        levels.append(child_ids[np.argsort(parent_indices, kind="stable")])
    return np.concatenate(levels), index_by_id
