"""Detects vectors that are unlike the training vectors, by their distance to nearest neighbours.

A vector has two views: its values, and their magnitudes, which show the words that it uses. Noise
is near the mean in the first view, but not in the second. Each view is reduced by a count sketch
(Charikar, Chen and Farach-Colton 2002) and scaled to length 1. Its outlier factor is

    mean over the 3 nearest references r of  distance(x, r) / √radius(r),

where radius(r) is the mean distance from r to its own 5 nearest references. Fisher vectors have
a third factor, their `SummaryDistance`. The score is the largest standardised factor, scaled so
that held-out training vectors have the median 0 and the threshold 1.
"""

import math
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
lazy from scipy.special import stdtrit

from orderless._numerics.grouping import factorize_values, group_equal_arrays, merge_groups
from orderless._numerics.jit import kernel
from orderless._numerics.panels import cache_per_array
from orderless._numerics.projection import project_rows
from orderless._runtime.arrays import Floats, as_matrix, check_feature_count
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_integer, check_number, make_rng
from orderless.stages.classifiers.confidence import (
    MAX_ATYPICAL_PROBABILITY,
    limit_probabilities,
    mix_with_uniform,
)
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.summary_distance import (
    Blocks,
    SummaryDistance,
    fit_summary_distance,
)
from orderless.stages.classifiers.vocabulary_bias import estimate_similarity_bias

type Indices = NDArray[np.intp]

DEFAULT_NOVEL_FRACTION = 0.03
MAX_NOVEL_FRACTION = 0.15
NOVELTY_THRESHOLD = 1.0
"""A vector with a higher score is novel."""

_SKETCH_WIDTHS = (4096, 1024)
"""The number of values for each view."""
_NEIGHBOUR_COUNT = 3
_RADIUS_NEIGHBOUR_COUNT = 5
_MIN_RADIUS = 0.05
_MIN_SPREAD = 1e-3
_MIN_THRESHOLD_DEVIATIONS = 1.0
_MIN_HELD_OUT_COUNT = 4
_MAX_REFERENCES = 8192
_LIMIT_QUANTILES = (0.7, 0.8)
_MIN_LIMIT_SCORES = (0.01, 0.02)
_PROBABILITY_LIMITS = (1.0, MAX_ATYPICAL_PROBABILITY, 0.75)
"""The maximum probability at `_LIMIT_QUANTILES` of the held-out scores, and at the threshold."""
_DECAY_RATE = 4.0
_MIN_PREDICTION_WEIGHT = 1e-3
"""It is positive so that the predicted class retains the highest probability."""


class NoveltyDetector(BaseEstimator):
    """Scores how much a vector differs from a sample of the training vectors.

    Parameters
    ----------
    novel_fraction : float
        The fraction of held-out training vectors that are flagged, above 0 and at most 0.15.
    n_references : int
        The maximum number of training vectors that are stored, in 5 kB each, or more with `blocks`.
    random_state : int or None
        Seeds the sample and the sketch.

    Attributes
    ----------
    references_ : list of two int8 arrays of shape (n, width)
        The sketches of the sample, for each view.
    radii_ : array of shape (2, n)
        The mean distance from each reference to its nearest references in other groups.
    signs_ : uint8 array
        The sketch's sign for each feature, as packed bits.
    is_histogram_ : bool
        Whether no training value is negative. The second view then has the square roots.
    summary_ : tuple of arrays, or None
        The fields of the `SummaryDistance`, if `fit` got `blocks`.
    centres_, scales_ : arrays of shape (2,) or (3,)
        Each score is an outlier factor minus its centre, divided by its scale.
    limit_scores_ : array of shape (2,)
        The held-out scores at which the maximum probability starts to fall, and is 0.89.
    has_threshold_ : bool
        False if fewer than 4 vectors could be held out. Every score is then 0.

    Examples
    --------
    >>> vectors = np.random.default_rng(0).normal(1, 0.1, (50, 8))
    >>> NoveltyDetector().fit(vectors).compute_scores([np.ones(8), np.eye(8)[0]]) > 1
    array([False,  True])
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    summary_: SummaryDistance | None = None

    def __init__(
        self,
        novel_fraction: float = DEFAULT_NOVEL_FRACTION,
        n_references: int = 512,
        random_state: int | None = 0,
    ) -> None:
        self.novel_fraction = novel_fraction
        self.n_references = n_references
        self.random_state = random_state

    def check_fit(self) -> None:
        """Validate the parameters, before the training set is encoded."""
        check_number("novel_fraction", self.novel_fraction, max_value=MAX_NOVEL_FRACTION)
        check_integer("n_references", self.n_references, _MIN_HELD_OUT_COUNT, _MAX_REFERENCES)

    def sample_rows(self, y: ArrayLike) -> Indices:
        """Select the references: 4 from each class, and the remainder in proportion to its size.

        Parameters
        ----------
        y : array of shape (n,)
            The class of each training vector.

        Returns
        -------
        array of at most n_references indices
            The sorted rows.
        """
        class_indices = factorize_values(np.asarray(y).tolist())
        class_sizes = np.bincount(class_indices)
        order = make_rng(self.random_state).permutation(len(class_indices))
        order = order[np.argsort(class_indices[order], kind="stable")]
        ranks = np.arange(len(order)) - np.repeat(class_sizes.cumsum() - class_sizes, class_sizes)
        fractions = ranks / class_sizes[class_indices[order]]
        sort_keys = np.where(ranks <= _NEIGHBOUR_COUNT, ranks - _NEIGHBOUR_COUNT, fractions)
        return np.sort(order[np.argsort(sort_keys, kind="stable")[: self.n_references]])

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        bias_weight: float = 0.0,
        blocks: Blocks | None = None,
    ) -> Self:
        """Store the references, and set the threshold from their leave-one-group-out scores.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The training vectors.
        y : array of shape (n,), optional
            Their classes. A class with a single group is not held out, unless all classes have one.
        groups : array of shape (n,), optional
            Rows of one group are held out together, and so are equal rows.
        bias_weight : float
            Fisher or VLAD vectors of the images that trained their vocabulary are further apart
            than those of new images. This fraction of the estimated bias is removed.
        blocks : integer array of shape (n_blocks, 3), optional
            The first column, row count and width of matrices within a vector, such as a Fisher
            vector's words × residuals. The Mahalanobis distance of their column sums also counts.

        Returns
        -------
        NoveltyDetector
            The detector itself.
        """
        self.check_fit()
        vectors = as_matrix("vectors", X, writable=False)
        if not len(vectors):
            raise DataError("novelty detection needs at least one training vector")
        labels = np.zeros(len(vectors)) if y is None else np.asarray(y)
        if labels.shape != (len(vectors),):
            raise DataError(f"y must have shape ({len(vectors)},), not {labels.shape}")
        rows = self.sample_rows(labels)
        group_indices = merge_groups(np.arange(len(vectors)), groups)[rows]
        if len(rows) < len(vectors):
            bias_weight *= len(rows) / len(vectors)
            vectors = vectors[rows]
        rng = make_rng(self.random_state)
        self.n_features_in_ = vectors.shape[1]
        self.is_histogram_ = bool(vectors.min() >= 0)
        self.signs_ = rng.integers(256, size=math.ceil(vectors.shape[1] / 8), dtype=np.uint8)
        sketches = self._compute_sketches(vectors)
        self.references_ = list(map(_quantise_rows, sketches))

        similarities = self._compute_similarities(sketches)
        if bias_weight:
            similarities[0] += bias_weight * estimate_similarity_bias(vectors, rng)
        group_indices, is_held_out = _select_held_out_rows(vectors, labels[rows], group_indices)
        distances = _to_distances(similarities)
        distances[:, group_indices[:, None] == group_indices] = np.inf
        self.summary_ = None
        summary_factors = []
        if blocks is not None and is_held_out.any():
            self.summary_, summary_distances = fit_summary_distance(vectors, blocks, group_indices)
            summary_factors.append(summary_distances[is_held_out])
        self._fit_threshold(distances, is_held_out, summary_factors)
        return self

    def compute_scores(self, X: ArrayLike) -> Scores:
        """Compute the novelty scores.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The vectors to score.

        Returns
        -------
        array of shape (n,)
            About 0 for a typical vector, and above 1 for a novel one.
        """
        check_is_fitted(self)
        vectors = as_matrix("vectors", X)
        check_feature_count(self, vectors, self.n_features_in_)
        similarities = self._compute_similarities(self._compute_sketches(vectors))
        factors = _compute_outlier_factors(_to_distances(similarities), self.radii_)
        if self.summary_ is not None:  # A model file stores it as a plain tuple.
            summary_distances = SummaryDistance(*self.summary_).compute_distances(vectors)
            factors = np.vstack([factors, summary_distances])
        scores: Scores = ((factors.T - self.centres_) / self.scales_).max(axis=1)
        return scores

    def shrink_probabilities(self, probabilities: Scores, scores: Scores) -> Scores:
        """Mix class probabilities with the uniform distribution, which retains their order.

        The maximum is limited to 0.89 for the least typical fifth of ordinary vectors, and to 0.75
        at the threshold. Above it, the difference from uniform decays exponentially.

        Parameters
        ----------
        probabilities : array of shape (n, n_classes)
            A classifier's probabilities.
        scores : array of shape (n,)
            The result of `compute_scores`.

        Returns
        -------
        array of shape (n, n_classes)
            The new probabilities.
        """
        limits = np.interp(scores, [*self.limit_scores_, NOVELTY_THRESHOLD], _PROBABILITY_LIMITS)
        limited = limit_probabilities(probabilities, limits)
        return mix_with_uniform(limited, compute_prediction_weights(scores))

    def _compute_sketches(self, vectors: Floats) -> list[Floats]:
        """Return each view's rows, of length 1. Only the zero vector has a last value, of 1."""
        signs = _unpack_signs(self.signs_)
        sketches = []
        for view, width in enumerate(_SKETCH_WIDTHS):
            sketch = np.zeros((len(vectors), min(width, vectors.shape[1] + 1)), np.float32)
            add_sketches(vectors, signs, view == 1, self.is_histogram_, sketch)
            norms = np.linalg.norm(sketch.astype(float), axis=1)
            sketch[norms == 0, -1] = 1
            sketch /= np.where(norms == 0, 1, norms)[:, None]
            sketches.append(sketch)
        return sketches

    def _compute_similarities(self, sketches: list[Floats]) -> Scores:
        """Return the cosine similarities, of shape (n_views, n, n_references)."""
        pairs = zip(sketches, map(_to_unit_rows, self.references_), strict=True)
        return np.array([project_rows(*pair) for pair in pairs], float)

    def _fit_threshold(
        self, distances: Scores, is_held_out: NDArray[np.bool_], summary_factors: list[Scores]
    ) -> None:
        """Set the radii, centres and scales. `distances` is infinite within a group."""
        self.radii_ = np.ones(distances.shape[:2])
        self.centres_ = np.zeros(len(distances))
        self.scales_ = np.full(len(distances), np.inf)
        self.limit_scores_ = np.full(len(_LIMIT_QUANTILES), NOVELTY_THRESHOLD)
        self.has_threshold_ = bool(is_held_out.any())
        if not self.has_threshold_:
            return
        nearest = np.sort(distances)[..., :_RADIUS_NEIGHBOUR_COUNT]
        self.radii_ = nearest.mean(axis=-1, where=np.isfinite(nearest)).clip(_MIN_RADIUS)
        neighbour_factors = _compute_outlier_factors(distances[:, is_held_out], self.radii_)
        factors = np.column_stack([*neighbour_factors, *summary_factors])
        means = factors.mean(axis=0)
        deviations = factors.std(axis=0).clip(_MIN_SPREAD)
        scores = ((factors - means) / deviations).max(axis=1)
        median = np.median(scores)
        threshold = compute_upper_limit(scores, self.novel_fraction)
        spread = max(threshold - median, _MIN_THRESHOLD_DEVIATIONS)
        self.centres_ = means + median * deviations
        self.scales_ = spread * deviations
        limit_scores = (np.quantile(scores, _LIMIT_QUANTILES) - median) / spread
        self.limit_scores_ = np.maximum(limit_scores, _MIN_LIMIT_SCORES)


def compute_upper_limit(samples: Scores, tail_fraction: float) -> float:
    """Return a value that a new sample exceeds with a probability of about `tail_fraction`.

    If there are too few `samples` for that quantile, it is the prediction limit of a normal
    distribution, or their maximum if that is larger.
    """
    count = len(samples)
    if count * tail_fraction >= 1:
        return float(np.quantile(samples, 1 - tail_fraction, method="median_unbiased"))
    margin = stdtrit(count - 1, 1 - tail_fraction) * math.sqrt(1 + 1 / count)
    return float(max(samples.max(), samples.mean() + margin * samples.std(ddof=1)))


def compute_prediction_weights(scores: Scores) -> Scores:
    """Return 1 for `scores` up to the threshold, and an exponential decay above it."""
    weights: Scores = np.exp(-_DECAY_RATE * (scores - NOVELTY_THRESHOLD).clip(0))
    return weights.clip(_MIN_PREDICTION_WEIGHT)


@kernel
def add_sketches(
    vectors: Floats, signs: Floats, is_magnitude: bool, is_histogram: bool, out: Floats
) -> None:
    """Add each value times its sign to the column of `out` at its index modulo the width − 1."""
    width = out.shape[1] - 1
    for row in range(len(vectors)):
        sketch = out[row]
        for start in range(0, vectors.shape[1], width):
            values = vectors[row, start : start + width]
            block_signs = signs[start : start + width]
            for column in range(len(values)):
                value = values[column]
                if is_magnitude:
                    value = np.sqrt(abs(value)) if is_histogram else abs(value)
                sketch[column] += block_signs[column] * value


def _select_held_out_rows(
    vectors: Floats, labels: NDArray[np.generic], groups: Indices
) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the groups to hold out, and which rows have another group in their class.

    If too few rows have one, `groups` is ignored, since holding out a group would remove its class.
    If each class also has a single distinct row, the classes are ignored.
    """
    class_indices = factorize_values(labels.tolist())
    equal_groups = group_equal_arrays(vectors)
    for candidate in merge_groups(equal_groups, groups), equal_groups:
        class_group_pairs = np.unique(np.column_stack([class_indices, candidate]), axis=0)
        is_held_out = (np.bincount(class_group_pairs[:, 0]) > 1)[class_indices]
        if is_held_out.sum() >= _MIN_HELD_OUT_COUNT:
            return candidate, is_held_out
    return equal_groups, np.full(len(vectors), equal_groups.max() + 1 >= _MIN_HELD_OUT_COUNT)


def _compute_outlier_factors(distances: Scores, radii: Scores) -> Scores:
    """Return shape (n_views, n) for `distances` of shape (n_views, n, n_references)."""
    neighbours = np.argsort(distances, kind="stable")[..., :_NEIGHBOUR_COUNT]
    ratios = np.take_along_axis(distances / np.sqrt(radii)[:, None], neighbours, axis=-1)
    factors: Scores = ratios.mean(axis=-1, where=np.isfinite(ratios))
    return factors


def _quantise_rows(rows: Floats) -> NDArray[np.int8]:
    scales = np.iinfo(np.int8).max / abs(rows).max(axis=1, keepdims=True)
    quantised: NDArray[np.int8] = np.rint(rows * scales).astype(np.int8)
    return quantised


def _to_distances(similarities: Scores) -> Scores:
    distances: Scores = np.sqrt((2 - 2 * similarities).clip(0))
    return distances


@cache_per_array
def _to_unit_rows(references: NDArray[np.int8]) -> Floats:
    rows = references.astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


@cache_per_array
def _unpack_signs(bits: NDArray[np.uint8]) -> Floats:
    return np.where(np.unpackbits(bits), np.float32(1), np.float32(-1))
