"""Learns an index's vocabulary tree, or converts a predefined vocabulary to one.

The default learner first removes near-duplicate descriptors, such as a static camera produces. A
word learned from those coincides with them, so the signs of their residuals, which are their
signatures, would be noise.
"""

import math

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from orderless._numerics.distances import Rows, as_rows, compute_distance
from orderless._numerics.jit import kernel
from orderless._numerics.sorting import argsort_by_counting
from orderless._runtime.arrays import Descriptors, Integers, as_descriptor_matrix
from orderless._runtime.errors import SettingError
from orderless._runtime.parallel import map_batches
from orderless.stages.coding.coder import unwrap_frozen
from orderless.stages.protocols import VocabularyLearner, VocabularySource
from orderless.stages.vocabulary.tree import VocabularyTree, build_tree, descend_tree

_DESCRIPTORS_PER_WORD = 16
_MAX_WORDS = 2**15
_MAX_BRANCHING = 16

_DESCRIPTORS_PER_CELL = 200
_TRAINING_DESCRIPTORS_PER_CELL = 10
_MAX_COMPARISONS = 256
_THRESHOLD_SAMPLE_SIZE = 1000
_DUPLICATE_DISTANCE_FRACTION = 0.04
"""The threshold for near-duplicates, relative to the mean squared distance of random pairs."""


def learn_tree(
    descriptors_by_image: list[Descriptors], learner: VocabularyLearner | None
) -> VocabularyTree:
    """Fit a clone of `learner`, or else a tree with one word for every 16 distinct descriptors."""
    descriptors = np.concatenate(descriptors_by_image)
    if learner is not None:
        return as_tree(clone(learner).fit(descriptors))
    descriptors = remove_near_duplicates(descriptors)
    word_count = min(len(descriptors) / _DESCRIPTORS_PER_WORD, _MAX_WORDS)
    if word_count < 2:
        is_binary = descriptors.dtype == np.uint8
        return as_tree(descriptors[:1] if is_binary else descriptors.mean(axis=0, keepdims=True))
    depth = math.ceil(math.log(word_count, _MAX_BRANCHING))
    branching = round(word_count ** (1 / depth))
    return VocabularyTree(branching=branching, depth=depth).fit(descriptors)


def as_tree(vocabulary: VocabularySource) -> VocabularyTree:
    """Return a fitted tree unchanged, and any other words as a tree of depth 1."""
    estimator = unwrap_frozen(vocabulary)
    if isinstance(estimator, VocabularyTree):
        return estimator
    words = getattr(estimator, "words_", estimator)
    if np.ndim(words) != 2 or not len(words):
        raise SettingError("vocabulary must be a learner, a file, or words of shape (n_words, d)")
    words = as_descriptor_matrix("words", words)
    node_count = len(words) + 1
    first_child = np.array([1, *[node_count] * node_count], np.int32)
    return build_tree(np.concatenate([words[:1], words]), first_child)


def remove_near_duplicates(descriptors: Descriptors) -> Descriptors:
    """Keep the first of each set of near-duplicates within a cell (leaf) of a coarse tree."""
    permutation = np.random.default_rng(0).permutation(len(descriptors))
    cells = np.zeros(len(descriptors), np.int32)
    branching = math.floor((len(descriptors) / _DESCRIPTORS_PER_CELL) ** (1 / 3))
    if branching > 1:
        sample = descriptors[permutation[: _TRAINING_DESCRIPTORS_PER_CELL * branching**3]]
        coarse_tree = VocabularyTree(branching=branching, depth=3).fit(sample)
        cells = descend_tree(coarse_tree, descriptors)[:, -1].copy()
    cell_count = int(cells.max()) + 1
    indices_by_cell = argsort_by_counting(cells, cell_count)
    cell_starts = np.searchsorted(cells[indices_by_cell], np.arange(cell_count + 1))
    points = as_rows(descriptors)
    threshold = _compute_duplicate_threshold(points, permutation[:_THRESHOLD_SAMPLE_SIZE])

    def select_in_cells(cell_range: range) -> NDArray[np.intp]:
        indices = indices_by_cell[cell_starts[cell_range.start] : cell_starts[cell_range.stop]]
        return _select_representatives(points, threshold, cells, indices)

    batches = map_batches(select_in_cells, range(cell_count), max_size=64)
    representatives = np.sort(np.concatenate(list(batches)))
    if len(representatives) == len(descriptors):
        return descriptors
    return descriptors.take(representatives, axis=0)


@kernel
def _compute_duplicate_threshold(points: Rows, sample_indices: NDArray[np.intp]) -> float:
    threshold = 0.0
    for n in range(1, len(sample_indices)):
        distance = compute_distance(points, sample_indices[n - 1], points, sample_indices[n])
        threshold += _DUPLICATE_DISTANCE_FRACTION / len(sample_indices) * distance
    return threshold


@kernel
def _select_representatives(
    points: Rows, threshold: float, cells: Integers, indices_by_cell: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return the points that exceed `threshold` from their cell's latest 256 representatives."""
    representatives = np.empty_like(indices_by_cell)
    count = 0
    cell_start = 0
    for n, i in enumerate(indices_by_cell):
        if n and cells[i] != cells[indices_by_cell[n - 1]]:
            cell_start = count
        representatives[count] = i
        for j in range(max(cell_start, count - _MAX_COMPARISONS), count):
            if compute_distance(points, i, points, representatives[j]) <= threshold:
                break
        else:
            count += 1
    return representatives[:count]
