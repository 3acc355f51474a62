"""k-means: words v that minimise Σ min ‖x − v‖² over descriptors x.

Lloyd's step moves each word to the mean of the descriptors nearest to it. Two changes reach the
error of 20 such steps in about a third of the passes:

- Early steps use mini-batches of an eighth of the descriptors. A word moves by Σ(x − v) / N, where
  N is its count in this batch plus half of the previous N.
- The final steps use all descriptors and are over-relaxed, because a word's consecutive updates
  have similar directions. The last is an unmodified Lloyd step.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.distances import as_descriptors_like, as_rows
from orderless._numerics.jit import kernel
from orderless._numerics.lloyd import cluster_points
from orderless._numerics.nearest import NearestWordSearch
from orderless._runtime.arrays import Descriptors, Floats, Integers
from orderless._runtime.parallel import open_progress_bar
from orderless._runtime.parameters import check_integer
from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary
from orderless.stages.vocabulary.sampling import shuffle_descriptors
from orderless.stages.vocabulary.seeding import seed_words

_MIN_BATCH_SIZE_PER_WORD = 25
_MAX_BATCHES_PER_PASS = 8
_SEEDING_SAMPLES_PER_WORD = 8
_MIN_SEEDING_SAMPLES = 4096
_FINAL_RELAXATIONS = 1.7, 1.7, 1.0


class _Step(NamedTuple):
    """One update of the words."""

    batch: Floats
    count_decay: float
    """Multiplies the counts of the earlier steps."""
    relaxation: float
    """Multiplies the update; 1 is Lloyd's step."""


class KMeansVocabulary(BaseVocabulary):
    """Learns words by k-means, from float or binary descriptors.

    Parameters
    ----------
    n_words : int
        The number of clusters.
    n_passes : int
        The number of passes over the descriptors, at least 4. It is up to doubled for small sets.
    random_state : int or None
        The seed of the initial words and the batches.

    Attributes
    ----------
    words_ : array of shape (n_words, d)
        The cluster centres: float32 means, or uint8 bitwise majorities for binary descriptors,
        which are clustered by Hamming distance.

    Examples
    --------
    >>> descriptors = [[0, 0], [0, 2], [9, 0], [9, 2]]
    >>> sorted(KMeansVocabulary(n_words=2).fit(descriptors).words_.round(3).tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    def __init__(self, n_words: int = 200, n_passes: int = 7, random_state: int | None = 0) -> None:
        self.n_words = n_words
        self.n_passes = n_passes
        self.random_state = random_state

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        check_integer("n_passes", self.n_passes, min_value=len(_FINAL_RELAXATIONS) + 1)
        points = shuffle_descriptors(descriptors, self.n_words, rng)
        if points.dtype == np.uint8:
            self.words_ = self._cluster_bits(points, rng)
        else:
            self.words_ = self._cluster_floats(points, rng)

    def _cluster_bits(self, points: Descriptors, rng: np.random.Generator) -> Descriptors:
        rows = as_rows(points)
        centres = rows[: self.n_words].copy()
        cluster_points(rows, rng.random(self.n_words), int(self.n_passes), centres)
        return as_descriptors_like(centres, points)

    def _cluster_floats(self, points: Floats, rng: np.random.Generator) -> Floats:
        seeding_size = max(_MIN_SEEDING_SAMPLES, _SEEDING_SAMPLES_PER_WORD * self.n_words)
        steps = self._schedule_steps(points)
        total_row_count = sum(len(step.batch) for step in steps)
        with open_progress_bar("Learning words", total_row_count) as advance:
            words = seed_words(points[:seeding_size], self.n_words, rng)
            counts = np.zeros(self.n_words)
            for step in steps:
                counts *= step.count_decay
                _update_words(step.batch, words, counts, step.relaxation)
                advance(len(step.batch))
        return words

    def _schedule_steps(self, points: Floats) -> list[_Step]:
        """Return the mini-batch steps, followed by the steps on all of `points`."""
        max_batch_count = len(points) // (_MIN_BATCH_SIZE_PER_WORD * self.n_words)
        batch_count = min(max(max_batch_count, 1), _MAX_BATCHES_PER_PASS)
        batches = np.array_split(points, batch_count)
        count_decay = 0.5 if batch_count > 1 else 0
        early_pass_count = self.n_passes - len(_FINAL_RELAXATIONS)
        early_steps = [
            _Step(batches[index % batch_count], count_decay, relaxation=1)
            for index in range(early_pass_count * max(batch_count, 2))
        ]
        final_steps = [
            _Step(points, count_decay=0, relaxation=relaxation) for relaxation in _FINAL_RELAXATIONS
        ]
        return early_steps + final_steps


def _update_words(
    points: Floats, words: Floats, counts: NDArray[np.float64], relaxation: float
) -> None:
    """Apply one k-means step to `words`, and add the cluster sizes to `counts`, in place."""
    assignments = NearestWordSearch(words)(points)
    residual_sums = np.zeros(words.shape)
    _accumulate_residuals(points, words, assignments, residual_sums, counts)
    # Empty clusters are reinitialised at the points with the largest quantisation errors.
    empty_clusters = np.flatnonzero(counts < 0.1)
    if len(empty_clusters):
        subset = slice(_MIN_SEEDING_SAMPLES + len(empty_clusters))
        squared_errors = np.square(points[subset] - words[assignments[subset]]).sum(axis=1)
        indices_by_error = np.argsort(-squared_errors, kind="stable")
        words[empty_clusters] = points[indices_by_error[: len(empty_clusters)]]
    words += relaxation * residual_sums / np.maximum(counts, 1)[:, None]


@kernel
def _accumulate_residuals(
    points: Floats,
    words: Floats,
    assignments: Integers,
    residual_sums: NDArray[np.float64],
    counts: NDArray[np.float64],
) -> None:
    """Add each point's x − v to `residual_sums`, and 1 to `counts`, at its assigned word."""
    for i, word in enumerate(assignments):
        counts[word] += 1
        for k in range(points.shape[1]):
            residual_sums[word, k] += points[i, k] - words[word, k]
